"""`darn explain`."""

import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from .. import _outputs
from .._errors import DarnError
from . import analysis, files, page, text
from .words import printable


def explain(file: Path, device: int | None, out: str | None) -> None:
    html = None if out is None else _outputs.choose(out, "--html", _outputs.PAGE)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as progress:
        task = progress.add_task("Reading", total=3)
        recording = files.read_recording(file, device)
        progress.update(task, description="Replaying", advance=1)
        try:
            found = analysis.analyse(recording)
        except (ValueError, RuntimeError) as error:
            raise DarnError(f"cannot replay {file}: {error}") from None
        progress.update(task, description="Drawing", advance=1)
        drawn = page.render(found, file.name) if html else ""
    print(text.render(found).encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
    if html is not None:
        try:
            page.write(drawn, html)
        except OSError as error:
            raise DarnError(f"cannot write {printable(str(html))}: {error.strerror}") from None
