"""Trains for 2,000 steps whose shapes never repeat, and prints one JSON line. It needs only torch."""

import ctypes
import json
import random
import time

import torch

import darn

STEPS, VOCABULARY = 2000, 32000


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "e", "f", "in_use", "g", "h")
    )


def sample() -> dict[str, float]:
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _MallocInfo
    host = mallinfo()
    figures = {
        "reserved MiB": torch.cuda.memory_reserved() >> 20,
        "host heap MiB": round((host.in_use + host.mapped) / 2**20, 1),
    }
    if darn.torch.is_installed():
        stats = darn.stats()
        figures |= {"views": stats["views"], "view GiB": round(stats["view_bytes"] / 2**30, 1)}
    return figures


def main() -> None:
    random.seed(1)
    torch.manual_seed(1)
    blocks = [
        torch.nn.Sequential(
            torch.nn.LayerNorm(1024),
            torch.nn.Linear(1024, 4096),
            torch.nn.GELU(),
            torch.nn.Linear(4096, 1024),
        )
        for _ in range(4)
    ]
    model = torch.nn.Sequential(
        torch.nn.Embedding(VOCABULARY, 1024), *blocks, torch.nn.Linear(1024, VOCABULARY)
    )
    optimizer = torch.optim.AdamW(model.cuda().bfloat16().parameters(), lr=1e-5)

    figures: dict[str, float] = {}
    start = time.perf_counter()
    for step, length in enumerate(random.sample(range(2000, 26000), STEPS), 1):
        x = torch.randint(VOCABULARY, (length,), device="cuda")
        loss = torch.nn.functional.cross_entropy(model(x), x)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        if step % 500 == 0:
            figures |= {f"{key} at step {step:,}": value for key, value in sample().items()}
    figures["seconds"] = seconds = round(time.perf_counter() - start, 2)
    figures["reserved over live"] = round(
        torch.cuda.max_memory_reserved() / torch.cuda.max_memory_allocated(), 3
    )
    if darn.torch.is_installed():
        figures["% of the time in the driver"] = round(darn.stats()["driver_ns"] / seconds / 1e7, 2)
    print(json.dumps(dict(sorted(figures.items(), key=lambda item: item[0].partition(" at ")[0]))))


if __name__ == "__main__":
    main()
