"""darn as CuPy's allocator."""

from ._errors import require

__all__ = ["install"]


def install() -> None:
    """Makes darn CuPy's allocator of device and pinned memory. Earlier arrays stay with CuPy's pools."""
    require("cupy.cuda", "CuPy", "cupy-cuda13x")
    from . import _cupy, _diagnosis, _nccl

    _nccl.set_defaults()
    _diagnosis.prepare()
    _cupy.install()
