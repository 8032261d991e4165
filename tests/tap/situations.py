"""What other libraries do with the driver beside darn. Each function runs in a process of its own."""

import ctypes
import os
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

import pytest

import cuda_driver as cuda
import darn
import partners
from darn import _heap

MIB = 1 << 20
DRIVER = ctypes.CDLL("libcuda.so.1")


def allocate(size, stream=0):
    return _heap.allocate(0, size, stream, None)


def stitched(size):
    """The block, and the spacers between its pieces."""
    blocks = [allocate(size // 2) for _ in range(4)]
    del blocks[::2]
    block = allocate(size)
    assert darn.stats()["views"] == 1
    return block, blocks


def library_of(function):
    address = ctypes.cast(function, c_void_p).value
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        spans = ((*(int(end, 16) for end in line.split()[0].split("-")), line.split()[-1]) for line in maps)
        return next(path for start, end, path in spans if start <= address < end).rpartition("/")[2]


def look_up(name, version=13000, through=DRIVER.cuGetProcAddress_v2):
    function = c_void_p()
    assert through(name.encode(), byref(function), version, c_uint64(0), None) == 0
    return ctypes.CFUNCTYPE(ctypes.c_int)(function.value)


def only_the_listed_calls_are_replaced():
    for library in (DRIVER, ctypes.CDLL("libcuda.so")):
        assert library_of(library.cuMemAlloc_v2) == "libdarn_tap.so"
        assert library_of(library.cuLaunchKernel) == "libcuda.so.1"
    assert library_of(look_up("cuMemAlloc", through=look_up("cuGetProcAddress"))) == "libdarn_tap.so"
    assert library_of(look_up("cuLaunchKernel")) == "libcuda.so.1"
    assert library_of(look_up("cuMemAlloc", version=99000)) == "libcuda.so.1"


def an_overflowed_block_looks_like_its_devices():
    darn.configure("overflow:64MiB")
    full, block = (_heap.allocate(1, size * MIB, 0, None) for size in (240, 32))
    assert darn.stats(1)["overflow_used_bytes"] == 32 * MIB
    kind, ordinal = c_uint64(), c_uint64()
    for address in (full.ptr, block.ptr + MIB):
        assert DRIVER.cuPointerGetAttribute(byref(kind), 2, c_void_p(address)) == 0
        assert kind.value == 2
    assert DRIVER.cuPointerGetAttribute(byref(ordinal), 9, c_void_p(block.ptr)) == 0
    assert ordinal.value == 1
    assert cuda.attempt("cuIpcGetMemHandle", ctypes.create_string_buffer(64), c_void_p(block.ptr)) == 1


def a_full_card_makes_room():
    kept = allocate(40 * MIB)
    allocate(200 * MIB)
    assert cuda.attempt("cuMemAlloc_v2", byref(c_void_p()), c_size_t(1 << 40)) == 2
    assert darn.stats()["reserved_bytes"] >= 240 * MIB, "a hopeless request leaves the cache alone"
    cuda.make("cuMemAlloc_v2", c_size_t(200 * MIB))
    assert darn.stats()["reserved_bytes"] == kept.size
    assert cuda.attempt("cuMemAlloc_v2", byref(c_void_p()), c_size_t(20 * MIB)) == 2


def a_capture_that_never_calls_darn_survives():
    capturing, other = (cuda.make("cuStreamCreate", 1) for _ in range(2))
    darn.stats()
    cuda.call("cuStreamBeginCapture_v2", capturing, cuda.RELAXED)
    allocate(200 * MIB)
    assert cuda.attempt("cuStreamBeginCapture_v2", capturing, cuda.RELAXED) != 0
    allocate(20 * MIB, other.value)
    darn.trim()
    assert cuda.attempt("cuMemAlloc_v2", byref(c_void_p()), c_size_t(200 * MIB)) == 2
    cuda.call("cuStreamEndCapture", capturing, byref(c_void_p()))
    darn.trim()
    assert darn.stats()["reserved_bytes"] == 0


def questions_in_warm_requests(stream):
    allocate(MIB, stream)
    before = DRIVER.stand_in_stream_questions()
    for _ in range(10):
        allocate(MIB, stream)
    return DRIVER.stand_in_stream_questions() - before


def a_stream_is_trusted_until_its_end():
    stream = cuda.make("cuStreamCreate", 1)
    assert questions_in_warm_requests(stream.value) == 0
    kept = allocate(512, stream.value)
    cuda.call("cuStreamDestroy_v2", stream)
    assert cuda.make("cuStreamCreate", 1).value == stream.value
    assert abs(allocate(512, stream.value).ptr - kept.ptr) >= 2 * MIB, (
        "the new stream has the old one's memory"
    )


def a_stream_that_went_round_the_tap_is_not_trusted():
    stream = c_void_p()
    ctypes.CDLL(f"{os.environ['LD_LIBRARY_PATH']}/libcuda.so.1").cuStreamCreate(byref(stream))
    assert questions_in_warm_requests(stream.value) >= 10


def no_stream_is_trusted_beside_an_unknown_way_to_capture():
    look_up("cuStreamBeginCapture", version=99000)
    assert questions_in_warm_requests(cuda.make("cuStreamCreate", 1).value) >= 10


def a_librarys_peer_gets_old_and_new_pages():
    old, _spacers = stitched(32 * MIB)
    assert DRIVER.stand_in_accessors(c_uint64(old.ptr)) == 0b01
    owner = cuda.make("cuCtxGetCurrent")
    cuda.call("cuCtxPushCurrent_v2", cuda.make("cuDevicePrimaryCtxRetain", 1))
    cuda.call("cuCtxEnablePeerAccess", owner, 0)
    new = allocate(64 * MIB)
    assert [DRIVER.stand_in_accessors(c_uint64(block.ptr)) for block in (old, new)] == [0b11] * 2


def a_block_looks_like_one_allocation():
    large, _spacers = stitched(32 * MIB)
    small = [allocate(1024) for _ in range(2)]
    for block in (large, *small):
        last = block.ptr + block.size - 1
        assert cuda.address_range(last) == (block.ptr, block.size)
        assert cuda.attribute(last, cuda.RANGE_START) == block.ptr
        assert cuda.attribute(last, cuda.RANGE_SIZE) == block.size
        assert cuda.attribute(last, cuda.IPC_CAPABLE) == 1
        assert cuda.attribute(last, cuda.BUFFER_ID) == cuda.attribute(block.ptr, cuda.BUFFER_ID)
        assert not cuda.looks_mapped(last)
    foreign = cuda.make("cuMemAlloc_v2", c_size_t(MIB)).value
    assert cuda.address_range(foreign + 8) == (foreign, MIB)
    assert cuda.attribute(foreign, cuda.BUFFER_ID) == 0


def swap_ends(handle, size, mark):
    """Returns the first and last bytes of a shared block, and puts `mark` there."""
    base = cuda.ipc_open(handle)
    assert cuda.address_range(base + size - 1) == (base, size)
    ends = [ctypes.c_char.from_address(address) for address in (base, base + size - 1)]
    seen = b"".join(end.value for end in ends)
    ends[0].value = ends[1].value = mark
    cuda.ipc_close(base)
    return seen


def mappings():
    return DRIVER.stand_in_mappings()


def blocks_pass_to_a_process_that_has_not_used_darn():
    large, _spacers = stitched(32 * MIB)
    small = [allocate(1024) for _ in range(2)]
    with partners.Partner() as partner:
        for block in (large, *small):
            ctypes.memset(block.ptr, ord("a"), block.size)
            handle, offset = cuda.ipc_handle(block.ptr + 8)
            assert (partner(swap_ends, handle, block.size, b"b"), offset) == (b"aa", 8)
            assert ctypes.string_at(block.ptr + block.size - 2, 2) == b"ab"


def a_receiver_keeps_its_mapping_until_the_pages_go():
    block = allocate(32 * MIB)
    handle, _ = cuda.ipc_handle(block.ptr)
    with partners.Partner() as partner:
        partner(swap_ends, handle, block.size, b"a")
        assert partner(mappings) > 0
        block.free()
        assert partner(swap_ends, handle, block.size, b"b") == b"aa"
        darn.trim()
        assert partner(mappings) == 0
        with pytest.raises(RuntimeError, match="returned 400"):
            partner(swap_ends, handle, block.size, b"c")


def export_new_block(kept=[]):  # noqa: B006
    kept.append(allocate(4 * MIB))
    return cuda.ipc_handle(kept[-1].ptr)[0]


def a_receiver_lets_go_when_the_sender_exits():
    with partners.Partner() as partner:
        handle = partner(export_new_block)
        swap_ends(handle, 4 * MIB, b"a")
        assert mappings() > 0
    deadline = time.monotonic() + 60
    while mappings() > 0 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert mappings() == 0
    with pytest.raises(RuntimeError, match="returned 400"):
        cuda.ipc_open(handle)


def a_receiver_in_another_network_namespace_opens_a_block():
    def isolate():
        assert ctypes.CDLL(None).unshare(0x40000000) == 0

    with partners.Partner() as partner:
        handle = partner(export_new_block)
        isolate()
        assert swap_ends(handle, 4 * MIB, b"a") == b"\0\0"


def a_damaged_handle_is_refused_and_the_drivers_own_opens():
    handle = export_new_block()
    for index in range(len(handle)):
        with pytest.raises(RuntimeError):
            cuda.ipc_open(handle[:index] + bytes([handle[index] ^ 2]) + handle[index + 1 :])
    with darn.plain():
        plain = allocate(MIB)
    handle, offset = cuda.ipc_handle(plain.ptr)
    assert cuda.ipc_open(handle) + offset == plain.ptr
    cuda.ipc_close(plain.ptr - offset)


def plain_blocks_come_from_a_preloaded_cuda_malloc():
    holds = ctypes.CDLL(None).hook_holds
    with darn.plain():
        blocks = [allocate(MIB), allocate(32 * MIB)]
        with pytest.raises(darn.OutOfMemoryError):
            allocate(100 * MIB)
    blocks.append(allocate(100 * MIB))
    assert holds() == 2
    blocks.clear()
    darn.trim()
    assert holds() == 0


if __name__ == "__main__":
    partners.main(globals())
