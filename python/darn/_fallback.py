"""DARN_FALLBACK, which lets a job that cannot load darn go on without it."""

import contextlib
import os
import sys
from collections.abc import Iterator

from . import _switches
from ._errors import DarnError

# The cause that has been reported. Children inherit it, so the ranks of a job do not repeat the warning.
_SEEN = "DARN_FALLBACK_SEEN"


@contextlib.contextmanager
def if_allowed(allocator: str) -> Iterator[None]:
    """If that is allowed, turns a failure to load darn into a warning that names `allocator`."""
    try:
        yield
    except (DarnError, ImportError, OSError) as error:
        if not _switches.is_on(_switches.FALLBACK):
            raise
        cause = " ".join(str(error).splitlines()[:2])
        if os.environ.get(_SEEN) != cause:
            os.environ[_SEEN] = cause
            print(f"darn: going on under {allocator}, because {cause}", file=sys.stderr, flush=True)
