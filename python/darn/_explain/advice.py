"""Says what would lower the peak most, where the recording shows that."""

import collections
import re

from .analysis import Analysis
from .growth import Growth
from .stacks import Stack
from .words import format_bytes

_LEAST_SHARE = 0.2
_LOSS = re.compile(r"(\w+_)?cross_entropy(_\w+)?|\w*(CausalLM|MaskedLM)Loss|nll_loss")
_LOSS_NODE = re.compile(r"autograd: (NllLoss(2D)?|LogSoftmax)Backward0")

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
_LEAK = (
    "A likely leak holds {}: the memory of {site} grew in most steps. Find the list, cache or running total "
    "that keeps those tensors, and keep their .item() or a copy on the CPU instead."
)
_FOREACH = (
    "Temporaries of the optimizer's step hold {}, because it works on all parameters at once. Give it "
    "fused=True, or foreach=False."
)


def advise(analysis: Analysis) -> list[str]:
    """A paragraph for each cause that holds a fifth of the peak, the largest first."""
    stacks = {id(block.stack): block.stack for block in analysis.at_peak if block.stack}
    has_loss = any(map(_is_loss, stacks.values()))
    leak = _leaking_site(analysis.growth)
    causes = {key: _LEAK if stack.site == leak else _cause(stack, has_loss) for key, stack in stacks.items()}
    sizes: collections.Counter[str | None] = collections.Counter()
    for block in analysis.at_peak:
        sizes[causes.get(id(block.stack))] += block.size
    whole = "the peak" if analysis.recording.has_history else "the live memory"
    return [
        cause.format(f"{format_bytes(size)}, which is {size / analysis.peak_live:.0%} of {whole}", site=leak)
        for cause, size in sizes.most_common()
        if cause and size >= _LEAST_SHARE * analysis.peak_live > 0
    ]


def _leaking_site(growth: Growth | None) -> str | None:
    if growth is None or not growth.sites:
        return None
    first = growth.sites[0]
    return first.site if first.steps > max(growth.steps // 2, 2) else None


def _cause(stack: Stack, has_loss: bool) -> str | None:
    # A snapshot has no forward frames for the loss's gradients, so they are known only by their nodes.
    if _is_loss(stack) or (has_loss and _LOSS_NODE.fullmatch(stack.site)):
        return _LOGITS
    if stack.observed == "temporaries" and _function(stack).startswith("_multi_tensor_"):
        return _FOREACH
    return _OF_KIND.get(stack.observed)


def _is_loss(stack: Stack) -> bool:
    """Only the innermost function counts, since one further out may also call the whole model."""
    return bool(_LOSS.fullmatch(_function(stack)))


def _function(stack: Stack) -> str:
    return next((frame.function for frame in reversed(stack.site_frames) if frame.path), "")
