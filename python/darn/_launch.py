"""Starts a program so that all of its Python processes use darn."""

import os
import re
import shutil
import signal
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from . import _fallback, _library, _nccl, _switches, _tap
from ._errors import DarnError

_OPTIONS = ("--check", "--overflow", "--quiet", "--report", "--trace")


def launch(
    arguments: Sequence[str],
    check: bool,
    quiet: bool,
    report: str | None = None,
    trace: str | None = None,
    overflow: str | None = None,
) -> NoReturn:
    """Replaces this process with the program, so that its signals, streams and exit code are its own.

    With `report` or `trace`, the program runs as a child instead, and this process writes those files.
    """
    command = _command(arguments)
    environment = _environment(check, quiet, overflow)

    # Python ignores these at start-up, and an ignored signal would stay so across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        if report is None and trace is None:
            os.execve(command[0], command, environment)
        from . import _record

        _record.run(command, environment, report, trace)
    except OSError as error:
        cause = error.strerror
        if isinstance(error, FileNotFoundError) and Path(command[0]).exists():
            cause = "its #! line names no program here, or ends in a carriage return"
        raise DarnError(f"cannot run {arguments[0]!r}: {cause}") from None


def _allow_overflow(size: str) -> None:
    """Adds the setting to DARN_CONFIG, where a separator in `size` would begin another setting."""
    if not size.strip() or re.search(r"[:=;\n]|,(?!\d)", size):
        raise DarnError(f"--overflow needs a size such as 16GiB, not {size!r}")
    _library.check_settings(f"overflow:{size}")
    settings = [os.environ.get("DARN_CONFIG", ""), f"overflow:{size}"]
    os.environ["DARN_CONFIG"] = ",".join(filter(None, settings))


def _environment(check: bool, quiet: bool, overflow: str | None) -> dict[str, str]:
    if _switches.is_turned_off(_switches.ACTIVE):
        print("darn: DARN is off, but `darn run` turns darn on for this job", file=sys.stderr)
    os.environ[_switches.ACTIVE] = "1"
    if quiet:
        os.environ[_switches.QUIET] = "1"
    _switches.check()
    is_loaded = False
    with _fallback.if_allowed("the frameworks' own allocators"):
        is_loaded = bool(_library.load())
    if is_loaded:
        _library.check_settings()
        if overflow is not None:
            _allow_overflow(overflow)
    else:
        os.environ[_switches.ACTIVE] = "0"

    boot = str(_library.PACKAGE / "_boot")
    inherited = os.environ.get("PYTHONPATH")
    entries = [entry for entry in inherited.split(os.pathsep) if entry != boot] if inherited else []
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([boot, *entries])}
    _nccl.set_defaults(environment)
    _tap.preload_if_late(environment)
    if check:
        environment["DARN_CONFIG"] = environment.get("DARN_CONFIG", "") + ",check:on"
    environment["DARN_CONFIG_SEEN"] = environment.get("DARN_CONFIG", "")  # the job repeats no warning of it
    return environment


def _command(arguments: Sequence[str]) -> list[str]:
    first, *rest = arguments
    if first.startswith("--") and first != "--check-hash-based-pycs":  # Python's only one that runs anything
        import difflib

        near = difflib.get_close_matches(first.partition("=")[0].lower(), _OPTIONS, 1, 0.75)
        hint = f"did you mean {near[0]}?" if near else f"the options are {', '.join(_OPTIONS)}"
        raise DarnError(f"there is no option {first!r}; {hint}")
    if first.startswith("-") or (first.endswith(".py") and Path(first).exists()):
        return [sys.executable, *arguments]
    # The scripts of darn's own environment are found even if it is not activated.
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    if program := shutil.which(first, path=search):
        return [program, *rest]
    if os.access(first, os.X_OK) and Path(first).is_file():
        return [str(Path(first).absolute()), *rest]
    if first.endswith((".sh", ".bash")) and Path(first).is_file():
        raise DarnError(
            f"cannot run {first!r}: it is not executable; use `chmod +x`, or `darn run bash FILE`"
        )
    if first and Path(first).exists():
        return [sys.executable, *arguments]
    raise DarnError(f"cannot run {first!r}: there is no such file or command")
