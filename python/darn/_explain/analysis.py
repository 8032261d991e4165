"""Works out what a recording shows."""

import bisect
import dataclasses

from .. import _replay
from . import estimate, heap, kinds
from .failure import Failure, last_failure
from .growth import Growth, find_growth
from .models import Usage
from .overflow import Overflow, find_overflow
from .recording import Block, Recording
from .sites import Share, kind_of, module_of, observed_kind_of, shares, site_of

_LEADING_SITES, _LEADING_GROWTH = 7, 2


@dataclasses.dataclass
class Analysis:
    recording: Recording
    live: list[int]  # after each number of events
    reserved: list[int]  # likewise; empty for a trace
    peak_time: int
    peak_reserved: int | None
    at_peak: list[Block]
    heap: heap.Heap  # at the peak
    waste: dict[str, int]
    sites: list[Share]
    inferred_kinds: list[Share]  # empty if no stack implies a kind, or if the kinds were observed
    kinds: list[Share]  # empty unless they were observed
    modules: list[Share]  # likewise
    failure: Failure | None
    overflow: Overflow | None
    growth: Growth | None  # none without a history
    darn: _replay.Replayed | None  # none without a history, or of a job that ran under darn
    pytorch: Usage | None  # only of a job that ran under darn

    @property
    def peak_live(self) -> int:
        return self.live[self.peak_time]

    def leading_sites(self) -> list[str]:
        """The sites that a timeline tells apart: those that grow most, and those that hold the peak."""
        growing = self.growth.sites[:_LEADING_GROWTH] if self.growth and self.growth.steps else []
        chosen = dict.fromkeys(
            [*(each.site for each in growing), *(s.name for s in self.sites[:_LEADING_SITES])]
        )
        sizes = {share.name: share.size for share in self.sites}
        return sorted(list(chosen)[:_LEADING_SITES], key=lambda site: -sizes.get(site, 0))


def analyse(recording: Recording) -> Analysis:
    live, reserved = recording.live_bytes(), heap.reserved_bytes(recording)
    peak_time = recording.peak_time(live)
    at_peak = recording.live_after(peak_time)
    resizes = len(recording.resizes)
    peak_reserved = reserved[-1] if reserved else None
    if recording.has_history and recording.events:
        resizes = bisect.bisect_left(recording.resizes, peak_time, key=lambda resize: resize.time)
        peak_reserved = max(reserved, default=None)
    occupied = heap.occupy(heap.segments_after(recording, resizes), at_peak, recording.under_darn)
    attributed = at_peak if recording.is_attributed else []
    inferred = [] if attributed else shares(at_peak, kind_of)
    replays = recording.has_history and not recording.under_darn
    return Analysis(
        recording=recording,
        live=live,
        reserved=reserved,
        peak_time=peak_time,
        peak_reserved=peak_reserved,
        at_peak=at_peak,
        heap=occupied,
        waste={} if peak_reserved is None else heap.waste(occupied, peak_reserved - reserved[peak_time]),
        sites=shares(at_peak, site_of),
        inferred_kinds=inferred if any(share.name != kinds.UNKNOWN for share in inferred) else [],
        kinds=shares(attributed, observed_kind_of),
        modules=shares(attributed, module_of) if any(map(module_of, attributed)) else [],
        failure=last_failure(recording),
        overflow=find_overflow(recording),
        growth=find_growth(recording) if recording.has_history else None,
        darn=_replay.replay_by_default(recording.to_trace()) if replays else None,
        pytorch=estimate.under_pytorch(recording),
    )
