"""Gives each block of a journal its module and its kind, from what `darn run --report` saw in the job.

A block gets a first kind from how it was made. These lines of the journal can then overrule that:

    parameters ADDRESS ...                 then a tab and the name of their module, which is running
    gradient ADDRESS                       autograd is about to keep this as a gradient, or to add it to one
    stepped PARAMETER GRADIENT STATE ...   an optimizer has stepped this parameter
    scratch DEVICE                         the block that was just freed was an operator's scratch space

A request's label is "+" if autograd has recorded its operator or else "-", and then the name of its module.
"""

import functools
import itertools
import re

from .kinds import OTHER
from .recording import Recording
from .stacks import Frame, Stack
from .words import printable

# Code that is known to allocate one kind. Each pattern is matched against "FILE FUNCTION".
_MAKERS = {
    "parameters": r"^torch/distributed/(fsdp/\S+|utils\.py) _?alloc_storage$| set_module_tensor_to_device$",
    "gradients": r"^ autograd: AccumulateGrad$|^torch/nn/parallel/\S+ (_ddp_init_helper|_pre_forward)$",
    "optimizer_state": r"^torch/optim/\S+ (_init_group|load_state_dict)$",
    "temporaries": r"^torch/(optim/adam\.py _\w+_adam$|nn/utils/clip_grad|distributed/\S+/_fsdp_collectives)",
}
_OF_PHASE = {
    "parameters": "parameters",
    "forward": "activations",
    "backward": "temporaries",
    "optimizer": "temporaries",
}
_OF_ONE_STEP = ("activations", "temporaries")


class Attribution:
    """Follows a recording while it is read. `live` has the index of each live block, by address."""

    def __init__(self, recording: Recording, live: dict[int, int]) -> None:
        self._recording, self._blocks, self._live = recording, recording.blocks, live
        self._stacks: dict[str, Stack | None] = {}
        self._labels: dict[str, str] = {}
        self._variants: dict[tuple[int, str, str], Stack] = {}
        self._owners: dict[int, str] = {}  # of the blocks that are known to hold parameters
        self._first_parameter: str | None = None
        self._blocks_of_earlier_steps = 0
        self.stack = functools.cache(self._labelled)

    def add_stack(self, number: str, stack: Stack | None) -> None:
        self._stacks[number] = stack

    def read(self, word: str, fields: list[str]) -> None:
        if word == "label":
            number, label = fields[0].split("\t", 1)
            self._labels[number] = label
            self._recording.is_attributed = True
        elif word == "scratch":
            self._mark(~self._recording.events[-1], "temporaries")
        elif word == "gradient":
            self._mark(self._live.get(int(fields[0])), "gradients")
        elif word == "parameters":
            addresses, module = fields[0].split("\t", 1)
            for address in addresses.split():
                self._own(self._live.get(int(address)), printable(module))
        elif word == "stepped":
            self._step(*fields)

    def finish(self) -> None:
        """Until an optimizer has finished a step, its state cannot be told from its temporaries."""
        if self._recording.is_attributed and self._first_parameter is None:
            for index, block in enumerate(self._blocks):
                if block.stack and block.stack.kind == "optimizer" and not _made_as(block.stack):
                    self._mark(index, OTHER)
        del self.stack  # it refers back to this object

    def _labelled(self, number: str, label_number: str | None = None) -> Stack | None:
        stack = self._stacks.get(number)
        if stack is None or label_number is None:
            return stack
        label = self._labels[label_number]
        kind = _made_as(stack) or _OF_PHASE.get(stack.kind, "activations" if label[0] == "+" else OTHER)
        return self._variant(stack, kind, printable(label[1:]))

    def _variant(self, stack: Stack, kind: str, module: str) -> Stack:
        """Blocks share these, so that a kind and a module cost a block no memory."""
        key = id(stack.frames), kind, module
        if key not in self._variants:
            self._variants[key] = stack._replace(observed=kind, module=module)
        return self._variants[key]

    def _mark(self, index: int | None, kind: str, module: str = "") -> None:
        if index is None or (stack := self._blocks[index].stack) is None:
            return
        if (variant := self._variant(stack, kind, module or stack.module)) is not stack:
            self._blocks[index] = self._blocks[index]._replace(stack=variant)

    def _own(self, index: int | None, module: str) -> None:
        """Parameters that share a block, as FSDP's may, belong to the module that has them all."""
        if index is None:
            return
        if (earlier := self._owners.get(index, module)) != module:
            pairs = zip(*(name.partition(" (")[0].split(".") for name in (earlier, module)), strict=False)
            module = (
                ".".join(part for part, _ in itertools.takewhile(lambda p: p[0] == p[1], pairs)) or module
            )
        self._owners[index] = module
        self._mark(index, "parameters", module)

    def _step(self, parameter: str, gradient: str, *state: str) -> None:
        if (index := self._live.get(int(parameter))) is None:
            return
        self._mark(index, "parameters")
        module = stack.module if (stack := self._blocks[index].stack) else ""
        self._mark(self._live.get(int(gradient)), "gradients", module)
        for address in state:
            self._mark(self._live.get(int(address)), "optimizer_state", module)

        # A job may have several optimizers, so a whole step has passed only when one parameter recurs.
        self._first_parameter = self._first_parameter or parameter
        if parameter == self._first_parameter:
            for kept in self._live.values():
                stack = self._blocks[kept].stack
                if kept < self._blocks_of_earlier_steps and stack and stack.observed in _OF_ONE_STEP:
                    self._mark(kept, OTHER)
            self._blocks_of_earlier_steps = len(self._blocks)


def _made_as(stack: Stack) -> str | None:
    """Only the frames inside the innermost call of a module or of an autograd node count."""
    for frame in reversed(stack.frames):
        if kind := _kind_of_maker(frame):
            return kind
        if frame.is_node or frame.function == "_call_impl":
            break
    return None


@functools.cache
def _kind_of_maker(frame: Frame) -> str | None:
    place = f"{frame.path} {frame.function}"
    return next((kind for kind, pattern in _MAKERS.items() if re.search(pattern, place)), None)
