"""Libraries that have streams, captures or controls of their own."""

import ctypes
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p

import pytest
import torch

import cuda_driver as cuda
import partners

MIB = 1 << 20


def filled(size):
    return torch.ones(size, dtype=torch.uint8, device="cuda")


def a_library_captures_while_torch_uses_two_streams():
    side = torch.cuda.Stream()
    filled(MIB)
    stream, memory = cuda.make("cuStreamCreate", cuda.NON_BLOCKING), cuda.make("cuMemAlloc_v2", c_size_t(MIB))
    cuda.call("cuStreamBeginCapture_v2", stream, cuda.RELAXED)
    cuda.call("cuMemsetD8Async", memory, 1, c_size_t(MIB), stream)
    with torch.cuda.stream(side):
        filled(64 * MIB)
    filled(64 * MIB)
    cuda.call("cuStreamEndCapture", stream, byref(c_void_p()))


def an_external_stream_beside_one_that_waits():
    """The waiting stream stands for a posted receive. No fence can finish until its peer answers."""
    flag = torch.zeros(1, dtype=torch.int32).pin_memory()
    filled(MIB)
    external = torch.cuda.ExternalStream(cuda.make("cuStreamCreate", cuda.NON_BLOCKING).value)
    torch.cuda.synchronize()
    waiting = cuda.make("cuStreamCreate", cuda.NON_BLOCKING)
    cuda.call("cuStreamWaitValue32_v2", waiting, c_uint64(flag.data_ptr()), 1, 0)
    answer = threading.Timer(60, ctypes.memset, [flag.data_ptr(), 1, 1])
    answer.start()
    for _ in range(48):
        batch = torch.empty(96 * MIB, dtype=torch.uint8, device="cuda")
        with torch.cuda.stream(external):
            batch.fill_(1)
        batch.record_stream(external)
        del batch
        external.synchronize()
    answer.cancel()
    was_answered = flag.item() == 1
    flag.fill_(1)
    assert not was_answered
    assert torch.cuda.max_memory_reserved() < 512 * MIB


def cupy_captures_again_and_again():
    import cupy

    stream, x, held = cupy.cuda.Stream(non_blocking=True), cupy.zeros(16 * MIB, "f"), []
    (x * 2 + 2) / 2
    cupy.cuda.runtime.deviceSynchronize()
    torch.cuda.init()
    for _ in range(24):
        with stream:
            stream.begin_capture()
            x[...] = (x * 2 + 2) / 2
            stream.end_capture().launch(stream)
        stream.synchronize()
        held.append(max(cupy.get_default_memory_pool().total_bytes(), torch.cuda.memory_reserved()))
    assert float(x[0]) == 24
    assert held[-1] <= 2 * held[0]


def cupys_controls():
    """CUPY_GPU_MEMORY_LIMIT is 1 GiB."""
    import cupy

    pool, _tensor = cupy.get_default_memory_pool(), filled(2048 * MIB)
    for size in (512, 768):
        assert cupy.empty(size * MIB, "B").nbytes == size * MIB
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 1,073,741,824"):
        cupy.empty(1100 * MIB, "B")
    pool.set_limit(fraction=0.5)
    array = cupy.empty(1100 * MIB, "B")
    assert pool.used_bytes() == array.nbytes <= pool.total_bytes()
    del array
    assert (pool.used_bytes(), pool.total_bytes() >= 1024 * MIB) == (0, True)
    pool.free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    assert pool.total_bytes() == 0


if __name__ == "__main__":
    partners.main(globals())
