"""Tests that need the card to themselves."""

import gc
from pathlib import Path

import pytest

from processes import ROOT, darn, output

GIB = 1 << 30


@pytest.mark.darn_only
@pytest.mark.needs_tap
def test_libraries_that_find_the_card_full_of_idle_cache_get_room():
    job = Path(__file__).with_name("full_card_job.py")
    lines = output(darn("run", job, env={"PYTHONPATH": ROOT / "tests/support"})).splitlines()
    expected = ["raw_allocation 1", "cublas 64.0", "cudnn 9.0", "nccl 1.0", "jax 1.0"]
    assert [line for line in lines if line in expected] == expected


def test_an_engines_memory_profile_leaves_room_for_the_largest_batch(torch):
    """vLLM's way to size its cache: what a trial run leaves behind, plus that run's transient peak."""

    def largest_batch():
        x = torch.ones(32768, 4096, dtype=torch.bfloat16, device="cuda")
        for weight in weights:
            x = x + torch.nn.functional.silu(x @ weight) @ weight.T

    def consumed():
        return free_before - torch.cuda.mem_get_info()[0]

    budget, free_before = 16 * GIB, torch.cuda.mem_get_info()[0]
    weights = [torch.zeros(4096, 14336, dtype=torch.bfloat16, device="cuda") for _ in range(8)]
    largest_batch()
    gc.collect()
    torch.accelerator.empty_cache()
    stats = torch.accelerator.memory_stats()
    transient = stats["allocated_bytes.all.peak"] - stats["allocated_bytes.all.current"]
    assert 0 <= consumed() - torch.accelerator.memory_reserved() < GIB // 4

    cache = torch.empty(budget - consumed() - transient, dtype=torch.uint8, device="cuda")
    largest_batch()
    assert cache.nbytes > 12 * GIB
    assert consumed() < 1.05 * budget
