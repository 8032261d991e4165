"""darn, a GPU memory allocator.

Use `darn run train.py`, or call install() of darn.torch, darn.cupy or darn.numba. Importing this package
loads no framework and touches no GPU.
"""

from . import cupy, numba, torch
from ._errors import DarnError, OutOfMemoryError
from ._memory import configure, pinned_stats, stats, trim, verify
from ._tags import sleep, tag, wake

__all__ = [
    "DarnError",
    "OutOfMemoryError",
    "configure",
    "cupy",
    "numba",
    "pinned_stats",
    "sleep",
    "stats",
    "tag",
    "torch",
    "trim",
    "verify",
    "wake",
]
