"""Checks and writes the files that darn is told to write.

In `darn run --report train.py x` the user has forgotten OUT, and train.py must not be overwritten. So darn
overwrites only an empty file, or one of the same kind that it has written itself.
"""

import contextlib
import io
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from . import _packings
from ._diagnosis import JOURNAL_START
from ._errors import DarnError


class Kind(NamedTuple):
    name: str
    start: str


PAGE = Kind(
    "report", '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="darn">'
)
TRACE = Kind("trace", "# darn trace 1\n")
JOURNAL = Kind("journal", JOURNAL_START.decode())
TIMELINE = Kind(
    "timeline", '{"traceEvents":[\n{"ph":"M","pid":1,"name":"process_name","args":{"name":"darn"}}'
)


def choose(name: str, option: str, kind: Kind) -> Path:
    """Finds every mistake before the work begins."""
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - Path's own raises for an unknown user
    if name.startswith("-") or ("/" not in name and shutil.which(name)):
        raise DarnError(
            f"{option} needs a file to write, not {name!r}; for a file of that name, write ./{name}"
        )
    if (packing := _packings.by_name(path)) and not packing.open:
        *others, last = (known.suffix for known in _packings.PACKINGS if known.open)
        raise DarnError(f"cannot write {path}: darn packs only {', '.join(others)} and {last}")
    try:
        if path.is_dir():
            raise DarnError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise DarnError(f"cannot write {path}: there is no folder {path.parent}")
        if path.is_file() and path.stat().st_size > 0 and not _is_of_kind(path, kind):
            raise DarnError(f"{option} would overwrite {path}, which is no {kind.name} of darn's")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise DarnError(f"cannot write {path}: permission denied")
    except OSError as error:
        raise DarnError(f"cannot write {path}: {error.strerror}") from None
    return path


def _is_of_kind(path: Path, kind: Kind) -> bool:
    with contextlib.suppress(*_packings.ERRORS), path.open("rb") as file:
        return _packings.as_named(file, path, "rb").read(len(kind.start)) == kind.start.encode()
    return False


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[str]]:
    """Gives a text file, packed as its name says. An earlier file stays until the new one is whole."""
    with (
        _replacing(path) as descriptor,
        open(descriptor, "wb", closefd=False) as file,
        io.TextIOWrapper(_packings.as_named(file, path, "wb"), "utf-8") as text,
    ):
        yield text


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[int]:
    target = path.resolve()
    # Nothing can be renamed over a pipe, or over a file that nothing can be written beside.
    if (path.exists() and not path.is_file()) or not (can_write_beside(path) and can_write_beside(target)):
        with path.open("wb") as file:
            yield file.fileno()
        return
    temporary = target.with_name(f".darn-{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file.fileno()
            os.fsync(file)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def can_write_beside(path: Path) -> bool:
    """False in a read-only folder, and for a name such as /dev/stdout that only stands for a descriptor."""
    folder = path.parent.resolve()
    return os.access(folder, os.W_OK) and folder != Path("/dev") and not folder.is_relative_to("/proc")
