import gzip
import lzma

import pytest

from processes import ROOT, TRACES, darn, error, output, replay
from trace_targets import check_bundled_traces

TEXT = "a 0 3000000 0\na 1 100 1\nf 0\ns\n"
LIVE = 3000320 + 512


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "a job's trace"
    path.write_text(TEXT)
    return path


def test_bundled_traces_are_tight_and_stop_calling_the_driver():
    check_bundled_traces("host")


@pytest.mark.parametrize(("name", "live_mib"), [("llm_generate", 4457), ("multistream_serving", 3333)])
def test_a_trace_fits_in_two_percent_more_than_is_live_without_a_device_wait(name, live_mib):
    path = ROOT / f"bench/traces/{name}.trace.xz"
    result = replay(path, "--backend=host", f"--limit={live_mib * 1.02}MiB")
    assert result["peak_live_bytes"] >> 20 == live_mib
    assert (result["out_of_memory"], result["device_waits"]) == (False, 0)


@pytest.mark.parametrize(
    "data",
    [
        lzma.compress(TEXT.encode()),
        gzip.compress(TEXT.encode()),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.encode("utf-8-sig"),
    ],
    ids=["xz", "gz", "utf-16", "bom"],
)
def test_a_trace_reads_the_same_however_it_was_saved(trace, data):
    trace.write_bytes(data)
    assert replay(trace)["peak_live_bytes"] == LIVE


def test_a_limit_that_is_too_low_is_a_result(trace):
    result = replay(trace, "--limit", "4 mb", "--repeat", 3)
    assert result["out_of_memory"] is True
    assert result["message"].startswith("line 2: out of memory")
    assert result["peak_reserved_bytes"] == 4 << 20


def test_the_plain_report_names_the_backend(trace):
    assert output(darn("replay", trace, "--backend", "HOST")).startswith("backend        host\n")


def test_settings_apply(trace):
    assert replay(trace, env={"DARN_CONFIG": "strategy:segments"})["peak_reserved_bytes"] == 22 << 20


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a 0 1 0\nf [red]x\n", "line 2: the id '[red]x' is not a whole number"),
        (b"", "the trace is empty"),
        (lzma.compress(TEXT.encode())[:-9], "damaged or cut short"),
        (gzip.compress(TEXT.encode())[:-9], "damaged or cut short"),
        (b"\x81\x04\x95\xff", "is no event"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_cause(trace, data, cause):
    trace.write_bytes(data)
    (line,) = error(darn("replay", trace)).splitlines()
    assert cause in line
    assert str(trace) in line


def test_bad_arguments_are_named(trace):
    assert "No such file" in error(darn("replay", trace.with_name("absent")))
    assert "Is a directory" in error(darn("replay", trace.parent))
    assert "add a unit" in error(darn("replay", trace, "--limit", "20"))
    assert "'lots' is not a size" in error(darn("replay", trace, "--limit", "lots"))
    assert "DARN_CONFIG: bad setting 'limt:1G'" in error(
        darn("replay", trace, env={"DARN_CONFIG": "limt:1G"})
    )


def test_without_a_gpu_auto_falls_back_and_cuda_says_why_not(trace):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert replay(trace, env=hidden)["backend"] == "host"
    message = error(darn("replay", trace, "--backend", "cuda", env=hidden))
    assert "no NVIDIA driver" in message or "no CUDA-capable device" in message


def test_a_backend_in_the_settings_is_never_replaced_by_the_host():
    assert "HIP" in error(darn("replay", TRACES[0], env={"DARN_CONFIG": "backend:hip"}))
