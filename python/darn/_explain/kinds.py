"""The kinds of memory, and how they are inferred from the frames of a stack.

A stack shows in which phase of a job a block was made, but not whether it outlives that phase. So each
inferred kind covers a phase's results together with its temporaries. attribution.py tells those apart.
"""

import re

OTHER = "other"
OBSERVED = {
    "parameters": "parameters and buffers",
    "activations": "activations",
    "gradients": "gradients of parameters",
    "optimizer_state": "optimizer state",
    "temporaries": "temporaries of operators, backward passes and optimizer steps",
    OTHER: "none of these kinds: inputs, caches, and all that outlives a step",
}

UNKNOWN = "unknown"
INFERRED = {
    "parameters": "parameters and buffers",
    "forward": "activations, and all else that forward passes made",
    "backward": "gradients, and temporaries of backward passes",
    "optimizer": "optimizer state, and temporaries of its steps",
    UNKNOWN: "not known from the stacks",
}

# Each is matched against "FILE FUNCTION", and the first match counts.
_RULES = [
    # FSDP gathers parameters inside both passes, and an optimizer's closure runs both passes inside its step.
    (UNKNOWN, r"(^|/)(torch/distributed/(?!optim/)|torch/nn/parallel/|deepspeed/)|[ _]closure$"),
    ("parameters", r"(^|/)torch/nn/modules/\w+\.py (_apply|__init__)$|/transformers/\S+ from_pretrained$"),
    ("optimizer", r"(^|/)torch/optim/"),
    (
        "backward",
        r" torch::autograd::Engine::|(^|/)torch/autograd/\w+\.py (_engine_run_backward|backward|grad)$",
    ),
    ("forward", r"(^|/)torch/nn/modules/module\.py _call_impl$|\.py forward$"),
]


def kind_of_frame(filename: str, function: str) -> str | None:
    """None if the frame says nothing. The innermost frame that says something decides for its stack."""
    return next((kind for kind, pattern in _RULES if re.search(pattern, f"{filename} {function}")), None)
