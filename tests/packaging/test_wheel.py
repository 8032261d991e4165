"""Installs the wheel that `make wheel` has left in dist/, outside the checkout, and uses it with no compiler.

It runs with the torch that is installed here. DARN_TEST_TORCH="2.9.0 2.16.0" also downloads those releases.
"""

import json
import os
import re
import zipfile

import pytest

from environments import BACKEND, RELEASES, create
from processes import ON_HOST, ROOT, error, output, run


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


def test_it_holds_no_library_but_darns_own(wheel):
    """`make wheel` ends with `auditwheel repair`, which copies in any library that a system may lack."""
    with zipfile.ZipFile(wheel) as archive:
        libraries = [name for name in archive.namelist() if re.search(r"\.so\b", name)]
    assert "darn/lib/libdarn_tap.so" in libraries
    assert [name for name in libraries if not re.match("darn/(_|lib/libdarn|prebuilt/)", name)] == []


@pytest.mark.parametrize("way", [("darn", "run"), ("darn", "run", "--check"), ("python", "-I")])
def test_torch_runs_on_darn(way, bare):
    done = bare(*way, "-c", BACKEND, env={"DARN": "1"})
    assert (output(done), done.stderr) == ("darn", "")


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
