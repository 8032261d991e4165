"""torch_memory_saver's ways to pause memory."""

import torch
from torch_memory_saver import torch_memory_saver as saver

import cuda_driver as cuda
import partners

MIB = 1 << 20


def ones():
    return torch.ones(64 * MIB, device="cuda")


def paused_by(tag, *tensors):
    torch.cuda.synchronize()
    saver.pause(tag)
    paused = [not cuda.is_mapped(tensor.data_ptr() + tensor.nbytes - 1) for tensor in tensors]
    saver.resume(tag)
    return paused


def regions():
    outside = ones()
    ones()  # idle memory, which a region must not take
    with saver.region(tag="kv", enable_cpu_backup=True):
        inside, small = ones(), torch.ones(10, device="cuda")
    assert paused_by("kv", inside, small, outside, ones()) == [True, True, False, False]
    assert inside.min().item() == 1


def regions_without_a_preload():
    saver.hook_mode = "torch"
    regions()
    partners.exit_now()  # in this mode the library aborts if a segment is freed outside a region


def regions_and_graphs():
    regions()
    graph = torch.cuda.CUDAGraph()
    with saver.cuda_graph(graph, tag="graph"):
        result = ones()
    assert paused_by("graph", result) == [True]
    graph.replay()
    assert result.min().item() == 1


def the_whole_process():
    tensor = ones()
    with saver.disable():
        spared = ones()
    assert paused_by(None, tensor, spared) == [True, False]
    assert tensor.min().item() == 1


if __name__ == "__main__":
    partners.main(globals())
