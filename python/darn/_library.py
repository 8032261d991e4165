"""The shared library that holds this process's heap."""

import ctypes
import functools
import os
from pathlib import Path

from ._errors import DarnError

PACKAGE = Path(__file__).resolve().parent
LIBRARY = PACKAGE / "lib" / "libdarn.so.1"


def _loaded_already() -> ctypes.CDLL | None:
    """A second copy, beside one that C++ code has brought, would be a second heap."""
    try:
        return ctypes.CDLL(LIBRARY.name, os.RTLD_NOLOAD)
    except OSError:
        return None


@functools.cache
def load() -> ctypes.CDLL:
    """Loads the library, which makes no GPU call. Adapters loaded later find it by its name."""
    try:
        library = _loaded_already() or ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise DarnError(f"cannot load darn's library ({error}); reinstall it with pip") from None
    library.darn_last_error.restype = ctypes.c_char_p
    return library


def check_settings() -> None:
    """Reports a mistake in DARN_CONFIG now, rather than at the first allocation."""
    invalid_argument = 2
    library = load()
    if library.darn_configure(b"") == invalid_argument:
        raise DarnError(library.darn_last_error().decode(errors="replace"))


def settings() -> dict[str, str]:
    """Those in force. Unlike the compiled module, this works in any version of Python."""
    found = {}

    def note(_user: object, key: bytes, value: bytes) -> None:
        found[key.decode()] = value.decode()

    visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)
    load().darn_visit_settings(visitor(note), None)
    return found
