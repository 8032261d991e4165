"""Names the place in the program that made a block."""

import collections
import re
from collections.abc import Iterable

from .recording import Block
from .words import format_bytes, printable

_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3")
_TORCH = re.compile(r"[/\\]torch[/\\]|[/\\]lib[/\\]python3[.\d]*[/\\][^/\\]*$")


def site_of(block: Block) -> str:
    """The innermost frame of the user's code; else of a library other than torch; else the best there is."""
    frames = [frame for frame in (block.frames or ())[:1000] if isinstance(frame, dict)]
    python = [
        f
        for f in frames
        if isinstance(name := f.get("filename"), str)
        and not name.endswith(("??", ".cpp", ".c", ".h", ".cu", ".cc"))
        and name
    ]
    for unwanted in (_LIBRARY, _TORCH, None):
        for frame in python:
            if unwanted is None or not unwanted.search(frame["filename"]):
                path = printable("/".join(re.split(r"[/\\]", frame["filename"])[-2:]))
                line = frame.get("line")
                return f"{path}:{line if isinstance(line, int) else '?'} in {printable(frame.get('name'))}"
    for frame in frames:
        if found := re.search(r"\w+Backward\d*|AccumulateGrad", printable(frame.get("name"))):
            return f"autograd: {found[0]}"
    if frames:
        return "C++ code, with no Python frame"
    return f"blocks of {format_bytes(block.size)}, with no stack"


def by_site(blocks: Iterable[Block]) -> tuple[collections.Counter[str], collections.Counter[str]]:
    """The bytes and the number of blocks of each site."""
    sizes: collections.Counter[str] = collections.Counter()
    counts: collections.Counter[str] = collections.Counter()
    known: dict[object, str] = {}  # a snapshot shares its frames between stacks
    for block in blocks:
        key = tuple(map(id, block.frames[:1000])) if block.frames else block.size
        site = known.get(key) or known.setdefault(key, site_of(block))
        sizes[site] += block.size
        counts[site] += 1
    return sizes, counts
