"""Runs scripts under each allocator, one at a time and interleaved."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BENCH = Path(__file__).parent
ALLOCATORS = ("pytorch", "expandable", "darn")
Figures = dict[str, Any]


def start(allocator: str, command: Sequence[str], imports: Sequence[str]) -> subprocess.Popen[str]:
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_ALLOC_CONF")}
    if allocator == "expandable":
        environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    python = [sys.executable, "-m", "darn", "run"] if allocator == "darn" else [sys.executable]
    arguments = [*python, str(BENCH / "gate.py"), ",".join(imports), *command]
    return subprocess.Popen(
        arguments, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def finish(process: subprocess.Popen[str]) -> Figures:
    output, _ = process.communicate("go\n")
    if process.returncode != 0:
        sys.exit(f"{process.args!r} failed with exit code {process.returncode}")
    figures: Figures = {}
    for line in output.splitlines():
        if line.startswith("{"):
            figures |= json.loads(line)
    return figures


def compare(
    command: Sequence[str], repeat: int, allocators: Sequence[str] = ALLOCATORS, imports: Sequence[str] = ()
) -> dict[str, list[Figures]]:
    """For each allocator, the JSON that each run of `command` printed."""
    order = [allocator for _ in range(repeat) for allocator in allocators]
    processes = [start(allocator, command, imports) for allocator in order]
    for process in processes:
        assert process.stdout is not None
        process.stdout.readline()
    runs: dict[str, list[Figures]] = {allocator: [] for allocator in allocators}
    for allocator, process in zip(order, processes, strict=True):
        runs[allocator].append(finish(process))
    return runs
