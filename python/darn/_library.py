"""The shared library that holds this process's heap, and the signature of all that ctypes calls."""

import ctypes
import functools
import itertools
import os
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

from ._errors import DarnError

PACKAGE = Path(__file__).resolve().parent
LIBRARY = PACKAGE / "lib" / "libdarn.so.1"

# Each function has the type of its result, and then those of its arguments. Without them ctypes would take
# every number for an int, and cut pointers and pool ids to 32 bits.
Signatures = dict[str, tuple[type | None, list[type]]]


class Usage(ctypes.Structure):
    """darn_usage."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("shares", c_int64 * 4),
        ("most_live_bytes", c_int64),
        ("most_reserved_bytes", c_int64),
        ("driver_ns", c_int64),
        ("most_overflow_bytes", c_int64),
    )


_SettingVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
_LIBDARN: Signatures = {
    "darn_configure": (c_uint, [c_char_p]),
    "darn_get_usage": (c_uint, [c_int, c_void_p]),
    "darn_last_error": (c_char_p, []),
    "darn_private_end_step": (None, []),
    "darn_private_try_overflow": (c_uint, [c_int]),
    "darn_version": (c_char_p, []),
    "darn_visit_settings": (c_uint, [_SettingVisitor, c_void_p]),
}
TORCH_ADAPTER: Signatures = {
    "darn_torch_follow_settings": (None, []),
    "darn_torch_install": (c_char_p, []),
    "darn_torch_is_installed": (c_int, []),
    "darn_torch_make_plain": (c_char_p, [c_int, c_uint64, c_uint64]),
    "darn_torch_pin_cpu_tensors": (None, [c_int]),
}
TORCH_WATCHER: Signatures = {"darn_torch_watch_uses": (None, [c_int])}


def declare(library: ctypes.CDLL, signatures: Signatures) -> ctypes.CDLL:
    for name, (result, arguments) in signatures.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def find_loaded(name: str) -> ctypes.CDLL | None:
    """Returns the library of that name or path if the process has loaded it already."""
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return None


@functools.cache
def load() -> ctypes.CDLL:
    """Loads the library, which makes no GPU call. Adapters loaded later find it by its name."""
    try:
        # C++ code may have loaded it already, and a second copy would make a second heap.
        return declare(find_loaded(LIBRARY.name) or ctypes.CDLL(str(LIBRARY)), _LIBDARN)
    except OSError as error:
        raise DarnError(f"cannot load darn's library ({error}); reinstall it with pip") from None
    except AttributeError as error:
        raise DarnError(
            f"the process has loaded the library of an older darn ({error}); upgrade that"
        ) from None


def check_settings(more: str = "") -> None:
    """Applies `more`, and reports a mistake in that or in DARN_CONFIG before the first allocation."""
    invalid_argument = 2
    library = load()
    if library.darn_configure(more.encode(errors="replace")) == invalid_argument:
        raise DarnError(library.darn_last_error().decode(errors="replace"))


def settings() -> dict[str, str]:
    """Those in force. Unlike the compiled module, this works in any version of Python."""
    found = {}

    def note(_user: object, key: bytes, value: bytes) -> None:
        found[key.decode()] = value.decode()

    load().darn_visit_settings(_SettingVisitor(note), None)
    return found


def usages() -> Iterator[Usage]:
    """That of each device, or none if the process has not used darn. It never loads the driver."""
    for device in itertools.count():
        usage = Usage(ctypes.sizeof(Usage))
        if load().darn_get_usage(device, ctypes.byref(usage)) != 0:
            return
        yield usage
