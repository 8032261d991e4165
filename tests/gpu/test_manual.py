import importlib.util

import pytest

from manual import examples, needs_gpu
from processes import darn, output

PRELUDE = """
import darn, torch
def train():
    return torch.ones(1000, device="cuda")
"""


@pytest.mark.darn_only
@pytest.mark.parametrize("program", [block for block in examples("python") if needs_gpu(block)])
def test_a_program_of_the_manual_runs(program, tmp_path):
    if "jax." in program:
        if not importlib.util.find_spec("jax"):
            pytest.skip("needs jax")
        program = f"import jax.dlpack\n{program}"
    no_grab = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    output(darn("run", "-c", PRELUDE + program, cwd=tmp_path, env=no_grab))
