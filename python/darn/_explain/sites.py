"""Groups blocks by the place in the program that made them, and by what they are for."""

import collections
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import kinds
from .recording import Block
from .words import format_bytes


class Share(NamedTuple):
    name: str
    size: int
    blocks: int


def site_of(block: Block) -> str:
    return block.stack.site if block.stack else _without_stack(block.size)


@functools.cache
def _without_stack(size: int) -> str:
    return f"blocks of {format_bytes(size)}, with no stack"


def kind_of(block: Block) -> str:
    return block.stack.kind if block.stack else kinds.UNKNOWN


def observed_kind_of(block: Block) -> str:
    return block.stack.observed if block.stack else kinds.OTHER


def module_of(block: Block) -> str:
    """Empty outside all modules."""
    return block.stack.module if block.stack else ""


def shares(blocks: Iterable[Block], name_of: Callable[[Block], str]) -> list[Share]:
    """The largest first."""
    sizes: collections.Counter[str] = collections.Counter()
    counts: collections.Counter[str] = collections.Counter()
    for block in blocks:
        name = name_of(block)
        sizes[name] += block.size
        counts[name] += 1
    return [Share(name, size, counts[name]) for name, size in sizes.most_common()]
