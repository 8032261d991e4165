"""Turns what torch.cuda.memory._dump_snapshot() saved into a Recording."""

import bisect
import collections
from collections.abc import Iterator
from typing import Any

from .recording import Block, Recording, Refusal, Resize, Segment, round_up
from .stacks import MOST_FRAMES, Stack, make_stack

Entry = dict[str, Any]
_RESIZES = {"segment_alloc": True, "segment_map": True, "segment_free": False, "segment_unmap": False}
_FREES = ("free_requested", "free_completed", "free")
_PLACED = "mallocWithAddress"
_OVERFLOW_POOL = (2**64 - 2, 0)  # in the snapshot of a job under darn


def from_snapshot(snapshot: object, device: int | None) -> Recording:
    """With no `device`, it takes the one that holds most."""
    if isinstance(snapshot, list) and snapshot:  # torch.cuda.memory_snapshot() gives the segments alone
        snapshot = {"segments": snapshot}
    if not isinstance(snapshot, dict) or "segments" not in snapshot:
        raise ValueError("the pickle is no PyTorch memory snapshot: it has no 'segments'")
    try:
        return _read(snapshot, device)
    except KeyError as error:
        raise ValueError(f"the snapshot is malformed: an entry lacks {error}") from None
    except (TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"the snapshot is malformed: {error}") from None


def _number(entry: Entry, key: str, default: int | None = None) -> int:
    value = entry[key] if default is None else entry.get(key, default)
    if type(value) is int:
        if 0 <= value < 1 << 64:
            return value
        if -(1 << 63) <= value < 0 and "size" not in key:
            return value + (1 << 64)
    raise TypeError(f"a '{key}' is not a number in range")


class _Stacks:
    """Reads each stack once.

    A snapshot's entries share frame objects, and may share whole stacks, so the caches are keyed by id().
    """

    def __init__(self) -> None:
        self._by_stack: dict[int, Stack | None] = {}
        self._by_frames: dict[tuple[int, ...], Stack | None] = {}

    def of(self, entry: Entry) -> Stack | None:
        # Before torch 2.1, a block kept its frames in a history of its own.
        frames = entry.get("frames") or (entry.get("history") or [{}])[0].get("frames")
        if not isinstance(frames, list):
            return None
        if id(frames) not in self._by_stack:
            key = tuple(map(id, frames[:MOST_FRAMES]))
            self._by_stack[id(frames)] = self._by_frames.get(key) or self._by_frames.setdefault(
                key, make_stack(_frame(frame) for frame in frames[:MOST_FRAMES] if isinstance(frame, dict))
            )
        return self._by_stack[id(frames)]


def _frame(frame: Entry) -> tuple[str, int | None, str]:
    filename, line, function = frame.get("filename"), frame.get("line"), frame.get("name")
    return (
        filename if isinstance(filename, str) else "",
        line if isinstance(line, int) and abs(line) < 1 << 32 else None,
        function if isinstance(function, str) else "?",
    )


def _read(snapshot: Entry, device: int | None) -> Recording:
    histories = dict(enumerate(snapshot.get("device_traces") or ()))
    held = collections.Counter({number: 0 for number, history in histories.items() if history})
    for segment in snapshot["segments"]:
        held[_number(segment, "device", 0)] += _number(segment, "total_size")
    has_host_memory = bool(snapshot.get("host_segments") or any(snapshot.get("host_traces") or ()))
    if not held and has_host_memory:
        raise ValueError("the snapshot holds only pinned host memory, which darn does not explain")
    if not held:
        raise ValueError("the snapshot is empty: it has no segments and no history")
    device = held.most_common(1)[0][0] if device is None else device
    if device not in held:
        raise ValueError(f"the snapshot has nothing on device {device}, only on {sorted(held)}")

    recording = Recording(device=device, other_devices=sorted(held.keys() - {device}))
    recording.skips_host_memory = has_host_memory
    history = histories.get(device) or []
    stacks = _Stacks()
    live = _read_history(recording, history, stacks)
    for entry in snapshot["segments"]:
        if entry.get("device", 0) == device:
            recording.segments.append(segment := _segment(entry, "address", "total_size", "segment_pool_id"))
            recording.older += [
                recording.add(b) for b in _live_blocks(entry, segment, stacks) if b.address not in live
            ]
    _mark_overflow(recording)
    times = recording.times
    if steps := list(_optimizer_steps(snapshot, device)):
        recording.step_ends = [bisect.bisect_right(times, end) for end in steps if times and end >= times[0]]
    return recording


