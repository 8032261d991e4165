"""A recording's timeline in the JSON trace format that Perfetto reads."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import _outputs
from . import timeline
from .analysis import Analysis
from .sites import site_of


def write(analysis: Analysis, path: Path) -> None:
    times = _times(analysis)
    with _outputs.writing(path) as file:
        file.write(_outputs.TIMELINE.start)
        file.writelines(
            f",\n{event}" for event in itertools.chain(_marks(analysis, times), _counters(analysis, times))
        )
        file.write("\n]}\n")


def _times(analysis: Analysis) -> Sequence[int]:
    """The microsecond of each moment, from 0. Each event takes at least one, to keep their order."""
    recorded = analysis.recording.times
    if not recorded or not all(recorded):
        return range(len(analysis.live))
    since_start = (time - recorded[0] for time in recorded)
    return list(itertools.accumulate(since_start, lambda last, time: max(last + 1, time), initial=0))


def _marks(analysis: Analysis, times: Sequence[int]) -> Iterator[str]:
    def mark(name: str, time: int, **more: object) -> str:
        return json.dumps({"ph": "i", "pid": 1, "tid": 1, "name": name, "ts": times[time], **more})

    recording = analysis.recording
    yield json.dumps(
        {"ph": "M", "pid": 1, "tid": 1, "name": "thread_name", "args": {"name": "steps and events"}}
    )
    for number, (first, last) in enumerate(itertools.pairwise(sorted({0, *recording.step_ends})), 1):
        yield mark(f"step {number}", first, ph="X", dur=times[last] - times[first])
    yield mark("peak", analysis.peak_time, args={"live_bytes": analysis.peak_live})
    for refusal in recording.refused:
        site = refusal.stack.site if refusal.stack else "unknown"
        yield mark("out of memory", refusal.time, args={"requested_bytes": refusal.size, "site": site})
    if recording.cut_short:
        yield mark("cut short", len(recording.events), args={"cause": recording.cut_short})


def _counters(analysis: Analysis, times: Sequence[int]) -> Iterator[str]:
    def counter(quoted_name: str, time: int, size: int) -> str:
        return f'{{"ph":"C","pid":1,"name":{quoted_name},"ts":{times[time]},"args":{{"bytes":{size}}}}}'

    recording, sites = analysis.recording, analysis.leading_sites()
    names = [json.dumps(f"site: {site}") for site in [*sites, "all others"]]
    layers = timeline.layer_of_blocks(recording, site_of, sites)
    (held,) = timeline.stacked(recording, site_of, sites, [0])
    yield from (counter(name, 0, size) for name, size in zip(names, held, strict=True))
    on_host = analysis.overflow.held if analysis.overflow else []
    seldom_changing = ('"reserved"', analysis.reserved), ('"overflow"', on_host)
    for time, live in enumerate(analysis.live):
        yield counter('"live"', time, live)
        for name, sizes in seldom_changing:
            if sizes and (time == 0 or sizes[time] != sizes[time - 1]):
                yield counter(name, time, sizes[time])
        if time > 0:
            event = recording.events[time - 1]
            layer = layers[max(event, ~event)]
            held[layer] += live - analysis.live[time - 1]
            yield counter(names[layer], time, held[layer])
