"""Turns the results of compare.py into Markdown tables."""

import math
import statistics
from collections.abc import Iterable, Sequence

from runner import IN_CUPY, IN_ENGINES, IN_TORCH, Figures, Runs
from verdict import DRIVER_MS, MEMORY_PERCENT

Results = dict[str, Runs]
LABELS = {
    "darn": "darn",
    "darn_check": "darn with --check",
    "pytorch": "PyTorch",
    "expandable": "expandable segments",
    "torch_async": "PyTorch on cudaMallocAsync",
    "darn_c": "darn in C, with a promise",
    "darn_c_unvouched": "darn in C, no promise",
    "cub": "CUB",
    "cuda_async": "cudaMallocAsync",
    "rmm_pool": "RMM pool",
    "rmm_arena": "RMM arena",
    "darn_cupy": "darn in CuPy",
    "cupy": "CuPy's pool",
}
# The label of each figure that a benchmark prints, or of each case. A key that is not here is its own label.
ROW_LABELS = {
    # bare.py
    "torch.empty": "`torch.empty` from Python",
    "freed by another thread": "4 KiB, freed by another thread",
    "with record_stream": "4 KiB, with `record_stream`",
    **{f"random sizes, {n:,} live": f"random sizes, {n:,} live blocks" for n in (1000, 100_000, 1_000_000)},
    # workloads/cases.py
    "fresh_streams": "New streams",
    "prefetch_ahead": "Prefetching",
    "weights_between_temporaries": "Loading weights",
    "graphs_small_to_large": "Graphs, smallest first",
    "graphs_large_to_small": "Graphs, largest first",
    "pool_outgrows_its_cache": "A growing pool",
    "empty_cache_every_step": "Emptying the cache",
    "beside_a_growing_cache": "A growing cache",
    "step_ms": "a step without `empty_cache()`, ms",
    "step_with_trim_ms": "a step with `empty_cache()`, ms",
    "slowest_ms": "the slowest `torch.empty`, ms",
    "peak_reserved_mib": "peak reserved, MiB",
    "reserved_after_trim_mib": "reserved after `empty_cache()`, MiB",
    "reserved_after_capture_mib": "reserved after the captures, MiB",
    "live_mib": "live, MiB",
    "ms": "time, ms",
    "check": "checksum of the result",
    "fits": "the larger request succeeds",
    # workloads/long_run.py
    "seconds": "time of the whole run, s",
    "reserved over live": "peak reserved over peak live",
    "% of the time in the driver": "share of the time spent in the driver, %",
    **{
        f"{key} at step {step:,}": f"{label} at step {step:,}{unit}"
        for key, label, unit in (
            ("host heap MiB", "host memory from `malloc`", ", MiB"),
            ("reserved MiB", "reserved", ", MiB"),
            ("view GiB", "addresses of stitched ranges", ", GiB"),
            ("views", "stitched ranges", ""),
        )
        for step in (500, 1000, 1500, 2000)
    },
    # examples/mixed.py
    "right": "the results are correct",
    "held_mib": "peak growth of the GPU's memory in use, MiB",
    # weight_sync.py and examples/colocated_rl.py
    "weight_sync": "Receiving",
    "colocated_rl": "RL",
    "trainer_peak_mib": "the trainer's peak reserved, MiB",
    # pinned.py
    "batches_pinned_over_live": "batches: peak pinned over peak live",
    "batches_resident_over_live": "batches: growth of resident memory over peak live",
    "batches_ms": "batches: time, ms",
    "large_ms": "large buffer: time to allocate, ms",
    "large_resident_over_size": "large buffer: resident memory over its size",
    "large_to_gpu_gb_per_s": "large buffer: copy to the GPU, GB/s",
    "large_from_gpu_gb_per_s": "large buffer: copy from the GPU, GB/s",
    "large_resident_after_trim_mib": "large buffer: still resident after emptying the cache, MiB",
    "warm_1_threads_ns": "one allocate and free from the cache, 1 thread, ns",
    "warm_8_threads_ns": "one allocate and free from the cache, 8 threads, ns",
}
CACHING_PEERS = ("pytorch", "expandable")
HELD_BY = ("darn", "pytorch", "expandable", "cuda_async", "cub", "cupy", "rmm_pool", "rmm_arena")
SECONDS, ALL_SECONDS = "seconds_after_first_step", "seconds_with_first_step"


