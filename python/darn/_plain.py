"""Plain blocks: memory from cudaMalloc, for the few arrays that need it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import ModuleType

# PyTorch has renamed the function that changes its allocator's settings.
_SETTERS = ("_accelerator_setAllocatorSettings", "_cuda_cudaCachingAllocator_set_allocator_settings")


@contextlib.contextmanager
def plain() -> Iterator[None]:
    """Serves what this thread allocates inside the `with` from cudaMalloc's memory, unless it is tagged.

    Use it for arrays that go to a process without darn.
    """
    from . import _heap

    _heap.begin_plain()
    try:
        yield
    finally:
        _heap.end_plain()


def follow_torch_settings(bindings: ModuleType, follow: Callable[[], object]) -> None:
    """Has `follow` called around each change of PyTorch's settings, of which PyTorch tells no allocator.

    PyTorch remembers only its latest settings, so the call before a change is for those of the environment.
    """

    def followed(setter: Callable[[str], None]) -> Callable[[str], None]:
        @functools.wraps(setter)
        def change(settings: str) -> None:
            follow()
            setter(settings)
            follow()

        return change

    for name in filter(functools.partial(hasattr, bindings), _SETTERS):
        setattr(bindings, name, followed(getattr(bindings, name)))
