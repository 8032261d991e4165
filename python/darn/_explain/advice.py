"""Says what would lower the peak most, where the recording shows that."""

import re

from .analysis import Analysis
from .recording import Block
from .words import format_bytes

_LEAST_SHARE = 0.2
_LOSS = re.compile(r"(\w+_)?cross_entropy(_\w+)?|\w*(CausalLM|MaskedLM)Loss|nll_loss")

_LOGITS = (
    "The loss's logits, with the copies and gradients that it makes of them, hold {}. Each has a number for "
    "every token and every word of the vocabulary, or for every sample and every class. Take smaller batches "
    "and accumulate their gradients, or compute the loss in chunks."
)
_OF_KIND = {
    "parameters": "Parameters hold {}. Keep them in a smaller type, quantize those that are frozen, "
    "or shard them.",
    "activations": "Activations hold {}. Take smaller batches, or checkpoint more of the model. Where no "
    "backward pass follows, run under torch.no_grad().",
    "gradients": "Gradients hold {}. Freeze more parameters, or shard them.",
    "optimizer_state": "Optimizer state holds {}. Use an optimizer with less state or with state of 8 bits, "
    "train fewer parameters, or shard the state.",
}
_FOREACH = (
    "Temporaries of the optimizer's step hold {}, because it works on all parameters at once. Give it "
    "fused=True, or foreach=False."
)


def advise(analysis: Analysis) -> list[str]:
    """A paragraph for each cause that holds a fifth of the peak, the largest first."""
    sizes: dict[str | None, int] = {}
    causes: dict[int, str | None] = {}
    for block in analysis.at_peak:
        if id(block.stack) not in causes:
            causes[id(block.stack)] = _cause(block)
        cause = causes[id(block.stack)]
        sizes[cause] = sizes.get(cause, 0) + block.size
    whole = "the peak" if analysis.recording.has_history else "the live memory"
    return [
        cause.format(f"{format_bytes(size)}, which is {size / analysis.peak_live:.0%} of {whole}")
        for cause, size in sorted(sizes.items(), key=lambda each: -each[1])
        if cause and size >= _LEAST_SHARE * analysis.peak_live > 0
    ]


def _cause(block: Block) -> str | None:
    if (stack := block.stack) is None:
        return None
    # A function that is only named like a loss, such as one that also calls the model, is not at the site.
    innermost = [frame for frame in stack.site_frames if frame.path][-1:]
    if any(_LOSS.fullmatch(frame.function) for frame in innermost):
        return _LOGITS
    if stack.observed == "temporaries" and any(f.function.startswith("_multi_tensor_") for f in innermost):
        return _FOREACH
    return _OF_KIND.get(stack.observed)
