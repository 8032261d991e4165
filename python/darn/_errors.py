import importlib
from types import ModuleType


class DarnError(RuntimeError):
    """darn could not do what was asked. The message says why, and what to do about it."""

    __module__ = "darn"


class OutOfMemoryError(DarnError, MemoryError):
    """A request failed for want of memory. PyTorch and CuPy raise their own types instead."""

    __module__ = "darn"


def require(module: str, name: str, distribution: str) -> ModuleType:
    """Imports a framework's module, or says what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise DarnError(f"{name} is not installed; run `pip install {distribution}`") from None
