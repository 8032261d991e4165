"""Sends tensors to a process that has never allocated, and prints what happened."""

import os
import sys

import torch
import torch.multiprocessing as mp

import darn

MIB = 1 << 20


def receive(inbox, outbox):
    for _ in iter(inbox.get, None):
        try:
            tensors = inbox.get()
        except RuntimeError as error:
            outbox.put(f"refused: {str(error).splitlines()[0]}")
            continue
        sums = [int(tensor.add_(1).max()) for tensor in tensors]
        del tensors
        outbox.put(sorted(set(sums)))


def main():
    if sys.argv[1] == "plain-receiver":
        os.environ["DARN"] = "0"
    context = mp.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    receiver = context.Process(target=receive, args=(inbox, outbox))
    receiver.start()

    def ones(size):
        return torch.ones(size, dtype=torch.uint8, device="cuda")

    def send(tensors):
        inbox.put(True)
        inbox.put(tensors)
        reply = outbox.get(timeout=60)
        print(
            reply if isinstance(reply, str) else (reply, sorted({int(t.min()) for t in tensors})), flush=True
        )

    blocks = [ones(100 * MIB) for _ in range(6)]
    del blocks[::2]
    send([ones(300 * MIB), blocks[0]])  # under darn, the first is stitched
    if sys.argv[1] != "plain-receiver":
        send([ones(1000) for _ in range(1500)])
    pool = darn.torch.plain_pool()
    with torch.cuda.use_mem_pool(pool):
        plain = [ones(MIB), ones(1000)]
    send(plain)
    inbox.put(None)
    receiver.join()


if __name__ == "__main__":
    main()
