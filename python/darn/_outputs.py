"""The files that darn is told to write. A forgotten OUT must not cost the file that is named next."""

import bz2
import contextlib
import gzip
import lzma
import os
import shutil
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

from ._errors import DarnError


class Kind(NamedTuple):
    name: str
    start: str


PAGE = Kind(
    "report", '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="darn">'
)
TRACE = Kind("trace", "# darn trace 1\n")


def open_packed(path: Path, mode: str) -> IO[Any]:
    openers: dict[str, Any] = {".xz": lzma.open, ".gz": gzip.open, ".bz2": bz2.open}
    opened: IO[Any] = openers.get(path.suffix.lower(), open)(path, mode)
    return opened


def choose(name: str, option: str, kind: Kind) -> Path:
    """Finds every mistake before the work begins."""
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - Path's own raises for an unknown user
    if name.startswith("-") or ("/" not in name and shutil.which(name)):
        raise DarnError(
            f"{option} needs a file to write, not {name!r}; for a file of that name, write ./{name}"
        )
    if path.suffix.lower() in (".zip", ".zst"):
        raise DarnError(f"cannot write {path}: darn packs only .xz, .gz and .bz2")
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
    with contextlib.suppress(OSError, EOFError, lzma.LZMAError, zlib.error), open_packed(path, "rb") as file:
        return bool(file.read(len(kind.start)) == kind.start.encode())
    return False
