"""Turns darn on in the processes of a job whose environment does not have darn installed.

`darn run` puts this folder on PYTHONPATH, so every Python process of the job runs this file first.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

# pathlib would add some 10 ms to the start of every process.
_BOOT = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120


def _execute(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _BOOT]
    if "darn" not in sys.modules:
        _execute(importlib.machinery.PathFinder.find_spec("darn", [os.path.realpath(f"{_BOOT}/../..")]))
    importlib.import_module("darn._start").start()
    _execute(importlib.machinery.PathFinder.find_spec("sitecustomize"))  # the one that this file hides


_start()
