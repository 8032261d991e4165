"""Models of PyTorch's two caching allocators, which say what they would hold on a trace without a GPU.

Both keep a small and a large pool for each stream, and take the smallest hole that fits. They differ in how
a pool grows. Neither knows of `record_stream`, of graphs, or of any setting but `expandable_segments`.
"""

import abc
import bisect
import dataclasses
from collections.abc import Iterable

MIB = 1 << 20
ALIGNMENT = 512
LARGEST_SMALL_BLOCK = MIB
SMALL_STEP, LARGE_STEP = 2 * MIB, 20 * MIB

Event = tuple[str, int, int, int]  # the letter of a trace's line, a slot, a stream and a size


@dataclasses.dataclass
class Usage:
    """What one allocator took from the driver for one trace."""

    peak_reserved: int = 0
    out_of_memory: bool = False
    pages_created: int = 0
    pages_mapped: int = 0
    pages_unmapped: int = 0
    pages_released: int = 0
    segments_allocated: int = 0
    segments_freed: int = 0


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


class Pool:
    """The holes of one stream's small or large blocks. Holes that touch are merged."""

    def __init__(self, is_small: bool) -> None:
        self.is_small = is_small
        self.end = 0  # of its expandable segment
        self.holes: list[tuple[int, int]] = []  # size and address, in order
        self.size_at: dict[int, int] = {}
        self.size_before: dict[int, int] = {}

    def add(self, address: int, size: int) -> None:
        if before := self.size_before.get(address):
            address -= before
            size += self.remove(address)
        if address + size in self.size_at:
            size += self.remove(address + size)
        bisect.insort(self.holes, (size, address))
        self.size_at[address] = self.size_before[address + size] = size

    def remove(self, address: int) -> int:
        size = self.size_at.pop(address)
        del self.size_before[address + size]
        del self.holes[bisect.bisect_left(self.holes, (size, address))]
        return size


class Model(abc.ABC):
    def __init__(self) -> None:
        self._usage = Usage()
        self._reserved = 0
        self._pools: dict[tuple[int, bool], Pool] = {}
        self._blocks: dict[int, tuple[Pool, int, int]] = {}

    def replay(self, events: Iterable[Event]) -> Usage:
        """It goes on from where the last replay ended. A request that fails ends it."""
        pools, blocks = self._pools, self._blocks
        for action, slot, stream, requested in events:
            if action == "a" and requested:
                size = round_up(requested, ALIGNMENT)
                key = stream, size <= LARGEST_SMALL_BLOCK
                pool = pools.get(key) or pools.setdefault(key, Pool(key[1]))
                address = self._find_hole(pool, size)
                if address is None:
                    self._usage.out_of_memory = True
                    break
                rest = pool.remove(address) - size
                if rest >= self._least_rest(pool):
                    pool.add(address + size, rest)
                else:
                    size += rest
                blocks[slot] = pool, address, size
            elif action == "f" and slot in blocks:
                pool, address, size = blocks.pop(slot)
                pool.add(address, size)
        return self._usage

    def _reserve(self, size: int) -> None:
        self._reserved += size
        self._usage.peak_reserved = max(self._usage.peak_reserved, self._reserved)

    def _least_rest(self, pool: Pool) -> int:
        """A block keeps the rest of its hole if that is smaller than this."""
        return ALIGNMENT

    @abc.abstractmethod
    def _find_hole(self, pool: Pool, size: int) -> int | None:
        """The address of a hole of at least `size`, for which the pool may have to grow."""


class Default(Model):
    """Each miss takes a segment from `cudaMalloc`. On a full card, wholly idle segments go back first."""

    def __init__(self, card: int) -> None:
        super().__init__()
        self._card = card
        self._segments: dict[int, tuple[Pool, int]] = {}
        self._lowest_address = 0

    def _least_rest(self, pool: Pool) -> int:
        return ALIGNMENT if pool.is_small else LARGEST_SMALL_BLOCK + 1

    def _find_hole(self, pool: Pool, size: int) -> int | None:
        best = bisect.bisect_left(pool.holes, (size,))
        if best < len(pool.holes):
            return pool.holes[best][1]
        if pool.is_small:
            return self._add_segment(pool, SMALL_STEP)
        return self._add_segment(pool, LARGE_STEP if size < LARGE_STEP // 2 else round_up(size, 2 * MIB))

    def _add_segment(self, pool: Pool, size: int) -> int | None:
        if self._reserved + size > self._card:
            self.trim()
        if self._reserved + size > self._card:
            return None
        # The lowest address wins among equal holes, and the driver mostly hands out falling addresses. The
        # gap keeps the holes of two segments apart.
        self._lowest_address -= size + ALIGNMENT
        self._segments[self._lowest_address] = pool, size
        self._usage.segments_allocated += 1
        self._reserve(size)
        pool.add(self._lowest_address, size)
        return self._lowest_address

    def trim(self) -> None:
        """Frees the segments that are wholly idle, as `empty_cache()` does."""
        for address, (pool, size) in list(self._segments.items()):
            if pool.size_at.get(address) == size:
                del self._segments[address]
                self._reserved -= pool.remove(address)
                self._usage.segments_freed += 1


class Expandable(Model):
    """Each pool is one segment, which grows at its end by whole pages. The card is never full."""

    def _find_hole(self, pool: Pool, size: int) -> int:
        # The hole at the end could grow, so it counts as larger than all others.
        top = pool.end - pool.size_before.get(pool.end, 0)
        best = bisect.bisect_left(pool.holes, (size,))
        for _, address in pool.holes[best : best + 2]:
            if address != top:
                return address
        if (missing := top + size - pool.end) > 0:
            page = SMALL_STEP if pool.is_small else LARGE_STEP
            growth = round_up(missing, page)
            pool.add(pool.end, growth)
            pool.end += growth
            self._usage.pages_created += growth // page
            self._usage.pages_mapped += growth // page
            self._reserve(growth)
        return top
