"""A trainer and a generation engine take turns on one GPU, as in reinforcement learning.

    darn run colocated_rl.py      # the engine puts its memory to sleep, and keeps its graph
    python colocated_rl.py        # the engine frees its memory, and builds and captures again

It prints the time of each phase and the GPU's memory in use at its end, and then the same as one JSON line.
"""

import argparse
import contextlib
import json
import statistics
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing
from torch import Tensor, nn

import darn

VOCABULARY, WIDTH, HEADS, BATCH, TOKENS, CONTEXT = 32000, 2048, 16, 64, 64, 1024


def tag(name: str) -> contextlib.AbstractContextManager[None]:
    return darn.tag(name) if darn.torch.is_installed() else contextlib.nullcontext()


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor, positions: Tensor, cache: Tensor | None) -> Tensor:
        mixed = (
            self.mix(nn.functional.rms_norm(x, [WIDTH])).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        )
        keys, values = (
            mixed[1:] if cache is None else cache.index_copy_(3, positions, mixed[1:])[..., :TOKENS, :]
        )
        is_later = torch.arange(TOKENS, device=x.device) > positions[:, None]
        scores = (mixed[0] @ keys.mT / keys.shape[-1] ** 0.5).masked_fill(is_later, -torch.inf)
        x = x + self.out((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
        return x + self.down(self.up(nn.functional.rms_norm(x, [WIDTH])).relu())


class Policy(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        torch.manual_seed(1)
        with torch.device("cuda"):
            self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
            self.layers = nn.ModuleList(Layer().bfloat16() for _ in range(layers))
        self.bfloat16()

    def forward(self, tokens: Tensor, positions: Tensor, caches: Tensor | None = None) -> Tensor:
        x = self.embed(tokens)
        for index, layer in enumerate(self.layers):
            x = layer(x, positions, None if caches is None else caches[index])
        return self.head(x)


class Engine:
    def __init__(self, layers: int) -> None:
        self.layers = layers
        self.tokens = torch.zeros(BATCH, TOKENS + 1, dtype=torch.long, device="cuda")
        self.position = torch.zeros(1, dtype=torch.long, device="cuda")
        self.stream = torch.cuda.Stream()
        self.build()

    def build(self) -> None:
        with tag("engine"):
            self.policy = Policy(self.layers)
            shape = self.layers, 2, BATCH, HEADS, CONTEXT, WIDTH // HEADS
            self.caches = torch.zeros(shape, dtype=torch.bfloat16, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):  # outside the tag, since it makes cuBLAS's workspace
            self.position.zero_()
            self.step()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=self.stream), tag("engine"):
            self.step()

    @torch.no_grad()
    def step(self) -> None:
        logits = self.policy(self.tokens.index_select(1, self.position), self.position, self.caches)
        self.tokens.index_copy_(1, self.position.add_(1), logits.argmax(-1))

    def generate(self) -> list[list[int]]:
        self.tokens[:, 0] = torch.arange(BATCH)
        self.position.zero_()
        for _ in range(TOKENS):
            self.graph.replay()
        return self.tokens.tolist()

    def sleep(self) -> None:
        if darn.torch.is_installed():
            darn.sleep("engine", keep=False)
        else:
            del self.policy, self.caches, self.graph
        torch.cuda.empty_cache()

    def wake(self) -> None:
        if darn.torch.is_installed():
            darn.wake("engine")
            self.caches.zero_()
        else:
            self.build()

    def load(self, weights: dict[str, Tensor]) -> None:
        self.policy.load_state_dict(weights)


def serve(trainer: Connection, layers: int) -> None:
    engine = Engine(layers)
    for name, *arguments in iter(trainer.recv, None):
        answer = getattr(engine, name)(*arguments)
        arguments.clear()  # lets go of the trainer's tensors
        torch.cuda.synchronize()
        trainer.send(answer)


def train(policy: Policy, optimizer: torch.optim.Optimizer, rollouts: list[list[int]]) -> None:
    """One step of REINFORCE, which rewards even tokens."""
    tokens = torch.tensor(rollouts, device="cuda")
    logits = policy(tokens[:, :-1], torch.arange(TOKENS, device="cuda"))
    losses = nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), tokens[:, 1:].flatten(), reduction="none"
    )
    (losses * (0.5 - tokens[:, 1:].flatten() % 2)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    del logits, losses
    torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    context = torch.multiprocessing.get_context("spawn")
    engine, other_end = context.Pipe()
    context.Process(target=serve, args=(other_end, options.layers)).start()
    other_end.close()
    policy = Policy(options.layers)
    optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-4, fused=True)
    seen: dict[str, list[tuple[float, float]]] = {}

    def ask(*request: object) -> list[list[int]]:
        engine.send(request)
        return engine.recv()

    @contextlib.contextmanager
    def phase(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        seen.setdefault(name, []).append(((time.perf_counter() - start) * 1e3, (total - free) / 2**20))

    for _ in range(options.rounds):
        with phase("generate"):
            rollouts = ask("generate")
        with phase("sleep"):
            ask("sleep")
        with phase("train"):
            train(policy, optimizer, rollouts)
        with phase("wake"):
            ask("wake")
        with phase("send weights"):
            ask("load", policy.state_dict())
    engine.send(None)

    figures = {"check": sum(map(sum, rollouts)), "trainer_peak_mib": torch.cuda.max_memory_reserved() >> 20}
    for name, rounds in seen.items():
        ms, mib = (round(statistics.median(values)) for values in zip(*rounds[1:] or rounds, strict=True))
        print(f"{name:14}{ms:6,} ms {mib:8,} MiB")
        figures |= {f"{name}, ms": ms, f"in use after {name}, MiB": mib}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
