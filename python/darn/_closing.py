"""The line with which a process that has used a GPU ends."""

from __future__ import annotations

import atexit
import os
import sys

from . import _switches

# Where launchers give a process's rank on its machine. The innermost launcher comes first.
_LOCAL_RANKS = (
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)
_closed_by = 0  # the id of the process that has printed, since a forked child inherits this


def arrange() -> None:
    atexit.register(_close)
    os.register_at_fork(after_in_child=_arrange_in_worker)


def _arrange_in_worker() -> None:
    """A forked worker of multiprocessing skips atexit, and clears the finalizers that it has so far."""
    util = sys.modules.get("multiprocessing.util")
    if util is not None:
        util.register_after_fork(_close, lambda close: util.Finalize(None, close, exitpriority=-99))


def _close() -> None:
    global _closed_by
    if _closed_by == os.getpid() or not sys.modules.keys() & {"darn._library", "darn._heap"}:
        return
    _closed_by = os.getpid()
    try:
        line = _line() if _is_first_rank() and not _switches.is_on(_switches.QUIET) else ""
        if line:
            sys.stderr.write(f"darn: {line}\n")
            sys.stderr.flush()
    except (AttributeError, OSError, RuntimeError, ValueError):
        pass  # standard error is gone, or darn could not be loaded, which has been reported


def _is_first_rank() -> bool:
    # torch.multiprocessing.spawn sets no variable. It passes each process its rank as an argument.
    processes = sys.modules.get("multiprocessing.process")
    process = vars(processes.current_process()) if processes else {}
    if getattr(process.get("_target"), "__module__", None) == "torch.multiprocessing.spawn":
        return bool(process["_args"][1] == 0)
    ranks = (os.environ.get(variable, "").strip() for variable in _LOCAL_RANKS)
    return int(next((rank for rank in ranks if rank.isdecimal()), 0)) == 0


def _line() -> str:
    from . import _library, torch

    parts = []
    for device, usage in enumerate(_library.usages()):
        reserved, on_host = usage.most_reserved_bytes, usage.most_overflow_bytes
        overflow = f"peak overflow {_size(on_host)} of host memory, " if on_host else ""
        if reserved or on_host:
            parts.append(
                f"GPU {device}: peak live {_size(usage.most_live_bytes)}, peak reserved {_size(reserved)}, "
                f"{overflow}{usage.driver_ns / 1e9:.2f} s in the driver"
            )
    if torch._was_replaced():
        parts.append("the program gave PyTorch another allocator in darn's place")
    return "; ".join(parts)


def _size(count: int) -> str:
    if count >= 1 << 30:
        return f"{count / 2**30:.2f} GiB"
    return f"{count / 2**20:.1f} MiB" if count >= 1 << 20 else f"{count / 2**10:.1f} KiB"
