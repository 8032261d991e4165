"""Reads the journals of a job's processes.

src/observe/journal.hpp has the format, and attribution.py the lines that say what a block is for. Two more
lines come from Python: "step" as a step ends, and "kept" and any interruption as the second line of a copy.
"""

import collections
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import _outputs
from .._diagnosis import JOURNAL_START
from . import heap, traces
from .attribution import Attribution
from .recording import Block, Recording, Refusal, Resize, Segment, round_up
from .stacks import NODE_FILE, Stack, make_stack
from .words import printable

# The values of darn_action.
_ALLOCATE, _FREE, _OUT_OF_MEMORY = "0", "1", "8"
_GREW = {"3": True, "4": False, "5": True, "6": False}
_OF_PAGES = ("5", "6")

_PRIVATE, _OVERFLOW = "1", "2"  # kinds of pool

_ENDINGS = {
    b"L": "its journal reached the setting journal_limit",
    b"D": "the disk of its journal was nearly full",
    b"W": "its journal could not be written",
}
_FRAME = re.compile(r"(.*):(-?\d{1,10}) in (.*)")
_NODE = re.compile(r"\[autograd: (.*)\]")
_WITH_TEXT = ("stack ", "label ", "parameters ")
_OF_ALL_DEVICES = {"stack", "label", "parameters", "gradient", "stepped", "step", "round"}
_KEPT = "kept "


class Source(NamedTuple):
    """One device of one process."""

    journal: Path
    device: int

    def __str__(self) -> str:
        return f"GPU {self.device} in process {self.journal.name}"


def at(path: Path) -> list[Path]:
    """The journals in a folder, or the file itself if it is one."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    readable = (file for file in files if file.is_file() and os.access(file, os.R_OK))
    return [file for file in readable if _first_line(file).startswith(JOURNAL_START)]


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(len(JOURNAL_START) + 2)


def ending(journal: Path) -> str | None:
    """Why the process stopped writing its journal, if it did."""
    return _ENDINGS.get(_first_line(journal).removeprefix(JOURNAL_START)[:1])


def find_sources(journals: list[Path]) -> list[Source]:
    """Those with most requests first."""
    requests: collections.Counter[Source] = collections.Counter()
    for journal in journals:
        with journal.open("rb") as lines:
            starts = (f"{_ALLOCATE} ".encode(), f"{_OUT_OF_MEMORY} ".encode())
            devices = collections.Counter(
                line.split(b" ", 2)[1] for line in lines if line.startswith(starts) and line.endswith(b"\n")
            )
        requests.update(
            {Source(journal, int(device)): n for device, n in devices.items() if device.isdigit()}
        )
    return [source for source, _ in requests.most_common()]


def _read(source: Source) -> Iterator[list[str]]:
    """The fields of each whole line that is not another device's. The first line is of no device."""
    device = [str(source.device)]
    with source.journal.open(encoding="utf-8", errors="replace", newline="\n") as lines:
        for line in lines:
            fields = line[:-1].split(" ", 1) if line.startswith(_WITH_TEXT) else line.split()
            if line[-1] == "\n" and (fields[1:2] == device or (fields and fields[0] in _OF_ALL_DEVICES)):
                yield fields


def keep(source: Source, path: Path, interruption: str | None) -> None:
    """Writes the source's own part of its journal, for `darn explain`."""
    with _outputs.writing(path) as out:
        out.write(f"{_first_line(source.journal).decode()}{_KEPT}{interruption or ''}\n")
        out.writelines(" ".join(fields) + "\n" for fields in _read(source))


def _interruption(journal: Path) -> str | None:
    """What keep() has noted. A journal that it has not written was left behind."""
    with journal.open(encoding="utf-8", errors="replace") as lines:
        _, second = lines.readline(), lines.readline()
    if second.startswith(_KEPT):
        return printable(second.removeprefix(_KEPT).strip()) or None
    return "`darn run` was killed before it had finished, or is still running"


