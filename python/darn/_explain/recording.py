"""One device's allocations, whichever kind of file they came from."""

import array
import dataclasses
import itertools
from typing import NamedTuple

from .. import _replay
from .stacks import Stack


def round_up(size: int) -> int:
    return -(-size // 512) * 512


class Block(NamedTuple):
    size: int  # rounded up to 512
    stream: int
    address: int = 0  # unknown in a trace
    stack: Stack | None = None
    homes: tuple[int, ...] = ()  # of a stitched block, if known: the address and size of each of its pieces


class Segment(NamedTuple):
    address: int
    size: int
    stream: int
    private: bool = False  # a graph's or a MemPool's
    on_host: bool = False  # it is darn's overflow, which does not count as reserved


class Resize(NamedTuple):
    """The allocator took memory from the driver, or gave it back, when `time` events had passed."""

    time: int
    segment: Segment
    grew: bool


class Refusal(NamedTuple):
    """A request that ran out of memory, when `time` events and `resizes` resizes had passed."""

    time: int
    size: int
    resizes: int = 0
    stack: Stack | None = None
    free: int | None = None  # what the driver had left
    limit: int | None = None


@dataclasses.dataclass
class Recording:
    blocks: list[Block] = dataclasses.field(default_factory=list)
    older: list[int] = dataclasses.field(default_factory=list)  # the blocks that are live at the start
    events: list[int] = dataclasses.field(default_factory=list)  # N allocates block N, and ~N frees it
    step_ends: list[int] = dataclasses.field(default_factory=list)  # as numbers of events
    refused: list[Refusal] = dataclasses.field(default_factory=list)
    cut_short: str | None = None  # why the events end before the job did

    # A trace has none of these.
    device: int | None = None
    other_devices: list[int] = dataclasses.field(default_factory=list)
    segments: list[Segment] = dataclasses.field(default_factory=list)  # at the end
    resizes: list[Resize] = dataclasses.field(default_factory=list)
    times: "array.array[int]" = dataclasses.field(default_factory=lambda: array.array("Q"))  # in microseconds
    under_darn: bool = False  # recorded by `darn run`
    other_journals: list[str] = dataclasses.field(default_factory=list)  # in the same folder
    skips_host_memory: bool = False

    # Only a job under `darn run` has these.
    room: int | None = None  # what the device had free at the start
    trims: list[int] = dataclasses.field(default_factory=list)  # as numbers of events
    overflowed: set[int] = dataclasses.field(default_factory=set)  # the blocks that lie in host memory
    round_ends: list[int] = dataclasses.field(default_factory=list)  # the step ends of its first optimizer
    is_attributed: bool = False  # its stacks have modules and observed kinds

    @property
    def has_history(self) -> bool:
        """With history switched off, PyTorch may still keep the last event."""
        return self.device is None or self.under_darn or len(self.events) > 1

    def add(self, block: Block) -> int:
        self.blocks.append(block)
        return len(self.blocks) - 1

    @classmethod
    def from_trace(cls, trace: _replay.Trace) -> "Recording":
        recording = cls()
        in_slot: dict[int, int] = {}
        for action, slot, stream, size in trace.events():
            if action == "a":
                in_slot[slot] = recording.add(Block(round_up(size), stream))
                recording.events.append(in_slot[slot])
            elif action == "f":
                recording.events.append(~in_slot[slot])
            else:
                recording.step_ends.append(len(recording.events))
        return recording

    def to_trace(self) -> _replay.Trace:
        def line(event: int) -> str:
            return (
                f"f {~event}"
                if event < 0
                else f"a {event} {self.blocks[event].size} {self.blocks[event].stream}"
            )

        return _replay.parse_trace("\n".join([*map(line, self.older + self.events), "s"]).encode())

    def live_bytes(self) -> list[int]:
        """After each number of events."""
        sizes = [block.size for block in self.blocks]
        changes = (-sizes[~event] if event < 0 else sizes[event] for event in self.events)
        return list(itertools.accumulate(changes, initial=sum(sizes[index] for index in self.older)))

    def peak_time(self, live_bytes: list[int]) -> int:
        """Without a history, the only moment that is known in full is the last."""
        return live_bytes.index(max(live_bytes)) if self.has_history else len(self.events)

    def live_after(self, time: int) -> list[Block]:
        live = set(self.older)
        for event in self.events[:time]:
            if event < 0:
                live.discard(~event)
            else:
                live.add(event)
        return [self.blocks[index] for index in sorted(live)]
