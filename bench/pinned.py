"""Measures PyTorch's pinned memory, whichever allocator serves it, and prints one JSON line.

python pinned.py CASES_PY
"""

import json
import re
import runpy
import sys
import time
from pathlib import Path

import torch

import programs
from players import Player

MIB, GIB = 1 << 20, 1 << 30


def resident_mib(key: str = "VmRSS") -> int:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10


def batches(cases: str) -> dict[str, float]:
    case = runpy.run_path(cases)["pinned_batches"]
    torch.ones(MIB).to("cuda", non_blocking=True)
    before = resident_mib()
    figures = case()
    return {
        "batches_pinned_over_live": round(figures["pinned_mib"] / figures["live_mib"], 3),
        "batches_resident_over_live": round((resident_mib("VmHWM") - before) / figures["live_mib"], 3),
        "batches_ms": figures["ms"],
    }


def large_buffer() -> dict[str, float]:
    target = torch.empty(8 * GIB + MIB, dtype=torch.uint8, device="cuda")
    torch._C._host_emptyCache()
    before, start = resident_mib(), time.perf_counter()
    buffer = torch.empty_like(target, device="cpu", pin_memory=True)
    figures: dict[str, float] = {"large_ms": round((time.perf_counter() - start) * 1e3)}
    figures["large_resident_over_size"] = round((resident_mib() - before) * MIB / buffer.numel(), 4)
    for name, to, source in (("to_gpu", target, buffer), ("from_gpu", buffer, target)):
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            to.copy_(source)
            seconds.append(time.perf_counter() - start)
        figures[f"large_{name}_gb_per_s"] = round(target.numel() / min(seconds) / 1e9, 1)
    del buffer, to, source
    torch._C._host_emptyCache()
    return figures | {"large_resident_after_trim_mib": resident_mib() - before}


def warm() -> dict[str, float]:
    player = Player("pinned")
    return {f"warm_{count}_threads_ns": round(player.time(programs.loop(), count)) for count in (1, 8)}


if __name__ == "__main__":
    print(json.dumps(batches(sys.argv[1]) | large_buffer() | warm()))
