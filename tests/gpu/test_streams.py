import ctypes
import threading

import pytest

MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def driver(torch):
    torch.zeros(1, device="cuda")  # makes the context current
    return ctypes.CDLL("libcuda.so.1")


@pytest.fixture
def new_external_stream(torch, driver):
    def create():
        handle, non_blocking = ctypes.c_void_p(), 1
        assert driver.cuStreamCreate(ctypes.byref(handle), non_blocking) == 0
        return handle, torch.cuda.ExternalStream(handle.value)

    return create


@pytest.fixture(autouse=True)
def _kernels_loaded(torch, buffer):
    """Loading a kernel waits for the device, which would hide the races that these tests stage."""
    buffer(64 * MIB).fill_(1).clone().max().item()
    torch.cuda._sleep(1)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def test_a_recorded_block_is_reused_only_after_its_use(torch, buffer, stall):
    side, source = torch.cuda.Stream(), buffer(64 * MIB).fill_(1)
    address = source.data_ptr()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        stall()
        copy = source.clone()
    source.record_stream(side)
    del source
    other = buffer(64 * MIB).fill_(2)
    assert other.data_ptr() != address
    side.synchronize()
    assert buffer(64 * MIB).data_ptr() == address
    assert copy.max().item() == 1


def test_a_use_that_syncs_back_late_is_safe_from_third_streams(torch, buffer, stall):
    reader, third = torch.cuda.Stream(), torch.cuda.Stream()
    source, copy = buffer(256 * MIB).fill_(1), buffer(256 * MIB)
    torch.cuda.synchronize()
    with torch.cuda.stream(reader):
        stall()
        copy.copy_(source)
    del source
    with torch.cuda.stream(third):
        buffer(256 * MIB).fill_(2)
    assert not reader.query(), "the race was not staged"
    torch.cuda.current_stream().wait_stream(reader)
    assert copy.max().item() == 1


def test_a_full_device_waits_for_a_pending_block(torch, buffer, stall):
    torch.cuda.set_per_process_memory_fraction(1.5 * GIB / torch.cuda.mem_get_info()[1])
    side, block = torch.cuda.Stream(), buffer(GIB)
    with torch.cuda.stream(side):
        stall()
    block.record_stream(side)
    del block
    buffer(GIB)
    assert side.query()


def test_emptying_the_cache_waits_for_queued_kernels(torch, buffer, stall):
    source, copy = buffer(256 * MIB).fill_(3), buffer(256 * MIB)
    stall()
    copy.copy_(source)
    del source
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 256 * MIB
    assert copy.max().item() == 3


def test_threads_on_their_own_streams_keep_their_data(torch):
    wrong = []

    def work(stamp):
        with torch.cuda.stream(torch.cuda.Stream()):
            count = torch.zeros((), dtype=torch.int64, device="cuda")
            for step in range(300):
                block = torch.full(
                    ((step * 7919 + stamp) % 40 * MIB + 1,), stamp, dtype=torch.uint8, device="cuda"
                )
                count += (block != stamp).any()
            wrong.append(count.item())

    threads = [threading.Thread(target=work, args=(stamp,)) for stamp in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [0] * 8


@pytest.mark.darn_only
def test_idle_memory_passes_between_streams(torch, buffer):
    for _ in range(8):
        with torch.cuda.stream(torch.cuda.Stream()):
            buffer(GIB).fill_(1)
        torch.cuda.synchronize()
    assert torch.cuda.max_memory_reserved() == GIB


@pytest.mark.darn_only
def test_an_external_stream_may_die_before_the_free(torch, buffer, stall, driver, new_external_stream):
    handle, external = new_external_stream()
    source, copy = buffer(64 * MIB).fill_(1), buffer(64 * MIB)
    torch.cuda.synchronize()
    with torch.cuda.stream(external):
        stall()
        copy.copy_(source)
    source.record_stream(external)
    assert driver.cuStreamDestroy_v2(handle) == 0
    del source
    buffer(64 * MIB).fill_(2)
    torch.cuda.synchronize()
    assert copy.max().item() == 1


@pytest.mark.darn_only
@pytest.mark.parametrize("external", [False, True])
def test_a_capture_that_nobody_announced_survives(torch, buffer, driver, new_external_stream, external):
    stream = new_external_stream()[1] if external else torch.cuda.Stream()
    handle, graph, global_mode = ctypes.c_void_p(stream.cuda_stream), ctypes.c_void_p(), 0
    buffer(GIB)  # idle memory that another stream would take behind a fence
    assert driver.cuStreamBeginCapture_v2(handle, global_mode) == 0
    with torch.cuda.stream(stream):
        kept = buffer(256 * MIB).fill_(1)
    with torch.cuda.stream(torch.cuda.Stream()):
        buffer(GIB)
    torch.cuda.empty_cache()
    assert driver.cuStreamEndCapture(handle, ctypes.byref(graph)) == 0
    assert driver.cuGraphDestroy(graph) == 0
    del kept
    if external:
        assert ctypes.CDLL("libdarn.so.1").darn_retire_stream(0, handle) == 0
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
