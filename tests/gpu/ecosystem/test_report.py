"""The report of a Trainer job with LoRA and a large vocabulary, beside PyTorch's profiler on the same job."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ecosystem import environment
from processes import DARN, darn, output
from profiles import kinds_at_peak
from snapshots import explained

JOB = Path(__file__).with_name("vocabulary_job.py")
LOGITS = 2 * 512 * 128_256 * 4
pytestmark = pytest.mark.skipif(os.environ.get("DARN_TEST_NATIVE") == "1", reason="runs both allocators")


@pytest.fixture(scope="module")
def folder(torch, tmp_path_factory):
    if missing := [
        name for name in ("transformers", "accelerate", "peft") if not importlib.util.find_spec(name)
    ]:
        pytest.skip(f"needs {', '.join(missing)}")
    folder = tmp_path_factory.mktemp("vocabulary")
    commands = [
        [sys.executable, JOB, folder, "profile"],
        [*DARN, "run", "--report", folder / "j.journal", JOB, folder],
    ]
    with ThreadPoolExecutor() as pool:
        shown = pool.map(
            functools.partial(subprocess.check_output, env=environment(folder, None), timeout=180), commands
        )
    profiled, recorded = (json.loads(each.splitlines()[-1]) for each in shown)
    assert (profiled["backend"], profiled["result"]) == ("native", recorded["result"])
    (folder / "reserved").write_text(str(profiled["peak_bytes"]))
    return folder


def test_the_first_screen_names_the_logits_of_the_loss(folder):
    first_screen = " ".join(output(darn("explain", folder / "j.journal")).splitlines()[:24])
    assert (
        f"logits, with the copies and gradients that it makes of them, hold {3 * LOGITS / 2**20:,.1f} MiB"
        in first_screen
    )
    assert "in cross_entropy > autograd: LogSoftmaxBackward0" in first_screen


def test_under_a_twentieth_of_the_peak_is_unattributed(folder):
    found = explained(folder / "j.journal")
    for shares, is_attributed in (
        (found["kinds"], lambda share: share["kind"] != "other"),
        (found["modules"], lambda share: share["module"] is not None),
        (found["sites"], lambda share: "vocabulary_job.py" in share["site"]),
    ):
        assert (
            sum(share["bytes"] for share in filter(is_attributed, shares)) > 0.95 * found["peak_live_bytes"]
        )


def test_the_estimate_is_near_what_pytorchs_allocator_reserved(folder):
    estimate = explained(folder / "j.journal")["pytorch_estimate"]["reserved_bytes"]
    assert estimate == pytest.approx(int((folder / "reserved").read_text()), rel=0.05)


def test_each_kind_agrees_with_the_profiler(folder):
    kinds = {share["kind"]: share["bytes"] for share in explained(folder / "j.journal")["kinds"]}
    del kinds["other"]
    assert kinds == pytest.approx(kinds_at_peak(folder / "timeline.json"), rel=0.05)
