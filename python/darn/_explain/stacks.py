"""Turns a recorded call stack into the frames that a reader needs, and names its site."""

import enum
import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from . import kinds
from .words import printable

NODE_FILE = "[autograd]"  # stands for the file of an autograd node, whose function is its name
_NODE = "autograd: "

MOST_FRAMES = 1000  # that are read of one stack
_MOST_KEPT = 200

# From torch 2.15 on, a native frame has its library or program in place of a source file.
_NATIVE = re.compile(
    r"(^|\?\?|\.(c|cc|cpp|cxx|cu|cuh|h|hpp|inc|tcc|S)|\.so[.\d]*|(^|/)python[.\d]*t?|^<unwind unsupported>)$"
)
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_FRAMEWORK = re.compile(r"/lib/python3|^<frozen |^<eval_with_key>|/torchinductor_[^/]*/")
_AUTOGRAD_NODE = re.compile(r"\w{1,80}Backward\d*|AccumulateGrad")
_WRAPPERS = (
    "_call_impl",
    "_wrapped_call_impl",
    "decorate_context",
    "decorate_autocast",
    "__torch_function__",
)


class Origin(enum.IntEnum):
    """Whose code a frame is. The lowest in a stack says most about the program."""

    USER = 0
    LIBRARY = 1
    FRAMEWORK = 2  # torch, the code that it generates, and Python's own library
    WRAPPER = 3  # it only passes a call on
    NATIVE = 4


class Frame(NamedTuple):
    path: str  # shortened; empty for native code
    line: int | None
    function: str
    origin: Origin

    @property
    def is_node(self) -> bool:
        return not self.path and self.function.startswith(_NODE)

    def __str__(self) -> str:
        line = "?" if self.line is None else self.line
        return f"{self.path}:{line} in {self.function}" if self.path else self.function


class Stack(NamedTuple):
    frames: tuple[Frame, ...]  # outermost first
    site_frames: tuple[Frame, ...]  # the user's frame, and the innermost library frame that it led to
    site: str  # the same, in words
    kind: str  # inferred from the frames
    observed: str = kinds.OTHER  # the kind that `darn run --report` saw
    module: str = ""


_ENGINE = Frame("", None, "autograd's engine", Origin.NATIVE)
_ONLY_NATIVE = Frame("", None, "C++ code, with no Python frame", Origin.NATIVE)


def make_stack(recorded: Iterable[tuple[str, int | None, str]]) -> Stack | None:
    """Takes the file, line and function of each frame, innermost first. Equal stacks become one object."""
    read = tuple(itertools.starmap(_read_frame, itertools.islice(recorded, MOST_FRAMES)))
    return _make_stack(read) if read else None


# This and _read_frame are cached because a job has few frames and stacks, which recur in every step.
@functools.cache
def _make_stack(read: tuple[tuple[Frame | None, str | None], ...]) -> Stack:
    frames: list[Frame] = []
    for frame, _ in read:
        if frame and not (frame.origin is Origin.NATIVE and frames[-1:] == [frame]):
            frames.append(frame)
    frames = frames or [_ONLY_NATIVE]
    kind = next((kind for _, kind in read if kind), kinds.UNKNOWN)
    site_frames = _site(frames) if kind == "forward" else _backward_site(frames) or _site(frames)
    if len(frames) > _MOST_KEPT:
        gap = Frame("", None, f"{len(frames) - _MOST_KEPT} more frames", Origin.NATIVE)
        frames[_MOST_KEPT // 2 : -_MOST_KEPT // 2] = [gap]
    return Stack(tuple(reversed(frames)), site_frames, " > ".join(map(str, site_frames)), kind)


def _site(frames: list[Frame]) -> tuple[Frame, ...]:
    own = min(frames, key=lambda frame: frame.origin)
    innermost = next((frame for frame in frames if frame.origin < Origin.WRAPPER), own)
    return (own,) if innermost == own else (own, innermost)


def _backward_site(frames: list[Frame]) -> tuple[Frame, ...]:
    """The site of the forward call, its autograd node, and the user's frame inside that, as in a hook."""
    node = next((depth for depth, frame in enumerate(frames) if frame.is_node), len(frames))
    if not any(frame.path for frame in frames[node:]):
        return ()
    inside = [frame for frame in frames[:node] if frame.origin is Origin.USER]
    return (*_site(frames[node + 1 :]), frames[node], *inside[:1])


@functools.cache
def _read_frame(filename: str, line: int | None, function: str) -> tuple[Frame | None, str | None]:
    """Returns the frame, unless it is native and says nothing, and the kind that it implies."""
    filename, function = filename[-1000:].replace("\\", "/"), printable(function)
    if filename == NODE_FILE:
        return Frame("", None, _NODE + function.removeprefix("torch::autograd::"), Origin.NATIVE), "backward"
    kind = kinds.kind_of_frame(filename, function)
    if _NATIVE.search(filename):
        if node := _AUTOGRAD_NODE.search(function):
            return Frame("", None, _NODE + node[0], Origin.NATIVE), kind
        return _ENGINE if kind == "backward" else None, kind

    path = "/".join(filename.split("/")[-2:])
    origin = Origin.FRAMEWORK if _FRAMEWORK.search(filename) else Origin.USER
    if _INSTALLED.search(filename):
        path = _INSTALLED.split(filename)[-1]
        origin = Origin.FRAMEWORK if path.startswith("torch/") else Origin.LIBRARY
        if function in _WRAPPERS or path.startswith(("darn/", "torch/autograd/function.py")):
            origin = Origin.WRAPPER
    return Frame(printable(path), line, function, origin), kind
