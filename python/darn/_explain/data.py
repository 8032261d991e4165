"""An analysis as JSON. docs/diagnosis.md promises these keys."""

import json

from . import advice, timeline
from .analysis import Analysis
from .comparison import Comparison, Side, Site
from .failure import Failure
from .growth import Growth
from .models import Usage
from .sites import Share
from .tree import Node, call_tree

Object = dict[str, object]


def render(analysis: Analysis, comparison: Comparison | None) -> str:
    recording, darn, pytorch = analysis.recording, analysis.darn, analysis.pytorch
    overflow = analysis.overflow
    return json.dumps(
        {
            "source": "trace"
            if recording.device is None
            else "journal"
            if recording.under_darn
            else "snapshot",
            "device": recording.device,
            "other_devices": recording.other_devices,
            "events": len(recording.events),
            "has_history": recording.has_history,
            "cut_short": recording.cut_short,
            "host_memory_skipped": recording.skips_host_memory,
            "peak_live_bytes": analysis.peak_live,
            "peak_reserved_bytes": analysis.peak_reserved,
            "peak_overflow_bytes": overflow.peak if overflow else 0,
            "overflow_sites": _shares("site", overflow.sites if overflow else []),
            "lasting_overflow_sites": _shares("site", overflow.lasting if overflow else []),
            "peak_event": analysis.peak_time,
            "darn_reserved_bytes": darn.peak_reserved_bytes if darn and not darn.out_of_memory else None,
            "pytorch_estimate": _estimate(pytorch) if pytorch else None,
            "advice": advice.advise(analysis),
            "failure": _failure(analysis.failure, len(recording.refused)) if analysis.failure else None,
            "idle": [{"cause": cause, "bytes": size} for cause, size in analysis.waste.items()],
            "sites": _shares("site", analysis.sites),
            "inferred_kinds": _shares("kind", analysis.inferred_kinds),
            "kinds": _shares("kind", analysis.kinds),
            "modules": _shares("module", analysis.modules),
            "tree": list(map(_node, call_tree(analysis.at_peak))),
            "growth": _growth(analysis.growth) if analysis.growth else None,
            "step_ends": sorted(set(recording.step_ends)) if recording.has_history else [],
            "timeline": _timeline(analysis) if recording.has_history else [],
            "comparison": _comparison(comparison) if comparison else None,
        }
    )


def _shares(key: str, shares: list[Share]) -> list[Object]:
    return [{key: name or None, "bytes": size, "blocks": blocks} for name, size, blocks in shares]


def _estimate(usage: Usage) -> Object:
    return {"reserved_bytes": usage.peak_reserved, "out_of_memory": usage.out_of_memory}


def _failure(failure: Failure, count: int) -> Object:
    refusal = failure.refusal
    return {
        "count": count,
        "event": refusal.time,
        "requested_bytes": refusal.size,
        "stack": list(map(str, refusal.stack.frames)) if refusal.stack else [],
        "module": (refusal.stack.module or None) if refusal.stack else None,
        "live_bytes": failure.live,
        "reserved_bytes": failure.reserved,
        "free_bytes": refusal.free,
        "limit_bytes": refusal.limit,
        "avoidable": failure.avoidable,
        "sites": _shares("site", failure.sites),
    }


def _node(node: Node) -> Object:
    return {
        "frames": list(map(str, node.frames)),
        "bytes": node.size,
        "blocks": node.blocks,
        "children": list(map(_node, node.children)),
    }


def _growth(growth: Growth) -> Object:
    return {
        "span": growth.span.value,
        "steps": growth.steps,
        "sites": [
            {"site": site, "bytes": size, "steps": steps if growth.steps else 0}
            for site, size, steps in growth.sites
        ],
    }


def _timeline(analysis: Analysis) -> list[Object]:
    live, reserved = analysis.live, analysis.reserved
    return [
        {"event": time, "live_bytes": live[time], "reserved_bytes": reserved[time] if reserved else None}
        for time in timeline.fullest_times(live)
    ]


def _comparison(comparison: Comparison) -> Object:
    def side(each: Side) -> Object:
        return {
            "has_history": each.recording.has_history,
            "cut_short": each.recording.cut_short,
            "peak_live_bytes": each.peak_live,
            "peak_reserved_bytes": each.peak_reserved,
            "peak_overflow_bytes": each.peak_overflow,
        }

    def site(each: Site | None) -> Object | None:
        return {"site": each.name, "bytes": each.size} if each else None

    return {
        **side(comparison.second),
        "differences": [
            {"change_bytes": each.change, "first": site(each.first), "second": site(each.second)}
            for each in comparison.differences
        ],
    }