def write_trace(source: Source, path: Path, interruption: str | None) -> None:
    """`interruption` says why the job's recording is incomplete, if the launcher knows of a cause."""
    live: dict[str, int] = {}
    streams: dict[str, int] = {}
    with _outputs.writing(path) as out:
        out.write(_outputs.TRACE.start)
        if cause := ending(source.journal) or interruption:
            out.write(traces.CUT_SHORT.format(cause))
        for number, (action, *fields) in enumerate(_read(source)):
            if action == _ALLOCATE:
                _, address, size, stream, *_ = fields
                live[address] = number
                out.write(f"a {number} {size} {streams.setdefault(stream, len(streams))}\n")
            elif action == _FREE:
                out.write(f"f {live.pop(fields[1])}\n")
            elif action == _OUT_OF_MEMORY:
                out.write(traces.REFUSED.format(fields[2]))
            elif action == "step":
                out.write("s\n")


def to_recording(source: Source, interruption: str | None) -> Recording:
    recording = Recording(
        device=source.device, under_darn=True, cut_short=ending(source.journal) or interruption
    )
    try:
        _read_into(recording, source)
    except (ValueError, LookupError, OverflowError, TypeError):
        raise ValueError(f"the journal is damaged after {len(recording.events):,} events") from None
    return recording


def _read_into(recording: Recording, source: Source) -> None:
    live: dict[int, int] = {}
    attribution = Attribution(recording, live)
    homes = functools.cache(_homes)  # a job repeats its stitches
    number = functools.cache(int)  # and its streams, so its blocks can share those objects
    size_of = functools.cache(lambda text: round_up(int(text)))
    blocks, events, times, refused = recording.blocks, recording.events, recording.times, recording.refused
    for fields in _read(source):
        action = fields[0]
        if action == _ALLOCATE:
            address = int(fields[2])
            index = live[address] = len(blocks)
            stack = attribution.stack(fields[6], *fields[8:9])
            blocks.append(Block(size_of(fields[3]), number(fields[4]), address, stack))
            if fields[5] == _OVERFLOW:
                recording.overflowed.add(index)
            events.append(index)
            times.append(int(fields[7]))
        elif action == _FREE:
            events.append(~live.pop(int(fields[2])))
            times.append(int(fields[7]))
        elif action == _OUT_OF_MEMORY:
            stack = attribution.stack(fields[6], *fields[8:9])
            refused.append(
                Refusal(len(events), int(fields[3]), len(recording.resizes), stack, int(fields[2]))
            )
        elif action in _GREW:
            (address, size, stream), pool = map(int, fields[2:5]), fields[5]
            stream = 0 if action in _OF_PAGES else stream
            segment = Segment(address, size, stream, pool == _PRIVATE, pool == _OVERFLOW)
            recording.resizes.append(Resize(len(events), segment, _GREW[action]))
            heap.resize(recording.segments, segment, _GREW[action], joins=action in _OF_PAGES)
        elif action == "step":
            recording.step_ends.append(len(events))
        elif action == "round":
            recording.round_ends.append(len(events))
        elif action == "trim":
            recording.trims.append(len(events))
        elif action == "room":
            recording.room = int(fields[2])
        elif action == "stack":
            name, *frames = fields[1].split("\t")
            attribution.add_stack(name, _stack(frames))
        elif action == "pages":
            blocks[-1] = blocks[-1]._replace(homes=homes(*fields[2:]))
        elif action == "limit":
            refused[-1] = refused[-1]._replace(limit=int(fields[2]))
        else:
            attribution.read(action, fields[1:])
    attribution.finish()


def _stack(lines: list[str]) -> Stack | None:
    return make_stack(filter(None, map(_frame, lines)))


@functools.cache
def _frame(line: str) -> tuple[str, int | None, str] | None:
    if found := _FRAME.fullmatch(line):
        return found[1], int(found[2]), found[3]
    return (NODE_FILE, None, found[1]) if (found := _NODE.fullmatch(line)) else None


def _homes(*fields: str) -> tuple[int, ...]:
    if len(fields) % 2:
        raise ValueError("a piece has no size")
    return tuple(map(int, fields))


def load(journals: list[Path], device: int | None) -> Recording:
    """Reads the busiest source among journals that their launcher has not turned into outputs."""
    sources = find_sources(journals)
    if not sources:
        raise ValueError("the journal has no requests")
    chosen = next((source for source in sources if device in (None, source.device)), None)
    if chosen is None:
        raise ValueError(
            f"the journal has nothing on device {device}, only on {sorted({s.device for s in sources})}"
        )
    recording = to_recording(chosen, _interruption(chosen.journal))
    recording.other_devices = sorted({source.device for source in sources} - {chosen.device})
    recording.other_journals = sorted({source.journal.name for source in sources} - {chosen.journal.name})
    return recording
