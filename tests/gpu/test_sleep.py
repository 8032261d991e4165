import time

import pytest

import darn

MIB, GIB = 1 << 20, 1 << 30
pytestmark = pytest.mark.darn_only


def test_a_model_with_graphs_lends_its_memory_and_replays_to_the_same_outputs(torch, buffer):
    stream, graphs = torch.cuda.Stream(), []
    with torch.cuda.stream(stream), torch.no_grad(), darn.tag("model"):
        layers = [torch.nn.Linear(8192, 8192, device="cuda") for _ in range(8)]
        model = torch.nn.Sequential(*layers)
        for rows in (8, 4096):
            inputs, graph = torch.randn(rows, 8192, device="cuda"), torch.cuda.CUDAGraph()
            model(inputs)
            with torch.cuda.graph(graph, stream=stream):
                graphs.append((graph, inputs, model(inputs)))

    def replay():
        for graph, _, outputs in graphs:
            outputs.zero_()
            graph.replay()
        return [outputs.cpu() for _, _, outputs in graphs]

    torch.cuda.synchronize()
    expected, neighbour = replay(), buffer(MIB).fill_(7)
    torch.cuda.empty_cache()
    tagged, free = torch.cuda.memory_reserved() - 2 * MIB, torch.cuda.mem_get_info()[0]
    darn.sleep("model")
    lent = torch.cuda.mem_get_info()[0] - free
    print(f"lent {lent / tagged:.4f} of {tagged >> 20} MiB")
    assert lent >= 0.98 * tagged > 2 * GIB

    borrower = buffer(free + lent - GIB).fill_(255)
    with pytest.raises(darn.OutOfMemoryError):
        darn.wake("model")
    del borrower
    darn.wake("model")
    assert all(map(torch.equal, replay(), expected))
    assert neighbour.cpu().eq(7).all()


def test_waking_with_contents_takes_little_longer_than_the_copy(torch, buffer):
    def seconds(action):
        torch.cuda.synchronize()
        start = time.perf_counter()
        action()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    with darn.tag("weights"):
        weights = [buffer(160 * MIB).fill_(i) for i in range(64)]
    target, pinned = buffer(10 * GIB), torch.empty(10 * GIB, dtype=torch.uint8, pin_memory=True)
    copies, wakes = [], []
    for _ in range(3):
        copies.append(seconds(lambda: target.copy_(pinned)))
        darn.sleep("weights")
        in_driver = darn.stats()["driver_ns"]
        wakes.append(seconds(lambda: darn.wake("weights")))
        print(f"{(darn.stats()['driver_ns'] - in_driver) / 1e6:.0f} ms of a wake went into mapping")
    print(f"copies {copies}, wakes {wakes}")
    assert all(weight.eq(i).all() for i, weight in enumerate(weights))
    assert sorted(wakes)[1] <= 1.25 * sorted(copies)[1]


def test_headroom_stays_free(torch, buffer):
    darn.configure("headroom:4GiB")
    try:
        kept = []
        with pytest.raises(torch.OutOfMemoryError, match="headroom"):
            kept.extend(buffer(GIB) for _ in range(1000))
        assert 4 * GIB - 16 * MIB <= torch.cuda.mem_get_info()[0] < 5 * GIB + 16 * MIB
    finally:
        darn.configure("headroom:0")
