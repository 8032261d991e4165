"""Trains on a card that is too small for some steps, and prints one JSON line.

    python -m workloads.oversized trainer     one batch in ten needs 10% more than is available
    python -m workloads.oversized sweep       every step needs 1.02 to 1.5 times that; only under darn

Each first runs on the free card, to learn the peak and the usual times. Ballast from the driver then takes
the rest of the card.
"""

import contextlib
import ctypes
import gc
import json
import os
import statistics
import sys
import tempfile
import time

import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

import darn
from workloads.jobs import VOCABULARY, llama, tokens

FACTORS = (1.02, 1.05, 1.1, 1.25, 1.5)
STEPS, ROWS, USUAL_LENGTH, LONG_LENGTH = 40, 4, 1400, 2048
Figures = dict[str, object]


def leave_only(available: float) -> None:
    """Takes from the driver all but `available` bytes of what the allocator holds or could get."""
    gc.collect()
    torch.cuda.empty_cache()
    excess = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - int(available)
    if ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(excess)):
        sys.exit("the driver has refused the ballast")


def now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: object, **__: object) -> None:
        self.seconds.append(-now())

    def on_step_end(self, *_: object, **__: object) -> None:
        self.seconds[-1] += now()


def is_long(step: int) -> bool:
    return step % 10 == 4


def train() -> tuple[list[float], list[float]]:
    """Returns the loss and the time of each step."""
    torch.manual_seed(1)
    lengths = [LONG_LENGTH if is_long(step) else USUAL_LENGTH for step in range(STEPS)]
    batches = iter([torch.randint(VOCABULARY, (ROWS, length)) for length in lengths])
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "logging_steps": 1}
        trainer = Trainer(
            llama(12),
            TrainingArguments(folder, num_train_epochs=1, per_device_train_batch_size=1, **quiet),
            data_collator=lambda _: dict.fromkeys(("input_ids", "labels"), next(batches)),
            train_dataset=[{}] * STEPS,
            callbacks=[stopwatch := Stopwatch()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], stopwatch.seconds


def trainer() -> Figures:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    losses, seconds = train()
    peak = torch.cuda.max_memory_allocated()
    leave_only(peak / 1.1)
    if darn.torch.is_installed():
        darn.configure("overflow:16GiB")
    figures: Figures = {"live peak, MiB": peak >> 20}
    try:
        tight_losses, tight_seconds = train()
    except torch.OutOfMemoryError:
        return figures | {"the job finishes": False}

    def slowdown(steps: list[int]) -> float:
        return round(statistics.median(tight_seconds[step] / seconds[step] for step in steps), 3)

    first, *later = filter(is_long, range(STEPS))
    return figures | {
        "the job finishes": True,
        "every loss equals that on the free card": len(losses) == STEPS and tight_losses == losses,
        "the first long step, times as long as on the free card": slowdown([first]),
        "later long steps, times as long": slowdown(later),
        "the other steps after the first long one, times as long": slowdown(
            [step for step in range(first, STEPS) if not is_long(step)]
        ),
        "peak overflow, MiB": darn.stats()["peak_overflow_bytes"] >> 20,
    }


def sweep() -> Figures:
    model = llama(12)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    batch = tokens(ROWS, LONG_LENGTH)

    def step(saving: contextlib.AbstractContextManager[object]) -> float:
        start = now()
        with saving:
            loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return now() - start

    def milliseconds(on_cpu: bool = False) -> float:
        """The first step makes the host's pages, so it does not count."""
        saving = torch.autograd.graph.save_on_cpu(pin_memory=True) if on_cpu else contextlib.nullcontext()
        return 1e3 * min([step(saving) for _ in range(3)][1:])

    figures: Figures = {"free": milliseconds()}
    peak = torch.cuda.max_memory_allocated()
    for factor in FACTORS:
        leave_only(peak / factor)
        darn.configure("overflow:16GiB")
        figures[f"overflow {factor}"] = milliseconds()
        figures[f"held {factor}"] = darn.stats()["overflow_bytes"] >> 20
        darn.configure("overflow:off")
        figures[f"save_on_cpu {factor}"] = milliseconds(on_cpu=True)
    return figures


if __name__ == "__main__":
    torch.backends.cuda.enable_cudnn_sdp(False)
    print(json.dumps({"trainer": trainer, "sweep": sweep}[sys.argv[1]]()))
