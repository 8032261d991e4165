"""Installs the wheel that `make wheel` has left in dist/, outside the checkout, and uses it with no compiler.

It runs with the torch that is installed here. DARN_TEST_TORCH="2.9.0 2.16.0" also downloads those releases.
"""

import json
import os
import re
import sys
import zipfile

import pytest

from environments import BACKEND, create
from processes import ON_HOST, ROOT, error, output, run

RELEASES = [None, *os.environ.get("DARN_TEST_TORCH", "").split()]


@pytest.fixture(scope="module")
def wheel():
    (found,) = ROOT.glob("dist/*manylinux_2_28*.whl")
    return found


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release or "installed")
def scripts(request, wheel, tmp_path_factory):
    return create(tmp_path_factory.mktemp("env"), wheel, torch=request.param)


@pytest.fixture
def bare(scripts, tmp_path):
    """Runs a command with only the environment's scripts on PATH, and an empty cache that must stay empty."""
    cache = tmp_path / "cache"
    settings = {"PATH": scripts, "CXX": "", "DARN_CACHE_DIR": cache}
    yield lambda *command, env=None: run(command, env=settings | (env or {}), cwd=tmp_path)
    assert list(cache.glob("*.so")) == []


def test_auditwheel_accepts_it_and_has_copied_no_library_in(wheel, tmp_path):
    output(run([sys.executable, "-m", "pip", "install", "--target", tmp_path, "auditwheel"]))
    shown = output(run([sys.executable, "-m", "auditwheel", "show", wheel], env={"PYTHONPATH": tmp_path}))
    assert int(re.search(r'platform\s+tag:\s+"manylinux_2_(\d+)_', shown)[1]) <= 28
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if ".libs/" in name] == []


@pytest.mark.parametrize("way", [("darn", "run"), ("darn", "run", "--check"), ("python", "-I")])
def test_torch_runs_on_darn(way, bare):
    program = f"{BACKEND}; print('stand-ins' in open('/proc/self/maps').read())"
    done = bare(*way, "-c", program, env={"DARN": "1"})
    assert (output(done).split(), done.stderr) == (["darn", "False"], "")


def test_an_error_of_darns_reaches_python_through_torch(bare):
    program = "import torch; torch._C._cuda_memoryStats(7)"
    assert (
        "RuntimeError: darn: there is no device 7" in bare("darn", "run", "-c", program, env=ON_HOST).stderr
    )


def test_the_other_commands_work(bare):
    assert [f"{os.sep}prebuilt{os.sep}" in line for line in output(bare("darn", "build")).splitlines()] == [
        True
    ] * 2
    assert json.loads(output(bare("darn", "doctor", "--json", env=ON_HOST)))["ok"]
    assert "times live" in output(
        bare("darn", "replay", ROOT / "bench/traces/llm_fixed.trace.xz", env=ON_HOST)
    )


@pytest.mark.parametrize(
    "fact", ["version.git_version = 'other'", "version.cuda += '.1'", "__version__ += '.1'"]
)
def test_a_torch_that_differs_gets_no_prebuilt_adapter(fact, bare):
    program = f"""
import torch, darn
torch.{fact}
try:
    darn.torch.install()
except darn.DarnError as error:
    raise SystemExit(error)"""
    assert "no prebuilt adapter fits this torch" in error(bare("python", "-c", program))
