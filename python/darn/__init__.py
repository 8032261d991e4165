"""darn, a GPU memory allocator.

Use `darn run train.py`, or call install() of darn.torch, darn.cupy or darn.numba. Importing this package
loads no framework and touches no GPU.
"""

from . import cupy as cupy
from . import numba as numba
from . import torch as torch
from ._errors import DarnError, OutOfMemoryError
from ._memory import configure, pinned_stats, stats, trim, verify
from ._tags import sleep, tag, wake

# Without the three adapters, which `import *` would put in place of the frameworks.
__all__ = [
    "DarnError",
    "OutOfMemoryError",
    "configure",
    "pinned_stats",
    "sleep",
    "stats",
    "tag",
    "trim",
    "verify",
    "wake",
]
