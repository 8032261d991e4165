"""Works out what overflowed into host memory."""

import bisect
import itertools
from typing import NamedTuple

from . import heap
from .recording import Recording
from .sites import Share, shares, site_of


class Overflow(NamedTuple):
    held: list[int]  # the host memory after each number of events

    # Only a journal says which blocks overflowed.
    sites: list[Share]  # of what was live on the host when that was most
    lasting: list[Share]  # of the blocks that stayed there across the ends of two steps

    @property
    def peak(self) -> int:
        return max(self.held)


def find_overflow(recording: Recording) -> Overflow | None:
    segments = itertools.chain(recording.segments, (resize.segment for resize in recording.resizes))
    if not any(segment.on_host for segment in segments):
        return None
    blocks = recording.blocks
    born: dict[int, int] = {}
    died: dict[int, int] = {}
    live = most = fullest = 0
    for time, event in enumerate(recording.events):
        if (index := ~event if event < 0 else event) in recording.overflowed:
            (died if event < 0 else born)[index] = time
            live += -blocks[index].size if event < 0 else blocks[index].size
            if live > most:
                most, fullest = live, time
    lives = [(blocks[index], time, died.get(index, len(recording.events))) for index, time in born.items()]

    def steps_ended(time: int) -> int:
        return bisect.bisect_right(recording.round_ends, time)

    return Overflow(
        heap.reserved_bytes(recording, on_host=True),
        shares([block for block, first, last in lives if first <= fullest < last], site_of),
        shares(
            [block for block, first, last in lives if steps_ended(last) - steps_ended(first) > 1], site_of
        ),
    )
