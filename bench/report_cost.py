"""Measures how much `darn run --report` slows the steps of a Trainer job with LoRA. It needs a GPU and peft.

python bench/report_cost.py
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = Path(__file__).parents[1] / "tests/gpu/ecosystem/vocabulary_job.py"


def step_milliseconds(folder: str, *options: str) -> float:
    command = [sys.executable, "-m", "darn", "run", *options, str(JOB), folder]
    shown = subprocess.check_output(
        command, env=os.environ | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}, text=True
    )
    return float(re.findall(r"a step takes (\S+) ms", shown)[0])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        plain = step_milliseconds(folder)
        recorded = step_milliseconds(folder, "--report", f"{folder}/report.html")
    print(f"a step takes {plain} ms, and {recorded} ms with --report: {recorded / plain:.2f} times as long")


if __name__ == "__main__":
    main()
