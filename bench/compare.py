"""Measures darn beside PyTorch's two modes on the GPU, and prints Markdown tables.

python bench/compare.py traces|jobs|cases|interface|pinned|mixed [NAME ...] [--repeat N]
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from runner import ALLOCATORS, BENCH, Figures, compare

# What each job imports late, so that it can be imported ahead.
LLAMA = ["transformers.models.llama.modeling_llama", "torch._dynamo"]
JOBS = {
    "llm_fixed": LLAMA,
    "llm_varlen": LLAMA,
    "lora_recompute": [*LLAMA, "peft"],
    "llm_generate": LLAMA,
    "gnn_batches": ["torch_geometric.nn", "torch._dynamo"],
    "multistream_serving": LLAMA,
    "moe_routing": ["transformers.models.mixtral.modeling_mixtral", "torch._dynamo"],
}
CASES = [
    "fresh_streams",
    "prefetch_ahead",
    "weights_between_temporaries",
    "graphs_small_to_large",
    "graphs_large_to_small",
    "pool_outgrows_its_cache",
]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def median(runs: Sequence[Figures], key: str) -> float:
    return float(statistics.median(run[key] for run in runs))


def spread(runs: Sequence[Figures], key: str) -> str:
    values = [run[key] for run in runs]
    low, high = min(values), max(values)
    return f"{low}" if low == high else f"{median(runs, key):g} ({low:g} to {high:g})"


def traces(options: argparse.Namespace) -> None:
    header("Trace", "Backend", "Live MiB", "Reserved over live", "Driver calls in three passes", "Driver ms")
    ratios = []
    for name in options.names or JOBS:
        command = ["replay", str(BENCH / "traces" / f"{name}.trace.xz"), "--json", "--repeat", "3"]
        result = json.loads(subprocess.check_output([sys.executable, "-m", "darn", *command]))
        ratios.append(result["peak_reserved_bytes"] / result["peak_live_bytes"])
        row(
            name,
            result["backend"],
            result["peak_live_bytes"] >> 20,
            f"{ratios[-1]:.4f}",
            result["driver_calls"],
            round(sum(result["driver_seconds"]) * 1e3),
        )
    row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.4f}", "", "")


def jobs(options: argparse.Namespace) -> None:
    """The driver's count is taken less the context and modules, as measured under PyTorch's allocator."""
    header(
        "Job", "Allocator", "Reserved over live", "By the driver", "Seconds", "Over the faster peer", "Check"
    )
    seconds = "seconds_after_first_step"
    for name in options.names or JOBS:
        runs = compare([str(options.workloads / "jobs.py"), name], options.repeat, imports=JOBS[name])
        outside = median(runs["pytorch"], "outside_mib")
        fastest = min(median(runs[peer], seconds) for peer in ("pytorch", "expandable"))
        for allocator, own in runs.items():
            reserved = max(run["reserved_mib"] / run["live_mib"] for run in own)
            by_driver = max((run["driver_mib"] - outside) / run["live_mib"] for run in own)
            times = spread(own, seconds), f"{median(own, seconds) / fastest:.3f}"
            row(name, allocator, f"{reserved:.3f}", f"{by_driver:.3f}", *times, own[0]["check"])


def side_by_side(
    name: str, command: Sequence[str], repeat: int, allocators: Sequence[str] = ALLOCATORS
) -> None:
    runs = compare(command, repeat, allocators)
    for key in sorted(runs["darn"][0].keys() - {"case", "driver_mib", "outside_mib"}):
        row(name, key, *(spread(runs[allocator], key) for allocator in allocators))


def cases(options: argparse.Namespace) -> None:
    header("Case", "Figure", *ALLOCATORS)
    for name in options.names or CASES:
        side_by_side(name, [str(options.workloads / "cases.py"), name], options.repeat)


def interface(options: argparse.Namespace) -> None:
    header("Allocate and free", "Figure", *ALLOCATORS)
    side_by_side("warm", [str(BENCH / "interface.py")], options.repeat)


def pinned(options: argparse.Namespace) -> None:
    allocators = ("pytorch", "darn")
    header("Memory", "Figure", *allocators)
    command = [str(BENCH / "pinned.py"), str(options.workloads / "cases.py")]
    side_by_side("pinned", command, options.repeat, allocators)


def mixed(options: argparse.Namespace) -> None:
    allocators = ("pytorch", "darn")
    header("Program", "Figure", "each its own", "darn")
    side_by_side("mixed", [str(BENCH.parent / "examples/mixed.py")], options.repeat, allocators)


def main() -> None:
    parts = {part.__name__: part for part in (traces, jobs, cases, interface, pinned, mixed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument(
        "--workloads", type=Path, default=BENCH / "workloads", help="holds jobs.py and cases.py"
    )
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
