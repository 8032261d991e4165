"""Puts the tap in the CUDA driver's place. That must come before anything loads the driver.

Every Python process of a job runs load() as it starts, so this module imports little, and does not load
darn's library.
"""

from __future__ import annotations

import ctypes
import os
import sys

_DRIVER = "libcuda.so.1"
_LINK = "darn_tap_link_1"
_TAP = os.path.join(os.path.dirname(os.path.realpath(__file__)), "lib", "libdarn_tap.so")  # noqa: PTH118, PTH120

NO_DRIVER = "there is no NVIDIA driver"
_absence = "nothing loaded it before the program started; use `darn run`, or set DARN=1"


def load() -> None:
    """If there is a driver and the tap cannot take its place, this says so, and turns it off for children."""
    global _absence
    if _is_turned_off() or _is_loaded():
        return
    try:
        ctypes.CDLL(_TAP)
        _absence = "a tool has loaded the driver before Python started; put `darn run` after that tool"
        if _TAP in os.environ.get("LD_PRELOAD", ""):
            _absence = "a tool such as ncu keeps the driver's place for itself"
    except OSError as error:
        if str(error).startswith(f"{_DRIVER}: cannot open"):
            _absence = NO_DRIVER
            return
        _absence = f"it cannot be loaded ({error}); reinstall darn"
    if not _is_loaded():
        print(
            f"darn: running without the tap, because {_absence}. "
            "Otherwise libraries that take IPC handles need DARN_CONFIG=plain_blocks:on.",
            file=sys.stderr,
        )
        os.environ["DARN_CONFIG"] = ",".join(filter(None, [os.environ.get("DARN_CONFIG"), "tap:off"]))


def preload_if_late(environment: dict[str, str]) -> None:
    """Tools such as compute-sanitizer load the driver before Python starts, here and in the job."""
    if _find_driver() is not None and not _is_loaded() and not _is_turned_off():
        environment["LD_PRELOAD"] = ":".join(filter(None, [_TAP, environment.get("LD_PRELOAD")]))


def why_absent() -> str | None:
    """None if the tap is in place, and darn listens to it."""
    from . import _library

    if _library.settings()["tap"] == "off":
        return "the setting `tap` is off"
    return None if _is_loaded() else _absence


def _find_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_DRIVER, os.RTLD_NOLOAD)
    except OSError:
        return None


def _is_loaded() -> bool:
    return hasattr(_find_driver(), _LINK)


def _is_turned_off() -> bool:
    text = os.environ.get("DARN_CONFIG", "").lower()
    if "tap" not in text:
        return False
    import re

    values = re.findall(r"\btap[\s\"']*[:=][\s\"']*(\w+)", text)
    return bool(values) and values[-1] in ("off", "false", "no", "0")
