"""Works out where a recording's blocks lay in its reserved memory, and why the rest was idle."""

import bisect
import collections
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .recording import Block, Recording, Segment


class Piece(NamedTuple):
    """A block, or the part of one that lies in one run of pages."""

    address: int
    size: int
    block: Block


class Occupied(NamedTuple):
    segment: Segment
    pieces: list[Piece]  # by address

    @property
    def live(self) -> int:
        return sum(piece.size for piece in self.pieces)


class Heap(NamedTuple):
    segments: list[Occupied]
    guessed: int  # the bytes of stitched blocks whose pages the file does not name
    on_host: int = 0  # the live bytes that had overflowed; their segments are left out


def reserved_bytes(recording: Recording, on_host: bool = False) -> list[int]:
    """After each number of events; with `on_host`, those of the overflow. A trace has none."""
    if recording.device is None:
        return []
    changes = [0] * (len(recording.events) + 1)
    for time, segment, grew in recording.resizes:
        if segment.on_host == on_host:
            changes[min(time + 1, len(changes) - 1)] += segment.size if grew else -segment.size
    changes[0] += sum(each.size for each in recording.segments if each.on_host == on_host) - sum(changes)
    changes[0] = max(changes[0], 0)  # a history without pools may have host pages among the card's
    return list(itertools.accumulate(changes))


def segments_after(recording: Recording, resizes: int) -> list[Segment]:
    """Undoes all resizes but the first `resizes`."""
    segments = sorted(recording.segments)
    for _, changed, grew in reversed(recording.resizes[resizes:]):
        resize(segments, changed, not grew)
    return segments


def resize(segments: list[Segment], changed: Segment, adds: bool, joins: bool = False) -> None:
    """Adds to sorted segments, or cuts from them. Expandable memory may change by any part of a segment."""
    begin, end = changed.address, changed.address + changed.size
    first = max(bisect.bisect_left(segments, begin, key=lambda segment: segment.address) - 1, 0)
    last = bisect.bisect_left(segments, end, key=lambda segment: segment.address)
    kept = []
    for segment in segments[first:last]:
        stop = segment.address + segment.size
        if adds and joins and stop == begin and segment.on_host == changed.on_host:
            changed = changed._replace(address=segment.address, size=end - segment.address)
            continue
        kept.append(segment._replace(size=min(stop, begin) - segment.address))
        kept.append(segment._replace(address=end, size=stop - end))
    segments[first:last] = sorted(segment for segment in kept + [changed] * adds if segment.size > 0)


def occupy(segments: list[Segment], blocks: list[Block], knows_homes: bool) -> Heap:
    """Puts each block where its pages are.

    A block that lies in no segment is stitched or asleep. With `knows_homes`, it can only be asleep.
    Otherwise it goes into the largest holes, as far as they reach, since a stitch is made of holes.
    """
    heap = [Occupied(segment, []) for segment in segments]
    ends = [segment.address + segment.size for segment in segments]
    homeless, reached = [], 0
    for address, size, block in sorted(_pieces(blocks), key=lambda piece: piece.address):
        index = bisect.bisect_right(ends, max(address, reached))
        if index == len(heap) or segments[index].address > max(address, reached):
            homeless.append(Piece(address, size, block))
            continue
        while index < len(heap) and segments[index].address < address + size:
            begin = max(address, reached, segments[index].address)
            reached = max(reached, min(address + size, ends[index]))
            if begin < reached:
                heap[index].pieces.append(Piece(begin, reached - begin, block))
            index += 1
    guessed = 0 if knows_homes or not homeless else _fill_holes(heap, homeless)
    on_host = sum(occupied.live for occupied in heap if occupied.segment.on_host)
    return Heap([occupied for occupied in heap if not occupied.segment.on_host], guessed, on_host)


def _pieces(blocks: list[Block]) -> Iterator[Piece]:
    for block in blocks:
        homes = block.homes or (block.address, block.size)
        for address, size in zip(homes[::2], homes[1::2], strict=True):
            yield Piece(address, size, block)


def _fill_holes(heap: list[Occupied], homeless: list[Piece]) -> int:
    holes = []
    for index, (segment, pieces) in enumerate(heap):
        begins = [segment.address, *(piece.address + piece.size for piece in pieces)]
        ends = [*(piece.address for piece in pieces), segment.address + segment.size]
        holes += [(end - begin, begin, index) for begin, end in zip(begins, ends, strict=True) if begin < end]
    holes.sort()
    filled = 0
    for _, left, block in homeless:
        while left and holes:
            room, address, index = holes.pop()
            taken = min(room, left)
            heap[index].pieces.append(Piece(address, taken, block))
            left, filled = left - taken, filled + taken
            if taken < room:
                holes.append((room - taken, address + taken, index))
    for _, pieces in heap:
        pieces.sort(key=lambda piece: piece.address)
    return filled


def waste(heap: Heap, beyond_peak: int) -> dict[str, int]:
    """The idle bytes by cause, the largest first."""
    busy: collections.Counter[int] = collections.Counter()
    for occupied in heap.segments:
        busy[occupied.segment.stream] += occupied.live
    main_stream = max(busy, key=busy.__getitem__, default=0)

    causes: collections.Counter[str] = collections.Counter()
    for occupied in heap.segments:
        if occupied.segment.private:
            cause = "idle in the pools of graphs, tags or MemPools"
        elif occupied.segment.stream != main_stream:
            cause = "idle on other streams"
        else:
            cause = "in holes between live blocks" if occupied.pieces else "in wholly idle segments"
        causes[cause] += occupied.segment.size - occupied.live
    causes["reserved at another time than the live peak"] = beyond_peak
    return {cause: size for cause, size in causes.most_common() if size > 0}
