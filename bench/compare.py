"""Measures darn beside its peers on the GPU, and prints the tables. With no part, it measures them all.

`--save FILE` adds the figures to a JSON file, from which bench/report.py writes the manual's page.
"""

import argparse
import datetime
import importlib.metadata
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import players
import programs
import tables
from runner import BENCH, IN_CUPY, IN_ENGINES, IN_TORCH, Runner, Runs
from workloads.named_cases import SHAPES, kept_cases

CASES = [
    "fresh_streams",
    "prefetch_ahead",
    "weights_between_temporaries",
    "graphs_small_to_large",
    "graphs_large_to_small",
    "pool_outgrows_its_cache",
    "empty_cache_every_step",
    "beside_a_growing_cache",
]
TIGHT_SHAPES = ["growing_cache", "long_answers", "large_among_holes"]
Options = argparse.Namespace
Results = dict[str, Runs]  # by the name of the work


def run_each(
    options: Options,
    allocators: Sequence[str],
    commands: dict[str, Sequence[object]],
    imports: Sequence[str] = ("torch",),
) -> Results:
    allocators = [name for name in allocators if name not in options.without]
    with Runner(allocators, imports) as runner:
        chosen = [name for name in commands if not options.only or name in options.only]
        return {name: runner.compare(commands[name], options.repeat) for name in chosen}


def traces(_: Options) -> Results:
    def replay(path: Path) -> Runs:
        command = [sys.executable, "-m", "darn", "replay", str(path), "--json", "--repeat", "3"]
        return {"darn": [json.loads(subprocess.check_output(command))]}

    return {name: replay(path) for name, path in programs.TRACES.items()}


def tight(options: Options) -> Results:
    names = [*programs.TRACES, *TIGHT_SHAPES]
    return run_each(options, ["darn_c"], {name: [BENCH / "tight_card.py", name] for name in names})


def shapes(options: Options) -> Results:
    """The hard patterns and the search's kept cases, except those with more streams than the player has."""
    players.build_for_torch()
    names = [name for name in [*SHAPES, *kept_cases()] if programs.trace(name)[:, 3].max() < programs.STREAMS]
    return run_each(options, IN_TORCH, {name: [BENCH / "cold_replay.py", name] for name in names})


def bare(options: Options) -> Results:
    players.build_for_torch()
    players.build_for_engines()
    engines = [name for name in IN_ENGINES if "rmm" not in name or players.package_folder("librmm")]
    command, imports = [BENCH / "bare.py", "{}"], ["torch", "bare"]
    results = run_each(options, [*IN_TORCH, *engines, *IN_CUPY], {"bare": command}, imports)
    with_trackers = [name for name in IN_TORCH if name != "torch_async"]
    for work, runs in run_each(options, with_trackers, {"bare": [*command, "tracked"]}, imports).items():
        for allocator, tracked in runs.items():
            results[work][allocator] += tracked
    return results


def jobs(options: Options) -> Results:
    commands: dict[str, Sequence[object]] = {
        name: [options.workloads / "jobs.py", name] for name in programs.TRACES
    }
    commands |= {name: [BENCH / "workloads/jobs.py", name] for name in ("llm_long_answers", "decoding")}
    return run_each(options, IN_TORCH, commands, ["job_imports"])


def checked(options: Options) -> Results:
    """A job that gets a report fails."""
    commands: dict[str, Sequence[object]] = {
        name: [options.workloads / "jobs.py", name] for name in programs.TRACES
    }
    return run_each(options, ["darn", "darn_check"], commands, ["job_imports"])


def cases(options: Options) -> Results:
    return run_each(options, IN_TORCH[:3], {name: [options.workloads / "cases.py", name] for name in CASES})


def long(options: Options) -> Results:
    return run_each(options, IN_TORCH, {"long run": [BENCH / "workloads/long_run.py"]})


def pinned(options: Options) -> Results:
    players.build_for_torch()
    return run_each(options, IN_TORCH[:2], {"pinned": [BENCH / "pinned.py", options.workloads / "cases.py"]})


def mixed(options: Options) -> Results:
    return run_each(options, IN_TORCH[:2], {"mixed": [BENCH.parent / "examples/mixed.py"]})


def serving(options: Options) -> Results:
    commands: dict[str, Sequence[object]] = {
        "weight_sync": [BENCH / "weight_sync.py"],
        "colocated_rl": [BENCH.parent / "examples/colocated_rl.py"],
    }
    return run_each(options, IN_TORCH[:2], commands)


def overflow(options: Options) -> Results:
    job, imports = BENCH / "workloads/oversized.py", ["job_imports", "transformers.trainer"]
    results: Results = {}
    for name, allocators in (("trainer", IN_TORCH), ("sweep", ["darn"])):
        if not options.only or name in options.only:
            results |= run_each(options, allocators, {name: [job, name]}, imports)
    return results


def describe_machine() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0"]
    try:
        gpu = subprocess.check_output(query, text=True).strip().replace(", ", ", driver ")
    except (OSError, subprocess.CalledProcessError):
        gpu = "no GPU"
    names = ("torch", "cupy-cuda13x", "numba-cuda", "librmm-cu13")
    versions = [
        f"{name} {found.version}" for name in names for found in importlib.metadata.distributions(name=name)
    ]
    cpu = next((line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line), ":")
    return "; ".join(
        [gpu, cpu.partition(":")[2].strip(), *dict.fromkeys(versions), str(datetime.date.today())]
    )


def main() -> None:
    parts = {
        part.__name__: part
        for part in (
            traces,
            tight,
            shapes,
            bare,
            jobs,
            checked,
            cases,
            long,
            pinned,
            mixed,
            serving,
            overflow,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="of the jobs, cases or traces")
    parser.add_argument("--without", nargs="+", default=[], metavar="ALLOCATOR")
    parser.add_argument(
        "--workloads", type=Path, default=BENCH / "workloads", help="holds jobs.py and cases.py"
    )
    parser.add_argument("--save", type=Path, metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")

    complete = True
    for name in options.parts or parts:
        results = parts[name](options)
        complete &= all(runs for work in results.values() for runs in work.values())
        if options.save:
            saved = json.loads(options.save.read_text()) if options.save.exists() else {}
            saved[name] = {"machine": describe_machine(), "results": results}
            options.save.write_text(json.dumps(saved))
        print("\n\n".join(["", *tables.render(name, results).values()]), flush=True)
    sys.exit(None if complete else "some runs failed")


if __name__ == "__main__":
    main()
