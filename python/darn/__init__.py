"""darn, a GPU memory allocator.

Use `darn run train.py`, or call install() of darn.torch, darn.cupy or darn.numba. Importing this package
loads no framework and touches no GPU.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import cupy as cupy
    from . import numba as numba
    from . import torch as torch
    from ._errors import DarnError, OutOfMemoryError
    from ._memory import configure, pinned_stats, stats, trim, verify
    from ._plain import plain
    from ._tags import sleep, tag, wake

    __version__: str

# The submodules torch, cupy and numba are left out, because `from darn import *` would shadow the frameworks.
__all__ = [
    "DarnError",
    "OutOfMemoryError",
    "configure",
    "pinned_stats",
    "plain",
    "sleep",
    "stats",
    "tag",
    "trim",
    "verify",
    "wake",
]

# Every Python process of a job imports this package as it starts, so each name is imported on its first use.
_FRAMEWORKS = ("cupy", "numba", "torch")
_HOMES = ("._errors", "._memory", "._plain", "._tags")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _FRAMEWORKS:
            return importlib.import_module(f".{name}", __name__)
        if name == "__version__":
            return importlib.import_module("._library", __name__).load().darn_version().decode()
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = (vars(importlib.import_module(home, __name__)) for home in _HOMES)
        return globals().setdefault(name, next(home[name] for home in homes if name in home))

    def __dir__() -> object:
        return {*globals(), *__all__, *_FRAMEWORKS, "__version__"}
