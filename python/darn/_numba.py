"""Numba's memory-manager plugin. Host memory stays with Numba."""

import ctypes
import functools
import weakref

from numba import cuda
from numba.cuda.cudadrv import driver

from . import _diagnosis, _heap, _nccl, _tap
from ._errors import DarnError


class MemoryManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Allocates on DARN_ANY_STREAM.

    Numba names no stream, and expects a freed block not to be reused until the device's queued work is done.
    """

    interface_version = 1

    def initialize(self) -> None:
        _nccl.set_defaults()
        _diagnosis.prepare()

    def memalloc(self, size: int) -> cuda.MemoryPointer:
        block = _heap.allocate(self._device, size, _heap.ANY_STREAM, None)
        return cuda.MemoryPointer(
            weakref.proxy(self.context), _to_pointer(block.ptr), size, finalizer=block.free
        )

    def get_memory_info(self) -> cuda.MemoryInfo:
        facts = _heap.describe(self._device)
        return cuda.MemoryInfo(free=facts["free_bytes"], total=facts["total_bytes"])

    def get_ipc_handle(self, memory: cuda.MemoryPointer) -> cuda.IpcHandle:
        try:
            return super().get_ipc_handle(memory)
        except driver.CudaAPIError as error:
            if (why := _tap.why_absent()) is None:
                raise
            raise DarnError(
                f"an IPC handle of darn's heap needs the tap, which is not in place: {why}. "
                "An array that is made inside `with darn.plain():` needs no tap."
            ) from error

    @functools.cached_property
    def _device(self) -> int:
        return int(self.context.device.id)


def _to_pointer(address: int) -> object:
    """Older releases of Numba may call the driver through ctypes."""
    binding = getattr(driver, "binding", None)
    return ctypes.c_void_p(address) if binding is None else binding.CUdeviceptr(address)


def install() -> None:
    contexts = [device.primary_context for device in driver.driver.devices.values()]
    if any(context and not isinstance(context.memory_manager, MemoryManager) for context in contexts):
        raise DarnError(
            "Numba already uses a GPU, with its own memory manager. Call darn.numba.install() earlier, "
            "or start the program with `darn run`."
        )
    cuda.set_memory_manager(MemoryManager)
