"""Computes the same on the card, on the host and in mixed blocks, and prints whether the results agree."""

import ctypes
import itertools
import os

import torch
import torch.distributed as distributed
import triton
import triton.language as language

import cuda_driver as cuda
import darn
from darn import _tap

MEMORY_TYPE, HOST, DEVICE = 2, 1, 2
MIB = 1 << 20


@triton.jit
def double(values):
    at = values + language.program_id(0) * 1024 + language.arange(0, 1024)
    language.store(at, 2 * language.load(at))


def kernels(x):
    return (x.sin() + x.T).sort().values


def atomics(x):
    return torch.zeros_like(x).index_add_(0, torch.arange(len(x), device="cuda") % 7, x)


def cublas(x):
    return x.half() @ x.half()


def cudnn(x):
    return torch.nn.functional.conv2d(x.view(4, 16, 256, 256), x[:16, :144].reshape(16, 16, 3, 3))


def copies(x):
    pinned = torch.empty(x.shape, pin_memory=True).copy_(x.clone(), non_blocking=True)
    return pinned.to("cuda", non_blocking=True).zero_() + x.cpu().cuda() + x[3, 5].item()


def copies_across_pages(x):
    """The driver has other paths for small copies, and chooses by a range's first byte."""
    flat, parts = x.view(-1), []
    for seam, reach in itertools.product(range(MIB // 2, len(flat), MIB // 2), (4, 4096, 100_000)):
        part = flat[seam - reach : seam + reach]
        parts += [part.cpu(), part.clone().cpu()]
        part.copy_(parts[-1].flip(0))
        cuda.call("cuMemsetD32_v2", ctypes.c_uint64(part[reach - 2 :].data_ptr()), 0, ctypes.c_size_t(4))
    return torch.cat([*parts, flat.cpu()])


def dlpack(x):
    import cupy

    return torch.from_dlpack(cupy.from_dlpack(x) * 2) + torch.as_tensor(cupy.asarray(x), device="cuda")


def record_stream(x):
    source, result, side = x + 1, torch.empty_like(x), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        result.copy_(source)
    source.record_stream(side)
    del source
    torch.full_like(x, -1)
    side.synchronize()
    return result


def in_triton(x):
    double[(x.numel() // 1024,)](x)
    return x


def nccl(x):
    gathered = torch.empty_like(x)
    distributed.all_reduce(x)
    distributed.all_gather_into_tensor(gathered, x)
    return gathered


def as_a_graphs_input(x):
    graph = torch.cuda.CUDAGraph()
    darn.configure("limit:100%")
    with torch.cuda.graph(graph):
        x += 1
    graph.replay()
    return x


def main():
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    values = torch.randint(-3, 4, (2048, 2048)).float()
    for use in (
        kernels,
        atomics,
        cublas,
        cudnn,
        copies,
        copies_across_pages,
        dlpack,
        record_stream,
        in_triton,
        nccl,
        as_a_graphs_input,
    ):
        darn.configure("limit:100%")
        expected = use(values.cuda()).cpu()
        for room in (0, 12 * MIB):
            torch._C._cuda_clearCublasWorkspaces()
            darn.trim()
            before = darn.stats()["reserved_bytes"]
            darn.configure(f"limit:{before + room if room else 0}")
            x = values.cuda()
            stats = darn.stats()
            assert stats["overflow_used_bytes"] == x.nbytes - room
            assert stats["reserved_bytes"] == before + room
            kind = HOST if _tap.why_absent() and room == 0 else DEVICE
            assert cuda.attribute(x.data_ptr(), MEMORY_TYPE) == kind
            print(use.__name__, torch.equal(use(x).cpu(), expected), flush=True)
            del x
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
