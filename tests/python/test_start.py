"""How darn gets turned on in a process, and what happens if it cannot be loaded."""

import importlib.metadata
import shutil
import sys

import pytest

import darn as package
from darn import _library
from processes import darn, error, output, run, write

IS_ON = "import sys; print('darn._start' in sys.modules and sys.modules['darn._start'].is_on())"


@pytest.fixture
def old_torch(tmp_path):
    """A folder with a torch that darn refuses."""
    text = """
        __version__ = "2.4.0"
        class version: cuda, hip, git_version = "12.4", None, ""
        class _C: _GLIBCXX_USE_CXX11_ABI = True
        class cuda: is_initialized = staticmethod(bool)
        """
    return write(tmp_path / "torch/__init__.py", text).parents[1]


@pytest.mark.parametrize("python", ["PYTHONPATH=$PWD $0", "$0 -I", "$0 -E", "env -u PYTHONPATH $0"])
def test_darn_stays_on_without_its_pythonpath(python):
    assert output(darn("run", "sh", "-c", f'{python} -c "{IS_ON}"', sys.executable)) == "True"


@pytest.mark.parametrize(
    ("value", "is_on"),
    [
        ("1", True),
        (" 1 ", True),
        ("TRUE", True),
        ('"yes"\r', True),
        ("0", False),
        ("Off", False),
        ("", False),
    ],
)
def test_the_variable_is_read_as_people_type_it(value, is_on):
    assert output(run([sys.executable, "-I", "-c", IS_ON], env={"DARN": value})) == str(is_on)


def test_python_imports_nothing_of_darns_unless_the_variable_is_set(monkeypatch):
    monkeypatch.delenv("DARN", raising=False)
    program = "import sys; print([name for name in sys.modules if 'darn' in name])"
    assert output(run([sys.executable, "-c", program])) == "[]"


def test_a_mistake_in_the_variable_stops_only_a_program_that_imports_a_framework(old_torch):
    mistake = {"env": {"DARN": "maybe"}, "cwd": old_torch}
    assert output(run([sys.executable, "-c", "print('ran')"], **mistake)) == "ran"
    assert "DARN is 'maybe'; write DARN=1" in error(run([sys.executable, "-c", "import torch"], **mistake))
    assert "DARN_QUIET is 'very'" in error(darn("run", "-c", "pass", env={"DARN_QUIET": "very"}))


def test_one_command_of_a_job_can_turn_darn_off_and_darn_run_turns_it_on_again():
    assert output(darn("run", "env", "DARN=0", sys.executable, "-c", IS_ON)) == "False"
    done = darn("run", "-c", IS_ON, env={"DARN": "0"})
    assert output(done) == "True"
    assert "DARN is off, but `darn run` turns darn on" in done.stderr


def test_a_python_without_darn_is_reached_through_pythonpath(tmp_path):
    output(run([sys.executable, "-m", "venv", "--without-pip", tmp_path]))
    assert output(darn("run", tmp_path / "bin/python", "-c", IS_ON)) == "True"


def test_a_plain_run_starts_without_the_parser_of_the_command_line():
    imported = darn("run", "--quiet", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "darn._launch" in imported
    assert "typer" not in imported


def test_a_job_that_cannot_load_darn_ends_unless_it_may_fall_back_and_then_warns_once(old_torch):
    child = "import torch, darn; darn.torch.install(); print(darn.torch.is_installed())"
    program = f"import torch, subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert "not 2.4.0" in error(darn("run", "-c", program, cwd=old_torch))
    done = darn("run", "-c", program, cwd=old_torch, env={"DARN_FALLBACK": "1"})
    assert output(done) == "False"
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("darn: going on under PyTorch's allocator, because this darn supports")


def test_a_missing_library_is_an_error_unless_the_job_may_fall_back(old_torch):
    shutil.copytree(_library.PACKAGE, old_torch / "darn", ignore=shutil.ignore_patterns("lib"))
    job = ("run", "-c", "import torch; print('ran')")
    assert "cannot load darn's library" in error(darn(*job, cwd=old_torch))
    done = darn(*job, env={"DARN_FALLBACK": "on", "PYTHONPATH": old_torch})
    assert output(done) == "ran"
    assert len(done.stderr.splitlines()) == 1
    assert "library" in darn("doctor", cwd=old_torch).stdout.partition("problem")[2]


def test_the_package_has_its_version_and_lists_its_names():
    assert package.__version__ == importlib.metadata.version("darn-alloc")
    assert {"stats", "torch", "__version__"} < set(dir(package))
    assert all(callable(getattr(package, name)) for name in package.__all__)
    assert not hasattr(package, "absent")