def label(key: str) -> str:
    return ROW_LABELS.get(key, key)


def line(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(map(line, [[LABELS.get(name, name) for name in head], ["---"] * len(head), *rows]))


def median(runs: Sequence[Figures], key: str) -> float | None:
    values = [run[key] for run in runs if key in run]
    return float(statistics.median(values)) if values else None


def least_median(runs: Runs, allocators: Iterable[str], key: str) -> float | None:
    medians = (median(runs.get(name, []), key) for name in allocators)
    return min((value for value in medians if value is not None), default=None)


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
            f"{label(name)}: {label(key)}" if len(results) > 1 else label(key),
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
    head = ["Peak live, MiB", "Reserved over live", "Driver calls in each pass", "Time in the driver, ms"]
    return {"traces": table(["Trace", *head], rows)}


def tight(results: Results) -> dict[str, str]:
    keys = ("free_over_live", "fits", "device_waits")
    rows = [[name, *(cell(runs["darn_c"], key, ".4g") for key in keys)] for name, runs in results.items()]
    head = ["Trace", "Free memory over peak live", "Completes", "Waits for the whole GPU"]
    return {"tight": table(head, rows)}


def shapes(results: Results) -> dict[str, str]:
    def within(runs: Runs, key: str, peers: Sequence[str], share: float = 0, more: float = 0) -> str:
        own, best = median(runs.get("darn", []), key), least_median(runs, peers, key)
        if own is None or best is None:
            return "-"
        return "yes" if own <= best * (1 + share) + more else "NO"

    def of(key: str, form: str, head: str, bound: str, verdicts: Iterable[str]) -> str:
        rows = [
            [name, *(cell(own, key, form) for own in runs.values()), verdict]
            for (name, runs), verdict in zip(results.items(), verdicts, strict=True)
        ]
        return table([head, *next(iter(results.values())), bound], rows)

    memory = (within(runs, "held", CACHING_PEERS, share=MEMORY_PERCENT / 100) for runs in results.values())
    times = (within(runs, "ms", ["expandable"], more=DRIVER_MS) for runs in results.values())
    return {
        "shape-memory": of(
            "held", ".3f", "Reserved over live", f"At most {MEMORY_PERCENT}% over both caching modes", memory
        ),
        "shape-times": of(
            "ms", ",.0f", "Milliseconds", f"At most {DRIVER_MS} ms over expandable segments", times
        ),
    }


def bare(results: Results) -> dict[str, str]:
    def of(allocators: Sequence[str], prefix: str, head: str, form: str) -> str:
        runs = {name: results["bare"][name] for name in allocators if name in results["bare"]}
        rows = [
            [label(key.removeprefix(prefix)), *(cell(own, key, form) for own in runs.values())]
            for key in keys_of(runs, prefix)
        ]
        return table([head, *runs], rows)

    groups = {"torch": IN_TORCH, "engines": IN_ENGINES, "cupy": IN_CUPY}
    times = {name: of(allocators, "ns: ", "Nanoseconds", ",.0f") for name, allocators in groups.items()}
    return {"held": of(HELD_BY, "held: ", "Reserved over live", ".3f"), **times}


def live_mib(run: Figures, runs: Runs) -> float:
    """PyTorch on cudaMallocAsync reports 0, so it gets the figure of another allocator."""
    others = (median(runs.get(name, []), "live_mib") for name in (*CACHING_PEERS, "darn"))
    return float(run["live_mib"] or next(filter(None, others), math.nan))


def jobs(results: Results) -> dict[str, str]:
    """The driver's count is taken less the context and modules, as measured under PyTorch's allocator."""

    def seconds(runs: Runs, key: str) -> list[str]:
        darn, fastest = median(runs.get("darn", []), key), least_median(runs, runs.keys() - {"darn"}, key)
        over_fastest = f"{darn / fastest:.3f}" if darn and fastest else "-"
        return [*(cell(own, key, ".3f") for own in runs.values()), over_fastest]

    allocators = list(next(iter(results.values())))
    memory, times = [], []
    for name, runs in results.items():
        outside = least_median(runs, ["pytorch"], "outside_mib")
        for run in (run for own in runs.values() for run in own):
            live = live_mib(run, runs)
            run["ratio"] = run["reserved_mib"] / live
            if outside is not None:
                run["by_driver"] = (run["driver_mib"] - outside) / live
        ratios = [cell(own, "ratio", ".3f") for own in runs.values()]
        same = len({run["check"] for own in runs.values() for run in own}) == 1
        by_driver = cell(runs.get("darn", []), "by_driver", ".3f")
        memory.append([name, *ratios, by_driver, "identical" if same else "vary"])
        times.append([name, *seconds(runs, SECONDS)])
        if ALL_SECONDS in keys_of(runs):
            times.append([f"{name}, with its first step", *seconds(runs, ALL_SECONDS)])
    head = ["Reserved over live", *allocators, "darn, by the driver's count", "Checksums"]
    return {
        "job-memory": table(head, memory),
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
    return {"checked": table(["Job", "Time, times as long", "Reserved, times as much", "Checksums"], rows)}


def overflow(results: Results) -> dict[str, str]:
    rendered = {}
    if "trainer" in results:
        rendered["overflow-trainer"] = side_by_side({"trainer": results["trainer"]})
    if runs := results.get("sweep", {}).get("darn"):

        def step(key: str) -> str:
            return f"{cell(runs, key, ',.0f')} ({(median(runs, key) or 0) / (median(runs, 'free') or 1):.2f})"

        factors = [key.split()[1] for key in keys_of(results["sweep"], "overflow ")]
        rows = [
            [each, step(f"overflow {each}"), step(f"save_on_cpu {each}"), cell(runs, f"held {each}")]
            for each in factors
        ]
        head = ["Live peak over what is available", "Overflow, ms", "`save_on_cpu`, ms", "Host pages, MiB"]
        rendered["overflow-sweep"] = table(head, [["It fits", step("free"), "-", 0], *rows])
    return rendered


def summary(part: str, results: Results) -> dict[str, list[str]]:
    """The rows that one part gives to the summary, by label. The README has the same summary."""

    def ratios(name: str, jobs: Iterable[Runs]) -> str:
        each = [
            statistics.median(run["reserved_mib"] / live_mib(run, runs) for run in runs[name])
            for runs in jobs
            if runs.get(name)
        ]
        return " to ".join(dict.fromkeys(f"{end(each):.3f}" for end in (min, max))) if each else "-"

    def call(name: str) -> str:
        nanoseconds = median(results["bare"].get(name, []), "ns: llm_varlen")
        return f"{nanoseconds:,.0f} ns" if nanoseconds else "-"

    def pinning(name: str) -> str:
        own = results["pinned"].get(name, [])
        ms, ratio = median(own, "large_ms"), median(own, "large_resident_over_size")
        return f"{ms / 1e3:.1f} s, {8 * ratio:.0f} GiB" if ms and ratio else "-"

    columns = IN_TORCH[:3]
    if part == "jobs":
        apart = {"decoding": "the small job `decoding`", "llm_long_answers": "a long `generate()`"}
        groups: dict[str, list[Runs]] = {}
        for job, runs in results.items():
            groups.setdefault(apart.get(job, "seven large jobs"), []).append(runs)
        return {
            f"Reserved over live, {title}": [ratios(name, group) for name in columns]
            for title, group in groups.items()
        }
    if part == "bare":
        return {"One allocate and free, on a training trace": list(map(call, columns))}
    if part == "pinned":
        return {"Time and memory to pin a little over 8 GiB": list(map(pinning, columns))}
    return {}


def render(part: str, results: Results) -> dict[str, str]:
    """The tables of one part, by name."""
    special = {
        function.__name__: function for function in (traces, tight, shapes, bare, jobs, checked, overflow)
    }
    return special[part](results) if part in special else {part: side_by_side(results)}
