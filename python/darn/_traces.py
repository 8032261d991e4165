"""Reads trace files. The format is parsed in C++; this only unpacks and decodes."""

import codecs
import gzip
import lzma
import zlib
from pathlib import Path

from . import _replay
from ._errors import DarnError


def read_trace(path: Path) -> _replay.Trace:
    """Goes by the file's first bytes, not by its name."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DarnError(f"{path}: {error.strerror}") from None
    try:
        return _replay.parse_trace(_to_utf8(_unpack(data)))
    except (lzma.LZMAError, zlib.error, EOFError, OSError) as error:
        raise DarnError(f"{path}: the compressed file is damaged or cut short ({error})") from None
    except ValueError as error:
        raise DarnError(f"{path}: {error}") from None


def _unpack(data: bytes) -> bytes:
    if data.startswith(b"\xfd7zXZ\x00"):
        return lzma.decompress(data)
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def _to_utf8(data: bytes) -> bytes:
    """PowerShell's redirection, for one, writes UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace").encode()
    return data
