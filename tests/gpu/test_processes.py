import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import darn
from processes import DARN, output, run

HERE = Path(__file__).parent


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def test_tensors_pass_to_another_process_and_both_see_the_writes():
    python = [*DARN, "run"] if darn.torch.is_installed() else [sys.executable]
    assert output(run([*python, HERE / "sharing_job.py", "same"])).splitlines() == ["([2], [2])"] * 3


@pytest.mark.darn_only
def test_a_receiver_without_darn_refuses_pages_but_takes_a_plain_pool():
    pages, plain = output(run([*DARN, "run", HERE / "sharing_job.py", "plain-receiver"])).splitlines()
    assert pages.startswith("refused:")
    assert "future version" in pages
    assert plain == "([2], [2])"


@pytest.mark.darn_only
@pytest.mark.parametrize(("backend", "ranks", "hook"), [("nccl", 1, 0), ("nccl", 1, 1), ("gloo", 2, 0)])
def test_distributed_training_gives_the_losses_that_pytorchs_allocator_gives(backend, ranks, hook):
    def train(python, port):
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
        command = [
            *python,
            *torchrun,
            f"--master-port={port}",
            HERE / "distributed_job.py",
            backend,
        ]
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        done = run(
            command, env={"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": hook, **loopback}, timeout=90
        )
        result = json.loads(next(line for line in output(done).splitlines() if line.startswith('["')))
        return *result, "NCCL does not register this MemPool" in done.stderr

    with ThreadPoolExecutor() as threads:
        native, ours = threads.map(train, [[sys.executable], [*DARN, "run"]], free_ports(2))
    assert (native[0], ours[0]) == ("native", "darn")
    assert ours[1] == native[1]
    assert ours[2] == (backend == "nccl" and not hook), "only a pool of pages is kept from NCCL"
