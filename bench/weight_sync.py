"""Sends a model's weights to a second process, one tensor at a time, and prints one JSON line."""

import json
import time
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing
from torch.multiprocessing.reductions import reduce_tensor

MIB = 1 << 20


def receive(sender: Connection) -> None:
    torch.zeros(1, device="cuda").item()
    for shared in iter(sender.recv, None):
        start = time.perf_counter()
        for rebuild, arguments in shared:
            rebuild(*arguments)[-1].item()
        sender.send((time.perf_counter() - start) * 1e3)


def main() -> None:
    context = torch.multiprocessing.get_context("spawn")
    receiver, other_end = context.Pipe()
    context.Process(target=receive, args=(other_end,)).start()
    other_end.close()

    def send(*sizes: int) -> list[float]:
        tensors = [torch.ones(size, dtype=torch.uint8, device="cuda") for size in sizes]
        times = []
        for _ in range(4):
            torch.cuda.synchronize()
            receiver.send(list(map(reduce_tensor, tensors)))
            times.append(round(receiver.recv(), 1))
        return times

    layer = [size * MIB for size in (32, 8, 8, 32, 112, 112, 112)] + [16 << 10] * 2
    figures: dict[str, float] = {}
    for name, (first, *later) in (
        ("288 tensors of 13 GiB", send(*layer * 32)),
        ("one of 2 GiB", send(2048 * MIB)),
    ):
        figures |= {f"{name}, the first time, ms": first, f"{name}, again, ms": sorted(later)[1]}
    receiver.send(None)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
