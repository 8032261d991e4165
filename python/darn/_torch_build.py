"""Finds or builds the PyTorch adapter for the installed torch, whose C++ interface changes with each release.

A library's file name is a fingerprint of its sources and of the exact build of torch. The cache and the
wheel's prebuilt libraries both go by that name, so a library serves only the torch that it was built for.
"""

import ctypes
import dataclasses
import os
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from . import _build, _hipify, _library
from ._errors import DarnError

OLDEST, NEWEST = (2, 9), (2, 16)
OLDEST_ON_ROCM = (2, 11)  # earlier ones give the allocator's classes other names there
_ADAPTER = _library.PACKAGE / "adapters" / "torch"
PREBUILT = _library.PACKAGE / "prebuilt"
_WATCHER = _ADAPTER / "watcher.cpp"
_INCLUDE = _library.PACKAGE / "include"


@dataclasses.dataclass(frozen=True)
class Torch:
    """One installation of PyTorch."""

    root: Path
    version: str
    git_version: str
    cuda: str | None
    cxx11_abi: bool = True
    hip: str | None = None

    @classmethod
    def imported(cls) -> "Torch":
        import torch

        root = Path(torch.__file__).parent
        abi = bool(torch._C._GLIBCXX_USE_CXX11_ABI)
        return cls(
            root,
            str(torch.__version__),
            torch.version.git_version,
            torch.version.cuda,
            abi,
            torch.version.hip,
        )

    @classmethod
    def at(cls, root: Path) -> "Torch":
        """Describes the torch in that folder without importing it."""
        try:
            facts = runpy.run_path(str(root / "version.py"))
            return cls(root, facts["__version__"], facts["git_version"], facts["cuda"], hip=facts.get("hip"))
        except (OSError, KeyError):
            raise DarnError(f"{root} does not say which version of torch it is") from None

    def require_support(self) -> None:
        if self.cuda is None and self.hip is None:
            raise DarnError(f"torch {self.version} was built for no GPU, so it has no allocator to replace")
        oldest = OLDEST_ON_ROCM if self.hip else OLDEST
        if not oldest <= self.release <= NEWEST:
            known = "{}.{} to {}.{}".format(*oldest, *NEWEST)
            raise DarnError(f"this darn supports torch {known}, not {self.version}; change one of the two")

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"\d+", self.version)[:2])


def load_adapter() -> ctypes.CDLL:
    return _library.declare(load(build_adapter(Torch.imported())), _library.TORCH_ADAPTER)


def load_watcher() -> ctypes.CDLL:
    return _library.declare(load(build_watcher(Torch.imported())), _library.TORCH_WATCHER)


def load(path: Path) -> ctypes.CDLL:
    """Loads a library from build(). It finds darn's and torch's libraries because they are loaded already."""
    _library.load()
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise DarnError(f"cannot load {path} ({error}); delete it to have it built again") from None


def build_adapter(torch: Torch) -> Path:
    torch.require_support()
    return build(torch, "adapter", *_adapter_files())


def build_watcher(torch: Torch) -> Path:
    """The part of the adapter that only checking needs."""
    return build(torch, "watcher", [_WATCHER], _adapter_files()[1])


def build_all(torch: Torch) -> list[Path]:
    """Everything that darn would compile for this torch at first use. There is no watcher on ROCm."""
    return [build_adapter(torch), *([build_watcher(torch)] if torch.cuda else [])]


def is_prebuilt(torch: Torch) -> bool:
    return (PREBUILT / _file_name(torch, "adapter", *_adapter_files())).exists()


def is_cached(torch: Torch) -> bool:
    return _build.find_cached(_file_name(torch, "adapter", *_adapter_files())) is not None


def _adapter_files() -> tuple[list[Path], list[Path]]:
    return sorted(set(_ADAPTER.glob("*.cpp")) - {_WATCHER}), list(_ADAPTER.glob("*.hpp"))


def _file_name(torch: Torch, name: str, sources: Sequence[Path], headers: Sequence[Path]) -> str:
    facts = [
        torch.version,
        torch.git_version,
        str(torch.cuda or torch.hip),
        str(torch.cxx11_abi),
        os.uname().machine,
    ]
    key = _build.fingerprint(facts, [*sources, *headers, *_INCLUDE.glob("darn/*"), Path(__file__)])
    return f"{name}-torch{torch.version}-{key}.so"


