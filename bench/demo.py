"""Shows what darn saves: on a training job if there is a GPU and torch, else on a recorded one."""

import subprocess
import sys

from rich.console import Console
from rich.table import Table

from runner import BENCH, Runner


def why_no_gpu() -> str | None:
    """Asks in another process, so that this one takes no GPU memory."""
    probe = "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 3)"
    code = subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode
    return {0: None, 3: "PyTorch sees no GPU"}.get(code, "PyTorch is not installed")


def train() -> None:
    print(
        "Training a transformer for 60 steps on batches of varying length, under each allocator.", flush=True
    )
    with Runner(["pytorch", "darn"]) as runner:
        runs = runner.compare([BENCH / "workloads/jobs.py", "transformer"], 1)
    if not all(runs.values()):
        sys.exit("The job failed; it needs about 4 GiB free on the GPU, and more under PyTorch's allocator.")
    table = Table("Allocator", "Peak live", "Peak reserved", "Ratio", "Time", "Sum of losses")
    for allocator, (run,) in runs.items():
        live, reserved = run["live_mib"], run["reserved_mib"]
        figures = f"{reserved / live:.3f}", f"{run['seconds_after_first_step']:.2f} s", f"{run['check']:.2f}"
        table.add_row(allocator, f"{live:,} MiB", f"{reserved:,} MiB", *figures)
    Console().print(table)


def replay(reason: str) -> None:
    print(f"{reason}, so this replays every allocation of a real Llama training job on the host backend.")
    print("There are three passes; the last line counts the driver calls of each.\n", flush=True)
    trace = str(BENCH / "traces/llm_varlen.trace.xz")
    subprocess.run(
        [sys.executable, "-m", "darn", "replay", trace, "--backend=host", "--repeat=3"], check=True
    )


if __name__ == "__main__":
    if (reason := why_no_gpu()) is None:
        train()
    else:
        replay(reason)
