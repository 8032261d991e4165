import ctypes
import gc
import itertools
import shutil
import threading
from pathlib import Path

import pytest

import darn
from darn import _tap, _torch_build

MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def pool_of(torch):
    def find(tensor):
        inside = lambda s: s["address"] <= tensor.data_ptr() < s["address"] + s["total_size"]  # noqa: E731
        (segment,) = filter(inside, torch.cuda.memory_snapshot())
        return segment["segment_pool_id"]

    return find


@pytest.fixture
def sources(torch, tmp_path):
    """A fresh copy of the library, so its counts start at zero."""
    built = _torch_build.build(
        _torch_build.Torch.imported(), "sources", [Path(__file__).with_name("segment_sources.cpp")]
    )
    path = str(shutil.copy(built, tmp_path))
    library = ctypes.CDLL(path)

    class Sources:
        def allocator(self, index):
            return torch.cuda.memory.CUDAPluggableAllocator(path, f"allocate_{index}", f"release_{index}")

        def counts(self, index):
            return [library.count(index, which) for which in range(3)]

    return Sources()


def test_use_counts(torch, buffer):
    pool = torch.cuda.MemPool()
    assert pool.use_count() == 1
    with torch.cuda.use_mem_pool(pool):
        buffer(MIB)
        assert pool.use_count() == 2
    assert pool.use_count() == 1
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 2 * MIB
    del pool
    assert torch.cuda.memory_reserved() == 0


def test_the_inner_pool_wins_and_other_threads_use_neither(torch, buffer, pool_of):
    outer, inner, kept = torch.cuda.MemPool(), torch.cuda.MemPool(), []
    with torch.cuda.use_mem_pool(outer):
        with torch.cuda.use_mem_pool(inner):
            kept.append(buffer(MIB))
            thread = threading.Thread(target=lambda: kept.append(buffer(MIB)))
            thread.start()
            thread.join()
        kept.append(buffer(MIB))
    assert [pool_of(tensor) for tensor in kept] == [inner.id, (0, 0), outer.id]


def test_a_pool_lends_only_if_it_offered_to(torch, buffer):
    keeps, lends = torch.cuda.MemPool(), torch.cuda.MemPool(use_on_oom=True)
    torch.cuda.set_per_process_memory_fraction(81 * MIB / torch.cuda.mem_get_info()[1])
    for pool in (keeps, lends):
        with torch.cuda.use_mem_pool(pool):
            address = buffer(40 * MIB).data_ptr()
    borrowed = buffer(30 * MIB)
    assert borrowed.data_ptr() == address
    with pytest.raises(torch.OutOfMemoryError):
        buffer(30 * MIB)


def test_no_split_gives_each_block_a_segment(torch, buffer):
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        kept = [buffer(4 * MIB) for _ in range(3)]
    assert [len(segment["blocks"]) for segment in pool.snapshot()] == [1] * len(kept)


@pytest.mark.parametrize("order", list(itertools.permutations(["tensors", "pools", "allocators"])))
def test_each_segment_is_released_once_by_its_own_allocator(torch, buffer, sources, order):
    held = {"allocators": [sources.allocator(0), sources.allocator(1)], "tensors": []}
    held["pools"] = [torch.cuda.MemPool(allocator.allocator()) for allocator in held["allocators"]]
    for index in (0, 1, 1):
        with torch.cuda.use_mem_pool(held["pools"][index]):
            held["tensors"].append(buffer(30 * MIB).fill_(index))
    for name in order:
        assert [tensor.max().item() for tensor in held["tensors"]] in ([0, 1, 1], [])
        held[name].clear()
        gc.collect()
        torch.cuda.empty_cache()
    assert [sources.counts(0), sources.counts(1)] == [[1, 1, 0], [2, 2, 0]]


@pytest.mark.darn_only
@pytest.mark.parametrize("custom", [False, True])
def test_a_pool_outgrows_its_cache(torch, buffer, sources, custom):
    torch.cuda.set_per_process_memory_fraction(10 * GIB / torch.cuda.mem_get_info()[1])
    pool = torch.cuda.MemPool(sources.allocator(0).allocator() if custom else None)
    with torch.cuda.use_mem_pool(pool):
        buffer(6 * GIB)
        buffer(7 * GIB)
    assert torch.cuda.memory_reserved() == 7 * GIB


def test_a_plain_pool_gives_legacy_ipc_handles(torch, buffer):
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(64)
    pool = darn.torch.plain_pool()
    with torch.cuda.use_mem_pool(pool):
        plain = buffer(4 * MIB).fill_(1)
    assert driver.cuIpcGetMemHandle(handle, ctypes.c_uint64(plain.data_ptr())) == 0
    other = buffer(4 * MIB)
    refused = driver.cuIpcGetMemHandle(handle, ctypes.c_uint64(other.data_ptr())) != 0
    assert refused == (darn.torch.is_installed() and _tap.why_absent() is not None)


def test_caching_can_be_switched_off(torch, buffer):
    torch.cuda.memory.caching_allocator_enable(False)
    try:
        uncached = buffer(MIB)
        assert torch.cuda.memory_allocated() == 0
    finally:
        torch.cuda.memory.caching_allocator_enable(True)
    assert uncached.fill_(2).max().item() == 2
