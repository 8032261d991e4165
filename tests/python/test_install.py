"""The adapter is built and installed against the real torch. None of this needs a GPU."""

import dataclasses
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from darn import DarnError, _torch_build
from processes import DARN, ON_HOST, darn, error, output, run, write

BACKEND = "import torch; print(torch.cuda.get_allocator_backend(), flush=True)"


def has_cuda_torch():
    probe = "import torch; assert torch.version.cuda"
    return importlib.util.find_spec("torch") and run([sys.executable, "-c", probe]).returncode == 0


if not has_cuda_torch():
    pytest.skip("the adapter's tests need a CUDA build of torch", allow_module_level=True)


@pytest.fixture
def installed_torch():
    return _torch_build.Torch.imported()


def test_eight_ranks_compile_once_say_so_once_and_then_use_the_cache(tmp_path):
    cache = {"DARN_CACHE_DIR": str(tmp_path / "a cache")}
    start = time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen([*DARN, "run", "-c", BACKEND], env=os.environ | cache, **pipes) for _ in range(8)
    ]
    outputs, errors = zip(*(rank.communicate() for rank in ranks), strict=True)
    assert outputs == ("darn\n",) * 8, errors
    assert "".join(errors).count("darn: compiling") == 1
    assert time.monotonic() - start < 180
    assert output(darn("run", "-c", BACKEND, env=cache | {"CXX": "absent"})) == "darn"


def test_install_is_repeatable_and_loads_no_driver():
    program = """
import torch, darn
assert not darn.torch.is_installed()
before = "libcuda.so" in open("/proc/self/maps").read()
darn.torch.install()
darn.torch.install()
assert darn.torch.is_installed() and not torch.cuda.is_initialized()
assert before == ("libcuda.so" in open("/proc/self/maps").read())
"""
    assert output(run([sys.executable, "-c", program + BACKEND])) == "darn"


def test_it_is_no_longer_installed_once_another_allocator_is_swapped_in():
    program = """
import torch, darn
darn.torch.install()
other = torch.cuda.memory.CUDAPluggableAllocator("libc.so.6", "malloc", "free")
torch.cuda.memory.change_current_allocator(other)
print(darn.torch.is_installed())
"""
    done = darn("run", "-c", program)
    assert output(done) == "False"
    assert done.stderr.endswith("darn: the program gave PyTorch another allocator in darn's place\n")


def test_building_ahead_leaves_a_job_nothing_to_compile():
    built = output(darn("build")).splitlines()
    assert [Path(path).name.partition("-")[0] for path in built] == ["adapter", "watcher"]
    done = darn("run", "--check", "-c", BACKEND, env={"CXX": "absent"})
    assert (output(done), done.stderr) == ("darn", "")


def test_a_job_that_may_fall_back_runs_under_pytorchs_allocator(tmp_path):
    without_compiler = {"DARN_CACHE_DIR": tmp_path, "CXX": "absent", "DARN_FALLBACK": "1"}
    done = darn("run", "-c", BACKEND, env=without_compiler)
    assert output(done) == "native"
    (warning,) = done.stderr.splitlines()
    assert "going on under PyTorch's allocator, because CXX is 'absent'" in warning


def test_checking_watches_operators_and_leaves_cpu_work_alone():
    program = """
import torch
weight = torch.ones(3, requires_grad=True)
torch.cat([weight * 2, weight.to_sparse().to_dense()]).sum().backward()
print(weight.grad.tolist(), "watcher" in open("/proc/self/maps").read())"""
    assert output(darn("run", "--check", "-c", program)) == "[3.0, 3.0, 3.0] True"


def test_looking_for_torch_before_importing_it_still_installs():
    assert output(darn("run", "-c", f"import importlib.util as u; u.find_spec('torch'); {BACKEND}")) == "darn"


def test_torchrun_and_spawned_children_are_reached(tmp_path):
    script = write(
        tmp_path / "train.py",
        f"""
        import multiprocessing
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=exec, args=({BACKEND!r},))
            child.start()
            child.join()
        """,
    )
    address = ["--master-addr=127.0.0.1", "--master-port=29731"]
    assert output(darn("run", "torchrun", "--nproc-per-node=2", *address, script)).count("darn") == 2


@pytest.mark.parametrize("backend", ["native", "cudaMallocAsync"])
def test_it_answers_to_the_backend_that_the_user_set(backend):
    program = f"{BACKEND}; import darn; print(darn.torch.is_installed())"
    done = darn("run", "-c", program, env={"PYTORCH_CUDA_ALLOC_CONF": f"backend:{backend}"})
    assert output(done).split() == [backend, "True"]


@pytest.mark.parametrize("missing", [{"PATH": "/nowhere", "CXX": ""}, {"CXX": "absent++"}])
def test_a_missing_compiler_is_named(tmp_path, missing):
    assert "apt-get install g++" in error(
        darn("run", "-c", BACKEND, env={"DARN_CACHE_DIR": tmp_path, **missing})
    )


def test_a_failed_build_leaves_nothing_in_the_cache(tmp_path):
    broken = {"DARN_CACHE_DIR": tmp_path, "CXX": shutil.which("false")}
    assert "compiling failed" in error(darn("run", "-c", BACKEND, env=broken))
    assert [file.suffix for file in tmp_path.iterdir()] == [".lock"]


def test_missing_headers_are_named(installed_torch, tmp_path, monkeypatch):
    with pytest.raises(DarnError, match="pip install --force-reinstall torch=="):
        _torch_build.compile_flags(dataclasses.replace(installed_torch, root=tmp_path))

    exists = _torch_build.Path.exists
    monkeypatch.setattr(_torch_build.Path, "exists", lambda path: "crt" not in path.parts and exists(path))
    with pytest.raises(DarnError, match=r"crt/host_defines.h is missing; run `pip install .*nvidia-cuda-"):
        _torch_build.compile_flags(installed_torch)


def test_an_unsupported_torch_is_named(installed_torch):
    with pytest.raises(DarnError, match=r"supports torch 2\.9 to .*, not 2\.4\.0"):
        _torch_build.build_adapter(dataclasses.replace(installed_torch, version="2.4.0"))


def test_the_default_backend_may_be_named_late_and_settings_raise_no_false_warning():
    program = """
import torch
torch.cuda.memory._set_allocator_settings("backend:native,expandable_segments:True")
torch._C._cuda_memorySnapshot(None)
print(torch.cuda.get_allocator_backend())
"""
    done = darn("run", "-c", program)
    assert output(done) == "darn"
    assert "not supported" not in done.stderr


@pytest.mark.parametrize(("own", "expected"), [("off", "off on on off"), ("on", "on on on on")])
def test_expandable_segments_on_undoes_only_its_own_plain_blocks(own, expected):
    program = """
import torch, darn._library
for value in ("True", "False", "False,max_split_size_mb:64", "True"):
    torch.cuda.memory._set_allocator_settings(f"expandable_segments:{value}")
    print(darn._library.settings()["plain_blocks"])
"""
    done = darn("run", "-c", program, env={"DARN_CONFIG": f"plain_blocks:{own}"})
    assert output(done).split() == expected.split()


def test_a_program_that_loads_nccl_is_told_of_graph_registration_unless_install_has_seen_to_it(monkeypatch):
    monkeypatch.delenv("NCCL_GRAPH_REGISTER", raising=False)
    for install, is_told in (("", True), ("darn.torch.install()", False)):
        done = run([sys.executable, "-c", f"import torch, darn\n{install}\ndarn.stats()"], env=ON_HOST)
        output(done)
        assert ("set NCCL_GRAPH_REGISTER=0" in done.stderr) == is_told
