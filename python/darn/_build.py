"""Compiles C++ on first use and caches the result."""

import contextlib
import fcntl
import hashlib
import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ._errors import DarnError

_INSTALL_COMPILER = "Install g++ 11 or later (on Debian or Ubuntu: `sudo apt-get install g++`), or set CXX."


def fingerprint(facts: Iterable[str], files: Iterable[Path]) -> str:
    """Changes whenever a build from these would."""
    digest = hashlib.sha256("\0".join(facts).encode())
    for file in sorted(files):
        digest.update(file.name.encode() + b"\0" + file.read_bytes())
    return digest.hexdigest()[:16]


def find_cached(name: str) -> Path | None:
    """Looks only in the preferred cache, which need not be writable."""
    preferred = preferred_cache()
    return preferred / name if preferred is not None and os.access(preferred / name, os.R_OK) else None


def cached(name: str, notice: str, build: Callable[[Path], None]) -> Path:
    """The cached file `name`, built first if need be.

    Of several processes that start at once, one builds and the others wait for it. The file appears
    atomically, so a build that is killed, or a file system without locks, leaves nothing broken.
    """
    if found := find_cached(name):
        return found
    target = writable_cache(preferred_cache()) / name
    with target.with_suffix(".lock").open("a") as lock:
        with contextlib.suppress(OSError):  # without locks, each process builds for itself
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            _find_compiler()  # so that the notice promises nothing that cannot start
            print(f"darn: {notice}", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory(dir=target.parent, prefix="build-") as scratch:
                build(Path(scratch) / name)
                (Path(scratch) / name).replace(target)
    return target


def compile_library(
    output: Path, sources: Sequence[Path], flags: Sequence[str], links: Sequence[str]
) -> None:
    """Compiles `sources` side by side, and links them into a shared library."""
    compiler = _find_compiler()
    common = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fno-plt", "-fvisibility=hidden", *flags]
    # Most of the time goes into torch's headers, so each core compiles its share of the files as one.
    count = min(len(sources), len(os.sched_getaffinity(0)))
    objects = [str(output.with_name(f"{share}.o")) for share in range(count)]
    commands = [
        [*compiler, *common, "-c", *as_one_unit(sources[share::count]), "-o", objects[share]]
        for share in range(count)
    ]
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(_run, commands))
    _run([*compiler, "-shared", *objects, *links, "-o", str(output)])


def as_one_unit(sources: Sequence[Path]) -> list[str]:
    return [*(word for source in sources[1:] for word in ("-include", str(source))), str(sources[0])]


def _find_compiler() -> list[str]:
    if chosen := os.environ.get("CXX", "").strip():
        command = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        if not shutil.which(command[0]):
            raise DarnError(f"CXX is {chosen!r}, but there is no such compiler. {_INSTALL_COMPILER}")
        return command
    for name in ("g++", "c++", "clang++"):
        if path := shutil.which(name):
            return [path]
    raise DarnError(f"no prebuilt adapter fits this torch, and there is no C++ compiler. {_INSTALL_COMPILER}")


def _run(command: list[str]) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return
    lines = done.stderr.splitlines()
    shown = "\n".join(([line for line in lines if "error" in line] or lines)[:8])
    hint = f"\nThis compiler may be too old. {_INSTALL_COMPILER}" if "c++20" in shown else ""
    raise DarnError(f"compiling failed:\n{shown}\nThe command was: {shlex.join(command)}{hint}")


def preferred_cache() -> Path | None:
    try:
        if chosen := os.environ.get("DARN_CACHE_DIR"):
            return Path(chosen).expanduser().absolute()
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "darn"
    except RuntimeError:  # no home
        return None


def writable_cache(preferred: Path | None) -> Path:
    """Falls back on a private temporary folder, for containers whose home is read-only."""
    if preferred is not None and _make_writable(preferred, 0o777):
        return preferred
    if not os.environ.get("DARN_CACHE_DIR"):
        fallback = Path(tempfile.gettempdir()) / f"darn-{os.getuid()}"
        if _make_writable(fallback, 0o700):
            # Code is loaded from here, so nobody else may have been able to write it.
            status = fallback.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022:
                return fallback
    raise DarnError(f"cannot write to darn's cache, {preferred}; set DARN_CACHE_DIR to a writable folder")


def _make_writable(folder: Path, mode: int) -> bool:
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)
