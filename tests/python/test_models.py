"""Checks the models of PyTorch's allocators against what torch 2.11 reserved on an H100."""

import hashlib
import lzma
import re

import pytest

from darn import _replay
from darn._explain.models import MIB, Default, Expandable, round_up
from processes import ON_HOST, ROOT, TRACES, darn, output
from snapshots import explained
from verdict import H100_FREE, driver_ms
from workloads.named_cases import Case

# The start of each trace's SHA-256, and reserved over live by default and with expandable segments.
MEASURED_SHAPES = {
    "growing_cache": ("28c39b4ac36e", 14.683, 1.015),
    "long_answers": ("34d3c32befd4", 3.360, 1.085),
    "large_among_holes": ("84ffb4a9bb6b", 1.831, 1.474),
    "random_lifetimes": ("77e0a253a1df", 1.315, 1.132),
    "scalars_survive": ("1035b64f736f", 2.000, 1.000),
    "checkerboard_after_scalar": ("c0c88d5a9174", 1.501, 1.501),
    "holes_without_a_page": ("0248396a4200", 1.455, 1.455),
}


def events_of(text):
    return _replay.parse_trace(text.encode()).events()


def reserved_over_live(text):
    events, sizes, live, peak = events_of(text), {}, 0, 0
    for action, slot, _, size in events:
        if action == "a":
            sizes[slot] = round_up(size, 512)
            live += sizes[slot]
            peak = max(peak, live)
        elif action == "f":
            live -= sizes[slot]
    return [model.replay(events).peak_reserved / peak for model in (Default(H100_FREE), Expandable())]


def measured_on(path):
    """Reserved over live, by default and with expandable segments, as the benchmarks page shows them."""
    table = (ROOT / "docs/benchmarks.md").read_text().partition("<!-- held -->\n")[2].partition("\n<!--")[0]
    head, _, *rows = (re.findall(r"\| ([^|]+) ", line) for line in table.splitlines())
    (row,) = (dict(zip(head, row, strict=True)) for row in rows if path.name == f"{row[0]}.trace.xz")
    return [float(row[column].split()[0]) for column in ("PyTorch", "expandable segments")]


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.name)
def test_the_models_hold_what_the_benchmarks_page_shows_for_a_bundled_trace(path):
    held = reserved_over_live(lzma.decompress(path.read_bytes()).decode())
    assert held == pytest.approx(measured_on(path), rel=5e-4)


PLAYER = """
import lzma, sys
from darn import _heap, _replay
blocks = {}
for action, slot, stream, size in _replay.parse_trace(lzma.open(sys.argv[1]).read()).events():
    if action == "a":
        blocks[slot] = _heap.allocate(0, size, stream << 12, None)
    elif action == "f":
        del blocks[slot]
"""


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.name)
def test_the_report_of_a_job_that_plays_a_bundled_trace_estimates_what_pytorch_reserved(path, tmp_path):
    output(darn("run", "--report", tmp_path / "j.journal", "-c", PLAYER, path, env=ON_HOST))
    found = explained(tmp_path / "j.journal")
    held = found["pytorch_estimate"]["reserved_bytes"] / found["peak_live_bytes"]
    assert held == pytest.approx(measured_on(path)[0], rel=5e-4)


@pytest.mark.parametrize("name", MEASURED_SHAPES)
def test_a_shape_is_the_trace_that_was_measured_and_the_models_hold_as_much(name):
    digest, *measured = MEASURED_SHAPES[name]
    text = Case.parse(name).trace()
    assert hashlib.sha256(text.encode()).hexdigest().startswith(digest)
    assert reserved_over_live(text) == pytest.approx(measured, rel=5e-4)


def test_on_a_full_card_the_default_mode_frees_idle_segments_before_it_fails():
    text = f"a 0 {30 * MIB} 0\nf 0\na 1 {40 * MIB} 0\n"
    usage = Default(card=50 * MIB).replay(events_of(text))
    assert (usage.peak_reserved, usage.segments_freed, usage.out_of_memory) == (40 * MIB, 1, False)
    assert Default(card=50 * MIB).replay(events_of(f"{text}a 2 {30 * MIB} 0\n")).out_of_memory


def test_expandable_segments_pay_for_each_page_of_each_pool():
    usage = Expandable().replay(events_of(f"a 0 {50 * MIB} 0\na 1 4 0\na 2 4 1\na 3 0 2\nf 3\n"))
    assert (usage.peak_reserved, usage.pages_mapped) == (64 * MIB, 5)
    assert driver_ms(usage) == pytest.approx(5 * 0.048)
