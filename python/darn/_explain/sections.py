"""An analysis in words, for the terminal and for the page."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from . import advice, kinds
from .analysis import Analysis
from .comparison import Comparison, Difference
from .failure import Failure
from .growth import Growth, Span
from .recording import Block, Recording, round_up
from .sites import Share, module_of, observed_kind_of, shares
from .stacks import Frame
from .words import counted, format_bytes, printable

MOST_ROWS = 10


class Row(NamedTuple):
    size: float
    label: str
    remark: str = ""


class Section(NamedTuple):
    title: str
    rows: list[Row]
    note: str = ""
    stack: Sequence[Frame] = ()
    signed: bool = False
    paragraphs: Sequence[str] = ()  # in place of rows

    def amount(self, row: Row) -> str:
        return "+" * (self.signed and row.size > 0) + format_bytes(row.size)


def warnings(recording: Recording) -> list[str]:
    """What the file lacks, which a reader must know before any figure."""
    found = []
    if recording.cut_short:
        found.append(
            f"The recording was cut short: {recording.cut_short}. The figures cover only what came before."
        )
    if not recording.has_history:
        found.append(
            "The snapshot has no history, so it shows only the moment when it was taken. To see the peak, "
            "what grows and what darn would reserve, call torch.cuda.memory._record_memory_history() before "
            "the job allocates, or run the job with `darn run --report OUT`."
        )
    if recording.skips_host_memory:
        found.append("The snapshot also holds pinned host memory, which is skipped here.")
    return found


def describe(analysis: Analysis) -> str:
    recording = analysis.recording
    events = counted(len(recording.events), "event")
    if recording.device is None:
        return f"A trace of {events}."
    sentences = [f"A snapshot of device {recording.device}, with a history of {events}."]
    if recording.under_darn:
        sentences = [f"A job under darn, of {events} on device {recording.device}."]
        placed = analysis.heap.on_host + sum(occupied.live for occupied in analysis.heap.segments)
        if (asleep := analysis.peak_live - placed) > 0:
            sentences.append(f"{format_bytes(asleep)} of the live peak was asleep.")
    elif not recording.has_history:
        sentences = [f"A snapshot of device {recording.device}."]
    elif analysis.live[0]:
        sentences.append(f"{format_bytes(analysis.live[0])} is older than the history.")
    if recording.other_devices:
        sentences.append(f"--device chooses another of {', '.join(map(str, recording.other_devices))}.")
    if recording.other_journals:
        names = ", ".join(map(printable, recording.other_journals))
        sentences.append(f"The folder also has journals of other processes: {names}.")
    return " ".join(sentences)


def failure(analysis: Analysis) -> list[Section]:
    if (found := analysis.failure) is None:
        return []
    refusal, count = found.refusal, len(analysis.recording.refused)
    asker = f"requested by {refusal.stack.site}" if refusal.stack else "requested"
    module = refusal.stack.module if refusal.stack else ""
    rows = [Row(refusal.size, f"{asker}, in {module}" if module else asker)]
    rows.append(Row(found.live, "live"))
    if found.on_host:
        rows.append(Row(found.on_host, "live in host memory beside that", "it had overflowed"))
    if found.reserved is not None:
        rows.append(Row(found.reserved - found.live, "reserved, but idle or pending"))
    if refusal.free is not None:
        rows.append(Row(refusal.free, "free on the device"))
    if refusal.limit is not None:
        rows.append(Row(refusal.limit, "the limit"))
    elif found.available is not None:
        rows.append(Row(found.available, "the limit that the device set", "reserved and free together"))
    title = "A request ran out of memory" if count == 1 else f"{count:,} requests ran out of memory; the last"
    sections = [Section(title, rows, _verdict(found), refusal.stack.frames if refusal.stack else ())]
    if found.sites != analysis.sites:
        sections.append(_shares("What held most at that failure", found.sites))
    return sections


def _verdict(found: Failure) -> str:
    needed = found.live + round_up(found.refusal.size)
    together = f"the live memory and the request come to {format_bytes(needed)}"
    if found.avoidable is False and found.available is not None:
        return (
            f"No allocator could have served it: {together}, which is "
            f"{format_bytes(needed - found.available)} more than was available. "
            "Keep less live, or make more memory available."
        )
    if found.avoidable:
        return (
            f"An allocator without waste could have served it: {together}, and that much was available. The "
            "memory that was not live lay in pieces, or was kept for other streams, pools or headroom."
        )
    if found.available is not None:
        return (
            f"The device had room: {together}. So an allocator without waste could have served it, unless a "
            "limit such as a memory fraction forbade that. The file does not record such limits."
        )
    return (
        "The file does not say how much memory was available, so it cannot tell whether any allocator could "
        f"have served it; {together}."
    )


def totals(analysis: Analysis) -> list[Section]:
    live, darn, pytorch = analysis.peak_live, analysis.darn, analysis.pytorch
    peak = "peak " * analysis.recording.has_history

    def beside_live(size: int, label: str) -> Row:
        return Row(size, label, f"{size / live:.3f} times live" if 0 < live <= size else "")

    rows = [Row(live, f"{peak}live")]
    if analysis.peak_reserved is not None:
        rows.append(beside_live(analysis.peak_reserved, f"{peak}reserved"))
    if analysis.overflow:
        rows.append(
            Row(analysis.overflow.peak, f"{peak}overflow", "in host memory, beside what was reserved")
        )
    if darn and darn.out_of_memory:
        rows.append(Row(darn.peak_reserved_bytes, "darn had reserved when its replay ran out of memory"))
    elif darn:
        rows.append(beside_live(darn.peak_reserved_bytes, "darn would have reserved"))
    if pytorch and pytorch.out_of_memory:
        label = "PyTorch's allocator would have held when it ran out of memory, by an estimate"
        rows.append(Row(pytorch.peak_reserved, label))
    elif pytorch:
        rows.append(
            beside_live(pytorch.peak_reserved, "PyTorch's allocator would have reserved, by an estimate")
        )
    notes = []
    if (darn or pytorch) and analysis.failure:
        figure = "darn's figure" if darn else "The estimate"
        notes.append(f"{figure} leaves out the requests that failed.")
    if pytorch and any(resize.segment.private for resize in analysis.recording.resizes):
        notes.append("This job has graphs, pools or tags, whose memory the estimate does not keep apart.")
    return [Section("Totals", rows, " ".join(notes))]


def overflow(analysis: Analysis) -> list[Section]:
    if (found := analysis.overflow) is None:
        return []
    titled = (
        ("What overflowed into host memory, when most did", found.sites),
        ("What stayed in host memory across steps, and so slowed them all", found.lasting),
    )
    return [_shares(title, sites) for title, sites in titled if sites]


def changes(analysis: Analysis) -> list[Section]:
    found = advice.advise(analysis)
    return [Section("What to change", [], paragraphs=found)] if found else []


def waste(analysis: Analysis) -> list[Section]:
    rows = [Row(size, cause) for cause, size in analysis.waste.items()]
    return [Section("Why reserved exceeds live", rows)] if rows else []


def holders(analysis: Analysis) -> list[Section]:
    when = " at the peak" * analysis.recording.has_history
    sections = [_shares(f"What holds most{when}", analysis.sites)]
    for found, words, title in (
        (analysis.inferred_kinds, kinds.INFERRED, f"Kinds of memory{when}, inferred from the stacks"),
        (analysis.kinds, kinds.OBSERVED, f"Kinds of memory{when}"),
    ):
        if found:
            sections.append(_shares(title, [share._replace(name=words[share.name]) for share in found]))
    return [*sections, _modules(analysis.at_peak)] if analysis.modules else sections


def _modules(blocks: list[Block]) -> Section:
    """The layers of a list count as one module, since each alone would be too small to show."""

    def family_of(block: Block) -> str:
        return re.sub(r"(?<=\.)\d+(?=\.| \()", "*", module_of(block)) or "outside all modules"

    families = collections.defaultdict(list)
    for block in blocks:
        families[family_of(block)].append(block)
    section = _shares("Modules at the peak", shares(blocks, family_of), "module")
    for position, row in enumerate(section.rows):
        for kind, size, _ in shares(families[row.label], observed_kind_of)[:1]:
            if kind != kinds.OTHER and 2 * size > row.size:
                mostly = f"{'all' if size == row.size else 'mostly'} {kind.replace('_', ' ')}"
                section.rows[position] = row._replace(remark=f"{row.remark}, {mostly}")
    return section._replace(note="Each module counts without the modules inside it.")


def _shares(title: str, found: list[Share], noun: str = "site") -> Section:
    total = max(sum(share.size for share in found), 1)
    if len(rest := found[MOST_ROWS:]) > 1:
        others = Share(
            counted(len(rest), f"other {noun}"), sum(s.size for s in rest), sum(s.blocks for s in rest)
        )
        found = [*found[:MOST_ROWS], others]
    return Section(
        title,
        [Row(size, name, f"{size / total:.0%}, {counted(blocks, 'block')}") for name, size, blocks in found],
    )


def growth(analysis: Analysis) -> list[Section]:
    if (found := analysis.growth) is None:
        return []
    rows = [
        Row(size / found.steps, site, f"in {steps:,} of {counted(found.steps, 'step')}")
        if found.steps
        else Row(size, site)
        for site, size, steps in found.sites[:MOST_ROWS]
    ]
    spans = {
        Span.STEPS: f"for each step, over {counted(found.steps, 'step')}",
        Span.HISTORY: "from the start of the history to its end",
        Span.MIDDLE: "as allocated in the middle half of the job and still live at its last request",
    }
    return [Section(f"What grows, {spans[found.span]}", rows, _doubts(found))]


def _doubts(found: Growth) -> str:
    doubts = []
    if found.steps < 2:
        doubts.append(
            "With fewer than three whole steps, a leak cannot be told from memory that is made once."
        )
    if found.sites and found.older_freed:
        doubts.append(
            f"Some of this may only replace the {format_bytes(found.older_freed)} that was older than the "
            "history and was freed."
        )
    return " ".join(doubts)


def comparison(found: Comparison) -> list[Section]:
    first, second = found.first, found.second
    peak = "peak " * (first.recording.has_history and second.recording.has_history)
    rows = [_change(f"{peak}live", first.peak_live, second.peak_live)]
    if first.peak_reserved is not None and second.peak_reserved is not None:
        rows.append(_change(f"{peak}reserved", first.peak_reserved, second.peak_reserved))
    if first.peak_overflow or second.peak_overflow:
        rows.append(_change(f"{peak}overflow into host memory", first.peak_overflow, second.peak_overflow))
    notes = []
    if (rest := len(found.differences) - MOST_ROWS) > 0:
        notes.append(f"This leaves out {counted(rest, 'smaller difference')}.")
    if any(site and not site.lines for each in found.differences[:MOST_ROWS] for site in each):
        notes.append("Blocks with no stack are compared by size, and may belong to any site.")
    return [
        Section(
            f"What differs from {first.name} to {second.name}, in the most that each site held",
            [_difference(each) for each in found.differences[:MOST_ROWS]],
            " ".join(notes),
            signed=True,
        ),
        Section("What differs in total", rows, signed=True),
    ]


def _difference(difference: Difference) -> Row:
    first, second = difference
    names = dict.fromkeys(site.name for site in (second, first) if site)
    return _change(", which was ".join(names), first.size if first else 0, second.size if second else 0)


def _change(label: str, before: int, after: int) -> Row:
    return Row(after - before, label, f"from {format_bytes(before)} to {format_bytes(after)}")


def comparison_warnings(found: Comparison) -> list[str]:
    return [
        f"{side.name}: {each}" for side in (found.first, found.second) for each in warnings(side.recording)
    ]
