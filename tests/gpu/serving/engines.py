"""The protocols that vLLM and SGLang have with an allocator, between two processes."""

import ctypes
import gc
import types
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import pytest
import torch
from torch.multiprocessing.reductions import reduce_tensor

import cuda_driver as cuda
import darn
import partners

MIB = 1 << 20
rank = types.SimpleNamespace(graphs=[], buffers=[], opened={}, peers=[])


def at_address(address, count):
    layout = {"shape": (count,), "typestr": "<f4", "data": (address, False), "version": 2}
    return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=layout), device="cuda")


def capture_buffers(value):
    """Captures several sizes into one pool. Each graph's activation is freed, so later ones overlap it.

    Returns a handle and an offset for each, which the engines take only after the last capture.
    """
    rank.source = torch.full((48 * MIB,), value, device="cuda")
    pool = torch.cuda.graph_pool_handle()
    for count in (100, 4 * MIB, 48 * MIB, 3 * MIB + 5, 20 * MIB):
        rank.graphs.append(graph := torch.cuda.CUDAGraph())
        with torch.cuda.graph(graph, pool=pool):
            pieces = [rank.source[: 5 * MIB] * 1 for _ in range(4)]
            del pieces[::2]  # so that darn stitches the larger activations
            rank.buffers.append(((rank.source[:count] * 2).data_ptr(), count))
            del pieces
    assert not any(cuda.looks_mapped(address) for address, _ in rank.buffers)
    return [cuda.ipc_handle(address) for address, _ in rank.buffers]


def open_buffers(handles):
    for handle, offset in handles:
        if handle not in rank.opened:
            rank.opened[handle] = cuda.ipc_open(handle)
        rank.peers.append(rank.opened[handle] + offset)


def replay(index):
    rank.graphs[index].replay()
    torch.cuda.synchronize()


def reduce(index):
    address, count = rank.buffers[index]
    return (at_address(address, count) + at_address(rank.peers[index], count)).unique().tolist()


def close_buffers():
    for base in rank.opened.values():
        cuda.ipc_close(base)


def all_reduce_over_graph_buffers():
    with partners.Partner() as partner:
        ours, theirs = capture_buffers(1.0), partner(capture_buffers, 10.0)
        torch.cuda.empty_cache()
        open_buffers(theirs)
        partner(open_buffers, ours)
        for index in range(len(ours)):
            replay(index)
            partner(replay, index)
            assert reduce(index) == partner(reduce, index) == [22.0]
        close_buffers()
        partner(close_buffers)


class OwnPages:
    """A MemPool's allocator, which unmaps its segments to sleep, and does not tell PyTorch."""

    def __init__(self):
        self.sizes = {}
        signature = (c_size_t, c_int, c_void_p)
        self._callbacks = (
            ctypes.CFUNCTYPE(c_void_p, *signature)(self._allocate),
            ctypes.CFUNCTYPE(None, c_void_p, *signature)(lambda address, *_: self.drop(address)),
        )
        self.allocator = torch._C._cuda_customAllocator(
            *(ctypes.cast(f, c_void_p).value for f in self._callbacks)
        )

    def _allocate(self, size, *_):
        address = cuda.make(
            "cuMemAddressReserve", c_size_t(size), c_size_t(0), c_uint64(0), c_uint64(0)
        ).value
        self.sizes[address] = size
        self.map(address)
        return address

    def map(self, address):
        size, on_device_0 = c_size_t(self.sizes[address]), (c_int * 8)(1, 0, 1, 0)
        page = cuda.make("cuMemCreate", size, byref(on_device_0), c_uint64(0))
        cuda.call("cuMemMap", c_uint64(address), size, c_size_t(0), page, c_uint64(0))
        cuda.call("cuMemRelease", page)
        cuda.call("cuMemSetAccess", c_uint64(address), size, byref((c_int * 3)(1, 0, 3)), c_size_t(1))

    def unmap(self, address):
        cuda.call("cuMemUnmap", c_uint64(address), c_size_t(self.sizes[address]))

    def drop(self, address):
        self.unmap(address)
        del self.sizes[address]


def send_weights(value):
    rank.weights = torch.full((16 * MIB,), value, device="cuda")
    return reduce_tensor(rank.weights)


def sleep_and_wake_with_an_engines_own_pages():
    torch.cuda.init()
    rank.pages = pages = OwnPages()
    rank.pool = pool = torch.cuda.MemPool(pages.allocator)
    with torch.cuda.use_mem_pool(pool):
        weights, cache = torch.ones(16 * MIB, device="cuda"), torch.ones(64 * MIB, device="cuda")
        torch.ones(100 * MIB, device="cuda")  # a temporary of loading
    idle = [segment["address"] for segment in pool.snapshot() if segment["allocated_size"] == 0]
    assert len(idle) == 1
    assert cuda.looks_mapped(weights.data_ptr())
    torch.cuda.synchronize()
    pages.drop(idle[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = weights.max() + cache.max()

    with partners.Partner() as trainer:
        for value in (2.0, 3.0):
            torch.cuda.synchronize()
            for address in pages.sizes:
                pages.unmap(address)
            gc.collect()
            torch.cuda.empty_cache()
            assert not cuda.is_mapped(cache.data_ptr())
            rebuild, arguments = trainer(send_weights, value)
            for address in pages.sizes:
                pages.map(address)
            weights.copy_(rebuild(*arguments))
            cache.fill_(10)
            graph.replay()
            assert total.item() == value + 10
    partners.exit_now()  # the pool's idle segment is gone, so it cannot be released


def hold(shared):
    rank.held = None if shared is None else shared[0](*shared[1])
    return None if shared is None else rank.held.max().item()


def a_tag_sleeps_after_its_weights_were_sent():
    with darn.tag("weights"):
        weights = torch.zeros(64 * MIB, device="cuda")
    with partners.Partner() as engine:
        for value in (1.0, 2.0):
            assert engine(hold, reduce_tensor(weights.fill_(value))) == value
            with pytest.raises(darn.DarnError, match="is exported"):
                darn.sleep("weights")
            engine(hold, None)
            darn.sleep("weights")
            assert not cuda.is_mapped(weights.data_ptr())
            darn.wake("weights")
            assert weights.min().item() == value


if __name__ == "__main__":
    partners.main(globals())
