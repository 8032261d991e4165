"""Reads the memory timeline that PyTorch's profiler exports."""

import json

# The profiler's columns, by darn's kinds. It keeps the other results of a backward pass apart from the
# temporaries of single operators, and has a column for inputs and another for all that it cannot place.
_COLUMNS = {
    "parameters": [1],
    "optimizer_state": [2],
    "temporaries": [4, 7],
    "activations": [5],
    "gradients": [6],
}


def kinds_at_peak(timeline):
    fullest = max(json.loads(timeline.read_text())[1], key=sum)
    return {kind: sum(fullest[column] for column in columns) for kind, columns in _COLUMNS.items()}
