"""CuPy and Numba, as far as they go without a GPU."""

import importlib.util
import sys

import pytest

from processes import ON_HOST, darn, output, run


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@needs("cupy")
def test_run_installs_into_cupy_and_imports_nothing_else():
    program = (
        "import cupy, sys; from darn import _cupy; "
        "print(cupy.cuda.get_allocator() is _cupy.allocate, {'torch', 'numba'} & set(sys.modules))"
    )
    assert output(darn("run", "-c", program)) == "True set()"


WITHOUT_A_GPU = """
import contextlib, gc, pickle, threading, weakref, cupy, darn, numpy
class Stream:
    ptr = 0
class Current(threading.local):
    device, stream = 0, Stream()
current = Current()
cupy.cuda.runtime.getDevice = lambda: current.device
cupy.cuda.get_current_stream = lambda device: current.stream
class FormerPool:  # CuPy's own would ask the GPU
    limit = 0
    def set_limit(self, size, fraction): self.limit = size
    def get_limit(self): return self.limit
    used_bytes = free_bytes = free_all_blocks = lambda *_: 0
cupy._default_memory_pool = FormerPool()
from darn import _cupy, _heap
"""


def run_without_a_gpu(program, env=ON_HOST):
    return output(run([sys.executable, "-c", WITHOUT_A_GPU + program], env=env))


@needs("cupy")
def test_two_threads_that_first_use_cupy_on_two_devices_at_once_make_them_peers():
    program = """
groups, both_inside = [], threading.Barrier(2)
_heap.enable_peer_group = lambda group: (both_inside.wait(20), groups.append(group))
def start(device):
    current.device = device
    with contextlib.suppress(darn.DarnError):  # the host backend has no second device
        _cupy.allocate(1)
threads = [threading.Thread(target=start, args=[device]) for device in (0, 1)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
_cupy.allocate(1)
print(max(map(sorted, groups), key=len), len(groups))
"""
    assert run_without_a_gpu(program) == "[0, 1] 2"


@needs("cupy")
def test_cupys_memory_and_its_stream_live_as_long_as_any_pointer_into_it():
    program = """
current.stream = Stream()
current.stream.ptr, stream = 0x1000, weakref.ref(current.stream)
pointer = _cupy.allocate(numpy.int64(1000))
memory = pointer.mem
assert isinstance(memory, cupy.cuda.BaseMemory) and memory.ptr == pointer.ptr != 0
print(memory.size, memory.device_id)
inside, current.stream = pointer + 8, Stream()
del pointer, memory
print(darn.stats()["live_bytes"], stream() is None)
del inside
print(darn.stats()["live_bytes"], stream() is None)
"""
    assert run_without_a_gpu(program).split() == ["1000", "0", "1024", "False", "0", "True"]


@needs("cupy")
def test_cupy_reuses_memory_on_its_own_stream_and_leaks_no_object():
    program = """
import sys
kind, stream = type(_cupy.allocate(1).mem), current.stream
kind()  # it owns nothing
before = sys.getrefcount(kind), sys.getrefcount(stream), sys.getallocatedblocks()
addresses = {_cupy.allocate(4096).ptr for _ in range(10_000)}
after = sys.getrefcount(kind), sys.getrefcount(stream), sys.getallocatedblocks()
print(len(addresses), before[:2] == after[:2], after[2] - before[2] < 100)
kept, current.stream = _cupy.allocate(1), Stream()
current.stream.ptr = 0x1000
print(_cupy.allocate(1).ptr - kept.ptr >= 2 << 20)
"""
    assert run_without_a_gpu(program).split() == ["1", "True", "True", "True"]


@needs("cupy")
def test_cupy_is_told_of_a_size_that_is_no_size():
    program = """
for size in (-1, 1.5, None, 1 << 64):
    try:
        _cupy.allocate(size)
    except (TypeError, OverflowError) as error:
        print(type(error).__name__)
"""
    assert run_without_a_gpu(program).split() == ["OverflowError", "TypeError", "TypeError", "OverflowError"]


@needs("cupy")
def test_cupy_collects_garbage_before_it_fails_with_its_own_error():
    program = """
gc.disable()
cycle = [_cupy.allocate(48 << 20)]
cycle.append(cycle)
del cycle
print((kept := _cupy.allocate(48 << 20)).mem.size >> 20)
try:
    _cupy.allocate(48 << 20)
except cupy.cuda.memory.OutOfMemoryError as error:
    print("Tried to allocate" in str(pickle.loads(pickle.dumps(error))))
"""
    assert run_without_a_gpu(program, {"DARN_CONFIG": "backend:host,limit:64M"}).split() == ["48", "True"]


@needs("cupy")
def test_cupys_controls_are_for_its_own_share_of_the_heap():
    program = """
darn.cupy.install()
pool, others = cupy.get_default_memory_pool(), _heap.allocate(0, 64 << 20, 0, None)
pool.set_limit(32 << 20)
def fits(size):
    with contextlib.suppress(cupy.cuda.memory.OutOfMemoryError):
        return bool(pool.malloc(size << 20))
    return False
kept = cupy.cuda.alloc(1000)
print([fits(size) for size in (16, 24, 32, 1 << 40)], pool.used_bytes(), pool.total_bytes() >> 20)
pool.free_all_blocks()
print(pool.total_bytes(), pool.n_free_blocks())
pool.set_limit(0)
del kept
print(fits(100), pool.used_bytes())
"""
    assert run_without_a_gpu(program).splitlines() == [
        "[True, True, False, False] 1024 24",
        "1024 0",
        "True 0",
    ]


MANAGER = """
from numba.cuda.cudadrv import driver
driver._ensure_memory_manager()
print(driver._memory_manager.__module__)
"""


@needs("numba_cuda")
def test_run_and_numbas_own_variable_both_install_into_numba():
    assert output(darn("run", "-c", MANAGER)) == "darn._numba"
    assert (
        output(run([sys.executable, "-c", MANAGER], env={"NUMBA_CUDA_MEMORY_MANAGER": "darn.numba"}))
        == "darn._numba"
    )


@needs("numba_cuda")
def test_numbas_simulator_is_left_alone():
    program = "from numba import cuda; print(cuda.to_device(__import__('numpy').ones(3)).size)"
    assert output(darn("run", "-c", program, env={"NUMBA_ENABLE_CUDASIM": 1})) == "3"


@pytest.mark.parametrize("framework", ["cupy", "numba", "torch"])
def test_a_missing_framework_is_named(framework, monkeypatch):
    import darn

    class Absent:
        @staticmethod
        def find_spec(name, *_):
            if name == framework:
                raise ModuleNotFoundError(name=name)

    for name in [name for name in sys.modules if name.partition(".")[0] == framework]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [Absent, *sys.meta_path])
    with pytest.raises(darn.DarnError, match=f"is not installed; run `pip install {framework}"):
        getattr(darn, framework).install()
