"""New virtual environments with darn and torch in them."""

import importlib.util
import os
import sys
from pathlib import Path

from processes import output, run

BACKEND = "import torch; print(torch.cuda.get_allocator_backend())"
RELEASES = [None, *os.environ.get("DARN_TEST_TORCH", "").split()]  # None is the torch installed here


def create(folder, darn, torch=None, env=None):
    """Returns its folder of scripts. Unless `torch` names a release, it sees the torch installed here."""
    output(run([sys.executable, "-m", "venv", folder]))
    wanted = [darn, *([f"torch=={torch}", "numpy"] if torch else [])]
    output(run([folder / "bin/pip", "install", *wanted], cwd=folder, env=env, timeout=1800))
    if torch is None and (spec := importlib.util.find_spec("torch")):
        next(folder.glob("lib/*/site-packages")).joinpath("torch.pth").write_text(
            str(Path(spec.origin).parents[1])
        )
    return folder / "bin"
