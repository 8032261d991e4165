import json
import shutil
import sys

import pytest

from darn import _library
from processes import darn, error, output, run, write


def settings_shown(text):
    lines = output(darn("info", env={"DARN_CONFIG": text})).partition("Settings:\n")[2].splitlines()
    return dict(map(str.split, lines))


@pytest.mark.parametrize(
    "text",
    [
        "strategy:bins,limit:80%,hand_over:off",
        " Strategy = CUB , LIMIT: 80 % ,hand_over=0, ",
        '"strategy:bins;limit:80%;hand_over:False"\r',
    ],
)
def test_info_shows_the_settings_in_force_however_they_were_typed(text):
    assert settings_shown(text) == settings_shown("") | {
        "strategy": "bins",
        "limit": "80%",
        "hand_over": "off",
    }


def test_what_info_shows_can_be_given_back():
    shown = settings_shown("limit:1.5G,min_bin:4,log_growth_step:2000,strategy:thc")
    assert settings_shown(",".join(f"{key}:{value}" for key, value in shown.items())) == shown


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("hand_over", "'hand_over': it has no value"),
        ("limit:[1G,2G", "'[1G' is not a size"),
        ("strategy:cnmem", "'cnmem' is not one of stitch, segments, bins, none"),
        ("log_evnts:on", "did you mean 'log_events'?"),
        ("bin_growth:1", "'1' is not a whole number from 2"),
        ("min_bin:11", "min_bin, 11, is above max_bin, 10"),
    ],
)
def test_a_mistake_names_the_variable_and_the_token(text, named):
    message = error(darn("info", env={"DARN_CONFIG": text}))
    assert "DARN_CONFIG" in message
    assert named in message


def test_info_names_each_device_and_the_reason_for_its_strategy():
    shown = output(darn("info", env={"DARN_CONFIG": "backend:host,limit:2G"}))
    assert "Device 0: host memory (host)" in shown
    assert "may hold 2.0 GiB" in shown
    assert "stitch, because the device maps pages" in shown


def test_info_says_plainly_when_there_is_no_gpu():
    assert "No GPU can be used: " in output(
        darn("info", env={"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"})
    )


def test_python_can_configure_count_and_trim():
    program = """
import darn
from darn import _heap
darn.configure("backend:host")
block = _heap.allocate(0, 1000, 0, None)
print(darn.stats()["live_bytes"], darn.pinned_stats()["live_bytes"])
darn.configure("limit:4MiB")
for attempt in (lambda: _heap.allocate(0, 1 << 30, 0, None), lambda: darn.configure("strategy:bins")):
    try:
        attempt()
    except darn.DarnError as error:
        print(type(error).__name__)
del block
darn.trim()
print(darn.stats()["reserved_bytes"])
"""
    assert output(run([sys.executable, "-c", program])).split() == [
        "1024",
        "0",
        "OutOfMemoryError",
        "DarnError",
        "0",
    ]


def test_a_driver_that_forks_while_it_loads_is_no_deadlock(tmp_path):
    source = write(
        tmp_path / "driver.c",
        "#include <unistd.h>\n__attribute__((constructor)) void load(void) { if (!fork()) _exit(0); }",
    )
    output(run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1"]))
    assert "lacks cuInit" in output(darn("info", env={"LD_LIBRARY_PATH": tmp_path}, timeout=30))


@pytest.mark.parametrize("device", ["'cuda:0'", "-1", "1 << 40"])
def test_statistics_name_a_device_that_is_no_number(device):
    done = run([sys.executable, "-c", f"import darn; darn.stats({device})"])
    assert "DarnError: a device must be given by its number" in done.stderr


def test_importing_everything_leaves_the_frameworks_names_alone():
    program = "torch = cupy = numba = 1\nfrom darn import *\nprint(torch + cupy + numba, trim.__name__)"
    assert output(run([sys.executable, "-c", program])) == "3 trim"


@pytest.mark.parametrize("first", ["", "import ctypes; ctypes.CDLL('libdarn.so.1')"])
def test_a_process_has_one_library_although_another_is_installed(first, tmp_path):
    shutil.copy(_library.LIBRARY, tmp_path)
    program = f"""{first}
import darn
darn.configure("check:on")
print(*{{line.split(maxsplit=5)[5].strip() for line in open("/proc/self/maps") if "libdarn" in line}})
"""
    loaded = output(run([sys.executable, "-c", program], env={"LD_LIBRARY_PATH": tmp_path}))
    assert loaded == str(tmp_path / "libdarn.so.1" if first else _library.LIBRARY)


def test_a_forgotten_unit_gets_one_warning_however_many_processes_the_job_has():
    inner = "import darn; darn.stats(); darn.configure('limit:4096')"
    settings = {"DARN_CONFIG": "backend:host,headroom:2048"}
    done = darn("run", "--check", "darn", "run", "-c", inner, env=settings)
    output(done)
    assert [line.rpartition("; ")[2] for line in done.stderr.splitlines()] == [
        "did you mean headroom:2048MiB?",
        "did you mean limit:4096MiB?",
    ]
    assert "headroom:2048MiB" in darn("info", env=settings).stderr


def test_the_shares_in_the_statistics_add_up_and_failures_are_counted():
    program = """
import darn, json
from darn import _heap
darn.configure("backend:host,limit:256MiB")
blocks = [_heap.allocate(0, 32 << 20, 0, None) for _ in range(4)]
try:
    _heap.allocate(0, 1 << 30, 0, None)
except darn.OutOfMemoryError:
    del blocks[::2]
blocks += [_heap.allocate(0, size, 0, None) for size in (48 << 20, 512)]
print(json.dumps(darn.stats()))
"""
    stats = json.loads(output(run([sys.executable, "-c", program])))
    shares = [stats[f"{share}_bytes"] for share in ("live", "stranded", "idle")]
    assert min(shares) > 0
    assert sum(shares) == stats["reserved_bytes"]
    assert (stats["stitches"], stats["failures"], stats["pool_bytes"], stats["outside_bytes"]) == (1, 1, 0, 0)
    assert stats["waits"] > 0
