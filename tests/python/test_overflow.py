"""Overflow as a user meets it, on the host backend."""

import json
import re

import pytest

from processes import ON_HOST, TRACES, darn, error, output, replay, write
from snapshots import event, explained, history, save, segment

MIB = 1 << 20
JOB = """
import json
import darn
from darn import _diagnosis, _heap, _library
_diagnosis.prepare()  # as installing into a framework does

def weights():
    return _heap.allocate(0, 90 << 20, 0, None)

def state():
    return _heap.allocate(0, 20 << 20, 0, None)

def batch():
    return _heap.allocate(0, 40 << 20, 0, None)

kept = weights(), state()
for _ in range(3):
    block = batch()
    _diagnosis._end_step(), _diagnosis._end_step()  # as two optimizers would
    del block
    _library.load().darn_private_end_step()
print(json.dumps(darn.stats()))
"""


@pytest.fixture
def run_job(tmp_path):
    def run(*options, settings=""):
        env = {"DARN_CONFIG": f"backend:host,limit:96M,{settings}"}
        return darn("run", *options, write(tmp_path / "job.py", JOB), cwd=tmp_path, env=env)

    return run


def test_it_is_off_by_default_and_the_error_offers_it(run_job):
    done = run_job()
    assert done.returncode == 1
    assert "`darn run --overflow 1GiB` would have served this one" in done.stderr


@pytest.mark.parametrize(
    ("options", "settings"), [(["--overflow", "0.25 GiB"], "overflow:off"), ([], "Overflow=64m")]
)
def test_a_job_survives_and_is_told(run_job, options, settings):
    done = run_job(*options, settings=settings)
    stats = json.loads(output(done))
    assert [
        stats[key] // MIB for key in ("overflow_bytes", "peak_overflow_bytes", "overflow_used_bytes")
    ] == [60, 60, 20]
    shares = ("live_bytes", "pending_bytes", "stranded_bytes", "idle_bytes", "pool_bytes")
    assert sum(map(stats.get, shares)) == stats["reserved_bytes"] + stats["overflow_used_bytes"]
    first, warning, closing = done.stderr.splitlines()
    assert re.search(r"a block of 20.00 MiB overflows .* at \S*job.py:10 in state\.", first)
    assert "in host memory across steps" in warning
    assert "peak live 150.0 MiB, peak reserved 90.0 MiB, peak overflow 60.0 MiB of host memory" in closing


@pytest.mark.parametrize("option", ["--quiet", "--check"])
def test_a_thread_without_python_frames_names_the_main_threads_line(tmp_path, option):
    program = """
    import _thread, time
    from darn import _diagnosis, _heap
    import darn
    _diagnosis.prepare()
    _thread.start_new_thread(_heap.allocate, (0, 8 << 20, 0, None)); time.sleep(3)
    """
    done = darn(
        "run",
        option,
        "--overflow=1G",
        write(tmp_path / "job.py", program),
        env={"DARN_CONFIG": "backend:host,limit:0"},
    )
    assert "job.py:5 in <module>" in done.stderr


@pytest.mark.parametrize(
    ("size", "cause"),
    [
        ("job.py", "is not a size"),
        ("", "needs a size"),
        ("1G,check:on", "needs a size"),
        ("1,5G", "decimal comma"),
        ("16", "add a unit"),
    ],
)
def test_a_bad_size_is_refused_before_the_job_starts(run_job, size, cause):
    done = run_job("--overflow", size)
    assert cause in error(done)
    assert (done.stdout, "DARN_CONFIG" in done.stderr) == ("", False)


