"""One bug that a caching allocator hides, or a right program that looks like one: faulty_job.py NAME."""

import ctypes
import sys

import torch

COUNT = 1 << 20


def make():
    return torch.ones(COUNT, device="cuda")


def scribble(address, size):
    """As an extension's kernel would, behind PyTorch's back."""
    torch.cuda.synchronize()
    assert ctypes.CDLL("libcuda.so.1").cuMemsetD8_v2(ctypes.c_uint64(address), 0, ctypes.c_size_t(size)) == 0


def overrun():
    tensor = make()
    scribble(tensor.data_ptr(), 4 * COUNT + 4)


def write_after_free():
    address = make().data_ptr()
    make()
    scribble(address + 400, 4)


def copy_on_side_stream(before_free=lambda source, side: None, after_free=lambda side: None):
    side, copies = torch.cuda.Stream(), []
    for _ in range(3):
        source = make()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            copies.append(source.clone())
        before_free(source, side)
        del source
        after_free(side)
        torch.zeros(COUNT, device="cuda")
    torch.cuda.synchronize()
    print(all(copy.eq(1).all() for copy in copies))


def unrecorded_use():
    copy_on_side_stream()


def recorded_use():
    copy_on_side_stream(before_free=torch.Tensor.record_stream)


def late_sync_back():
    copy_on_side_stream(after_free=torch.cuda.current_stream().wait_stream)


globals()[sys.argv[1]]()