def _mark_overflow(recording: Recording) -> None:
    """Older versions of torch give no pool in a history's entries, so only their addresses can tell."""
    for on_host in (segment for segment in recording.segments if segment.on_host):
        for index, resize in enumerate(recording.resizes):
            if on_host.address <= resize.segment.address < on_host.address + on_host.size:
                recording.resizes[index] = resize._replace(segment=resize.segment._replace(on_host=True))


def _segment(entry: Entry, address: str, size: str, pool: str) -> Segment:
    pool_id = tuple(entry.get(pool) or ())
    on_host = pool_id == _OVERFLOW_POOL
    place = _number(entry, address), _number(entry, size), _number(entry, "stream", 0)
    return Segment(*place, any(pool_id) and not on_host, on_host)


def _live_blocks(entry: Entry, segment: Segment, stacks: _Stacks) -> Iterator[Block]:
    address = segment.address
    for block in entry["blocks"]:
        size = _number(block, "size")
        if block["state"] == "active_allocated":
            requested = _number(block, "requested_size", size) or size
            yield Block(
                round_up(requested),
                segment.stream,
                _number(block, "address", address),
                stacks.of(block),
            )
        address += size


def _read_history(recording: Recording, history: list[Entry], stacks: _Stacks) -> dict[int, int]:
    """Returns the history's blocks that are live at its end, by address.

    A free has two entries, of which either may have been skipped or have fallen out of the ring.
    """
    live: dict[int, int] = {}
    pending: set[int] = set()
    times = recording.times
    for position, entry in enumerate(history):
        action = entry["action"]
        if action == "alloc":
            if _is_placed(entry) and _is_prefix(history, position):
                continue
            address = _number(entry, "addr")
            pending.discard(address)
            if address in live:
                recording.events.append(~live[address])
            live[address] = recording.add(_block(entry, stacks.of(entry)))
            recording.events.append(live[address])
        elif action in _FREES:
            if (address := _number(entry, "addr")) in pending:
                continue
            pending.add(address)
            if address not in live:
                if _is_placed(entry):
                    continue
                live[address] = recording.add(_block(entry, None))
                recording.older.append(live[address])
            recording.events.append(~live.pop(address))
        elif action in _RESIZES:
            segment = _segment(entry, "addr", "size", "pool_id")
            recording.resizes.append(Resize(len(recording.events), segment, _RESIZES[action]))
        elif action == "snapshot":
            recording.step_ends.append(len(recording.events))
        elif action == "oom":
            free = _number(entry, "device_free") if "device_free" in entry else None
            size, resizes = _number(entry, "size"), len(recording.resizes)
            recording.refused.append(Refusal(len(recording.events), size, resizes, stacks.of(entry), free))
        while len(times) < len(recording.events):
            times.append(_number(entry, "time_us", 0))
    return live


def _is_placed(entry: Entry) -> bool:
    """Whether a request for an exact address made the entry. Before 2.15, torch tagged the user's text."""
    tag = entry.get("internal_metadata") or entry.get("user_metadata")
    return isinstance(tag, str) and tag.endswith(_PLACED)


def _is_prefix(history: list[Entry], position: int) -> bool:
    """To reach an exact address, torch allocates the idle memory before it, and frees that in the same call.

    The program never had that block. The block that it asked for may have the same tag, but its free has not.
    """
    address = _number(history[position], "addr")
    same_call = history[position + 1 : position + 8]
    frees = (entry for entry in same_call if entry["action"] in _FREES and _number(entry, "addr") == address)
    return _is_placed(next(frees, {}))


def _block(entry: Entry, stack: Stack | None) -> Block:
    return Block(round_up(_number(entry, "size")), _number(entry, "stream", 0), _number(entry, "addr"), stack)


def _optimizer_steps(snapshot: Entry, device: int) -> Iterator[int]:
    for note in snapshot.get("external_annotations") or ():
        is_step = note.get("name", "").startswith("Optimizer.step") and note.get("stage") == "END"
        if is_step and note.get("device", device) == device:
            yield _number(note, "time_us")
