"""An analysis in words, for the terminal and for the page."""

from typing import NamedTuple

from .analysis import Analysis, Row
from .words import format_bytes


class Section(NamedTuple):
    title: str
    rows: list[Row]


def describe(analysis: Analysis) -> list[str]:
    recording = analysis.recording
    if recording.device is None:
        return [f"A trace of {len(recording.events):,} events."]
    history = f"with a history of {len(recording.events):,} events" if recording.events else "with no history"
    sentences = [f"A snapshot of device {recording.device}, {history}."]
    if recording.under_darn:
        sentences = [f"A job under darn, of {len(recording.events):,} events."]
    elif not recording.events:
        sentences.append("The figures are those of the moment when it was taken.")
    elif analysis.live[0]:
        sentences.append(f"{format_bytes(analysis.live[0])} is older than the history.")
    if recording.under_darn and (asleep := max(analysis.live) - analysis.reserved[analysis.peak_time]) > 0:
        sentences.append(f"At least {format_bytes(asleep)} of the live peak was asleep.")
    if recording.refused:
        sentences.append(f"A request for {format_bytes(recording.refused[-1])} ran out of memory.")
    if recording.other_devices:
        sentences.append(f"--device chooses another of {', '.join(map(str, recording.other_devices))}.")
    return sentences


def sections(analysis: Analysis) -> list[Section]:
    live, darn = max(analysis.live), analysis.darn

    def beside_live(size: int, label: str) -> Row:
        return Row(size, f"{label} ({size / live:.3f} times live)" if 0 < live <= size else label)

    totals = [Row(live, "peak live")]
    if analysis.reserved:
        totals.append(beside_live(max(analysis.reserved), "peak reserved"))
    if darn and darn.out_of_memory:
        totals.append(Row(darn.peak_reserved_bytes, "darn had reserved when its replay ran out of memory"))
    elif darn:
        totals.append(beside_live(darn.peak_reserved_bytes, "darn would have reserved"))
    found = [Section("Totals", totals)]
    if analysis.waste:
        found.append(Section("Why reserved exceeds live", analysis.waste))
    found.append(Section("What holds most at the peak (and in how many blocks)", analysis.sites))
    if analysis.recording.events:
        found.append(Section(f"What grows, {analysis.growth_span}", analysis.growth))
    return found


def render(analysis: Analysis) -> str:
    lines = [" ".join(describe(analysis))]
    for title, rows in sections(analysis):
        lines += [
            "",
            title,
            *([f"{format_bytes(size):>15}  {label}" for size, label in rows] or ["  nothing"]),
        ]
    return "\n".join(lines)
