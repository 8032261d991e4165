"""The text of `darn info`."""

from . import _heap, _replay, _tap
from ._errors import DarnError


def report() -> str:
    _tap.load()  # as a job would
    settings = _heap.settings()
    width = max(map(len, settings))
    lines = [f"darn {_replay.version}", "", *_devices(), _tap_line(), "", "Settings:"]
    return "\n".join(lines + [f"  {key:{width}}  {value}" for key, value in settings.items()])


def _tap_line() -> str:
    why = _tap.why_absent()
    return "The tap is in place." if why is None else f"The tap is not in place: {why}."


def _devices() -> list[str]:
    try:
        count = _heap.device_count()
    except DarnError as error:
        return [f"No GPU can be used: {error}.", "`darn replay` still works, on host memory."]
    return [line for device in range(count) for line in _device(device)]


def _device(device: int) -> list[str]:
    try:
        facts = _heap.describe(device)
    except DarnError as error:
        return [f"Device {device} cannot be used: {error}."]
    total, free, limit = (f"{facts[f'{key}_bytes'] / 2**30:,.1f} GiB" for key in ("total", "free", "limit"))
    return [
        f"Device {device}: {facts['name']} ({facts['backend']})",
        f"  memory    {total}, of which {free} are free; darn may hold {limit}",
        f"  strategy  {facts['strategy']}, because {facts['strategy_reason']}",
    ]
