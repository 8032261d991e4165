"""Builds and loads the two C++ players."""

import ctypes
import importlib.util
import math
import statistics
import subprocess
from pathlib import Path

import numpy as np

from darn import _build, _library, _torch_build
from programs import Events, Program

BENCH = Path(__file__).parent


class _Run(ctypes.Structure):
    _fields_ = (
        ("events", ctypes.c_void_p),
        *(
            (name, ctypes.c_size_t)
            for name in ("setup", "count", "slots", "passes", "threads", "own_streams", "abandon")
        ),
        ("most_seconds", ctypes.c_double),
        ("mark", ctypes.c_void_p),
    )


def build_for_torch() -> Path:
    torch = _torch_build.Torch.imported()
    return _torch_build.build(torch, "benchmark", [BENCH / "torch_player.cpp"], [BENCH / "player.hpp"])


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def build_for_engines() -> Path:
    flags = [
        f"-I{_library.PACKAGE / 'include'}",
        f"-L{_library.LIBRARY.parent}",
        f"-l:{_library.LIBRARY.name}",
    ]
    rmm, logger = package_folder("librmm"), package_folder("rapids_logger")
    if rmm and logger:
        flags += [
            f"-I{rmm}/include",
            f"-I{rmm}/include/rapids",
            f"-I{logger}/include",
            "-lrmm",
            "-lrapids_logger",
        ]
        flags += [
            flag
            for folder in (rmm, logger)
            for flag in (f"-L{folder}/lib64", f"-Xlinker=-rpath={folder}/lib64")
        ]
    source = BENCH / "engine_player.cu"

    def compile_to(output: Path) -> None:
        options = [
            "-std=c++20",
            "-O3",
            "-shared",
            "-Xcompiler=-fPIC,-fno-plt",
            "-Xlinker=--no-as-needed",
            "-w",
        ]
        subprocess.run(["nvcc", *options, str(source), *flags, "-o", str(output)], check=True)

    key = _build.fingerprint(flags, [source, BENCH / "player.hpp", *_library.PACKAGE.glob("include/darn/*")])
    return _build.cached(f"engines-{key}.so", "compiling the benchmark for C++ allocators", compile_to)


class Player:
    """One allocator: "device" or "pinned" for PyTorch's, else a name that engine_player.cu knows."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._library = _torch_build.load(
            build_for_torch() if name in ("device", "pinned") else build_for_engines()
        )
        self.restart()

    def restart(self) -> None:
        self._library.choose(self._name.encode())

    def call(self, function: str, *arguments: object) -> float:
        getattr(self._library, function).restype = ctypes.c_double
        return float(getattr(self._library, function)(*arguments))

    def play(
        self,
        program: Program,
        passes: int = 1,
        threads: int = 1,
        own_streams: bool = True,
        mark: int = 0,
        seconds: float = 2,
    ) -> float:
        """The wall time over all timed pairs of an allocation and a free, in nanoseconds."""
        events = np.ascontiguousarray(np.concatenate([program.setup, program.timed]))
        sizes = len(program.setup), len(events), int(events[:, 1].max()) + 1, passes, threads, own_streams
        abandon = sizes[2] > 10_000  # some allocators take minutes to free so many blocks
        run = _Run(events.ctypes.data, *sizes, abandon, seconds, mark)
        return self.call("play", ctypes.byref(run)) * program.events_per_pair

    def play_once(self, events: Events) -> bool:
        return not math.isnan(self.play(Program(events[:0], events), seconds=60))

    def time(self, program: Program, threads: int = 1, own_streams: bool = True) -> float:
        """The median of three samples of about 20 ms, or the first sample where that takes long."""
        first = self.play(program, 1, threads, own_streams)
        pairs = len(program.timed) / program.events_per_pair * threads
        if not first * (pairs + len(program.setup) / 2) < 1e8:
            return first
        passes = math.ceil(2e7 / (first * pairs))
        return statistics.median(self.play(program, passes, threads, own_streams) for _ in range(3))
