"""Times a warm allocate and free through PyTorch's C++ interface, and prints one JSON line."""

import ctypes
import json
import lzma
import statistics
import timeit
from collections.abc import Callable
from pathlib import Path

import torch

from darn import _torch_build

BENCH = Path(__file__).parent
Events = list[tuple[int, int]]  # slot and size; size 0 frees the slot


def read_events(name: str) -> Events:
    """A bundled trace, on one stream, with a free added for whatever it leaves live."""
    events: Events = []
    slots: dict[str, int] = {}
    spare: list[int] = []
    with lzma.open(BENCH / "traces" / f"{name}.trace.xz", "rt") as trace:
        for action, *fields in map(str.split, trace):
            if action == "a":
                slots[fields[0]] = spare.pop() if spare else len(slots)
                events.append((slots[fields[0]], int(fields[1])))
            elif action == "f":
                spare.append(slots.pop(fields[0]))
                events.append((spare[-1], 0))
    return events + [(slot, 0) for slot in slots.values()]


def player(events: Events, threads: int = 1, pinned: bool = False) -> Callable[[int, object], float]:
    """A function of the number of passes and a C callback; see interface.cpp."""
    built = _torch_build.build(_torch_build.Torch.imported(), "benchmark", [BENCH / "interface.cpp"])
    play = _torch_build.load(built).play
    play.restype = ctypes.c_double
    slots, sizes = ((ctypes.c_int64 * len(events))(*column) for column in zip(*events, strict=True))
    count = ctypes.c_size_t(len(events))
    return lambda passes, mark: float(play(slots, sizes, count, passes, threads, int(pinned), mark))


def warm_nanoseconds(events: Events, passes: int, threads: int = 1, pinned: bool = False) -> int:
    play = player(events, threads, pinned)
    play(3, None)
    return round(statistics.median(play(passes, None) for _ in range(5)))


def main() -> None:
    torch.empty(1, device="cuda")
    device = torch.device("cuda")
    empty = min(timeit.repeat(lambda: torch.empty(1024, device=device), number=20_000, repeat=5)) / 20_000
    figures = {
        "loop_4kib_ns": warm_nanoseconds([(0, 4096), (0, 0)], 100_000),
        "loop_4kib_8_threads_ns": warm_nanoseconds([(0, 4096), (0, 0)], 10_000, 8),
        "llm_varlen_ns": warm_nanoseconds(read_events("llm_varlen"), 3),
        "torch_empty_ns": round(empty * 1e9),
    }
    torch.cuda.memory._record_memory_history("all", context=None, max_entries=100_000)
    figures["loop_4kib_with_history_ns"] = warm_nanoseconds([(0, 4096), (0, 0)], 50_000)
    figures["llm_varlen_with_history_ns"] = warm_nanoseconds(read_events("llm_varlen"), 1)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
