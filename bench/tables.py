"""Turns the results of compare.py into Markdown tables."""

import math
import statistics
from collections.abc import Iterable, Sequence

from runner import IN_CUPY, IN_ENGINES, IN_TORCH, Figures, Runs

Results = dict[str, Runs]
LABELS = {
    "darn": "darn",
    "darn_check": "darn with --check",
    "pytorch": "PyTorch",
    "expandable": "expandable segments",
    "torch_async": "PyTorch on cudaMallocAsync",
    "darn_c": "darn in C, vouched",
    "darn_c_unvouched": "darn in C, not vouched",
    "cub": "CUB",
    "cuda_async": "cudaMallocAsync",
    "rmm_pool": "RMM pool",
    "rmm_arena": "RMM arena",
    "darn_cupy": "darn in CuPy",
    "cupy": "CuPy's pool",
}
HELD_BY = ("darn", "pytorch", "expandable", "cuda_async", "cub", "cupy", "rmm_pool", "rmm_arena")
SECONDS = "seconds_after_first_step"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[LABELS.get(name, name) for name in head], ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def median(runs: Sequence[Figures], key: str) -> float | None:
    values = [run[key] for run in runs if key in run]
    return float(statistics.median(values)) if values else None


def cell(runs: Sequence[Figures], key: str, form: str = ",g") -> str:
    """The median, and half of the range as a share of it where that is at least half a percent."""
    values = [run[key] for run in runs if key in run]
    if not values or isinstance(values[0], bool):
        return ", ".join({"yes" if value else "no" for value in values}) or "-"
    middle = statistics.median(values)
    spread = (max(values) - min(values)) / 2 / abs(middle or 1)
    return f"{middle:{form}}" + (f" ±{spread:.0%}" if spread >= 0.005 else "")


def keys_of(runs: Runs, prefix: str = "") -> list[str]:
    keys = dict.fromkeys(key for own in runs.values() for run in own for key in run)
    return [
        key for key in keys if key.startswith(prefix) and key not in ("case", "driver_mib", "outside_mib")
    ]


def side_by_side(results: Results) -> str:
    allocators = list(next(iter(results.values())))
    rows = [
        [
            f"{name}: {key}" if len(results) > 1 else key,
            *(cell(runs[allocator], key) for allocator in allocators),
        ]
        for name, runs in results.items()
        for key in keys_of(runs)
    ]
    return table(["Figure", *allocators], rows)


def traces(results: Results) -> dict[str, str]:
    rows, ratios = [], []
    for name, runs in results.items():
        (run,) = runs["darn"]
        ratios.append(run["peak_reserved_bytes"] / run["peak_live_bytes"])
        calls, driver = ", ".join(map(str, run["driver_calls"])), round(sum(run["driver_seconds"]) * 1e3)
        rows.append([name, f"{run['peak_live_bytes'] >> 20:,}", f"{ratios[-1]:.4f}", calls, driver])
    rows.append(["geometric mean", "", f"{statistics.geometric_mean(ratios):.4f}", "", ""])
    return {
        "traces": table(
            ["Trace", "Live MiB", "Reserved over live", "Driver calls in three passes", "Driver ms"], rows
        )
    }


def tight(results: Results) -> dict[str, str]:
    keys = ("free_over_live", "fits", "device_waits")
    rows = [[name, *(cell(runs["darn_c"], key, ".4g") for key in keys)] for name, runs in results.items()]
    return {"tight": table(["Trace", "Free over live", "Completes", "Device-wide waits"], rows)}


def bare(results: Results) -> dict[str, str]:
    def of(allocators: Sequence[str], prefix: str, head: str, form: str) -> str:
        runs = {name: results["bare"][name] for name in allocators if name in results["bare"]}
        rows = [
            [key.removeprefix(prefix), *(cell(own, key, form) for own in runs.values())]
            for key in keys_of(runs, prefix)
        ]
        return table([head, *runs], rows)

    groups = {"torch": IN_TORCH, "engines": IN_ENGINES, "cupy": IN_CUPY}
    times = {name: of(allocators, "ns: ", "Nanoseconds", ",.0f") for name, allocators in groups.items()}
    return {"held": of(HELD_BY, "held: ", "Trace", ".3f"), **times}


def jobs(results: Results) -> dict[str, str]:
    """The driver's count is taken less the context and modules, as measured under PyTorch's allocator."""
    allocators = list(next(iter(results.values())))
    memory, times = [], []
    for name, runs in results.items():
        outside = median(runs["pytorch"], "outside_mib") or 0
        for run in (run for own in runs.values() for run in own):
            live = run["live_mib"] or median(runs["pytorch"], "live_mib")  # cudaMallocAsync reports 0
            run["ratio"] = run["reserved_mib"] / live
            run["by_driver"] = (run["driver_mib"] - outside) / live
        ratios = [cell(own, "ratio", ".3f") for own in runs.values()]
        same = len({run["check"] for own in runs.values() for run in own}) == 1
        memory.append(
            [name, *ratios, cell(runs["darn"], "by_driver", ".3f"), "identical" if same else "vary"]
        )
        seconds = {allocator: median(own, SECONDS) or float("inf") for allocator, own in runs.items()}
        over_fastest = seconds.pop("darn") / min(seconds.values())
        times.append([name, *(cell(own, SECONDS, ".3f") for own in runs.values()), f"{over_fastest:.3f}"])
    return {
        "job-memory": table(["Reserved over live", *allocators, "darn, by the driver", "Checksums"], memory),
        "job-times": table(["Seconds", *allocators, "darn over the fastest peer"], times),
    }


def checked(results: Results) -> dict[str, str]:
    def cost(runs: Runs, key: str) -> str:
        with_check, without = median(runs["darn_check"], key), median(runs["darn"], key)
        return f"{with_check / without:.2f}" if with_check and without else "failed"

    def agreement(runs: Runs) -> str:
        """Poison that was read shows only here."""
        first, *checks = [run["check"] for own in runs.values() for run in own] or [0]
        return "agree" if all(math.isclose(check, first, rel_tol=1e-3) for check in checks) else "DIFFER"

    rows = [
        [name, cost(runs, SECONDS), cost(runs, "reserved_mib"), agreement(runs)]
        for name, runs in results.items()
    ]
    return {"checked": table(["With --check over without", "Time", "Reserved", "Checksums"], rows)}


def render(part: str, results: Results) -> dict[str, str]:
    """The tables of one part, by name."""
    special = {function.__name__: function for function in (traces, tight, bare, jobs, checked)}
    return special[part](results) if part in special else {part: side_by_side(results)}
