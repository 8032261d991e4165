"""The adapter for ROCm builds of PyTorch, against headers that torch's hipify makes from the CUDA ones."""

import contextlib
import dataclasses
import io
import shutil

import pytest

from darn import _build, _hipify, _torch_build
from processes import output, run

torch = pytest.importorskip("torch")
if not torch.version.cuda or _torch_build.Torch.imported().release < _torch_build.OLDEST_ON_ROCM:
    pytest.skip("needs a CUDA build of torch 2.11 or later", allow_module_level=True)


@pytest.fixture(scope="module")
def rocm_flags(tmp_path_factory):
    from torch.utils.hipify import hipify_python

    installed, root = _torch_build.Torch.imported(), tmp_path_factory.mktemp("site") / "torch"
    include = root / "include"
    shutil.copytree(installed.root / "include/c10", include / "c10")
    for shared in ("ATen", "torch"):
        (include / shared).symlink_to(installed.root / "include" / shared)
    with contextlib.redirect_stdout(io.StringIO()):
        hipify_python.hipify(str(include), output_directory=str(include), includes=[f"{include}/c10/cuda/*"])
    shutil.rmtree(include / "c10/cuda")
    triton = installed.root.parent / "triton/backends/amd/include"
    if not (triton / "hip").exists():
        pytest.skip("needs the HIP headers in triton's wheel")
    return _torch_build.compile_flags(dataclasses.replace(installed, root=root, cuda=None, hip="7"))


@pytest.fixture(scope="module")
def translated(tmp_path_factory):
    return _hipify.translate(sorted(_torch_build._ADAPTER.glob("*.?pp")), tmp_path_factory.mktemp("adapter"))


def test_the_adapter_compiles_for_rocm(translated, rocm_flags):
    unit = _build.as_one_unit([file for file in translated if file.suffix == ".cpp"])
    output(run(["c++", "-std=c++20", "-fsyntax-only", *rocm_flags, *unit], timeout=600))


def test_on_rocm_it_calls_hip_but_reports_the_cuda_device_type(translated):
    text = "".join(file.read_text() for file in translated)
    assert "hipMemcpyPeerAsync" in text
    for mapping in (
        "SetAllocator(c10::kCUDA",
        "setHostAllocator(c10::kCUDA",
        "c10::Device(c10::kCUDA, device)",
    ):
        assert mapping in text
    assert "kHIP" not in text
