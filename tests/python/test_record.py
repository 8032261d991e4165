"""`darn run --report` and `--trace`, on the host backend."""

import bz2
import gzip
import lzma
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from processes import DARN, ON_HOST, darn, error, output, replay, run, write
from snapshots import explained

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
    def run_job(ending="", options=("--report", "out.html", "--trace", "out.trace.xz"), settings="", **env):
        write(tmp_path / "job.py", JOB.format(ending))
        return darn(
            "run",
            *options,
            "job.py",
            cwd=tmp_path,
            env={"DARN_CONFIG": f"backend:host,limit:100M,{settings}", **env},
        )

    return run_job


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
    assert ("cut short: the job was ended by signal 9" in page) == (code == -9)
    assert (replay(tmp_path / "out.trace.xz", "--backend", "host")["cut_short"] is None) == (code != -9)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.py", "out.html", "out.trace.xz"]


def test_earlier_outputs_are_replaced_and_sleep_is_not_taken_for_stitching(record, tmp_path):
    output(record())
    lines = ["import darn", "with darn.tag('kv'): kv = load_weights(20)", "darn.sleep('kv', False)"]
    output(record("\n".join([*lines, "load_weights(20)"])))
    page = (tmp_path / "out.html").read_text()
    assert "20.0 MiB of the live peak was asleep" in page
    assert "whose memory the estimate does not keep apart" in page
    assert "peak reserved <small></small>" in page  # no ratio, since less was reserved than was live


def test_one_signal_does_not_stop_the_writing_even_in_the_midst_of_a_message(tmp_path, monkeypatch):
    fill_pipe = "import fcntl; os.write(2, bytes(fcntl.fcntl(2, fcntl.F_GETPIPE_SZ))); print(os.getpid())"
    command = [
        *DARN,
        "run",
        "--quiet",
        "--report",
        tmp_path / "r",
        write(tmp_path / "job.py", JOB.format(fill_pipe)),
    ]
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


CHURN = """
for _ in range(20_000):
    load_weights(1)
    _diagnosis._end_step()
print(os.path.getsize(os.path.join(os.environ["DARN_JOURNAL"], str(os.getpid()))))
"""

# The disk has a gigabyte free at the first look, and a megabyte from then on.
FILLING_DISK = """
    #include <sys/statvfs.h>
    int fstatvfs(int file, struct statvfs* disk) {
      static int looks;
      *disk = (struct statvfs){.f_frsize = 1 << 20, .f_blocks = 4096, .f_bavail = looks++ ? 1 : 1024};
      return 0;
    }"""


def check_cut_short(done, cause, folder):
    assert done.stderr.count("is cut short here") == 1
    told = f"recording was cut short: {cause}"
    assert told in (folder / "out.html").read_text()
    assert told in lzma.decompress((folder / "out.trace.xz").read_bytes()).decode().splitlines()[1]
    assert told in output(darn("replay", folder / "out.trace.xz", "--backend", "host"))
    assert told in output(darn("explain", folder / "out.trace.xz"))


def test_a_journal_ends_at_its_limit_and_every_output_says_so(record, tmp_path):
    done = record(CHURN, settings="journal_limit:100KiB")
    assert 100 << 10 <= int(output(done)) + 200 < 110 << 10
    check_cut_short(done, "its journal reached the setting journal_limit", tmp_path)


def test_a_journal_ends_before_it_fills_the_disk(record, tmp_path):
    source = write(tmp_path / "disk.c", FILLING_DISK)
    output(run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "disk.so"]))
    done = record(CHURN, LD_PRELOAD=tmp_path / "disk.so")
    assert int(output(done)) < 300 << 10
    check_cut_short(done, "the disk of its journal was nearly full", tmp_path)


def test_a_journal_ends_at_a_failed_write(record, tmp_path):
    grow_first = "import resource; load_weights(1)"  # the host backend's memory is a file too
    done = record(f"{grow_first}; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))" + CHURN)
    assert int(output(done)) == 50_000
    check_cut_short(done, "its journal could not be written", tmp_path)


def test_a_journal_with_no_room_at_all_is_not_taken_for_an_idle_job(record):
    assert "nothing was recorded, because its journal reached" in record(settings="journal_limit:0").stderr


def test_a_process_that_outlives_the_job_is_said_to_be_cut_short(record, tmp_path):
    lines = """
import subprocess
code = "from darn import _heap; import os, time; _heap.allocate(0, 512, 0, None); print(flush=True)\\n"
code += "while os.path.exists(os.environ['DARN_JOURNAL']): time.sleep(0.05)"
subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE).stdout.readline()"""
    output(record(lines, ["--trace", "t"]))
    (other,) = tmp_path.glob("t-gpu0-*")
    assert "was still running" in replay(other)["cut_short"]
    assert replay(tmp_path / "t")["cut_short"] is None


def test_a_process_that_replaces_itself_gets_a_file_for_each_program(record, tmp_path):
    code = "from darn import _heap; _heap.allocate(0, 512, 0, None)"
    output(record(f"os.execv(sys.executable, [sys.executable, '-c', {code!r}])", ["--trace", "t"]))
    (other,) = tmp_path.glob("t-gpu0-*")
    assert [replay(path)["peak_live_bytes"] for path in (tmp_path / "t", other)] == [70 * MIB, 512]


