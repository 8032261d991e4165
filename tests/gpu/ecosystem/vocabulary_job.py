"""Tunes a LoRA adapter with Hugging Face's Trainer, on a model whose vocabulary makes its logits large.

It prints the median time of a step. With `profile` after the scratch folder, it also leaves there the memory
timeline of PyTorch's profiler for its second step. Without a GPU, it runs with fewer tokens.
"""

import itertools
import statistics
import sys
import time

import torch
from common import FOLDER, digest, report
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

PROFILES = "profile" in sys.argv[2:]
DEVICE, WIDTH, TOKENS, STEPS = ("cuda:0", 512, 512, 20) if torch.cuda.is_available() else ("cpu", 64, 32, 3)
WORDS = 128_256


class Watch(TrainerCallback):
    def __init__(self):
        self.ends = []
        self.profiler = torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU],
            profile_memory=True,
            record_shapes=True,
            with_stack=True,
        )

    def on_step_end(self, args, state, control, **_):
        torch.get_device_module(DEVICE).synchronize()
        self.ends.append(time.perf_counter())
        if PROFILES and state.global_step == 1:
            self.profiler.start()
        if PROFILES and state.global_step == 2:
            self.profiler.stop()


sizes = {"vocab_size": WORDS, "hidden_size": WIDTH, "intermediate_size": 3 * WIDTH, "num_attention_heads": 8}
with torch.device(DEVICE):
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=4, use_cache=False, **sizes))
model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", r=32))
# If the model makes the positions itself, the profiler takes them and the embeddings for parameters, and then
# finds no kind for any activation.
rows = [
    {"input_ids": row, "labels": row, "position_ids": torch.arange(TOKENS)}
    for row in torch.randint(WORDS, (4 * STEPS, TOKENS))
]
arguments = TrainingArguments(
    output_dir=str(FOLDER),
    max_steps=STEPS,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    bf16=DEVICE != "cpu",
    dataloader_num_workers=2 * (DEVICE != "cpu"),
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
watch = Watch()
loss = Trainer(model, arguments, train_dataset=rows, callbacks=[watch]).train().training_loss
if PROFILES:
    watch.profiler.export_memory_timeline(str(FOLDER / "timeline.json"), DEVICE)
seconds = statistics.median(last - first for first, last in itertools.pairwise(watch.ends))
print(f"a step takes {seconds * 1000:.1f} ms")
report(loss=loss, weights=digest(each for each in model.parameters() if each.requires_grad))
