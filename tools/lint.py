"""Runs every static check, or with --fix only the formatters.

clang-tidy needs the headers of a CUDA build of torch, of HIP and of GoogleTest.
"""

import collections
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/released"  # these files must stay as they were released
CLANG = 19  # each version formats a little differently
Command = Sequence[str]

# Most of clang-tidy's time goes into system headers, so files that share them are checked as one.
GROUPS = {
    "adapters": r"adapters/|bench/torch_player",
    "hip": r"src/driver/hip/",  # it has names in common with the CUDA backend
    "src": r"src/|python/",
    "tap": r"tap/",
    "programs": r"tests/(fuzz/(?!main)|conformance/.*_test)|bench/",
    "api": r"tests/(api|compatibility)/",
    "tests": r"tests/(?!gpu).*_test\.cpp|tests/(model|support)/",
}


def clang_tool(name: str) -> str:
    return shutil.which(f"{name}-{CLANG}") or sys.exit(f"install {name}-{CLANG}")


def python_tool(*arguments: str) -> Command:
    return [sys.executable, "-m", *arguments]


def sources(*suffixes: str) -> list[str]:
    folders = ("adapters", "bench", "examples", "include", "python", "src", "tap", "tests")
    paths = (path for folder in folders for path in sorted((ROOT / folder).rglob("*")))
    own = (path for path in paths if not path.is_relative_to(RELEASED))
    return [str(path.relative_to(ROOT)) for path in own if path.suffix in suffixes]


def group_of(file: str) -> str:
    return next((name for name, pattern in GROUPS.items() if re.match(pattern, file)), file)


def inclusion(file: str) -> str:
    lines = [f'#include "{file}"']
    if file.startswith("tests/fuzz/"):  # every fuzzer defines try_input, so each gets a name of its own
        name = f"try_{Path(file).stem}"
        declaration = f"namespace darn::testing {{ void {name}(std::string_view); }}"
        lines = ['#include "fuzz/fuzz.hpp"', declaration, f"#define try_input {name}", *lines]
        lines.append("#undef try_input")
    return "".join(f"{line}  // NOLINT\n" for line in lines)


def tidy_commands() -> list[Command]:
    import nanobind

    from darn import _torch_build

    flags = [
        "-I.",
        "-Iinclude",
        "-Isrc",
        "-Itests",
        *_torch_build.compile_flags(_torch_build.Torch.imported()),
    ]
    flags += ["-isystem", nanobind.include_dir(), "-isystem", sysconfig.get_path("include")]
    flags += ['-DDARN_VERSION=""', '-DDARN_TESTS_FOLDER=""', "-DDARN_HAS_HIP", "-DDARN_HAS_NVTX"]
    flags += ["-DDARN_CHECKED", "-Werror=thread-safety"]
    groups = collections.defaultdict(list)
    for file in sources(".cpp", ".c"):
        groups[file if file.endswith(".c") else group_of(file)].append(file)

    def command(name: str, files: list[str]) -> Command:
        unit = Path(files[0])
        if len(files) > 1:
            unit = ROOT / "build/lint" / f"{name}.cpp"
            unit.parent.mkdir(parents=True, exist_ok=True)
            unit.write_text("".join(map(inclusion, files)))
        own = ["-std=c++20"] * (unit.suffix == ".cpp") + ["-D__HIP_PLATFORM_AMD__"] * (name != "adapters")
        return [clang_tool("clang-tidy"), "--quiet", str(unit), "--", *own, *flags]

    return [command(name, files) for name, files in sorted(groups.items(), key=lambda group: -len(group[1]))]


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
