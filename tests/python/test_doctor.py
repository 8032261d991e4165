"""`darn doctor`. Most tests hide torch behind an empty one, because importing it is slow."""

import json

import pytest

from darn import _build, _doctor, _torch_build
from processes import ON_HOST, darn, output, run, write

CPU_TORCH = "__version__ = '2.11.0+cpu'; git_version = ''; cuda = None"


def examine(env):
    done = darn("doctor", "--json", env=ON_HOST | env)
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"])
    assert all(check["remedy"] for check in report["checks"] if check["status"] in ("warning", "problem"))
    return report


def details(report, status):
    return {check["check"]: check["detail"] for check in report["checks"] if check["status"] == status}


def with_torch(folder, version=CPU_TORCH):
    write(folder / "torch/__init__.py", "")
    write(folder / "torch/version.py", version)
    return {"PYTHONPATH": folder}


def test_a_sound_installation_passes_every_check():
    if not pytest.importorskip("torch").version.cuda:
        pytest.skip("needs a CUDA build of torch")
    report = examine({})
    assert report["ok"]
    assert details(report, "ok").keys() >= {
        "activation",
        "driver",
        "overflow",
        "torch",
        "cache",
        "adapter",
        "trial",
    }


def test_without_a_gpu_it_fails_and_the_text_has_the_remedy(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1", "DARN_CONFIG": ""}
    done = darn("doctor", env=hidden | with_torch(tmp_path))
    assert done.returncode == 1
    assert "problem  driver" in done.stdout
    assert "Check CUDA_VISIBLE_DEVICES too, which is ''" in done.stdout


@pytest.mark.parametrize(
    ("version", "named"),
    [
        (CPU_TORCH, "built for no GPU"),
        ("__version__ = '2.4.0'; git_version = ''; cuda = '12.4'", "not 2.4.0"),
        ("", "does not say which version"),
    ],
)
def test_a_torch_that_darn_cannot_serve_is_a_problem(version, named, tmp_path):
    assert named in details(examine(with_torch(tmp_path, version)), "problem")["torch"]


def test_an_adapter_that_cannot_be_built_or_kept_is_a_problem(tmp_path):
    torch = with_torch(tmp_path, "__version__ = '2.11.0a0'; git_version = ''; cuda = '13.0'")
    report = examine(torch | {"DARN_CACHE_DIR": write(tmp_path / "file", "") / "cache"})
    assert "cannot be written" in details(report, "warning")["cache"]
    assert "set DARN_CACHE_DIR" in details(report, "problem")["adapter"]


def test_a_cache_that_holds_the_adapter_need_not_be_writable(tmp_path, monkeypatch):
    torch = _torch_build.Torch(tmp_path, "2.11.0a0", "", "13.0")
    monkeypatch.setenv("DARN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_build, "_make_writable", lambda *_: False)  # a folder's mode does not stop root
    assert _doctor._cache(torch).status == "warning"
    write(tmp_path / _torch_build._file_name(torch, "adapter", *_torch_build._adapter_files()), "")
    assert _doctor._cache(torch).status == "ok"


@pytest.mark.parametrize(
    ("variable", "value", "status", "check", "named"),
    [
        ("DARN_CONFIG", "limt:1G", "problem", "settings", "did you mean 'limit'"),
        ("DARN_CONFIG", "backend:host,limit:2MiB", "problem", "trial", "out of memory"),
        ("DARN", "maybe", "problem", "variables", "DARN is 'maybe'"),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", "problem", "variables", "bypasses"),
        ("NCCL_GRAPH_REGISTER", "1", "warning", "variables", "wrong results"),
        (
            "PYTORCH_ALLOC_CONF",
            "max_split_size_mb:64, expandable_segments:False",
            "warning",
            "variables",
            "stitch",
        ),
        ("DARN_CONF", "limit:1G", "warning", "variables", "does not read DARN_CONF"),
        ("LD_PRELOAD", "libabsent.so", "warning", "preloads", "could not be loaded"),
    ],
)
def test_a_variable_that_works_against_darn_is_named(variable, value, status, check, named, tmp_path):
    assert named in details(examine(with_torch(tmp_path) | {variable: value}), status)[check]


@pytest.mark.parametrize(("function", "warns"), [("cudaMalloc", True), ("unrelated", False)])
def test_a_preloaded_library_is_named_only_if_it_hooks_allocation(function, warns, tmp_path):
    source, hook = write(tmp_path / "hook.c", f"int {function}(void) {{ return 0; }}"), tmp_path / "hook.so"
    output(run(["cc", "-shared", "-fPIC", source, "-o", hook]))
    assert ("preloads" in details(examine(with_torch(tmp_path) | {"LD_PRELOAD": hook}), "warning")) == warns


def test_the_tap_is_in_place_unless_the_driver_is_preloaded_or_the_setting_is_off(tmp_path):
    driver = tmp_path / "libcuda.so.1"
    output(run(["cc", "-shared", write(tmp_path / "empty.c", ""), "-Wl,-soname,libcuda.so.1", "-o", driver]))
    usual = with_torch(tmp_path) | {"LD_LIBRARY_PATH": tmp_path}
    assert "tap" in details(examine(usual), "ok")
    assert "loaded the driver before" in details(examine(usual | {"LD_PRELOAD": driver}), "warning")["tap"]
    assert "is off" in details(examine(usual | {"DARN_CONFIG": "backend:host,tap:off"}), "warning")["tap"]