def test_ranks_share_the_machine(run_job, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert "this process's share of the host's memory, as one of 4 ranks" in run_job("--overflow=100T").stderr


def test_the_report_keeps_it_apart_from_reserved_and_names_its_sites(run_job, tmp_path):
    output(run_job("--overflow=1G", "--report", "job.journal"))
    found = explained(tmp_path / "job.journal", "--html", tmp_path / "job.html")
    assert [found[f"peak_{key}_bytes"] // MIB for key in ("live", "reserved", "overflow")] == [150, 90, 60]
    assert found["idle"] == []
    assert [share["site"].split()[-1] for share in found["overflow_sites"]] == ["batch", "state"]
    assert [share["site"].split()[-1] for share in found["lasting_overflow_sites"]] == ["state"]
    for text in (output(darn("explain", tmp_path / "job.journal")), (tmp_path / "job.html").read_text()):
        assert "What stayed in host memory across steps" in text
        assert "asleep" not in text


def test_a_comparison_a_timeline_and_a_failure_show_it(run_job, tmp_path):
    output(run_job("--report", "fits.journal", settings="limit:1G"))
    run_job("--overflow=32M", "--report", "fails.journal")
    fits, fails, timeline = (tmp_path / name for name in ("fits.journal", "fails.journal", "timeline.json"))
    assert re.search(r"\+20.0 MiB +peak overflow", output(darn("explain", fits, "--compare", fails)))
    assert re.search("20.0 MiB +live in host memory", output(darn("explain", fails, "--perfetto", timeline)))
    counters = [
        event for event in json.loads(timeline.read_text())["traceEvents"] if event["name"] == "overflow"
    ]
    assert [counter["args"]["bytes"] for counter in counters] == [0, 20 * MIB]


@pytest.mark.parametrize("names_pools", [False, True])
def test_a_snapshot_keeps_it_apart_from_reserved(tmp_path, names_pools):
    pool = (2**64 - 2, 0)
    mapped = event("segment_map", 500, 60, **({"pool_id": pool} if names_pools else {}))
    events = event("segment_map", 100, 100), event("alloc", 100, 100), mapped, event("alloc", 500, 60)
    segments = segment(100, 100), segment(500, 60) | {"segment_pool_id": pool}
    found = explained(save(tmp_path / "snapshot.pickle", history(*events, segments=segments)))
    assert [sample["reserved_bytes"] // MIB for sample in found["timeline"]] == [0, 100, 100]
    assert found["peak_overflow_bytes"] == 60 * MIB


def test_host_pages_that_a_snapshot_cannot_tell_apart_never_make_reserved_negative(tmp_path):
    events = event("segment_map", 100, 100), event("alloc", 100, 100), event("segment_map", 500, 60)
    in_a_view = segment(900, 60) | {"segment_pool_id": (2**64 - 2, 0)}
    snapshot = history(*events, event("alloc", 900, 60), segments=(segment(100, 100), in_a_view))
    found = explained(save(tmp_path / "snapshot.pickle", snapshot))
    assert [sample["reserved_bytes"] // MIB for sample in found["timeline"]] == [0, 100, 160]


def test_a_replay_says_how_much_a_smaller_card_would_overflow():
    trace = next(path for path in TRACES if "llm_fixed" in path.name)
    assert replay(trace, "--backend=host")["peak_overflow_bytes"] == 0
    assert replay(trace, "--backend=host", "--limit=14GiB")["out_of_memory"]
    for options, env in (
        (["--overflow=200GiB"], ON_HOST),
        ([], {"DARN_CONFIG": "backend:host,overflow:4GiB"}),
    ):
        result = replay(trace, "--limit=14GiB", *options, env=env)
        assert not result["out_of_memory"]
        assert result["peak_reserved_bytes"] <= 14 << 30
        assert result["peak_live_bytes"] - (14 << 30) <= result["peak_overflow_bytes"] <= 3 << 30
    assert "peak overflow" in output(darn("replay", trace, "--limit=14GiB", "--overflow=4GiB", env=ON_HOST))


def test_a_report_counts_a_blocks_part_on_the_card_as_live_there(tmp_path):
    job = "from darn import _heap; kept = [_heap.allocate(0, n << 20, 0, None) for n in (128, 96, 2000)]"
    env = {"DARN_CONFIG": "backend:host,limit:192M"}
    darn("run", "--overflow=1G", "--report", "job.journal", "-c", job, cwd=tmp_path, env=env)
    text = output(darn("explain", tmp_path / "job.journal"))
    assert re.search(r"32.0 MiB +live in host memory", text), text
    assert "wholly idle" not in text
