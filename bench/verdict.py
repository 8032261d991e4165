"""Compares darn on the host backend with the models of PyTorch's allocators, on one trace."""

import dataclasses

from darn import _replay
from darn._explain.models import MIB, Default, Expandable, Usage

H100_FREE = 80_500 * MIB  # about what a process can reserve on the card of the measured figures

# darn may hold this much more than the better model. The bytes allow for four partly used granules.
MEMORY_PERCENT, MEMORY_BYTES = 0.5, 8 * MIB
# darn's driver calls may take this much longer than those of expandable segments.
DRIVER_MS = 300


def driver_ms(usage: Usage) -> float:
    """The calls at an H100's prices, which hardly depend on a page's size.

    Mapping includes granting access. Releasing a page is assumed to cost as much as creating it, and freeing
    a segment as much as allocating it.
    """
    pages = usage.pages_created + usage.pages_released
    segments = usage.segments_allocated + usage.segments_freed
    return (14 * pages + 34 * usage.pages_mapped + 21 * usage.pages_unmapped + 110 * segments) / 1000


@dataclasses.dataclass(frozen=True)
class Verdict:
    live: int
    darn: Usage
    default: Usage
    expandable: Usage
    own_ms: float  # darn's time outside the driver, which is only shown, since it depends on the machine
    failure: str  # why darn did not finish
    memory_percent: float

    @property
    def scores(self) -> dict[str, float]:
        """darn's figures over the most that they may be."""
        best = min(peer.peak_reserved for peer in (self.default, self.expandable) if not peer.out_of_memory)
        return {
            "memory": self.darn.peak_reserved / (best * (1 + self.memory_percent / 100) + MEMORY_BYTES),
            "time": driver_ms(self.darn) / (driver_ms(self.expandable) + DRIVER_MS),
        }

    @property
    def faults(self) -> list[str]:
        return [name for name, score in self.scores.items() if score > 1] + ["failure"] * bool(self.failure)

    def __str__(self) -> str:
        def figures(usage: Usage) -> str:
            held = "out of memory" if usage.out_of_memory else f"{usage.peak_reserved / (self.live or 1):.3f}"
            return f"{held}, {driver_ms(usage):,.0f} ms"

        return (
            f"live {self.live // MIB:,} MiB; darn {figures(self.darn)} "
            f"(and {self.own_ms:,.0f} ms of its own); expandable {figures(self.expandable)}; "
            f"PyTorch {figures(self.default)}"
        ) + (f"; {self.failure}" if self.failure else "")


def judge(text: str, memory_percent: float = MEMORY_PERCENT) -> Verdict:
    """darn runs with the settings in force."""
    trace = _replay.parse_trace(text.encode())
    replayed = _replay.replay(trace, "host", None, 1)
    calls = replayed.host_calls
    assert calls is not None
    darn = Usage(
        peak_reserved=replayed.peak_reserved_bytes,
        out_of_memory=bool(replayed.out_of_memory),
        pages_created=calls.pages_created,
        pages_mapped=calls.pages_mapped,
        pages_unmapped=calls.pages_unmapped,
        pages_released=calls.pages_released,
        segments_allocated=calls.segments_allocated,
        segments_freed=calls.segments_freed,
    )
    events = trace.events()
    return Verdict(
        live=replayed.peak_live_bytes,
        darn=darn,
        default=Default(H100_FREE).replay(events),
        expandable=Expandable().replay(events),
        own_ms=1e3 * (replayed.seconds[0] - replayed.driver_seconds[0]),
        failure=replayed.out_of_memory,
        memory_percent=memory_percent,
    )
