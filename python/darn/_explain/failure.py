"""Works out whether any allocator could have served a request that ran out of memory."""

from typing import NamedTuple

from . import heap
from .recording import Recording, Refusal, round_up
from .sites import Share, shares, site_of


class Failure(NamedTuple):
    refusal: Refusal
    live: int  # without what was asleep or had overflowed
    reserved: int | None
    available: int | None  # the most that an allocator could have held
    avoidable: bool | None  # None if the file cannot tell
    sites: list[Share]  # of what was live
    on_host: int = 0  # the live bytes that had overflowed


def last_failure(recording: Recording) -> Failure | None:
    if not recording.refused:
        return None
    refusal = recording.refused[-1]
    blocks = recording.live_after(refusal.time)
    sites = shares(blocks, site_of)
    if recording.device is None:
        return Failure(refusal, sum(block.size for block in blocks), None, None, None, sites)

    segments = heap.segments_after(recording, refusal.resizes)
    reserved = sum(segment.size for segment in segments if not segment.on_host)
    placed = heap.occupy(segments, blocks, recording.under_darn)
    live = sum(occupied.live for occupied in placed.segments)
    bounds = [] if refusal.free is None else [reserved + refusal.free]
    available = min(bounds + ([] if refusal.limit is None else [refusal.limit]), default=None)

    needed = live + round_up(refusal.size)
    avoidable = None
    if available is not None and needed > available:
        avoidable = False
    elif needed <= reserved or (refusal.limit is not None and refusal.free is not None):
        avoidable = True  # with an unknown limit, only the reserved memory is sure to have been allowed
    return Failure(refusal, live, reserved, available, avoidable, sites, placed.on_host)
