"""The files that darn is told to write. A forgotten OUT must not cost the file that is named next."""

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
    starts: tuple[bytes, ...]


PAGE = Kind("report", (b"<!doctype html>",))
TRACE = Kind("trace", (b"a ", b"s\n", b"# a request"))


def open_packed(path: Path, mode: str) -> IO[Any]:
    openers: dict[str, Any] = {".xz": lzma.open, ".gz": gzip.open}
    opened: IO[Any] = openers.get(path.suffix, open)(path, mode)
    return opened


def choose(name: str, option: str, kind: Kind) -> Path:
    """Finds every mistake before the work begins."""
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - Path's own raises for an unknown user
    if name.startswith("-") or ("/" not in name and shutil.which(name)):
        raise DarnError(
            f"{option} needs a file to write, not {name!r}; for a file of that name, write ./{name}"
        )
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
        return bool(file.read(32).startswith(kind.starts))
    return False
