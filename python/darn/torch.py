"""darn as PyTorch's CUDA allocator."""

import ctypes
import gc
import threading
from typing import TYPE_CHECKING

from ._errors import DarnError, require

if TYPE_CHECKING:
    from torch.cuda import MemPool

__all__ = ["install", "is_installed", "pin_cpu_tensors", "plain_pool"]

_lock = threading.RLock()  # importing torch under `darn run` installs too
_adapter: ctypes.CDLL | None = None


def is_installed() -> bool:
    """Whether darn serves PyTorch's CUDA memory in this process. False once another allocator does."""
    return _adapter is not None and bool(_adapter.darn_torch_is_installed())


def _was_replaced() -> bool:
    return _adapter is not None and not is_installed()


def install() -> None:
    """Makes darn PyTorch's allocator of CUDA and pinned memory. Call it before the first CUDA tensor.

    It does not start CUDA, so the process may still fork. If CUDA has started, PyTorch's allocator must hold
    nothing but its cache. Unless darn came with an adapter that fits this torch, the first use compiles one.
    A second call does nothing.

    Raises:
        DarnError: if PyTorch's allocator holds memory, torch has no CUDA, or the adapter cannot be built.
            With DARN_FALLBACK=1 it warns instead, and PyTorch keeps its allocator.
    """
    global _adapter
    torch = require("torch", "PyTorch", "torch")
    from . import _diagnosis, _fallback, _nccl, _plain, _torch_build

    with _lock:
        if is_installed():
            return
        with _fallback.if_allowed("PyTorch's allocator"):
            if torch.cuda.is_initialized():
                _require_no_pool(torch.cuda.MemPool)
            _diagnosis.prepare()
            adapter = _torch_build.load_adapter()
            _nccl.set_defaults()
            if (failure := adapter.darn_torch_install()) is not None:
                raise DarnError(failure.decode(errors="replace"))
            if _adapter is None:
                _diagnosis.mark_torch_steps()
                _plain.follow_torch_settings(torch._C, adapter.darn_torch_follow_settings)
            _adapter = adapter
        _follow_settings(pinning=True)


def _follow_settings(pinning: bool) -> None:
    """Applies the settings that the adapter implements, `pin_cpu_tensors`, `check` and `overflow`.

    Without `pinning` it skips the first, so that an earlier call of pin_cpu_tensors() stays in force.
    """
    from . import _diagnosis, _library, _overflow

    if _adapter is None:
        return
    if pinning:
        _adapter.darn_torch_pin_cpu_tensors(int(_library.settings()["pin_cpu_tensors"] == "on"))
    _diagnosis.watch_torch_uses()
    if _overflow.is_on():
        _overflow.mark_torch_steps()


def pin_cpu_tensors(on: bool = True) -> None:
    """Pins every CPU tensor that this process makes from now on, or stops doing so.

    Turning it on installs darn and starts CUDA. Earlier tensors stay as they are.
    """
    if on:
        install()
        import torch

        torch.cuda.init()
    if _adapter is not None:
        _adapter.darn_torch_pin_cpu_tensors(int(bool(on)))


def plain_pool() -> "MemPool":
    """A `torch.cuda.MemPool` of plain cudaMalloc segments, on the current device.

    Use it for tensors that a library passes to `cudaIpcGetMemHandle` itself, or that go to a process without
    darn. If darn is not installed, it is an ordinary pool.
    """
    import torch

    torch.cuda.init()
    pool = torch.cuda.MemPool()
    if _adapter is not None and is_installed():
        failure = _adapter.darn_torch_make_plain(torch.cuda.current_device(), *pool.id)
        if failure is not None:
            raise DarnError(failure.decode(errors="replace"))
    return pool


def _require_no_pool(pool_type: type) -> None:
    """An empty MemPool shows in no statistics, but it too belongs to the allocator that it was made under."""
    if any(issubclass(type(thing), pool_type) for thing in gc.get_objects()):
        raise DarnError(
            "CUDA is already in use: a torch.cuda.MemPool belongs to PyTorch's own allocator. Call "
            "darn.torch.install() right after `import torch`, or start the program with `darn run`."
        )
