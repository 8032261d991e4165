"""The tap, over a stand-in for the driver."""

import os
import sys

import pytest

from darn import _build, _library
from processes import ROOT, darn, output, run

SOURCES = ROOT / "tests/tap"
TAP = _library.LIBRARY.with_name("libdarn_tap.so")
IS_IN_PLACE = "import ctypes; print(hasattr(ctypes.CDLL('libcuda.so.1'), 'darn_tap_link_1'))"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    links = ["-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    _build.compile_library(folder / "libcuda.so.1", [SOURCES / "cuda_stand_in.cpp"], ["-O0"], links)
    _build.compile_library(folder / "hook.so", [SOURCES / "malloc_hook.cpp"], [], [])
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    return folder


@pytest.fixture
def env(folder):
    return {"LD_LIBRARY_PATH": folder, "PYTHONPATH": ROOT / "tests/support"}


@pytest.mark.parametrize(
    "situation",
    [
        "only_the_listed_calls_are_replaced",
        "a_full_card_makes_room",
        "a_capture_that_never_calls_darn_survives",
        "a_stream_is_trusted_until_its_end",
        "a_stream_that_went_round_the_tap_is_not_trusted",
        "no_stream_is_trusted_beside_an_unknown_way_to_capture",
        "a_librarys_peer_gets_old_and_new_pages",
        "a_block_looks_like_one_allocation",
        "an_overflowed_block_looks_like_its_devices",
        "blocks_pass_to_a_process_that_has_not_used_darn",
        "a_receiver_keeps_its_mapping_until_the_pages_go",
        "a_receiver_lets_go_when_the_sender_exits",
        "a_damaged_handle_is_refused_and_the_drivers_own_opens",
    ],
)
def test_it_holds_with_the_tap_and_not_without(situation, env):
    output(darn("run", SOURCES / "situations.py", situation, env=env))
    if "not_trusted" not in situation and not situation.startswith("no_stream"):
        without = darn("run", SOURCES / "situations.py", situation, env=env | {"DARN_CONFIG": "tap:off"})
        assert without.returncode != 0


def test_a_receiver_in_another_network_namespace_opens_a_block(env):
    if run(["unshare", "--net", "true"]).returncode != 0:
        pytest.skip("needs the right to make a network namespace")
    situation = "a_receiver_in_another_network_namespace_opens_a_block"
    output(darn("run", SOURCES / "situations.py", situation, env=env))


def test_plain_blocks_come_from_a_preloaded_cuda_malloc(env, folder):
    situation = "plain_blocks_come_from_a_preloaded_cuda_malloc"
    output(darn("run", SOURCES / "situations.py", situation, env=env | {"LD_PRELOAD": folder / "hook.so"}))


def test_a_refused_handle_is_explained(env):
    situation = "a_receiver_keeps_its_mapping_until_the_pages_go"
    done = darn("run", SOURCES / "situations.py", situation, env=env)
    assert "darn: cannot open an IPC handle: the exporting process has freed that memory" in done.stderr


def test_a_c_program_can_preload_it(env, folder):
    program, libraries = folder / "program", [_library.LIBRARY, folder / "libcuda.so.1"]
    flags = [f"-I{ROOT / 'include'}", f"-Wl,-rpath,{TAP.parent}", "-o", program]
    output(run([os.environ.get("CC", "cc"), SOURCES / "preloading.c", *libraries, *flags]))
    assert output(run([program], env=env)) == "0 2"
    assert output(run([program], env=env | {"LD_PRELOAD": TAP})) == "1 0"
    assert output(run([program], env=env | {"LD_PRELOAD": TAP, "DARN_CONFIG": "tap:off"})) == "0 2"


@pytest.mark.parametrize(
    ("settings", "is_on"),
    [("", True), ("tap:off", False), ('limit:80% "TAP = No"', False), ("tap:0;tap:on", True)],
)
def test_the_setting_decides_whether_it_is_loaded_and_info_says_so(settings, is_on, env):
    env |= {"DARN_CONFIG": settings}
    done = darn("run", "-c", IS_IN_PLACE, env=env)
    assert (output(done), done.stderr) == (str(is_on), "")
    assert ("The tap is in place." in output(darn("info", env=env))) == is_on


def test_a_job_is_told_once_if_the_tap_cannot_take_the_drivers_place(env, folder):
    program = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {IS_IN_PLACE!r}])"
    done = run([sys.executable, "-c", program], env=env | {"DARN": 1, "LD_PRELOAD": folder / "libcuda.so.1"})
    assert output(done) == "False"
    assert done.stderr.count("without the tap, because a tool has loaded the driver") == 1


def test_run_puts_it_in_place_even_under_a_tool_that_loads_the_driver(env, folder):
    done = darn("run", "-c", IS_IN_PLACE, env=env | {"LD_PRELOAD": folder / "libcuda.so.1"})
    assert (output(done), done.stderr) == ("True", "")


def test_it_loads_no_cpp_runtime_as_python_starts(env):
    program = (
        "print(sorted({line.split('/')[-1].strip() for line in open('/proc/self/maps') if '/lib' in line}))"
    )
    loaded = output(run([sys.executable, "-c", program], env=env | {"DARN": 1}))
    assert "libdarn_tap.so" in loaded
    assert "libdarn.so" not in loaded
    assert b"libstdc++" not in TAP.read_bytes()  # the stand-in itself loads that
