"""CuPy and Numba on darn's heap. Each test has a process of its own."""

import importlib.util
import json

import pytest

from processes import ROOT, darn, output

pytestmark = pytest.mark.darn_only


def run_on_darn(program, **options):
    return output(darn("run", "-c", f"import darn, numpy\n{program}", **options)).split()


def test_three_frameworks_take_turns_in_one_working_set():
    pytest.importorskip("cupy")
    pytest.importorskip("numba.cuda")
    figures = json.loads(output(darn("run", ROOT / "examples/mixed.py")).splitlines()[-1])
    assert figures["right"]
    assert figures["held_mib"] <= 1.05 * figures["live_mib"]


def test_cupy_works_on_streams_that_come_and_go_with_pinned_memory_and_graphs():
    pytest.importorskip("cupy")
    program = """
import cupy, cupyx
totals = []
for value in range(6):
    with cupy.cuda.Stream(non_blocking=True):
        totals.append(int(cupy.full(1 << 26, value, "uint8").max()))
print(totals == list(range(6)), darn.stats()["peak_reserved_bytes"] < 80 << 20, cupy.empty(0).size)

staged = cupyx.zeros_pinned(1 << 20)
print(darn.pinned_stats()["live_bytes"] >= 8 << 20, int(cupy.asarray(staged + 1).sum()))

x = cupy.ones(1000)
x += x * 2
with cupy.cuda.Stream(non_blocking=True) as stream:
    cupy.cuda.Device().synchronize()
    stream.begin_capture()
    x += x * 2
    graph = stream.end_capture()
    darn.trim()
    graph.launch()
    print(int(x.sum()))
try:
    cupy.empty(1 << 42, "uint8")
except cupy.cuda.memory.OutOfMemoryError as error:
    print("Tried to allocate" in str(error), cupy.get_default_memory_pool().used_bytes() >= x.nbytes)
"""
    assert run_on_darn(program) == ["True", "True", "0", "True", "1048576", "9000", "True", "True"]


def test_jax_borrows_a_tensor_without_a_copy():
    if not importlib.util.find_spec("jax"):  # importing it here would get in the way of later forks
        pytest.skip("needs jax")
    program = """
import jax, torch
tensor = torch.ones(1000, device="cuda")
lent = jax.dlpack.from_dlpack(tensor)
print(lent.unsafe_buffer_pointer() == tensor.data_ptr(), int(lent.sum()))
"""
    assert run_on_darn(program, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}) == ["True", "1000"]


def test_numba_may_drop_an_array_that_a_kernel_on_any_stream_still_uses():
    pytest.importorskip("numba.cuda")
    program = """
from numba import cuda
vars(numpy).setdefault("row_stack", numpy.vstack)  # see examples/mixed.py

@cuda.jit
def copy_late(to, source):
    for _ in range(200):
        cuda.nanosleep(1_000_000)
    to[0] = source[0]

result, stream = cuda.to_device(numpy.zeros(1)), cuda.stream()
source = cuda.to_device(numpy.ones(1000))
view = source[10:]
del source
print(darn.stats()["live_bytes"], cuda.device_array(0).size)
copy_late[1, 1, stream](result, view)
del view
others = [cuda.to_device(numpy.full(1000, 2.0), stream=cuda.stream()) for _ in range(4)]
stream.synchronize()
print(result.copy_to_host()[0], cuda.current_context().get_memory_info().total > 0)
try:
    result.get_ipc_handle()
except darn.DarnError as error:
    print("needs the tap" in str(error))
"""
    assert run_on_darn(program, env={"DARN_CONFIG": "tap:off"}) == ["8704", "0", "1.0", "True", "True"]
