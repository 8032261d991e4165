"""Runs every static check, or with --fix only the formatters.

clang-tidy takes its flags from build/test, and needs a CUDA build of torch for the adapter.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
CLANG = 19  # each version formats a little differently
Command = Sequence[str]


def clang_tool(name: str) -> str:
    return shutil.which(f"{name}-{CLANG}") or sys.exit(f"install {name}-{CLANG}")


def python_tool(*arguments: str) -> Command:
    return [sys.executable, "-m", *arguments]


def sources(*suffixes: str) -> list[str]:
    folders = ("adapters", "bench", "examples", "include", "python", "src", "tests")
    paths = (path for folder in folders for path in sorted((ROOT / folder).rglob("*")))
    return [str(path.relative_to(ROOT)) for path in paths if path.suffix in suffixes]


def tidy_commands() -> list[Command]:
    import nanobind

    from darn import _torch_build

    tidy = [clang_tool("clang-tidy"), "--quiet"]
    torch = ["-Iinclude", *_torch_build.compile_flags(_torch_build.Torch.imported())]
    binding = ["-Iinclude", "-Isrc", '-DDARN_VERSION=""', "-isystem", nanobind.include_dir()]
    binding += ["-isystem", sysconfig.get_path("include")]

    def command(file: str) -> Command:
        if file.startswith(("adapters/", "bench/", "tests/gpu/")):
            return [*tidy, file, "--", "-std=c++20", "-Isrc", *torch]
        if file.startswith("python/"):
            return [*tidy, file, "--", "-std=c++20", *binding]
        if file.startswith("tests/") and file.endswith(".cpp"):  # clang cannot read their precompiled header
            return [
                *tidy,
                file,
                "--",
                "-std=c++20",
                "-Iinclude",
                "-Isrc",
                "-Itests",
                "-D__HIP_PLATFORM_AMD__",
            ]
        if file.startswith("examples/"):
            return [*tidy, file, "--", "-Iinclude"]
        return [*tidy, "-p", "build/test", file]

    return [command(file) for file in sources(".cpp", ".c")]


def passes(command: Command) -> bool:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        print(f"FAILED: {' '.join(command[:4])}\n{done.stdout}", flush=True)
    return done.returncode == 0


def main() -> None:
    formatted = sources(".cpp", ".hpp", ".c", ".h", ".cu")
    if sys.argv[1:] == ["--fix"]:
        commands = [[clang_tool("clang-format"), "-i", *formatted], python_tool("ruff", "format")]
    else:
        commands = [
            [clang_tool("clang-format"), "--dry-run", "--Werror", *formatted],
            python_tool("ruff", "format", "--check"),
            python_tool("ruff", "check"),
            python_tool("mypy"),
            [sys.executable, "tools/layers.py"],
            *tidy_commands(),
        ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, commands))
    print(f"lint: {results.count(True)} of {len(results)} commands succeeded")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
