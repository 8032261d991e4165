"""darn.torch.install() in a process that has started CUDA."""

import sys

import pytest

from processes import output, run

pytestmark = pytest.mark.darn_only


def late(before, after=""):
    program = f"import torch, darn\n{before}\ndarn.torch.install()\n{after}"
    return run([sys.executable, "-c", program])


def test_it_takes_over_with_the_memory_fraction_and_beside_earlier_pinned_tensors():
    before = """
torch.cuda.get_device_name()
torch.cuda.set_per_process_memory_fraction(0.25)
torch.empty(1 << 30, device="cuda")
early = torch.ones(1 << 20, pin_memory=True)"""
    after = """
on_gpu = early.to("cuda", non_blocking=True)
del early
fraction = torch.cuda.get_per_process_memory_fraction()
print(on_gpu.sum().item(), darn.stats()["live_bytes"], round(fraction, 3))"""
    assert output(late(before, after)).split() == [str(float(1 << 20)), str(4 << 20), "0.25"]


def test_a_pool_of_pytorchs_allocator_is_named():
    assert "a torch.cuda.MemPool belongs to" in late("torch.cuda.init(); pool = torch.cuda.MemPool()").stderr
