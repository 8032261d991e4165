"""Compiles and links the adapter against releases of torch that are not installed.

    python tools/build_adapters.py FOLDER 2.9.1 2.16.0 ...

It keeps the headers and libraries that the adapter needs of each wheel in FOLDER/VERSION.
"""

import runpy
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from darn import _torch_build

HEADERS = ("torch/include/c10/", "torch/include/torch/headeronly/", "torch/include/ATen/core/")
KEPT = (*HEADERS, "torch/lib/libc10", "torch/lib/libtorch_cpu", "torch/version.py")


def unpack(version: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        download = ["download", "--quiet", "--no-deps", "--dest", downloads, f"torch=={version}"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            names = [name for name in wheel.namelist() if name.startswith(KEPT)]
            wheel.extractall(folder, sorted(names, key=lambda name: name.endswith("version.py")))


def main() -> None:
    folder, *versions = sys.argv[1:]
    for version in versions:
        root = Path(folder) / version / "torch"
        if not (root / "version.py").exists():  # it is unpacked last
            unpack(version, root.parent)
        facts = runpy.run_path(str(root / "version.py"))
        torch = _torch_build.Torch(root, facts["__version__"], facts["git_version"], facts["cuda"])
        symbols = subprocess.check_output(["nm", "-DCu", _torch_build.build_adapter(torch)], text=True)
        exported = subprocess.check_output(["nm", "-DC", "--defined-only", *root.glob("lib/lib*")], text=True)
        wanted = [line.split(maxsplit=1)[1] for line in symbols.splitlines() if "c10::" in line]
        if missing := [name for name in wanted if name not in exported]:
            sys.exit(f"torch {version} does not export {missing}")
        print(f"the adapter builds against torch {version}", flush=True)


if __name__ == "__main__":
    main()
