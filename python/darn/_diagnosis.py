"""What checking and recording need inside each process of a job."""

import atexit
import ctypes
import functools
import os
from typing import TYPE_CHECKING

from . import _library, _overflow

if TYPE_CHECKING:
    from torch.optim import Optimizer

JOURNAL = "DARN_JOURNAL"  # the folder in which `darn run` collects the journal of each process
ATTRIBUTION = "DARN_ATTRIBUTION"  # set if the journals are for a report, and not only for a trace
JOURNAL_START = b"darn journal 1 "  # then "-", unless the journal has ended early


def is_checking() -> bool:
    return _library.settings().get("check") == "on"


def prepare() -> None:
    """Sets up what checking, recording and overflow need. It makes no GPU call.

    Call it before darn is installed in a framework, and again after the settings have changed.
    """
    _library.check_settings()
    if is_checking() or JOURNAL in os.environ:
        _write_stacks()
    if _overflow.is_on():
        _overflow.write_callers()
    if is_checking():
        _verify_at_exit()


@functools.cache
def _write_stacks() -> None:
    from . import _heap

    _heap.write_stacks(True)
    atexit.register(_heap.write_stacks, False)


@functools.cache
def _verify_at_exit() -> None:
    from . import _heap

    _heap.verify_at_exit()
    _verify_at_workers_exit()


def _verify_at_workers_exit() -> None:
    """Makes each worker of multiprocessing verify its memory as it ends.

    A forked worker skips Python's shutdown and clears the finalizers that it inherits, so the finalizer is
    registered again after each fork.
    """
    import multiprocessing.util

    from . import _heap

    def finish() -> None:
        print(end="", flush=True)
        _heap.fail_if_faulty()

    def arrange(_: object = None) -> None:
        multiprocessing.util.Finalize(None, finish, exitpriority=-100)

    multiprocessing.util.register_after_fork(_heap, arrange)
    if multiprocessing.parent_process() is not None:
        arrange()


@functools.cache
def _watcher() -> ctypes.CDLL:
    from . import _torch_build

    return _torch_build.load_watcher()


def watch_torch_uses() -> None:
    """Turns the watcher of PyTorch's uses on other streams on or off, as the setting `check` says."""
    import torch

    if torch.version.cuda and (is_checking() or _watcher.cache_info().currsize):
        _watcher().darn_torch_watch_uses(int(is_checking()))


@functools.cache
def mark_torch_steps() -> None:
    """Tells the journal where steps end and, for a report, what each block is for."""
    if JOURNAL not in os.environ:
        return
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    if attributes := ATTRIBUTION in os.environ:
        from . import _attribution, _torch_build

        follow = _torch_build.load_adapter().darn_torch_follow_operators
        _attribution.start(torch, ctypes.c_void_p.from_buffer(follow).value or 0)
        atexit.register(_attribution.stop)

    def after_step(optimizer: "Optimizer", *_: object) -> None:
        if not torch.compiler.is_compiling():
            _end_step(_stepped(optimizer) if attributes else "")

    register_optimizer_step_post_hook(after_step)


def _stepped(optimizer: "Optimizer") -> str:
    """The journal's lines that name the blocks of each parameter, of its gradient and of its state."""
    from . import _attribution

    lines = []
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state.get(parameter)
            kept = state.values() if isinstance(state, dict) else ()
            lines.append(f"stepped{_attribution.addresses_of([parameter, parameter.grad, *kept])}\n")
    return "".join(lines)


def _end_step(stepped: str = "") -> None:
    from . import _attribution

    _attribution.write_journal(f"{stepped}step\n")
