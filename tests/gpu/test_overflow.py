"""Overflow into host memory. Each test has a process of its own, because a first overflow happens once."""

import re
from pathlib import Path

import pytest

from processes import ROOT, darn, output, write

pytestmark = pytest.mark.darn_only


def test_libraries_compute_the_same_in_overflowed_blocks():
    pytest.importorskip("cupy")
    job = Path(__file__).with_name("overflow_job.py")
    lines = output(darn("run", "--overflow=2GiB", job, env={"PYTHONPATH": ROOT / "tests/support"}))
    results = [line.split()[1] for line in lines.splitlines() if not line.startswith("NCCL")]
    assert results == ["True"] * 22, lines


def test_the_messages_name_the_users_backward_call_and_state_that_stays(tmp_path):
    program = """
    import torch, darn
    weight = torch.ones(64 << 20, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight], momentum=0.9)
    loss = weight.norm()
    darn.configure("limit:300MiB")
    loss.backward()
    for _ in range(2):
        optimizer.step()
    """
    done = darn("run", "--overflow", "4GiB", write(tmp_path / "job.py", program))
    output(done)
    assert re.search(r"a block of 256.00 MiB overflows .* at \S*job.py:6 in <module>", done.stderr)
    assert "in host memory across steps" in done.stderr
    assert re.search(r"peak reserved 2\d\d.\d MiB, peak overflow \d", done.stderr)


def test_graphs_pools_and_sharing_are_refused_with_the_reason(tmp_path):
    program = """
    import torch, darn
    darn.configure("limit:0")
    block = torch.ones(1 << 20, device="cuda")

    def in_pool():
        with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
            block + 1

    def in_graph():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            block + 1

    for action in (block.untyped_storage()._share_cuda_, in_pool, in_graph):
        try:
            action()
        except RuntimeError as error:
            print(str(error).replace("\\n", " "))
    """
    shared, pooled, captured = output(
        darn("run", "--overflow=1GiB", write(tmp_path / "job.py", program))
    ).splitlines()
    assert "has overflowed into host memory" in shared
    assert "private pool cannot overflow" in pooled
    assert "graph cannot overflow" in captured
