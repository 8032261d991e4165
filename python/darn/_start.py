"""Turns darn on in a Python process as it starts, so that importing PyTorch, CuPy or Numba installs darn.

Two files call start(). darn_alloc.pth does so wherever darn is installed and the variable DARN is set.
_boot/sitecustomize.py does so for the processes of `darn run` that belong to another environment, whose
Python may be older than darn's. This module therefore imports little, and uses no recent syntax.
"""

from __future__ import annotations

import importlib
import sys

from . import _closing, _switches, _tap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# For each framework's module, a name that tells it from other modules that are called the same.
_FRAMEWORKS = {"torch": "cuda", "cupy": "cuda", "numba.cuda": "set_memory_manager"}


def start() -> None:
    """Every route that turns darn on at a process's start ends here. A second call does nothing."""
    if _switches.is_turned_off(_switches.ACTIVE) or is_on():
        return
    _tap.load()
    sys.meta_path.insert(0, _Finder())
    _closing.arrange()
    for name in _FRAMEWORKS.keys() & sys.modules.keys():
        _install(sys.modules[name])


def is_on() -> bool:
    return any(isinstance(finder, _Finder) for finder in sys.meta_path)


def _install(module: ModuleType) -> None:
    if not hasattr(module, _FRAMEWORKS[module.__name__]):
        return
    _switches.check()  # only now, so that a mistake in DARN stops no program without a GPU, such as pip
    framework = module.__name__.partition(".")[0]
    if framework == "torch" and not (module.version.cuda or getattr(module.version, "hip", None)):
        print(f"darn: torch {module.__version__} has no CUDA; running without darn", file=sys.stderr)
        return
    install = importlib.import_module(f"darn.{framework}").install
    if framework == "torch":
        install()  # it falls back by itself
        return
    from . import _fallback

    with _fallback.if_allowed(f"{framework}'s allocator"):
        install()


class _InstallingLoader:
    """Stands in for a framework's loader until the module is executed."""

    def __init__(self, loader: Any) -> None:  # noqa: ANN401
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            _install(module)
        except (RuntimeError, ImportError) as error:
            # This exits, because code that imports the framework optionally would swallow an ordinary error,
            # and torch cannot be imported a second time. The message is printed first, because SystemExit
            # ends a thread other than the main one without printing anything.
            print(f"darn: {error}", file=sys.stderr, flush=True)
            raise SystemExit(1) from None


class _Finder:
    """Wraps the loader of each framework's module, so that importing it installs darn.

    It stays in sys.meta_path after a lookup, because a program may look for a framework before importing it.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _FRAMEWORKS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _InstallingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None
