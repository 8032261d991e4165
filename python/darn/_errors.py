class DarnError(RuntimeError):
    """darn could not do what was asked. The message says why, and what to do about it."""

    __module__ = "darn"
