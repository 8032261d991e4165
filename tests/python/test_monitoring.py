"""The closing line, and the manual's examples of monitoring. They run on the host backend."""

import re
import sys

import pytest

from manual import ROOT, examples
from processes import ON_HOST, darn, output, run, write

ALLOCATE = "from darn import _heap; block = _heap.allocate(0, 3 << 30, 0, None)"
LINE = r"darn: GPU 0: peak live 3\.00 GiB, peak reserved 3\.\d\d GiB, \d+\.\d\d s in the driver\n"


def closing(*arguments, env=None):
    done = darn("run", *arguments, env=ON_HOST | (env or {}))
    output(done)
    return done.stderr


def test_a_job_ends_with_its_peaks_although_it_has_freed_everything():
    assert re.fullmatch(LINE, closing("-c", f"{ALLOCATE}; del block; import darn; darn.trim()"))


def test_the_variable_gives_the_line_too_and_a_plain_program_does_not():
    program = [sys.executable, "-c", ALLOCATE]
    assert re.fullmatch(LINE, run(program, env=ON_HOST | {"DARN": "1"}).stderr)
    assert run(program, env=ON_HOST).stderr == ""


def test_a_job_that_fails_has_the_line_and_keeps_its_exit_code():
    done = darn("run", "-c", f"{ALLOCATE}; raise SystemExit(3)", env=ON_HOST)
    assert done.returncode == 3
    assert re.fullmatch(LINE, done.stderr)


@pytest.mark.parametrize(
    "program", ["pass", "import darn; darn.stats()", f"{ALLOCATE}; import sys; sys.stderr.close()"]
)
def test_a_process_without_memory_or_without_standard_error_prints_nothing(program):
    assert closing("-c", program) == ""


def test_it_can_be_turned_off(tmp_path):
    assert closing("--quiet", "-c", ALLOCATE) == ""
    assert closing("-c", ALLOCATE, env={"DARN_QUIET": "True"}) == ""
    assert "peak live" not in closing("--trace", tmp_path / "a.trace", "--quiet", "-c", ALLOCATE)


@pytest.mark.parametrize(
    ("ranks", "prints"),
    [
        ({"LOCAL_RANK": "0", "RANK": "8"}, True),
        ({"LOCAL_RANK": "1", "SLURM_LOCALID": "0"}, False),
        ({"LOCAL_RANK": "-1"}, True),
        ({"SLURM_LOCALID": "3"}, False),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "2"}, False),
    ],
)
def test_only_the_first_rank_of_a_machine_prints(ranks, prints):
    assert bool(closing("-c", ALLOCATE, env=ranks)) == prints


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_that_allocates_prints_once(method):
    program = f"""
import multiprocessing
worker = multiprocessing.get_context({method!r}).Process(target=exec, args=({ALLOCATE!r}, {{}}))
worker.start()
worker.join()"""
    assert re.fullmatch(LINE, closing("-c", program))


def test_a_forked_child_does_not_repeat_its_parents_line():
    assert re.fullmatch(LINE, closing("-c", f"{ALLOCATE}; import os; os.fork() and os.wait()"))


def test_of_the_ranks_that_torch_spawns_only_the_first_prints(tmp_path):
    pytest.importorskip("torch")
    program = """
        import torch
        def train(rank):
            from darn import _heap
            _heap.allocate(0, (3 + rank) << 30, 0, None)
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
        """
    assert re.findall(r"peak live (\S+)", closing(write(tmp_path / "train.py", program))) == ["3.00"]


def example(word):
    return next(block for block in examples("python") if word in block)


def test_the_manual_explains_every_key():
    keys = output(run([sys.executable, "-c", "import darn; print(*darn.stats())"], env=ON_HOST)).split()
    assert "stranded_bytes" in keys
    assert [key for key in keys if f"`{key}`" not in (ROOT / "docs/monitoring.md").read_text()] == []


def test_the_manuals_prometheus_example_serves_current_figures():
    pytest.importorskip("prometheus_client")
    on_loopback = "server, _ = start_http_server(0, '127.0.0.1')"
    program = f"""{example("prometheus_client").replace("start_http_server(9400)", on_loopback)}
{ALLOCATE}
import http.client
connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
connection.request("GET", "/metrics")
print(connection.getresponse().read().decode())"""
    served = dict(
        re.findall(r"^(darn_\w+) (\S+)", output(run([sys.executable, "-c", program], env=ON_HOST)), re.M)
    )
    assert float(served["darn_live_bytes"]) == 3 << 30
    assert float(served["darn_failures"]) == 0


def test_the_manuals_tensorboard_example_writes_each_step(tmp_path):
    pytest.importorskip("torch")
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    program = f"{example('SummaryWriter')}\nlog_memory(0)\n{ALLOCATE}\nlog_memory(1)\nwriter.close()"
    output(run([sys.executable, "-c", program], env=ON_HOST, cwd=tmp_path))
    events = reader.EventAccumulator(str(tmp_path / "runs/memory")).Reload().Scalars("darn/live_bytes")
    assert [(event.step, event.value) for event in events] == [(0, 0), (1, 3 << 30)]
