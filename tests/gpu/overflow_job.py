"""Computes the same things on the card and in overflowed blocks, and prints each that gives equal results."""

import os

import torch
import torch.distributed as distributed
import triton
import triton.language as language

import cuda_driver as cuda
import darn
from darn import _tap

MEMORY_TYPE, HOST, DEVICE = 2, 1, 2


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
        dlpack,
        record_stream,
        in_triton,
        nccl,
        as_a_graphs_input,
    ):
        darn.configure("limit:100%")
        expected = use(values.cuda()).cpu()
        torch._C._cuda_clearCublasWorkspaces()
        darn.trim()
        darn.configure("limit:0")
        x = values.cuda()
        assert darn.stats()["overflow_used_bytes"] >= x.nbytes
        assert cuda.attribute(x.data_ptr(), MEMORY_TYPE) == (HOST if _tap.why_absent() else DEVICE)
        print(use.__name__, torch.equal(use(x).cpu(), expected), flush=True)
        del x
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
