"""An analysis or a comparison, laid out for the terminal."""

import textwrap

from . import sections
from .analysis import Analysis
from .comparison import Comparison
from .sections import Section
from .stacks import Origin

_WIDTH, _MOST_FRAMES = 110, 20


def render(analysis: Analysis) -> str:
    parts = (
        sections.failure,
        sections.totals,
        sections.overflow,
        sections.changes,
        sections.waste,
        sections.holders,
        sections.growth,
    )
    opening = [sections.describe(analysis), *sections.warnings(analysis.recording)]
    return _lay_out(opening, [section for part in parts for section in part(analysis)])


def render_comparison(comparison: Comparison) -> str:
    return _lay_out(sections.comparison_warnings(comparison), sections.comparison(comparison))


def _lay_out(opening: list[str], parts: list[Section]) -> str:
    return "\n\n".join([*(_wrap(paragraph, "") for paragraph in opening), *map(_section, parts)])


def _wrap(paragraph: str, indent: str) -> str:
    return textwrap.fill(
        paragraph, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _section(section: Section) -> str:
    rows = [
        f"{section.amount(row):>15}  {row.label}" + f" ({row.remark})" * bool(row.remark)
        for row in section.rows
    ]
    rows += [_wrap(paragraph, "  ") for paragraph in section.paragraphs]
    lines = [section.title, *(rows or ["  nothing"])]
    if section.note:
        lines.append(_wrap(section.note, "  "))
    if frames := [frame for frame in reversed(section.stack) if frame.origin is not Origin.WRAPPER]:
        lines += ["  Its stack, innermost first:", *(f"    {frame}" for frame in frames[:_MOST_FRAMES])]
        if len(frames) > _MOST_FRAMES:
            lines.append(f"    and {len(frames) - _MOST_FRAMES} more, which --html and --json show")
    return "\n".join(lines)
