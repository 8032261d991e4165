"""Fills the card with idle cache before each library's first use, and prints what each has computed."""

import os
from ctypes import c_size_t, c_uint64

import torch
import torch.distributed as distributed

import cuda_driver as cuda

MIB = 1 << 20


def fill_the_card():
    blocks = []
    for size in (1024 * MIB, 32 * MIB, 2 * MIB):
        while torch.cuda.mem_get_info()[0] > size + 4 * MIB:
            blocks.append(torch.empty(size, dtype=torch.uint8, device="cuda"))


def raw_allocation(_):
    cuda.call("cuMemFree_v2", c_uint64(cuda.make("cuMemAlloc_v2", c_size_t(4096 * MIB)).value))
    return 1


def cublas(x):
    return (x @ x).max().item()


def cudnn(x):
    return torch.nn.functional.conv2d(x[None, None], x[None, None, :3, :3]).max().item()


def nccl(x):
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    distributed.all_reduce(x)
    distributed.destroy_process_group()
    return x.max().item()


def jax(_):
    import jax.numpy

    return float(jax.numpy.ones(256 * MIB).max())


def main():
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "NCCL_SOCKET_IFNAME": "lo"}
    x = torch.ones(64, 64, device="cuda")
    x.max().item()
    for library in (raw_allocation, cublas, cudnn, nccl, jax):
        fill_the_card()
        print(library.__name__, library(x), flush=True)


if __name__ == "__main__":
    main()
