"""Compiles and links the adapter against releases of torch that are not installed.

    python tools/build_adapters.py FOLDER [VERSION ...] [--copy-to PREBUILT]

A version such as 2.9 stands for each of its releases, and no version for all that darn supports. The headers
and libraries that the adapter needs of each release's wheel are kept in FOLDER/RELEASE.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from darn import _torch_build

RELEASES = "2.9.0 2.9.1 2.10.0 2.11.0 2.12.0 2.12.1 2.13.0 2.14.0 2.14.1 2.15.0 2.16.0"
HEADERS = ("torch/include/c10/", "torch/include/torch/headeronly/", "torch/include/ATen/")
KEPT = (*HEADERS, "torch/lib/libc10", "torch/lib/libtorch_cpu", "torch/version.py")


def pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True)


def releases_of(version: str) -> list[str]:
    """A release that is newer than the list can still be named in full."""
    found = [release for release in RELEASES.split() if release.startswith(f"{version}.")]
    if not found and version.count(".") != 2:
        sys.exit(f"darn does not support torch {version}; it knows {RELEASES}")
    return found or [version]


def fetch(release: str, site: Path) -> _torch_build.Torch:
    """Gets what the adapter needs of that release, and the headers of the CUDA that it was built with."""
    if not (site / "complete").exists():
        with tempfile.TemporaryDirectory() as downloads:
            pip("download", "--dest", downloads, f"torch=={release}")
            with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
                wheel.extractall(site, [name for name in wheel.namelist() if name.startswith(KEPT)])
        cuda = str(_torch_build.Torch.at(site / "torch").cuda)
        parts = ("runtime-cu12", "nvcc-cu12") if cuda.startswith("12.") else ("runtime", "crt")
        pip("install", "--upgrade", "--target", site, *(f"nvidia-cuda-{part}=={cuda}.*" for part in parts))
        (site / "complete").touch()
    return _torch_build.Torch.at(site / "torch")


def require_symbols(torch: _torch_build.Torch, libraries: list[Path]) -> None:
    """A shared library may link with undefined symbols, so this checks that torch defines them."""
    symbols = subprocess.check_output(["nm", "-DCu", *libraries], text=True)
    exported = subprocess.check_output(
        ["nm", "-DC", "--defined-only", *torch.root.glob("lib/lib*")], text=True
    )
    wanted = [line.split(maxsplit=1)[1] for line in symbols.splitlines() if "c10::" in line or "at::" in line]
    if missing := [name for name in wanted if name not in exported]:
        sys.exit(f"torch {torch.version} does not export {missing}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("versions", nargs="*", default=RELEASES.split())
    parser.add_argument("--copy-to", type=Path)
    options = parser.parse_args()
    for release in [release for version in options.versions for release in releases_of(version)]:
        torch = fetch(release, options.folder / release)
        libraries = _torch_build.build_all(torch)
        require_symbols(torch, libraries)
        for library in libraries if options.copy_to else []:
            shutil.copy(library, options.copy_to)
        print(f"the adapter builds against torch {torch.version}", flush=True)


if __name__ == "__main__":
    main()