def build(torch: Torch, name: str, sources: Sequence[Path], headers: Sequence[Path] = ()) -> Path:
    """A prebuilt or cached shared library that may use torch's c10 and darn's public interface."""
    file_name = _file_name(torch, name, sources, headers)
    if (PREBUILT / file_name).exists():
        return PREBUILT / file_name

    def compile_to(output: Path) -> None:
        libraries = [
            f"-L{torch.root / 'lib'}",
            "-lc10",
            "-lc10_hip" if torch.hip else "-lc10_cuda",
            "-ltorch_cpu",
        ]
        files = (
            _hipify.translate([*sources, *headers], output.parent)[: len(sources)] if torch.hip else sources
        )
        _build.compile_library(output, files, compile_flags(torch), [*libraries, str(_library.LIBRARY)])

    notice = f"compiling the {name} for torch {torch.version}; this happens once and takes under a minute"
    return _build.cached(file_name, notice, compile_to)


def compile_flags(torch: Torch) -> list[str]:
    include = torch.root / "include"
    if not (
        include / ("c10/hip/HIPCachingAllocator.h" if torch.hip else "c10/cuda/CUDACachingAllocator.h")
    ).exists():
        raise DarnError(
            f"torch's C++ headers are missing from {include}; "
            f"restore them with `pip install --force-reinstall torch=={torch.version.partition('+')[0]}`"
        )
    flags = [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}", f"-I{_INCLUDE}"]
    flags.append("-DDARN_TORCH={}{:02}".format(*torch.release))
    flags += ["-DUSE_ROCM=1", "-D__HIP_PLATFORM_AMD__=1"] if torch.hip else []
    # PyTorch's own build defines this. Without it, its headers warn that expandable segments are unsupported.
    flags += [] if torch.hip else ["-DPYTORCH_C10_DRIVER_API_SUPPORTED"]
    for folder in (include, *(_hip_includes(torch) if torch.hip else _cuda_includes(torch))):
        if folder != Path("/usr/include"):  # naming it breaks the compiler's own search order
            flags += ["-isystem", str(folder)]
    return flags


def _include_folders(torch: Torch, wheels: Sequence[str], toolkits: Sequence[str | None]) -> list[Path]:
    sites = [torch.root.parent, *(Path(entry) for entry in sys.path if entry)]
    roots = [site / wheel for wheel in wheels for site in sites] + [Path(root) for root in toolkits if root]
    return [root / "include" for root in roots]


def _hip_includes(torch: Torch) -> list[Path]:
    toolkits = [os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr"]
    for folder in _include_folders(torch, ["_rocm_sdk_core", "triton/backends/amd"], toolkits):
        if (folder / "hip/hip_runtime_api.h").exists():
            return [folder]
    raise DarnError(f"HIP's headers are missing; set ROCM_PATH to an installation of ROCm {torch.hip}")


def _cuda_includes(torch: Torch) -> list[Path]:
    """The wheels that torch depends on have CUDA's headers but for crt/, which triton's wheel brings."""
    major = str(torch.cuda).partition(".")[0]
    wheels = [f"nvidia/cu{major}", "nvidia/cuda_runtime", "nvidia/cuda_nvcc", "triton/backends/nvidia"]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", "/usr"]
    folders = _include_folders(torch, wheels, toolkits)

    runtime, compiler = (
        ("nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12")
        if major == "12"
        else (f"'nvidia-cuda-runtime=={major}.*'", f"'nvidia-cuda-crt=={major}.*'")
    )
    found = []
    for header, package in (("cuda_runtime_api.h", runtime), ("crt/host_defines.h", compiler)):
        folder = next((folder for folder in folders if (folder / header).exists()), None)
        if folder is None:
            raise DarnError(
                f"the CUDA header {header} is missing; "
                f"run `pip install {package}`, or set CUDA_HOME to a CUDA {major} toolkit"
            )
        found.append(folder)
    return found
