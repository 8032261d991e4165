import collections
import sys

import pytest

import darn
from processes import output, run

MIB = 1 << 20


@pytest.fixture
def record(torch):
    yield torch.cuda.memory._record_memory_history
    torch.cuda.memory._record_memory_history(None)


@pytest.fixture
def events(torch):
    return lambda: torch.cuda.memory._snapshot()["device_traces"][0]


def test_events_carry_sizes_stacks_and_metadata(torch, buffer, record, events):
    record(stacks="python")
    torch.cuda.memory._set_memory_metadata("<phase>")
    address = buffer(1000).data_ptr()
    torch.cuda.memory._set_memory_metadata("")
    torch.cuda.empty_cache()
    grow, *middle, shrink = events()
    assert (grow["action"], shrink["action"]) in [
        ("segment_map", "segment_unmap"),
        ("segment_alloc", "segment_free"),
    ]
    assert [event["action"] for event in middle] == ["alloc", "free_requested", "free_completed"]
    for event in middle:
        assert (event["addr"], event["size"], event["user_metadata"]) == (address, 1000, "<phase>")
        assert any(frame["filename"] == __file__ for frame in event["frames"])
    assert 1.5e15 < grow["time_us"] <= shrink["time_us"]


def test_the_ring_keeps_the_newest_and_skips_what_it_is_told_to(buffer, record, events):
    record(context=None, max_entries=4, skip_actions=["free_requested", "free_completed"])
    for size in range(1, 11):
        buffer(size)
    assert [event["size"] for event in events()] == [7, 8, 9, 10]


def test_annotations_and_compile_context_are_recorded(torch, buffer, record, events):
    record(stacks="python", compile_context=True, global_record_annotations=True)
    with torch.profiler.record_function("## my phase ##"):
        buffer(10)
    torch.compile(lambda: torch.empty(20, dtype=torch.uint8, device="cuda"), backend="eager")()
    notes = torch.cuda.memory._snapshot()["external_annotations"]
    assert [note["stage"] for note in notes if note["name"] == "## my phase ##"] == ["START", "END"]
    contexts = {event["size"]: event["compile_context"] for event in events() if event["action"] == "alloc"}
    assert contexts[10] == "N/A"
    assert contexts[20].startswith("Torch-Compiled Region")


def test_a_snapshot_agrees_with_the_statistics_and_feeds_the_viewers(torch, buffer, record):
    from torch.cuda import _memory_viz

    record(stacks="python")
    kept = [buffer(size) for size in (40 * MIB, 1000, 30 * MIB, 40 * MIB, 30 * MIB)]
    del kept[::3]
    kept.append(buffer(70 * MIB))
    snapshot, totals, found = torch.cuda.memory._snapshot(), collections.Counter(), {}
    for segment in snapshot["segments"]:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        for key, field in [
            ("reserved", "total_size"),
            ("allocated", "allocated_size"),
            ("requested", "requested_size"),
        ]:
            totals[f"{key}_bytes.{segment['segment_type']}_pool.current"] += segment[field]
        found |= {
            block["address"]: block for block in segment["blocks"] if block["state"] == "active_allocated"
        }
    assert totals == {key: torch.cuda.memory_stats()[key] for key in totals}
    assert {address: block["requested_size"] for address, block in found.items()} == {
        t.data_ptr(): t.numel() for t in kept
    }
    assert all(block["frames"] for block in found.values())
    assert "total_reserved" in _memory_viz.segsum(snapshot)
    assert "TOTAL MEM" in _memory_viz.trace(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)
    assert "<html>" in _memory_viz.segment_plot(snapshot)


def test_an_observer_can_take_a_snapshot_that_shows_the_failure(torch, buffer, record, events):
    record(context=None)
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(
        lambda device, size, *_: seen.append((device, size, events()[-1:]))
    )
    with pytest.raises(torch.OutOfMemoryError):
        buffer(1 << 40)
    ((device, size, (last,)),) = seen
    assert (device, size, last["action"]) == (0, 1 << 40, "oom")


@pytest.mark.parametrize(
    "settings",
    [
        "backend:cudaMallocAsync",
        "backend:native,expandable_segments:True,max_split_size_mb:128,garbage_collection_threshold:0.6,"
        "roundup_power2_divisions:4,release_lock_on_cudamalloc:True,per_process_memory_fraction:0.5",
    ],
)
def test_settings_and_gpu_tracing_work_in_a_fresh_process(settings):
    if "cudaMallocAsync" in settings and not darn.torch.is_installed():
        pytest.skip("that replaces PyTorch's own allocator with one that has neither")
    program = f"""
import torch, darn
if {darn.torch.is_installed()}:
    darn.torch.install()
import torch.cuda._gpu_trace as trace
torch._C._activate_gpu_trace()
calls = []
trace.register_callback_for_memory_allocation(calls.append)
trace.register_callback_for_memory_deallocation(calls.append)
address = torch.ones(8, device="cuda").data_ptr()
print(calls == [address] * 2, round(torch.cuda.get_per_process_memory_fraction(), 2))
"""
    done = run([sys.executable, "-c", program], env={"PYTORCH_ALLOC_CONF": settings})
    assert output(done) == f"True {0.5 if 'fraction' in settings else 1.0}"


def test_default_stacks_reach_through_the_allocator_into_pytorch_and_the_program():
    program = f"""
import torch, darn
if {darn.torch.is_installed()}:
    darn.torch.install()
torch.cuda.memory._record_memory_history()
def make():
    return torch.empty(8, device="cuda")
kept = make()
names = [frame["name"] for frame in torch.cuda.memory_snapshot()[0]["blocks"][0]["frames"]]
print(any("at::detail::empty_cuda" in name for name in names), "make" in names)
"""
    done = run([sys.executable, "-c", program], env={"TORCH_SYMBOLIZE_MODE": "dladdr"})
    assert output(done) == "True True"
