"""`darn run --report` and `--trace`. The launcher outlives the job, so it writes however the job ends."""

import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from ._diagnosis import JOURNAL
from ._errors import DarnError
from ._explain import journals

_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


def run(
    command: Sequence[str], environment: dict[str, str], report: Path | None, trace: Path | None
) -> NoReturn:
    writers = [(trace, journals.write_trace), (report, journals.write_report)]
    outputs = [(path.absolute(), write) for path, write in writers if path is not None]
    if len({path.resolve() for path, _ in outputs}) < len(outputs):
        raise DarnError("--report and --trace name the same file")
    for path, _ in outputs:
        _check_output(path, command)
    with tempfile.TemporaryDirectory(
        prefix=".darn-", dir=outputs[0][0].parent, ignore_cleanup_errors=True
    ) as folder:
        code = _supervise(command, {**environment, JOURNAL: folder})
        sources = journals.find_sources(Path(folder))
        written = [_write_each(sources, path, write) for path, write in outputs]
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code or not all(written))


def _check_output(path: Path, command: Sequence[str]) -> None:
    """A mistake must show before the job has run, and a forgotten OUT must not cost a script."""
    is_argument = path.exists() and any(Path(part).absolute() == path for part in command if part)
    if path.suffix == ".py" or is_argument:
        raise DarnError(f"{path} is part of the program; name a file to write after --report or --trace")
    if path.is_dir():
        raise DarnError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise DarnError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise DarnError(f"cannot write {path}: permission denied")


def _supervise(command: Sequence[str], environment: dict[str, str]) -> int:
    """Returns the exit code, or minus the signal that killed the job."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    job = os.posix_spawn(command[0], command, environment, setsigmask=mask)
    while (ended := os.waitpid(job, os.WNOHANG))[0] == 0:
        received = signal.sigwaitinfo(awaited)
        if (
            received.si_signo in _PASSED_ON and received.si_code <= 0
        ):  # a terminal's reach the job by themselves
            os.kill(job, received.si_signo)
    while signal.sigtimedwait(awaited, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return os.waitstatus_to_exitcode(ended[1])


def _write_each(
    sources: Sequence[journals.Source], path: Path, write: Callable[[journals.Source, Path], None]
) -> bool:
    if not sources:
        print(f"darn: the job allocated nothing through darn, so {path} is not written", file=sys.stderr)
    succeeded = True
    for source in sources:
        stem, dot, suffixes = path.name.partition(".")
        own_name = f"{stem}-gpu{source.device}-{source.journal.name}{dot}{suffixes}"
        target = path if source is sources[0] else path.with_name(own_name)
        try:
            write(source, target)
            print(f"darn: wrote {target}, of {source}", file=sys.stderr)
        except (OSError, ValueError, RuntimeError, MemoryError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "too little memory"
            print(f"darn: cannot write {target}: {cause}", file=sys.stderr)
            succeeded = False
    return succeeded
