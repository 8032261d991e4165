"""Writes saved results into docs/benchmarks.md, and draws its chart.

python bench/report.py FILE
"""

import json
import re
import statistics
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import tables
from runner import IN_ENGINES, IN_TORCH, Runs

DOCS = Path(__file__).parents[1] / "docs"


def draw_bars(axes: Axes, title: str, values: dict[str, float], form: str) -> None:
    names = sorted(values, key=lambda name: -values[name])
    colours = ["#0b6e4f" if name.startswith("darn") else "#a9b1b7" for name in names]
    bars = axes.barh([tables.LABELS[name] for name in names], [values[name] for name in names], color=colours)
    axes.bar_label(bars, fmt=form, padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.margins(x=0.2)
    for side in ("top", "right", "bottom"):
        axes.spines[side].set_visible(False)


def draw(runs: Runs, path: Path) -> None:
    waste, times = {}, {}
    for name, own in runs.items():
        held = [tables.median(own, key) for key in tables.keys_of(runs, "held: ")]
        if name in tables.HELD_BY and None not in held:
            waste[name] = 100 * (statistics.geometric_mean(filter(None, held)) - 1)
        if name in IN_TORCH + IN_ENGINES and (time := tables.median(own, "ns: llm_varlen")):
            times[name] = time
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "darn", "font.size": 9})
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    draw_bars(figure.add_subplot(121), "Memory held beyond what is live, seven traces", waste, "{:.1f}%")
    draw_bars(figure.add_subplot(122), "One allocate and free, llm_varlen", times, "{:,.0f} ns")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(saved: Path) -> None:
    page = DOCS / "benchmarks.md"
    text = page.read_text()
    parts = json.loads(saved.read_text())
    blocks = {"machine": "\n".join(sorted({f"- {part['machine']}" for part in parts.values()}))}
    for name, part in parts.items():
        blocks |= tables.render(name, part["results"])
    for name, block in blocks.items():
        start, end = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL).span(1)  # type: ignore[union-attr]
        text = f"{text[:start]}{block}\n{text[end:]}"
    page.write_text(text)
    if "bare" in parts:
        draw(parts["bare"]["results"]["bare"], DOCS / "benchmarks.svg")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
