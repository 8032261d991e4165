"""`darn run --report` and `--trace`. The launcher outlives the job, so it writes however the job ends."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from . import _journal_folders, _outputs
from ._diagnosis import ATTRIBUTION, JOURNAL
from ._errors import DarnError
from ._explain import analysis, journals, page

Writer = Callable[[journals.Source, Path, str | None], None]
_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


def run(
    command: Sequence[str], environment: dict[str, str], report: str | None, trace: str | None
) -> NoReturn:
    outputs: list[tuple[Path, Writer]] = []
    if trace is not None:
        outputs.append((_outputs.choose(trace, "--trace", _outputs.TRACE), journals.write_trace))
    if report is not None:
        keeps = ".journal" in Path(report.lower()).suffixes
        kind, write = (_outputs.JOURNAL, journals.keep) if keeps else (_outputs.PAGE, _write_report)
        outputs.append((_outputs.choose(report, "--report", kind), write))
        environment = {**environment, ATTRIBUTION: "1"}
    if len({path.resolve() for path, _ in outputs}) < len(outputs):
        raise DarnError("--report and --trace name the same file")
    with _journal_folders.beside(outputs[0][0]) as folder:
        code = _supervise(command, {**environment, JOURNAL: str(folder)})
        print("darn: the job has ended; writing what was recorded", file=sys.stderr)
        succeeded = _write_all(journals.at(folder), outputs, code)
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code or not succeeded)


def _finish_first(_number: int, _frame: object) -> None:
    """Handles the first signal that arrives while the recording is written; a second one exits.

    It uses os.write because the signal may have interrupted a print, which is not reentrant.
    """
    os.write(2, b"darn: still writing; a second signal gives the recording up\n")
    for number in _PASSED_ON:
        signal.signal(number, lambda received, _: sys.exit(128 + received))


def _supervise(command: Sequence[str], environment: dict[str, str]) -> int:
    """Returns the exit code, or minus the signal that killed the job."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    job = os.posix_spawn(command[0], list(command), environment, setsigmask=mask)
    while (ended := os.waitpid(job, os.WNOHANG))[0] == 0:
        received = signal.sigwaitinfo(awaited)
        from_terminal = received.si_code > 0  # such a signal reaches the job by itself
        if received.si_signo in _PASSED_ON and not from_terminal:
            os.kill(job, received.si_signo)
    while signal.sigtimedwait(awaited, 0):
        pass
    for number in _PASSED_ON:
        signal.signal(number, _finish_first)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return os.waitstatus_to_exitcode(ended[1])


def _write_report(source: journals.Source, path: Path, interruption: str | None) -> None:
    page.write(page.render(analysis.analyse(journals.to_recording(source, interruption)), str(source)), path)


def _write_all(found: list[Path], outputs: Sequence[tuple[Path, Writer]], code: int) -> bool:
    # This comes first, because a process may end while the journals are read.
    interruptions = {journal: _interruption(journal, code) for journal in found}
    sources = journals.find_sources(found)
    ending = next(filter(None, map(journals.ending, found)), None)
    absence = (
        f"nothing was recorded, because {ending}" if ending else "the job allocated nothing through darn"
    )
    succeeded = True
    for path, write in outputs:
        if not sources:
            print(f"darn: {absence}, so {path} is not written", file=sys.stderr)
        for source in sources:
            stem, dot, suffixes = path.name.partition(".")
            own_name = f"{stem}-gpu{source.device}-{source.journal.name}{dot}{suffixes}"
            target = path if source is sources[0] else path.with_name(own_name)
            try:
                write(source, target, interruptions[source.journal])
                print(f"darn: wrote {target}, of {source}", file=sys.stderr)
            except (OSError, ValueError, RuntimeError, MemoryError) as error:
                cause = getattr(error, "strerror", None) or str(error) or "too little memory"
                print(f"darn: cannot write {target}: {cause}", file=sys.stderr)
                succeeded = False
    return succeeded


def _interruption(journal: Path, code: int) -> str | None:
    """Why a journal that its process was able to write may still lack the end of that process's work."""
    if code < 0:
        return f"the job was ended by signal {-code} ({signal.strsignal(-code)})"
    if os.access(f"/proc/{journal.name}/exe", os.F_OK):  # a process that has ended has none, even as a zombie
        return "this process was still running when the job's first process ended"
    return None
