import sys

import pytest

from processes import output, run

MIB, GIB = 1 << 20, 1 << 30


def test_a_graph_keeps_its_memory_until_it_is_destroyed(torch, buffer):
    x, graph = torch.ones(32 * MIB, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x * 2 + 1) * 3
    torch.cuda.empty_cache()
    bystander = buffer(GIB).fill_(7)
    x.fill_(2)
    graph.replay()
    assert (y.min().item(), y.max().item(), bystander.min().item(), bystander.max().item()) == (15, 15, 7, 7)
    del graph, bystander
    torch.cuda.empty_cache()
    assert y.min().item() == 15
    del x, y
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 2 * MIB


def test_graphs_share_a_pool_and_stitch_in_it(torch, buffer):
    pool, graphs, sums = torch.cuda.graph_pool_handle(), [], []
    for size in (40 * MIB, 50 * MIB, 90 * MIB):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=pool):
            parts = [buffer(size).fill_(1) for _ in range(4)]
            del parts[::2]
            parts.append(buffer(2 * size).fill_(2))
            sums.append((size, torch.stack([part.view(torch.int32).max() % 256 for part in parts])))
            del parts
    torch.cuda.empty_cache()
    for graph in graphs:
        graph.replay()
    assert [result.tolist() for _, result in sums] == [[1, 1, 2]] * 3


def test_a_block_used_on_a_side_stream_is_reused_once_the_streams_join(torch, buffer):
    torch.cuda.memory._set_allocator_settings("graph_capture_record_stream_reuse:True")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        main, first = torch.cuda.current_stream(), buffer(32 * MIB).fill_(1)
        address = first.data_ptr()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            copy = first.clone()
        first.record_stream(side)
        del first
        before = buffer(32 * MIB).fill_(2)
        main.wait_stream(side)
        before += 1
        after = buffer(32 * MIB).fill_(4)
    torch.cuda.memory._set_allocator_settings("graph_capture_record_stream_reuse:False")
    graph.replay()
    assert (before.data_ptr() == address, after.data_ptr() == address) == (False, True)
    assert copy.max().item() == 1


def test_running_out_of_memory_does_not_invalidate_a_capture(torch, buffer):
    torch.cuda.set_per_process_memory_fraction(GIB / torch.cuda.mem_get_info()[1])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = buffer(600 * MIB).fill_(5)
        with pytest.raises(torch.OutOfMemoryError):
            buffer(600 * MIB)
    graph.replay()
    assert result[-1].item() == 5


@pytest.mark.darn_only
def test_a_failed_capture_leaves_no_route_and_no_memory():
    program = """
import gc, torch, darn
darn.torch.install()
graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
with torch.cuda.stream(stream):
    graph.capture_begin()
    try:
        torch.ones(1 << 28, device="cuda").sum().item()
    except RuntimeError:
        try:
            graph.capture_end()
        except RuntimeError:
            print("failed")
gc.collect()
torch.cuda.empty_cache()
pools = {segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()}
print(torch.cuda.memory_reserved() >> 20, pools <= {(0, 0)})
"""
    failed, reserved_mib, only_default = output(run([sys.executable, "-c", program])).split()
    assert (failed, only_default) == ("failed", "True")
    assert int(reserved_mib) <= 2


def test_a_checkpoint_brings_blocks_back_at_their_addresses(torch, buffer):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        parts = [buffer(size).fill_(1) for size in (30 * MIB, 1000, 30 * MIB, 30 * MIB)]
        del parts[::2]
        parts.append(buffer(60 * MIB))
    addresses = {part.data_ptr() for part in parts}
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    del parts
    for _ in range(2):
        assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set())
        torch._C._cuda_setCheckpointPoolState(0, state, [], [])
        assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), addresses)
        for address in addresses:
            torch._C._cuda_cudaCachingAllocator_raw_delete(address)
