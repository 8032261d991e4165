"""`darn run --report` and `--trace`, on the host backend."""

import bz2
import gzip
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from processes import DARN, ON_HOST, darn, error, output, replay, write

MIB = 1 << 20
JOB = """
import os, sys, time
from darn import _diagnosis, _heap
_diagnosis.prepare()  # as installing into a framework does

def load_weights(mib):
    return _heap.allocate(0, mib << 20, 0, None)

blocks = [load_weights(20) for _ in range(3)]
del blocks[1]
blocks.append(load_weights(30))
{}
"""


@pytest.fixture
def record(tmp_path):
    def run(ending="", options=("--report", "out.html", "--trace", "out.trace.xz")):
        write(tmp_path / "job.py", JOB.format(ending))
        return darn("run", *options, "job.py", cwd=tmp_path, env={"DARN_CONFIG": "backend:host,limit:100M"})

    return run


@pytest.mark.parametrize(
    ("ending", "code"),
    [("", 0), ("sys.exit(3)", 3), ("load_weights(50)", 1), ("os.kill(os.getpid(), 9)", -9)],
    ids=["success", "exit code", "out of memory", "killed"],
)
def test_both_files_are_written_however_the_job_ends(ending, code, record, tmp_path):
    assert record(ending).returncode == code
    assert replay(tmp_path / "out.trace.xz", "--backend", "host")["peak_live_bytes"] == 70 * MIB
    page = (tmp_path / "out.html").read_text()
    assert "load_weights" in page
    assert ("ran out of memory" in page) == (ending == "load_weights(50)")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.py", "out.html", "out.trace.xz"]


def test_earlier_outputs_are_replaced_and_sleep_is_not_taken_for_stitching(record, tmp_path):
    output(record())
    lines = ["import darn", "with darn.tag('kv'): kv = load_weights(20)", "darn.sleep('kv', False)"]
    output(record("\n".join([*lines, "load_weights(20)"])))
    page = (tmp_path / "out.html").read_text()
    assert "20.0 MiB of the live peak was asleep" in page
    assert "times live" not in page


def test_one_signal_does_not_stop_the_writing_even_in_the_midst_of_a_message(tmp_path, monkeypatch):
    fill_pipe = "import fcntl; os.write(2, bytes(fcntl.fcntl(2, fcntl.F_GETPIPE_SZ))); print(os.getpid())"
    command = [*DARN, "run", "--report", tmp_path / "r", write(tmp_path / "job.py", JOB.format(fill_pipe))]
    monkeypatch.setenv("DARN_CONFIG", ON_HOST["DARN_CONFIG"])
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as launcher:
        job = Path("/proc", str(int(launcher.stdout.readline())))
        while job.exists():
            time.sleep(0.1)
        time.sleep(2)  # the launcher is now stuck in saying that the job has ended
        launcher.terminate()
        time.sleep(0.2)
        assert b"darn: still writing" in launcher.stderr.read()
    assert (tmp_path / "r").read_text().endswith("</html>\n")


def test_each_process_gets_a_file_and_the_busiest_gets_the_name(record, tmp_path):
    child = "from darn import _heap; _heap.allocate(0, 512, 0, None)"
    output(record(f"import subprocess; subprocess.run([sys.executable, '-c', {child!r}])", ["--trace", "t"]))
    (other,) = tmp_path.glob("t-gpu0-*")
    assert [replay(path)["peak_live_bytes"] for path in (tmp_path / "t", other)] == [70 * MIB, 512]


def test_a_signal_reaches_the_job_and_the_file_is_still_written(tmp_path, monkeypatch):
    script = write(tmp_path / "job.py", JOB.format("print(flush=True); time.sleep(60)"))
    monkeypatch.setenv("DARN_CONFIG", ON_HOST["DARN_CONFIG"])
    with subprocess.Popen([*DARN, "run", "--trace", tmp_path / "t", script], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.terminate()
        assert job.wait(30) == -signal.SIGTERM
    assert replay(tmp_path / "t")["peak_live_bytes"] == 70 * MIB


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--report", "absent/out.html"], "there is no folder"),
        (["--trace", "."], "it is a folder"),
        (["--trace", "x", "--report", "./x"], "the same file"),
        (["--report", "job.py"], "would overwrite"),
        (["--trace", sys.executable], "would overwrite"),
        (["--trace", "t.zip"], "packs only"),
        (["--trace", "sh"], "needs a file to write"),
        (["--report", "--check"], "needs a file to write"),
    ],
)
def test_a_bad_output_is_named_before_the_job_runs(options, cause, record):
    done = record("print('ran')", options)
    assert cause in error(done)
    assert done.stdout == ""


def test_a_job_that_allocates_nothing_says_so(tmp_path):
    done = darn("run", "--trace", tmp_path / "t", "-c", "print('ran')")
    assert output(done) == "ran"
    assert "allocated nothing" in done.stderr


@pytest.mark.parametrize(
    ("option", "text"), [("--report", "<!doctype html>\nmine"), ("--trace", "a list of jobs")]
)
def test_a_file_that_only_begins_like_an_output_is_kept(option, text, record, tmp_path):
    mine = write(tmp_path / "mine", text)
    assert "would overwrite" in error(record(options=[option, mine]))
    assert mine.read_text() == text


@pytest.mark.parametrize(("name", "unpack"), [("t.bz2", bz2.decompress), ("T.GZ", gzip.decompress)])
def test_a_trace_is_packed_as_its_name_says_and_begins_with_its_version(name, unpack, record, tmp_path):
    output(record(options=["--trace", name]))
    assert unpack((tmp_path / name).read_bytes()).startswith(b"# darn trace 1\na ")
