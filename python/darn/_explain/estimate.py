"""Estimates what PyTorch's allocator would have reserved for a job that ran under darn."""

import itertools

from .models import Default, Usage
from .recording import Recording


def under_pytorch(recording: Recording) -> Usage | None:
    """In its default mode. None unless the recording says how much room the card had, as a journal does."""
    if recording.room is None:
        return None
    model, blocks = Default(recording.room), recording.blocks
    for first, last in itertools.pairwise([0, *recording.trims, len(recording.events)]):
        model.trim()
        usage = model.replay(
            ("f", ~event, 0, 0) if event < 0 else ("a", event, blocks[event].stream, blocks[event].size)
            for event in recording.events[first:last]
        )
        if usage.out_of_memory:
            break
    return usage
