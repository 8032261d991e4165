"""`darn run --check`, with host memory standing in for a device's."""

import re

import pytest

from processes import ON_HOST, darn, error, output, write

PROGRAM = """
import ctypes, darn
from darn import _diagnosis, _heap
_diagnosis.prepare()  # as installing into a framework does

def make(size):
    return _heap.allocate(0, size, 0, None)

def drop(block):
    block.free()

block = make(1000)
address = block.ptr
{}
print("finished")
"""


def check(tmp_path, lines, settings=""):
    script = write(tmp_path / "job.py", PROGRAM.format(lines))
    return darn("run", "--check", "--quiet", script, env={"DARN_CONFIG": f"'backend:host,{settings}'"})


def test_a_right_program_gets_no_report(tmp_path):
    done = check(tmp_path, "ctypes.memset(address, 1, 1000); drop(block); make(1); darn.verify()")
    assert (output(done), done.stderr) == ("finished", "")


def test_an_overrun_fails_the_job_at_its_end_and_names_the_allocation(tmp_path):
    done = check(tmp_path, "ctypes.memset(address, 1, 1001)", settings="check:off")
    assert done.stdout == "finished\n"
    assert "overrun: byte 1000" in error(done)
    assert f"Allocated at:\n    {tmp_path}/job.py:6 in make\n" in done.stderr


def test_a_write_after_free_has_both_stacks_and_can_be_asked_for_early(tmp_path):
    done = check(tmp_path, "drop(block); make(1); ctypes.memset(address + 8, 1, 1); darn.verify()")
    assert (done.returncode, done.stdout) == (1, "")
    assert "DarnError: the check found 1 fault: write after free: byte 8" in done.stderr
    assert f"Freed at:\n    {tmp_path}/job.py:9 in drop\n" in done.stderr


def test_a_fault_is_reported_once_for_each_pair_of_sites_and_counted(tmp_path):
    lines = """
def overrun(depth):
    return overrun(depth - 1) if depth else make(8)
def drop_elsewhere(block):
    block.free()
for number in range(30):
    block = overrun(number)
    ctypes.memset(block.ptr, 1, 9)
    block = make(1000)
    address = block.ptr
    (drop if number < 25 else drop_elsewhere)(block)
    make(1)
    ctypes.memset(address, 1, 1)"""
    told = error(check(tmp_path, lines))
    assert (told.count("darn: overrun: byte"), told.count("darn: write after free: byte")) == (1, 2)
    made = f"allocated at {tmp_path}/job.py:6 in make"
    assert sorted(re.findall(r"darn: the fault of report \d happened (.*)", told)) == [
        f"25 times: write after free, {made}, freed at {tmp_path}/job.py:9 in drop",
        f"30 times: overrun, {made}",
        f"5 times: write after free, {made}, freed at {tmp_path}/job.py:17 in drop_elsewhere",
    ]
    assert "the check found 60 faults" in told


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_is_checked_when_it_ends(method, tmp_path):
    program = f"""
        import ctypes, multiprocessing
        from darn import _diagnosis, _heap
        _diagnosis.prepare()
        def overrun():
            block = _heap.allocate(0, 8, 0, None)
            ctypes.memset(block.ptr, 0, 9)
        if __name__ == "__main__":
            worker = multiprocessing.get_context({method!r}).Process(target=overrun)
            worker.start(), worker.join(), print(worker.exitcode)"""
    done = darn("run", "--check", write(tmp_path / "job.py", program), env=ON_HOST)
    assert output(done) == "1"
    assert "overrun: byte 8" in done.stderr


def test_verifying_without_checking_is_an_error():
    assert "checking is off" in darn("run", "-c", "import darn; darn.verify()").stderr


@pytest.mark.parametrize("checking", [[], ["--check"]])
def test_ctrl_c_ends_a_job_whose_threads_are_allocating(checking, tmp_path):
    lines = """
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
def churn():
    while True:
        drop(make(5000))
for _ in range(3):
    threading.Thread(target=churn, daemon=True).start()
time.sleep(0.2)
os.kill(os.getpid(), signal.SIGINT)
time.sleep(60)"""
    script = write(tmp_path / "job.py", PROGRAM.format(lines))
    for _ in range(3):
        done = darn("run", "--quiet", *checking, script, env=ON_HOST, timeout=30)
        assert (done.returncode, done.stderr.splitlines()[-1]) == (-2, "KeyboardInterrupt")


@pytest.mark.parametrize(("settings", "code"), [("check:on", 1), ("check:on,limit:1G;check:off", 0)])
def test_checking_can_be_configured_after_installing(settings, code, tmp_path):
    steps = "".join(f"darn.configure({part!r})\n" for part in settings.split(";"))
    program = PROGRAM.replace("block = make", steps + "block = make").format(
        "ctypes.memset(address, 1, 1001)"
    )
    done = darn("run", "--quiet", write(tmp_path / "job.py", program), env=ON_HOST)
    assert (done.returncode, "overrun" in done.stderr, bool(done.stderr)) == (code, bool(code), bool(code))
