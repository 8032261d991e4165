"""What CuPy calls for memory, and its default pools. The function for device memory is made in cupy.cpp."""

from typing import Any, NoReturn

import cupy
from cupy import cuda

from . import _heap

_used: list[int] = []  # devices, from the start of their first request


class _CupyOutOfMemoryError(cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """The type that CuPy's programs catch, with darn's message."""

    def __init__(self, size: int, reserved: int, message: str) -> None:
        super().__init__(size, reserved)
        self._facts = size, reserved, message
        self.args = (message,)

    def __reduce__(self) -> tuple[type, tuple[int, int, str]]:
        return type(self), self._facts


def _join_peers(device: int) -> None:
    """CuPy turns peer access on by itself, but that does not cover mapped memory.

    Each thread lists its device before it reads the list, so of two threads that start together, at least one
    sees both.
    """
    _used.append(device)
    _heap.enable_peer_group(sorted(set(_used)))


def _prepare(device: int) -> None:
    _join_peers(device)
    _heap.set_cupy_limit(device, pool.get_limit())


def _refuse(device: int, size: int, message: str | None) -> NoReturn:
    if message is None:
        raise cuda.memory.OutOfMemoryError(size, pool.used_bytes(), pool.get_limit())
    raise _CupyOutOfMemoryError(size, _heap.stats(device)["reserved_bytes"], message)


# It allocates on CuPy's current stream, since CuPy passes none. The block keeps that stream alive.
allocate = _heap.make_cupy_allocator(cuda, _prepare, _refuse)


def allocate_pinned(size: int) -> cuda.PinnedMemoryPointer:
    """CuPy itself holds on to such memory until its copies have finished."""
    return cuda.PinnedMemoryPointer(_heap.allocate_pinned(cuda.runtime.getDevice(), size), 0)


class _Pool(cuda.MemoryPool):  # type: ignore[misc]
    """Takes the place of CuPy's default pool, whose controls are all for the current device.

    The former pool keeps the arrays from before darn was installed. It also keeps the limit, since it
    knows how to read one from the arguments and from CUPY_GPU_MEMORY_LIMIT.
    """

    def __init__(self, former: Any) -> None:  # noqa: ANN401
        super().__init__()
        self._former = former
        self.malloc = allocate

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self._former.set_limit(size, fraction)
        _heap.set_cupy_limit(cuda.runtime.getDevice(), self.get_limit())

    def get_limit(self) -> int:
        return int(self._former.get_limit())

    def used_bytes(self) -> int:
        return _heap.cupy_used_bytes(cuda.runtime.getDevice()) + int(self._former.used_bytes())

    def free_bytes(self) -> int:
        """The idle memory that CuPy could use within its limit, and that free_all_blocks() would release."""
        idle = _heap.stats(cuda.runtime.getDevice())["idle_bytes"] + int(self._former.free_bytes())
        return min(idle, max(self.get_limit() - self.used_bytes(), 0)) if self.get_limit() else idle

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        """darn's idle memory can be stitched, so it counts as one block."""
        return int(self.free_bytes() > 0)

    def free_all_blocks(self, stream: object = None) -> None:
        self._former.free_all_blocks(stream)
        _heap.trim_device(cuda.runtime.getDevice())


class _PinnedPool(cuda.PinnedMemoryPool):  # type: ignore[misc]
    def __init__(self, former: Any) -> None:  # noqa: ANN401
        super().__init__()
        self._former = former
        self.malloc = allocate_pinned

    def n_free_blocks(self) -> int:
        figures = _heap.pinned_stats()
        return int(figures["reserved_bytes"] > 0 and figures["live_bytes"] == 0) + int(
            self._former.n_free_blocks()
        )

    def free_all_blocks(self) -> None:
        self._former.free_all_blocks()
        _heap.trim_pinned()


pool = _Pool(cupy.get_default_memory_pool())
pinned_pool = _PinnedPool(cupy.get_default_pinned_memory_pool())


def install() -> None:
    cuda.set_allocator(allocate)
    cuda.set_pinned_memory_allocator(allocate_pinned)
    cupy._default_memory_pool, cupy._default_pinned_memory_pool = pool, pinned_pool
