"""The process's heap, whichever frameworks use it.

The compiled module is imported late: `darn run` may load this package into another version of Python, where
only the PyTorch adapter works.
"""

import numbers

from ._errors import DarnError


def configure(settings: str) -> None:
    """Applies settings such as "strategy:bins,limit:80%" on top of those in DARN_CONFIG.

    Once darn is in use, only `limit`, `headroom`, `overflow`, `plain_blocks` and `plain_graphs` can change.
    """
    from . import _diagnosis, _heap, torch

    _heap.configure(settings)
    _diagnosis.prepare()
    torch._follow_settings(pinning="pin_cpu_tensors" in settings.lower())


def stats(device: int | None = None) -> dict[str, int]:
    """The statistics of the device of that number, over all frameworks.

    The default is the calling thread's current device, or device 0 if that thread has used none.

    reserved_bytes is the sum of live_bytes, pending_bytes, stranded_bytes, idle_bytes and pool_bytes, unless
    a tag is asleep. outside_bytes is what contexts, libraries and other processes hold. The other keys are
    sleeping_bytes; peak_live_bytes and peak_reserved_bytes; views and view_bytes, the addresses that they
    take; driver_ns, the time spent getting and releasing memory; and the counts of stitches, of waits for the
    whole device, and of failures.

    overflow_bytes and peak_overflow_bytes are the host memory that the setting `overflow` holds. It is not
    reserved. overflow_used_bytes is the part of the live and pending bytes that lies there, which the sum
    above exceeds reserved_bytes by.
    """
    from . import _heap

    if device is not None and not (isinstance(device, numbers.Integral) and 0 <= device < 1 << 31):
        raise DarnError(f"a device must be given by its number, not as {device!r}")
    return _heap.stats(_heap.CURRENT_DEVICE if device is None else int(device))


def pinned_stats() -> dict[str, int]:
    """Like stats(), for pinned host memory. It lacks the stranded, idle, pool, outside and overflow bytes."""
    from . import _heap

    return _heap.pinned_stats()


def trim() -> None:
    """Gives idle memory back, on every device and on the host."""
    from . import _heap

    _heap.trim()


def verify() -> None:
    """Under `darn run --check`: checks all memory now, and raises DarnError if it ever had a fault."""
    from . import _heap

    _heap.verify()
