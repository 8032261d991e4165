"""The `darn` command."""

import enum
import json
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ._errors import DarnError, require

# Each command imports what it needs, so that `darn doctor` runs even if a compiled module cannot be loaded.
if TYPE_CHECKING:
    from . import _replay

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


Recorded = Annotated[
    Path,
    typer.Argument(
        help="A PyTorch memory snapshot or a trace, compressed or not; or a journal of `darn run`."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
OverflowSize = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE", help="Put what does not fit on a GPU into up to this much host memory, such as 16GiB."
    ),
]
DeviceChoice = Annotated[
    int | None, typer.Option(help="The device of a snapshot; by default, the one that holds most.")
]


class Backend(str, enum.Enum):
    auto = "auto"
    cuda = "cuda"
    hip = "hip"
    host = "host"


def _show_version(wanted: bool) -> None:
    if wanted:
        from . import __version__

        print(f"darn {__version__}")
        raise typer.Exit


@app.callback()
def _darn(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A GPU memory allocator that holds about 1% more than is live."""


@app.command(
    context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True}, no_args_is_help=True
)
def run(
    program: Annotated[
        list[str],
        typer.Argument(help="A script, -m MODULE, or a command such as torchrun; then its arguments."),
    ],
    check: Annotated[
        bool,
        typer.Option("--check", help="Report overruns, writes after free and missing record_stream. Slow."),
    ] = False,
    overflow: OverflowSize = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Leave out the job's closing line.")] = False,
    report: Annotated[
        str | None,
        typer.Option(
            metavar="OUT",
            help="Write a page that says where the memory went, or NAME.journal for `darn explain`.",
        ),
    ] = None,
    trace: Annotated[str | None, typer.Option(metavar="OUT", help="Write a trace for `darn replay`.")] = None,
) -> None:
    """Run a program, and the Python processes that it starts, on darn: PyTorch, CuPy and Numba alike."""
    from . import _launch

    _launch.launch(program, check, quiet, report, trace, overflow)


@app.command()
def info() -> None:
    """Show the devices, the strategy that each gets and why, and the settings in force."""
    from . import _info

    print(_info.report())


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check whether a job could use darn here, and say how to mend what is wrong."""
    from . import _doctor

    findings = _doctor.examine()
    print(_doctor.as_json(findings) if as_json else _doctor.as_text(findings))
    raise typer.Exit(0 if _doctor.is_usable(findings) else 1)


@app.command()
def build() -> None:
    """Compile now what the first job would compile for the installed torch. It needs no GPU."""
    from . import _torch_build

    require("torch", "PyTorch", "torch")
    print(*_torch_build.build_all(_torch_build.Torch.imported()), sep="\n")


@app.command()
def explain(
    file: Recorded,
    html: Annotated[str | None, typer.Option(metavar="OUT", help="Also write a self-contained page.")] = None,
    device: DeviceChoice = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="OTHER", help="Show what differs in another run or rank, by site.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole analysis as one JSON object.")
    ] = False,
    perfetto: Annotated[
        str | None, typer.Option(metavar="OUT", help="Also write a timeline for Perfetto.")
    ] = None,
) -> None:
    """Say where a recorded job's memory went, and what darn would have reserved."""
    from ._explain import command

    command.explain(file, device, compare, as_json, html, perfetto)


@app.command()
def replay(
    file: Recorded,
    as_json: AsJson = False,
    repeat: Annotated[
        int, typer.Option(min=1, max=10**6, help="Passes; the cache is kept between them.")
    ] = 1,
    limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The most memory to reserve, such as 20GiB or 80%.")
    ] = None,
    overflow: OverflowSize = None,
    backend: Annotated[
        Backend, typer.Option(case_sensitive=False, help="auto takes the GPU if there is one.")
    ] = Backend.auto,
    device: DeviceChoice = None,
) -> None:
    """Run a recorded job through the allocator, and report what it reserved."""
    from . import _replay
    from ._explain import files, sections

    trace, recording = files.read_for_replay(file, device)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the loop is in C++, where Python's handler cannot run
    limit, overflow = (size and size.encode(errors="replace").decode() for size in (limit, overflow))
    try:
        result = _replay.replay(trace, backend.value, limit, repeat, overflow)
    except (ValueError, RuntimeError) as error:
        raise DarnError(str(error)) from None
    if as_json:
        print(_as_json(result, recording.has_history, recording.cut_short))
    else:
        print(_as_text(result), *sections.warnings(recording), sep="\n")


def _as_json(result: "_replay.Replayed", has_history: bool, cut_short: str | None) -> str:
    return json.dumps(
        {
            "backend": result.backend,
            "peak_live_bytes": result.peak_live_bytes,
            "peak_reserved_bytes": result.peak_reserved_bytes,
            "peak_overflow_bytes": result.peak_overflow_bytes,
            "out_of_memory": bool(result.out_of_memory),
            "message": result.out_of_memory or None,
            "driver_calls": result.driver_calls,
            "driver_seconds": result.driver_seconds,
            "device_waits": result.device_waits,
            "seconds": result.seconds,
            "has_history": has_history,
            "cut_short": cut_short,
        }
    )


def _as_text(result: "_replay.Replayed") -> str:
    live, reserved = result.peak_live_bytes, result.peak_reserved_bytes
    ratio = f" ({reserved / live:.3f} times live)" if live and not result.peak_overflow_bytes else ""
    lines = [
        f"backend        {result.backend}",
        f"peak live      {live / 2**20:,.1f} MiB",
        f"peak reserved  {reserved / 2**20:,.1f} MiB{ratio}",
        f"driver calls   {', '.join(map(str, result.driver_calls))}",
    ]
    if result.peak_overflow_bytes:
        lines.insert(3, f"peak overflow  {result.peak_overflow_bytes / 2**20:,.1f} MiB of host memory")
    if result.out_of_memory:
        lines.append(f"stopped at     {result.out_of_memory}")
    return "\n".join(lines)
