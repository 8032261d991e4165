"""Turns the adapter's sources into those for a ROCm build of torch, with torch's own translator."""

import contextlib
import io
import shutil
from collections.abc import Sequence
from pathlib import Path


def translate(files: Sequence[Path], folder: Path) -> list[Path]:
    """Writes the translations to `folder`, under the files' own names."""
    from torch.utils.hipify import hipify_python

    translated = []
    for file in files:
        # Each file goes through alone, or the translator would rename the headers that it includes.
        alone = folder / f"{file.name}.d"
        alone.mkdir(parents=True)
        copy = str(shutil.copy(file, alone))
        with contextlib.redirect_stdout(io.StringIO()):
            results = hipify_python.hipify(
                str(alone),
                output_directory=str(alone),
                extra_files=[copy],
                is_pytorch_extension=True,
                hipify_extra_files_only=True,
            )
        translated.append(Path(shutil.copy(results[copy].hipified_path or copy, folder / file.name)))
    return translated
