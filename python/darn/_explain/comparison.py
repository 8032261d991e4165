"""Finds what differs between two recordings, site by site.

It compares the most that each site ever held. What the sites held at the two peaks would differ everywhere if
those peaks fell in different phases of a step.
"""

import collections
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from . import heap
from .recording import Recording
from .sites import site_of

_MOST_PAIRS = 250_000  # of one function's sites that are weighed against each other


class Site(NamedTuple):
    lines: tuple[int, ...]
    name: str
    size: int


class Difference(NamedTuple):
    first: Site | None
    second: Site | None

    @property
    def change(self) -> int:
        return (self.second.size if self.second else 0) - (self.first.size if self.first else 0)


class Side(NamedTuple):
    name: str
    recording: Recording
    peak_live: int
    peak_reserved: int | None
    peak_overflow: int


class Comparison(NamedTuple):
    first: Side
    second: Side
    differences: list[Difference]  # the largest first


def compare(first_name: str, first: Recording, second_name: str, second: Recording) -> Comparison:
    ours, theirs = _by_function(first), _by_function(second)
    pairs = (pair for key in {**ours, **theirs} for pair in _pair(sorted(ours[key]), sorted(theirs[key])))
    differences = sorted((pair for pair in pairs if pair.change), key=lambda pair: -abs(pair.change))
    return Comparison(_side(first_name, first), _side(second_name, second), differences)


def _side(name: str, recording: Recording) -> Side:
    live, reserved = recording.live_bytes(), heap.reserved_bytes(recording)
    reserved = reserved if recording.has_history else reserved[-1:]
    on_host = max(heap.reserved_bytes(recording, on_host=True), default=0)
    return Side(name, recording, live[recording.peak_time(live)], max(reserved, default=None), on_host)


def _by_function(recording: Recording) -> dict[object, list[Site]]:
    """The key leaves out folders and lines, which differ between two copies or versions of a program."""
    blocks, events = recording.blocks, recording.older + recording.events
    if not recording.has_history:
        blocks = recording.live_after(len(recording.events))
        events = list(range(len(blocks)))
    sites = [site_of(block) for block in blocks]
    held, most = dict.fromkeys(sites, 0), dict.fromkeys(sites, 0)
    for event in events:
        if event < 0:
            held[sites[~event]] -= blocks[~event].size
        else:
            held[sites[event]] += blocks[event].size
            most[sites[event]] = max(most[sites[event]], held[sites[event]])

    functions: dict[object, list[Site]] = collections.defaultdict(list)
    for site, block in dict(zip(sites, blocks, strict=True)).items():
        frames = block.stack.site_frames if block.stack else ()
        key = tuple((frame.path.rpartition("/")[2], frame.function) for frame in frames) or site
        functions[key].append(Site(tuple(frame.line or 0 for frame in frames), site, most[site]))
    return functions


def _pair(ours: list[Site], theirs: list[Site]) -> Iterator[Difference]:
    """Pairs the sites of one function in the order of their lines, so that moved lines stay pairs."""
    if [site.lines for site in ours] == [site.lines for site in theirs]:
        yield from map(Difference, ours, theirs)
        return
    if len(ours) * len(theirs) > _MOST_PAIRS:
        unpaired = {site.name: site for site in theirs}
        yield from (Difference(site, unpaired.pop(site.name, None)) for site in ours)
        yield from (Difference(None, site) for site in unpaired.values())
        return

    # best[i][j] is the greatest likeness that pairing ours[i:] with theirs[j:] can reach.
    best = [[0.0] * (len(theirs) + 1) for _ in range(len(ours) + 1)]
    for i, j in itertools.product(reversed(range(len(ours))), reversed(range(len(theirs)))):
        best[i][j] = max(best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + _likeness(ours[i], theirs[j]))
    i = j = 0
    while i < len(ours) or j < len(theirs):
        if i < len(ours) and best[i][j] == best[i + 1][j]:
            yield Difference(ours[i], None)
            i += 1
        elif best[i][j] == best[i][j + 1]:
            yield Difference(None, theirs[j])
            j += 1
        else:
            yield Difference(ours[i], theirs[j])
            i, j = i + 1, j + 1


def _likeness(ours: Site, theirs: Site) -> float:
    """Equal sizes weigh more than equal lines, because an added line takes the number of the one it moves."""
    return min(ours.size, theirs.size) / max(ours.size, theirs.size, 1) + 0.25 * (ours.lines == theirs.lines)
