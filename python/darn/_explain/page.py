"""An analysis as one self-contained HTML page. It has no script, and all text from the file is escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from .. import _outputs
from . import heap_picture, kinds, sections
from .analysis import Analysis
from .chart import Chart, colour
from .comparison import Comparison
from .sections import Section
from .sites import kind_of, observed_kind_of, site_of
from .stacks import Frame, Origin
from .tree import Node, call_tree
from .words import counted, format_bytes, printable

_MOST_BYTES = 1_500_000  # of the tree, and of the heap's picture


def render(analysis: Analysis, name: str, comparison: Comparison | None = None) -> str:
    title, sites = escape(printable(name)), analysis.leading_sites()
    when = " at the peak" * analysis.recording.has_history
    warnings = (
        sections.comparison_warnings(comparison) if comparison else sections.warnings(analysis.recording)
    )
    failure = _tables(sections.failure(analysis))
    body = [
        f"<h1>{title}</h1><p>{escape(sections.describe(analysis))}</p>",
        *(f'<p class="alert">{escape(warning)}</p>' for warning in warnings),
        _tables(sections.comparison(comparison)) if comparison else "",
        f'<div class="alert">{failure}</div>' if failure else "",
        _tables(sections.totals(analysis) + sections.overflow(analysis) + sections.changes(analysis)),
        _charts(analysis, sites) if analysis.recording.has_history else "",
        _tables(sections.holders(analysis) + sections.growth(analysis), sites),
        _tree(analysis, f"Call stacks{when}"),
        _tables(sections.waste(analysis)),
        f'<h2>The heap{when}</h2><p class="note">{heap_picture.caption(analysis)}</p>',
        _heap(analysis, sites),
    ]
    return f"""{_outputs.PAGE.start}
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}: darn explain</title><style>{Path(__file__).with_suffix(".css").read_text()}</style>
{"".join(body)}</html>
"""


def write(page: str, path: Path) -> None:
    with _outputs.writing(path) as file:
        file.write(page)


def _tables(parts: Iterable[Section], sites: Sequence[str] = ()) -> str:
    """Rows that name one of `sites` get its colour."""
    keys = {site: f'<i class="{colour(position, sites)}"></i>' for position, site in enumerate(sites)}
    html = []
    for section in parts:
        rows = "".join(
            f"<tr><td>{section.amount(row)}<td>{keys.get(row.label, '')}{escape(row.label)} "
            f"<small>{row.remark}</small>"
            for row in section.rows
        )
        prose = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in section.paragraphs)
        html.append(f"<h2>{escape(section.title)}</h2>")
        html.append(f"<table>{rows}</table>" if rows else prose or "<p>Nothing.</p>")
        if section.note:
            html.append(f'<p class="note">{escape(section.note)}</p>')
        if section.stack:
            html.append(
                f"<details><summary>Its stack, outermost first</summary>{_frames(section.stack)}</details>"
            )
    return "".join(html)


def _charts(analysis: Analysis, sites: Sequence[str]) -> str:
    chart = Chart(analysis)
    by_site = chart.draw(site_of, sites, [*sites, "other sites"])
    if analysis.kinds:
        name_of, words, choice = observed_kind_of, kinds.OBSERVED, "by kind"
    elif analysis.inferred_kinds:
        name_of, words, choice = kind_of, kinds.INFERRED, "by inferred kind"
    else:
        return f"<h2>Memory over time</h2>{by_site}"
    by_kind = chart.draw(name_of, list(words)[:-1], list(words.values()))  # the last is for all else
    return f"""<h2>Memory over time</h2><div>
<input type="radio" name="layers" id="by-site" checked><label for="by-site">by site</label>
<input type="radio" name="layers" id="by-kind"><label for="by-kind">{choice}</label>
<div class="by-site">{by_site}</div><div class="by-kind">{by_kind}</div></div>"""


def _heap(analysis: Analysis, sites: Sequence[str]) -> str:
    thinnest = 1
    while len((picture := heap_picture.draw(analysis, sites, thinnest)).encode()) > _MOST_BYTES:
        thinnest *= 4
    return picture


def _tree(analysis: Analysis, title: str) -> str:
    if not any(block.stack for block in analysis.at_peak):
        return ""
    roots, total = call_tree(analysis.at_peak), max(analysis.peak_live, 1)
    least = total / 2000
    while len((tree := _nodes(roots, total, least)).encode()) > _MOST_BYTES:
        least *= 4
    return f"""<h2>{title}</h2><p class="note">Outermost calls first, with your own code in bold.
Open a call to see how its memory divides.</p><div class="tree">{tree}</div>"""


def _nodes(nodes: list[Node], total: int, least: float, opened: bool = True) -> str:
    """Calls that hold fewer than `least` bytes share a line. With `opened`, the first branch starts open."""
    html = []
    for node in (node for node in nodes if node.size >= least):
        line = _line(
            node.size, total, _frames(node.frames, f" <small>{counted(node.blocks, 'block')}</small>")
        )
        if not node.children:
            html.append(f'<div class="leaf">{line}</div>')
            continue
        inner = _nodes(node.children, total, least, opened=False)
        if own := node.size - sum(child.size for child in node.children):
            inner += f'<div class="leaf">{_line(own, total, "in that call itself")}</div>'
        state, opened = " open" * opened, False
        html.append(f"<details{state}><summary>{line}</summary><div>{inner}</div></details>")
    if small := [node.size for node in nodes if node.size < least]:
        html.append(
            f'<div class="leaf">{_line(sum(small), total, counted(len(small), "smaller call"))}</div>'
        )
    return "".join(html)


def _line(size: int, total: int, content: str) -> str:
    bar = f'<span class="bar" style="--share:{size / total:.1%}" title="{size / total:.1%}"></span>'
    return f'<span class="size">{format_bytes(size)}</span>{bar}{content}'


def _frames(frames: Sequence[Frame], ending: str = "") -> str:
    items = (("<li class=own>" if f.origin is Origin.USER else "<li>") + escape(str(f)) for f in frames)
    return f'<ul class="frames">{"".join(items)}{ending}</ul>'
