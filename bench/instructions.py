"""Counts the instructions of a warm allocate and free with valgrind, and fails if they have grown.

python bench/instructions.py BUILT_PROGRAM
"""

import lzma
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# About a fifth above what g++ 12 gives on x86-64.
CEILINGS = {"loop": 440, "trace": 620, "random 1000": 490, "random 100000": 460}
MOST_GROWTH = 1.2


def count(program: str, work: str, scratch: Path) -> float:
    arguments = [work, str(scratch / "trace")] if work == "trace" else work.split()
    valgrind = [
        "valgrind",
        "--tool=callgrind",
        "--toggle-collect=*measured_part*",
        f"--callgrind-out-file={scratch}/out",
    ]
    done = subprocess.run([*valgrind, program, *arguments], capture_output=True, text=True, check=True)
    return int(re.findall(r"Collected : (\d+)", done.stderr)[0]) / int(done.stdout.split()[0])


def main(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(__file__).parent / "traces/llm_varlen.trace.xz"
        Path(folder, "trace").write_bytes(lzma.decompress(trace.read_bytes()))
        counts = {work: count(program, work, Path(folder)) for work in CEILINGS}
    for work, instructions in counts.items():
        print(f"{work}: {instructions:.0f} instructions, of at most {CEILINGS[work]}")
    if any(counts[work] > ceiling for work, ceiling in CEILINGS.items()):
        sys.exit("the warm path has grown")
    if counts["random 100000"] > MOST_GROWTH * counts["random 1000"]:
        sys.exit("the warm path grows with the number of live blocks")


if __name__ == "__main__":
    main(sys.argv[1])
