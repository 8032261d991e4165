version: str

class Trace:
    def events(self) -> list[tuple[str, int, int, int]]: ...

class HostCalls:
    pages_created: int
    pages_mapped: int
    pages_unmapped: int
    pages_released: int
    segments_allocated: int
    segments_freed: int

class Replayed:
    backend: str
    peak_live_bytes: int
    peak_reserved_bytes: int
    peak_overflow_bytes: int
    driver_calls: list[int]
    seconds: list[float]
    driver_seconds: list[float]
    host_calls: HostCalls | None
    device_waits: int
    out_of_memory: str

def parse_trace(text: bytes, /) -> Trace: ...
def replay(
    trace: Trace, backend: str, limit: str | None, passes: int, overflow: str | None = None
) -> Replayed: ...
def replay_by_default(trace: Trace, /) -> Replayed: ...
