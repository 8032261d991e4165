"""Imports modules once, then runs each command that it is sent in a forked child.

    python server.py MODULE ...

A command is a JSON list of a script and its arguments, on one line. The server ends each child's output with
a line of its own. No module may start CUDA, which does not survive a fork.
"""

import importlib
import json
import os
import runpy
import sys
import traceback
import warnings


def run(command: list[str]) -> None:
    """Also reports the GPU memory that the driver says is in use."""
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
    if os.environ.get("DARN_CONFIG", "").endswith("check:on"):
        sys.modules["darn"].verify()  # the child skips the check at exit
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        free, total = torch.cuda.mem_get_info()
        used, reserved = (total - free) >> 20, torch.cuda.memory_reserved() >> 20
        print(json.dumps({"driver_mib": used, "outside_mib": used - reserved}))


def main() -> None:
    for module in sys.argv[1:]:
        importlib.import_module(module)
    warnings.filterwarnings("ignore", ".*use of fork")  # the other threads are idle pools
    print("ended 0", flush=True)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                run(json.loads(line))
                sys.stdout.flush()
                os._exit(0)  # tearing torch down takes longer than most jobs
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        print("\nended", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
