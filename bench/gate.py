"""Runs a script when told to, then reports the GPU memory that the driver says is in use.

    python gate.py MODULE,MODULE SCRIPT ARGS...

It imports the modules and prints "ready" first. Many processes can so do their slow imports side by side,
and then have the GPU to themselves in turn.
"""

import importlib
import json
import os
import runpy
import sys

import torch


def main() -> None:
    modules, *sys.argv = sys.argv[1:]
    for module in filter(None, modules.split(",")):
        importlib.import_module(module)
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    runpy.run_path(sys.argv[0], run_name="__main__")
    free, total = torch.cuda.mem_get_info()
    used, reserved = (total - free) >> 20, torch.cuda.memory_reserved() >> 20
    print(json.dumps({"driver_mib": used, "outside_mib": used - reserved}), flush=True)
    os._exit(0)  # tearing torch down takes longer than most jobs


if __name__ == "__main__":
    main()
