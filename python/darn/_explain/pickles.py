"""Loads a pickled snapshot from any source.

The unpickler runs no code once it can import nothing, but a few bytes can still make it crash, hang or take
all memory. So it runs in a child process with limits, and only the Recording comes back. That holds numbers
and short strings, and none of the file's own containers.
"""

import contextlib
import dataclasses
import faulthandler
import io
import math
import multiprocessing
import os
import pickle
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, NoReturn

from .recording import Block, Recording
from .snapshots import from_snapshot
from .words import printable


class _Allowance(NamedTuple):
    """What one step may use for each byte of the pickle, on top of what any file gets."""

    memory: int
    seconds: float


_BASE_MEMORY, _BASE_SECONDS = 256 << 20, 1

# The densest plain data is a list of empty dictionaries, where one byte of the file becomes about 80.
_TO_UNPICKLE = _Allowance(memory=128, seconds=0.5e-6)
# The densest history repeats one entry, where two bytes of the file become a block and two events.
_TO_CONVERT = _Allowance(memory=512, seconds=20e-6)

_inherited = b""  # in the child, the pickle


def load_snapshot(data: bytes, device: int | None) -> Recording:
    # A forked child shares `data`, whereas a spawned one would need a copy, and would import modules from the
    # working folder, where the file's author may have put some.
    context = multiprocessing.get_context("fork")
    try:
        with ProcessPoolExecutor(1, context, _start_child, (data,)) as child:
            recording, blocks = child.submit(_load, device).result()
        return dataclasses.replace(recording, blocks=list(map(Block._make, blocks)))
    except BrokenProcessPool:
        raise ValueError(
            "the pickle is damaged: reading it crashed, or was stopped for taking too much time or memory"
        ) from None
    except MemoryError:
        raise ValueError("the pickle is damaged, or needs more memory than this machine allows") from None
    except OSError as error:
        raise ValueError(f"cannot start a process to read it: {error.strerror}") from None


def _start_child(data: bytes) -> None:
    global _inherited
    _inherited = data
    # The parent reports every failure, so the child prints nothing, and dumps neither stack nor memory.
    sys.stderr = io.StringIO()
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXCPU, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler cannot run inside the unpickler
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's worker would wait for ever, with all its memory, for a parent that has been killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _load(device: int | None) -> tuple[Recording, list[tuple[object, ...]]]:
    """The blocks go back apart, as plain tuples, because named ones are several times slower to pickle."""
    with _limited(_TO_UNPICKLE):
        snapshot = _unpickle(_inherited)
    with _limited(_TO_CONVERT):
        recording = from_snapshot(snapshot, device)
    return dataclasses.replace(recording, blocks=[]), list(map(tuple, recording.blocks))


@contextlib.contextmanager
def _limited(allowance: _Allowance) -> Iterator[None]:
    """The limits count from what is in use now, because the child inherits all that its parent has mapped."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    wanted = {
        resource.RLIMIT_AS: mapped + _BASE_MEMORY + allowance.memory * len(_inherited),
        resource.RLIMIT_CPU: math.ceil(
            time.process_time() + _BASE_SECONDS + allowance.seconds * len(_inherited)
        ),
    }
    before = {kind: resource.getrlimit(kind) for kind in wanted}
    for kind, (soft, hard) in before.items():
        if soft == resource.RLIM_INFINITY or wanted[kind] < soft:
            resource.setrlimit(kind, (wanted[kind], hard))
    try:
        yield
    finally:
        for kind, limits in before.items():
            resource.setrlimit(kind, limits)


class _NamesCodeError(Exception):
    pass


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise _NamesCodeError


def _unpickle(data: bytes) -> object:
    try:
        return _DataOnly(io.BytesIO(data)).load()
    except _NamesCodeError:
        raise ValueError(
            "the pickle names Python code, which darn never loads; a memory snapshot holds only data"
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # the unpickler does not promise any particular type for bad input
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise ValueError("the pickle is cut short") from None
        raise ValueError(f"the pickle is damaged ({printable(str(error))})") from None
