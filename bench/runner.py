"""Runs scripts under each allocator, one at a time and interleaved."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BENCH = Path(__file__).parent
IN_TORCH = ("darn", "pytorch", "expandable", "torch_async")
IN_ENGINES = ("darn_c", "darn_c_unvouched", "cub", "cuda_async", "rmm_pool", "rmm_arena")
IN_CUPY = ("darn_cupy", "cupy")
TORCH_SETTINGS = {"expandable": "expandable_segments:True", "torch_async": "backend:cudaMallocAsync"}

Figures = dict[str, Any]
Runs = dict[str, list[Figures]]  # for each allocator, the JSON that each run printed


class Runner:
    """Keeps a server.py for each way of starting Python, so that slow imports happen once."""

    def __init__(self, allocators: Sequence[str], imports: Sequence[str] = ("torch",)) -> None:
        self._allocators = allocators
        self._servers = {kind: self._start(kind, imports) for kind in set(map(self._kind, allocators))}
        for server in self._servers.values():
            self._read(server)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers.values():
            server.kill()
            server.communicate()

    def compare(self, command: Sequence[object], repeat: int) -> Runs:
        """An argument of "{}" stands for the allocator's name. A run that fails is reported and left out."""
        runs: Runs = {allocator: [] for allocator in self._allocators}
        names = list(self._allocators)
        # Each round starts with the next allocator, so that none always runs first.
        rounds = [names[start % len(names) :] + names[: start % len(names)] for start in range(repeat)]
        for allocator in itertools.chain(*rounds):
            server = self._servers[self._kind(allocator)]
            arguments = [allocator if argument == "{}" else str(argument) for argument in command]
            print(json.dumps(arguments), file=server.stdin, flush=True)
            try:
                runs[allocator].append(self._read(server))
            except ChildProcessError as error:
                print(f"{arguments} under {allocator}: {error}", file=sys.stderr)
        return runs

    @staticmethod
    def _kind(allocator: str) -> str:
        if allocator in ("darn", "darn_cupy"):
            return "darn"
        return allocator if allocator in (*TORCH_SETTINGS, "darn_check") else "plain"

    @staticmethod
    def _start(kind: str, imports: Sequence[str]) -> subprocess.Popen[str]:
        environment = {key: value for key, value in os.environ.items() if not key.endswith("_ALLOC_CONF")}
        environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # some imports ask whether there is a GPU
        if kind in TORCH_SETTINGS:
            environment["PYTORCH_CUDA_ALLOC_CONF"] = TORCH_SETTINGS[kind]
        launcher = {"darn": ["-m", "darn", "run"], "darn_check": ["-m", "darn", "run", "--check"]}
        command = [sys.executable, *launcher.get(kind, []), str(BENCH / "server.py"), *imports]
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    @staticmethod
    def _read(server: subprocess.Popen[str]) -> Figures:
        figures: Figures = {}
        for line in server.stdout or ():
            if line.startswith("{"):
                figures |= json.loads(line)
            elif line == "ended 0\n":
                return figures
            elif line.startswith("ended "):
                raise ChildProcessError(f"it {line.strip()}")
        raise ChildProcessError("its server has gone")
