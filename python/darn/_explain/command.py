"""`darn explain`."""

import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from .._errors import DarnError
from . import analysis, files, page, text
from .sites import printable


def explain(file: Path, device: int | None, html: Path | None) -> None:
    if html is not None and html.exists() and file.exists() and html.samefile(file):
        raise DarnError(f"--html would overwrite {file}, the file to explain")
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
            html.write_text(drawn, encoding="utf-8")
        except OSError as error:
            raise DarnError(f"cannot write {printable(str(html))}: {error.strerror}") from None
