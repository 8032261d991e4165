from pathlib import Path

import pytest

from processes import darn, error, output, replay

JOB = Path(__file__).with_name("faulty_job.py")
pytestmark = pytest.mark.darn_only


@pytest.mark.parametrize(
    ("bug", "parts"),
    [
        ("overrun", ["overrun: byte 4194304"]),
        ("write_after_free", ["write after free: byte 400", "Freed at:"]),
        ("unrecorded_use", ["use without record_stream", "Used at:", "Freed at:"]),
    ],
)
def test_checking_reports_a_planted_bug_each_time(bug, parts):
    for _ in range(2):
        report = error(darn("run", "--check", JOB, bug))
        assert [part for part in [*parts, "4194304 bytes at", " in make\n"] if part not in report] == []


@pytest.mark.parametrize("program", ["recorded_use", "late_sync_back"])
def test_checking_reports_nothing_of_a_right_program(program):
    assert output(darn("run", "--check", JOB, program)) == "True"


LEAK = """
import torch
model = torch.nn.Linear(1024, 1024).cuda()
optimizer, kept = torch.optim.SGD(model.parameters()), []
def leaky_step():
    kept.append(torch.empty(1 << 28, device="cuda"))
    model(torch.ones(8, 1024, device="cuda")).sum().backward()
    optimizer.step()
while True:
    leaky_step()
"""


def test_a_job_that_runs_out_of_memory_leaves_a_report_and_a_trace(tmp_path):
    outputs = ["--report", tmp_path / "out.html", "--trace", tmp_path / "out.trace"]
    done = darn("run", *outputs, "-c", LEAK, env={"DARN_CONFIG": "limit:4500MiB"})
    assert "OutOfMemoryError: CUDA out of memory. Tried to allocate 1024.00 MiB" in done.stderr
    assert "leaky_step" in (tmp_path / "out.html").read_text()
    assert (tmp_path / "out.trace").read_text().splitlines().count("s") == 4
    assert replay(tmp_path / "out.trace")["peak_live_bytes"] >> 30 == 4
