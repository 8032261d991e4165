"""The environment of the jobs in tests/gpu/ecosystem."""

import os
from pathlib import Path


def environment(folder, rank):
    """This process may itself run under darn, so whatever darn passes on to children is taken out."""
    dropped = ["DARN", "NCCL_GRAPH_REGISTER", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "RANK"]
    paths = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {
        **{name: value for name, value in os.environ.items() if name not in dropped},
        **({} if rank is None else {"RANK": str(rank)}),
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path.parts[-2:] != ("darn", "_boot")),
        "PYTHONHASHSEED": "0",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "4",
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
    }
