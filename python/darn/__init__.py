"""darn, a GPU memory allocator. Use `darn run train.py`, or call `darn.torch.install()`.

Importing this package loads no framework and touches no GPU.
"""

from . import torch
from ._errors import DarnError

__all__ = ["DarnError", "torch"]