def test_the_journal_of_a_killed_launcher_is_mentioned_by_the_next_run_and_explained(record, tmp_path):
    assert record("os.kill(os.getppid(), 9)").returncode == -9
    (folder,) = tmp_path.glob(".darn-*")
    assert f"`darn explain {folder}`" in record().stderr
    (journal,) = folder.glob("[0-9]*")
    for path in (folder, journal):
        found = explained(path)
        assert (found["source"], found["peak_live_bytes"]) == ("journal", 70 * MIB)
        assert found["sites"][0]["site"].endswith("job.py:6 in load_weights")
        assert "was killed" in found["cut_short"]
    assert replay(folder, "--backend", "host")["peak_live_bytes"] == 70 * MIB
    assert "nothing on device 2" in error(darn("explain", folder, "--device", 2))


def test_the_journal_of_a_run_that_goes_on_is_not_mentioned(record):
    done = record(f"import subprocess; subprocess.run({[*DARN, 'run', '--trace', 'inner', '-c', '']})")
    assert "allocated nothing" in done.stderr
    assert "was killed" not in done.stderr


@pytest.mark.parametrize(
    ("lines", "live", "verdict"),
    [
        (
            "load_weights(50)",
            70,
            "No allocator could have served it: the live memory and the request come to 120.0 MiB",
        ),
        (
            "import darn\nwith darn.tag('kv'): kv = load_weights(20)\n"
            "darn.sleep('kv', False); load_weights(40)",
            90,
            "the request come to 110.0 MiB, which is 10.0 MiB more",
        ),
        (
            "small = [load_weights(1) for _ in range(30)]; del small[::2]; load_weights(10)",
            85,
            "An allocator without waste could have served it",
        ),
    ],
    ids=["too much live", "some asleep", "stranded"],
)
def test_a_failure_is_judged_against_the_jobs_limit(lines, live, verdict, record, tmp_path):
    assert "OutOfMemoryError" in record(lines).stderr
    page = (tmp_path / "out.html").read_text()
    assert verdict in page
    assert "100.0 MiB<td>the limit" in page
    assert re.search(r"requested by \S+job.py:6 in load_weights", page)
    failure = explained(tmp_path / "out.trace.xz")["failure"]
    assert (failure["count"], failure["avoidable"]) == (1, None)
    assert failure["live_bytes"] == live * MIB


def test_a_stitched_block_is_drawn_where_its_pages_are(record, tmp_path):
    lines = "del blocks; b = [load_weights(20) for _ in range(5)]; del b[3], b[1]\n"
    lines += "b += [load_weights(40), load_weights(20)]"
    output(record(lines, settings="limit:200M"))
    page = (tmp_path / "out.html").read_text()
    drawn = re.findall(r'<rect class="block[^>]* x="(\S+)" y="(\d+)" width="(\S+)".*?<title>(.*?):', page)
    assert sum(float(width) for _, _, width, _ in drawn) == pytest.approx(16_000, abs=2)
    assert len({(x, y) for x, y, _, _ in drawn}) == len(drawn)
    stitched = [float(width) for _, _, width, title in drawn if title.endswith("of 40.0 MiB, stitched")]
    assert sum(stitched) == pytest.approx(16_000 * 40 / 120, abs=2)


@pytest.mark.parametrize("end_step", ["_diagnosis._end_step()", "pass"], ids=["steps", "no steps"])
def test_a_planted_leak_is_the_first_that_grows(end_step, record, tmp_path):
    lines = f"""
def remember():
    blocks.append(_heap.allocate(0, 1 << 19, 0, None))
for step in range(12):
    load_weights(10)
    remember()
    {end_step}"""
    output(record(lines))
    first_row = (tmp_path / "out.html").read_text().partition("What grows")[2].split("<tr>")[1]
    assert "in remember" in first_row


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)"], ids=["whole", "killed"])
def test_a_kept_journal_is_explained_and_replayed_and_can_be_replaced(ending, record, tmp_path):
    for _ in range(2):
        record(ending, ["--report", "job.journal"])
    found = explained(tmp_path / "job.journal")
    assert found["sites"][0]["site"].endswith("job.py:6 in load_weights")
    assert found["cut_short"] == ("the job was ended by signal 9 (Killed)" if ending else None)
    assert (found["kinds"], found["modules"]) == ([], [])
    assert replay(tmp_path / "job.journal", "--backend", "host")["peak_live_bytes"] == 70 * MIB


@pytest.mark.parametrize(("trim", "reserved"), [("", 20 * 3 + 30 + 40), ("darn.trim()", 20 * 2 + 40)])
def test_the_estimate_for_pytorch_follows_the_jobs_trims(trim, reserved, record, tmp_path):
    output(record(f"import darn\ndel blocks[2]\n{trim}\nload_weights(40)", ["--report", "j.journal"]))
    estimate = explained(tmp_path / "j.journal")["pytorch_estimate"]
    assert estimate == {"reserved_bytes": max(reserved, 20 * 3 + 30) * MIB, "out_of_memory": False}


@pytest.mark.parametrize("line", ["stepped 1", "gradient x", "parameters 1", "label 1", "0 0 1 1 0 0 0 1 7"])
def test_a_damaged_line_of_attribution_is_refused_in_words(line, tmp_path):
    text = f"darn journal 1 -\nkept \nstack 0\tjob.py:1 in f\t\n0 0 512 512 0 0 0 1\n{line}\n"
    assert "damaged after 1 events" in error(darn("explain", write(tmp_path / "j.journal", text)))
