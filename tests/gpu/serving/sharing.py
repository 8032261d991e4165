"""Ways to pass memory to another process."""

import ctypes
import os
import pickle

import pytest
import torch
from engines import at_address
from torch.multiprocessing.reductions import reduce_tensor

import cuda_driver as cuda
import darn
import partners

MIB = 1 << 20
WITHOUT_DARN = os.environ | {"DARN": "0"}
kept = []


def ones(count):
    tensor = torch.ones(count, device="cuda")
    torch.cuda.synchronize()
    return tensor


def add_one(handle, offset, count):
    ones(1)  # makes a context
    base = cuda.ipc_open(handle)
    start, size = cuda.address_range(base + offset)
    assert start + size >= base + offset + 4 * count
    seen = at_address(base + offset, count).add_(1).unique().tolist()
    cuda.ipc_close(base)
    return seen


def export_ones(count):
    kept.append(ones(count))
    return *cuda.ipc_handle(kept[-1].data_ptr()), count


def a_transport_passes_any_tensor():
    spacers = [ones(25 * MIB) for _ in range(6)]
    del spacers[::2]
    tensors = [ones(75 * MIB), spacers[0], ones(100), ones(100)]  # under darn, the first is stitched
    with partners.Partner() as same, partners.Partner(WITHOUT_DARN) as plain:
        for tensor in tensors:
            start, size = cuda.address_range(tensor[-1].data_ptr())
            assert start <= tensor.data_ptr() <= start + size - tensor.nbytes
            assert cuda.attribute(tensor.data_ptr(), cuda.IPC_CAPABLE) == 1
            assert cuda.attribute(tensor.data_ptr(), cuda.BUFFER_ID) == cuda.attribute(
                start + size - 1, cuda.BUFFER_ID
            )
            assert (
                same(add_one, *cuda.ipc_handle(tensor.data_ptr()), len(tensor))
                == tensor.unique().tolist()
                == [2]
            )
        assert add_one(*plain(export_ones, MIB)) == [2]


def add_one_in_cupy(handle, count):
    import cupy

    base = cupy.cuda.runtime.ipcOpenMemHandle(handle)
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(base, 4 * count, None), 0)
    array = cupy.ndarray(count, "f", memory)
    array += 1
    seen = float(array.min())
    cupy.cuda.runtime.ipcCloseMemHandle(base)
    return seen


def cupy_passes_an_array():
    import cupy

    array = cupy.ones(50 * MIB, "f")
    cupy.cuda.runtime.deviceSynchronize()
    with partners.Partner() as partner:
        assert partner(add_one_in_cupy, cupy.cuda.runtime.ipcGetMemHandle(array.data.ptr), len(array)) == 2
    assert float(array.min()) == 2


def sum_in_numba(pickled):
    with pickle.loads(pickled) as array:
        return float(array.copy_to_host().sum())


def numba_passes_an_array():
    import numpy
    from numba import cuda as numba

    array = numba.to_device(numpy.ones(5 * MIB))
    with partners.Partner() as partner:
        assert partner(sum_in_numba, pickle.dumps(array[8:].get_ipc_handle())) == 5 * MIB - 8


def a_stale_or_forged_handle_is_refused():
    handle, offset, count = export_ones(16 * MIB)
    with partners.Partner() as same, partners.Partner(WITHOUT_DARN) as plain:
        assert same(add_one, handle, offset, count) == [2]
        for partner, given in ((same, handle[:30] + bytes([handle[30] ^ 1]) + handle[31:]), (plain, handle)):
            with pytest.raises(RuntimeError, match="cuIpcOpenMemHandle"):
                partner(add_one, given, offset, count)
        kept.clear()
        torch.cuda.empty_cache()
        with pytest.raises(RuntimeError, match="cuIpcOpenMemHandle"):
            same(add_one, handle, offset, count)


def receive(shared):
    return shared[0](*shared[1]).min().item()


def a_process_without_darn_is_served_while_expandable_segments_are_off():
    before = ones(40 * MIB)
    with partners.Partner(WITHOUT_DARN) as plain:
        torch.cuda.memory._set_allocator_settings("expandable_segments:False")
        torch.cuda.memory._set_allocator_settings("max_split_size_mb:512")
        assert plain(receive, reduce_tensor(ones(40 * MIB))) == 1
        assert plain(add_one, *export_ones(1000)) == [2]
        torch.cuda.memory._set_allocator_settings("expandable_segments:True")
        assert not is_plain(ones(400 * MIB))
        if darn.torch.is_installed():
            assert not is_plain(before)
            with darn.plain():
                assert plain(receive, reduce_tensor(ones(40 * MIB))) == 1


def is_plain(tensor):
    segments = torch.cuda.memory_snapshot()
    own = next(each for each in segments if 0 <= tensor.data_ptr() - each["address"] < each["total_size"])
    return not own["is_expandable"]


def tensors_are_plain():
    assert is_plain(ones(40 * MIB))


def leave_the_network():
    assert ctypes.CDLL(None).unshare(0x40000000) == 0


def a_receiver_in_another_network_namespace():
    with partners.Partner() as partner:
        partner(leave_the_network)
        assert partner(receive, reduce_tensor(ones(16 * MIB))) == 1


if __name__ == "__main__":
    partners.main(globals())
