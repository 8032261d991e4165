"""Other people's software gives the same bits under darn as under PyTorch's own allocator.

Each job runs under each allocator, and once more with `--report`. All of these processes run side by side, to
save GPU time.
"""

import contextlib
import functools
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ecosystem import environment
from processes import DARN

# The mark `darn_only` would skip too late, when the module's fixture has already started the jobs.
pytestmark = pytest.mark.skipif(os.environ.get("DARN_TEST_NATIVE") == "1", reason="runs both allocators")

SECONDS = 90
LAUNCHERS = {"native": [sys.executable], "darn": [*DARN, "run"], "recorded": [*DARN, "run", "--report"]}
DISTRIBUTED = ["ddp", "fsdp"]
PACKAGES = {
    "trainer": ["transformers", "accelerate", "peft"],
    "batch_size": ["accelerate"],
    "lightning": ["lightning"],
    "generate": ["transformers", "triton"],
    "ddp": [],
    "fsdp": [],
}


def missing(job):
    return [name for name in ["numpy", *PACKAGES[job]] if not importlib.util.find_spec(name)]


class Process:
    def __init__(self, job, backend, folder, rank):
        self.name = f"{job} under {backend}" + ("" if rank is None else f", rank {rank}")
        self.stdout, self.stderr = (folder / f"{rank or 0}.{stream}" for stream in ("stdout", "stderr"))
        limit = ["timeout", "--signal=USR1", "--kill-after=2", str(SECONDS)]
        page = [folder / f"{rank or 0}.html"] * (backend == "recorded")
        command = [*limit, *LAUNCHERS[backend], *page, Path(__file__).with_name(f"{job}_job.py"), folder]
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self.child = subprocess.Popen(
                command, env=environment(folder, rank), stdout=stdout, stderr=stderr, start_new_session=True
            )

    def stop(self):
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()

    def describe(self):
        code = self.child.poll()
        if code == 0:
            return f"== {self.name}: succeeded"
        state = {None: "still running", 124: "timed out", -signal.SIGKILL: "timed out or was killed"}
        out, err = (path.read_text(errors="replace") for path in (self.stdout, self.stderr))
        return f"== {self.name}: {state.get(code, f'exit code {code}')}\n{out[-1000:]}\n{err[-4000:]}"

    def report(self):
        lines = self.stdout.read_text().splitlines()
        (line,) = (line for line in lines if line.startswith('{"backend"'))
        return json.loads(line)


def wait(ranks):
    """Returns when all ranks have ended or one has failed, since the other would wait for it in vain."""
    while None in (codes := [rank.child.poll() for rank in ranks]) and not any(codes):
        time.sleep(0.1)


@pytest.fixture(scope="module")
def reports(torch, request, tmp_path_factory):
    """Starts every selected job. Gives a function that waits for one and returns its reports by allocator."""
    cleanup = contextlib.ExitStack()

    @functools.cache
    def start(job, backend):
        folder, ranks = tmp_path_factory.mktemp(f"{job}-{backend}"), []
        for rank in (0, 1) if job in DISTRIBUTED else (None,):
            ranks.append(Process(job, backend, folder, rank))
            cleanup.callback(ranks[-1].stop)
        return ranks

    def finish(job):
        if names := missing(job):
            pytest.skip(f"needs {', '.join(names)}")
        runs = {backend: start(job, backend) for backend in LAUNCHERS}
        for ranks in runs.values():
            wait(ranks)
        processes = [process for ranks in runs.values() for process in ranks]
        if any(process.child.poll() != 0 for process in processes):
            pytest.fail("\n".join(process.describe() for process in processes), pytrace=False)
        return {backend: [rank.report() for rank in ranks] for backend, ranks in runs.items()}

    with cleanup:
        # A worker of pytest-xdist cannot know which tests it will get, so it starts each job on demand.
        if "PYTEST_XDIST_WORKER" not in os.environ:
            for item in request.session.items:
                if item.path == request.path and not missing(job := item.callspec.params["job"]):
                    for backend in LAUNCHERS:
                        start(job, backend)
        yield finish


@pytest.mark.parametrize("job", PACKAGES)
def test_a_job_gives_the_bits_that_it_gives_under_pytorchs_allocator(reports, job):
    runs = reports(job)
    for backend, ranks in runs.items():
        assert {rank["backend"] for rank in ranks} == {"native" if backend == "native" else "darn"}
        assert 0 < sum(rank["peak_bytes"] for rank in ranks) < 4 << 30
        assert [rank["result"] for rank in ranks] == [rank["result"] for rank in runs["native"]]


@pytest.mark.parametrize("job", DISTRIBUTED)
def test_each_replay_of_a_collective_gives_both_ranks_the_same_new_sum(reports, job):
    first, second = (rank["result"]["totals"] for rank in reports(job)["darn"])
    assert first == second
    assert len(set(first)) == len(first)


@pytest.mark.parametrize("job", DISTRIBUTED)
def test_darn_tells_nccl_not_to_register_the_buffers_of_graphs(reports, job):
    seen = {backend: [rank["graph_register"] for rank in ranks] for backend, ranks in reports(job).items()}
    assert seen == {"native": ["", ""], "darn": ["0", "0"], "recorded": ["0", "0"]}
