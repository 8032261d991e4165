"""Tells the library what it needs for its messages about overflow: call sites, and the ends of steps."""

import atexit
import contextlib
import functools
import weakref
from typing import TYPE_CHECKING

from . import _library

if TYPE_CHECKING:
    from torch.optim import Optimizer


def is_on() -> bool:
    return _library.settings().get("overflow", "0") != "0"


@functools.cache
def write_callers() -> None:
    with contextlib.suppress(ImportError):  # another version of Python gets a native frame as its site
        from . import _heap

        _heap.write_callers(True)
        atexit.register(_heap.write_callers, False)


@functools.cache
def mark_torch_steps() -> None:
    """A job may step several optimizers in turn, so only the first that is still alive ends a step."""
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    leader: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    def after_step(optimizer: "Optimizer", *_: object) -> None:
        if not torch.compiler.is_compiling() and (not leader or optimizer in leader):
            leader.add(optimizer)
            _library.load().darn_private_end_step()

    register_optimizer_step_post_hook(after_step)
