"""Takes turns in PyTorch, CuPy and Numba, 4 GiB at a time. Under `darn run` the three share one cache."""

import json

import cupy
import numpy
import torch
from numba import cuda

vars(numpy).setdefault("row_stack", numpy.vstack)  # numba-cuda 0.30 needs it, and NumPy 2.5 has dropped it

COUNT = 1 << 30  # of 4-byte numbers


@cuda.jit
def fill(array, value):  # noqa: ANN001, ANN201
    for i in range(cuda.grid(1), array.size, cuda.gridsize(1)):
        array[i] = value


def in_torch(count: int, value: int) -> int:
    return int(torch.full((count,), value, dtype=torch.int32, device="cuda").min())


def in_cupy(count: int, value: int) -> int:
    return int(cupy.full(count, value, dtype="int32").min())


def in_numba(count: int, value: int) -> int:
    array = cuda.device_array(count, dtype="int32")
    fill[1024, 256](array, value)
    return int(cupy.asarray(array).min())


def in_use_mib() -> int:
    free, total = torch.cuda.mem_get_info()
    return (total - free) >> 20


def main() -> None:
    phases = [in_torch, in_cupy, in_numba]
    for phase in phases:
        phase(1 << 16, 0)  # loads the kernels
    before, peak, right = in_use_mib(), 0, True
    for value, phase in enumerate(phases * 3):
        right &= phase(COUNT, value) == value
        peak = max(peak, in_use_mib() - before)
    print(json.dumps({"right": right, "live_mib": 4 * COUNT >> 20, "held_mib": peak}))


if __name__ == "__main__":
    main()
