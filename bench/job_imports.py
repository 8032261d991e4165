"""Imports what the jobs import late, so that a server.py can do it once."""

import importlib
from unittest import mock

# torch_geometric reads torch's build description, which would start CUDA.
with mock.patch("torch.__config__.show", return_value=""):
    for module in ("torch._dynamo", "peft", "torch_geometric.nn"):
        importlib.import_module(module)
    for model in ("llama", "mixtral"):
        importlib.import_module(f"transformers.models.{model}.modeling_{model}")
