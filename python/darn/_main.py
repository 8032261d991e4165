"""The entry point of the `darn` command."""

import itertools
import sys

from ._errors import DarnError

_RUN_FLAGS = ("--check", "--quiet")


def main() -> None:
    try:
        try:
            _dispatch(sys.argv[1:])
        finally:
            print(end="", flush=True)
    except DarnError as error:
        sys.exit(f"darn: {error}")
    except OSError as error:
        sys.stdout = None  # or Python would report it again, as it flushes
        sys.exit(f"darn: {error}")


def _dispatch(arguments: list[str]) -> None:
    """Starts a plain `darn run` itself, because importing the parser would delay every job."""
    if arguments[:1] == ["run"]:
        flags = list(itertools.takewhile(_RUN_FLAGS.__contains__, arguments[1:]))
        program = arguments[1 + len(flags) :]
        if program and not program[0].startswith("--"):
            from . import _launch

            _launch.launch(program, "--check" in flags, "--quiet" in flags)
    from . import _cli

    _cli.app(prog_name="darn")
