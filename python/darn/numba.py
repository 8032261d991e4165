"""darn as Numba's memory manager. NUMBA_CUDA_MEMORY_MANAGER=darn.numba works too."""

from ._errors import require

__all__ = ["install"]


def install() -> None:
    """Makes darn Numba's allocator of device memory. Call it before Numba uses a GPU."""
    cuda = require("numba.cuda", "Numba", "numba-cuda")
    if hasattr(cuda, "HostOnlyCUDAMemoryManager"):  # the simulator has no memory to manage
        from . import _numba

        _numba.install()


def __getattr__(name: str) -> object:
    if name != "_numba_memory_manager":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _numba

    return _numba.MemoryManager
