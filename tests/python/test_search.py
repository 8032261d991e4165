"""Runs bench/search.py, which compares darn with the models of PyTorch's allocators."""

import sys

import pytest

from darn import _replay
from explorer import Explorer
from processes import ROOT, error, output, replay, run
from verdict import judge
from workloads.named_cases import SHAPES, Case, kept_cases
from workloads.patterns import PATTERNS


def search(*arguments, **options):
    return run([sys.executable, ROOT / "bench/search.py", *arguments], **options)


# The kept cases on which darn still holds more than the better model, and by how many percent at most.
LOSSES = {
    "queue_across_streams": 7,
    "similar_sizes": 3,
}


def test_a_short_search_finds_no_case_that_darn_loses_in_time_or_by_a_tenth_in_memory():
    cases = 4 * len(PATTERNS)
    done = search("run", "--seed=0", f"--cases={cases}", "--margin=10", "--first")
    assert done.returncode == 0, done.stdout.partition("\n\n")[0] + done.stderr
    assert done.stdout.endswith(f"\n0 findings in {cases} cases\n")


@pytest.mark.parametrize("name", [name for name in [*SHAPES, *kept_cases()] if name not in LOSSES])
def test_darn_does_not_lose_a_known_hard_case(name):
    verdict = judge(Case.parse(name).trace())
    assert not verdict.faults, str(verdict)


@pytest.mark.parametrize(("name", "percent"), LOSSES.items())
def test_a_known_loss_gets_no_worse(name, percent):
    trace = Case.parse(name).trace()
    assert not (verdict := judge(trace, percent)).faults, str(verdict)
    assert judge(trace).faults, "darn no longer loses this case: take it off the list, and out of the manual"


@pytest.mark.parametrize("name", ["growing_cache", "long_answers", "large_among_holes"])
def test_a_pattern_that_usually_gets_slack_completes_under_a_limit_2_percent_above_live(name):
    trace = _replay.parse_trace(Case.parse(name).trace().encode())
    live = _replay.replay(trace, "host", None, 1).peak_live_bytes
    assert not _replay.replay(trace, "host", str(live * 102 // 100), 1).out_of_memory


@pytest.mark.parametrize(
    ("settings", "fault"),
    [("strategy:bins", "MEMORY"), ("strategy:none", "TIME"), ("limit:8MiB", "FAILURE")],
)
def test_the_search_catches_a_bad_allocator_and_names_a_case_that_shows_it_again(settings, fault):
    bad = {"DARN_CONFIG": settings}
    found = search("run", "--only=queue", "--cases=10", "--first", env=bad)
    case, verdict = found.stdout.splitlines()[:2]
    assert (found.returncode, fault in verdict) == (1, True)
    again = search("check", case, env=bad)
    assert (again.returncode, fault in again.stdout) == (1, True)


def test_a_case_is_written_as_a_trace_that_darn_replays(tmp_path):
    path = tmp_path / "case.trace"
    path.write_text(output(search("trace", "growing_cache:tensors=2,bytes_a_token=1024,start=1,tokens=3")))
    assert replay(path, "--backend=host")["peak_live_bytes"] == 512 + (3 + 3 + 2) * 1024


def test_the_calls_that_are_priced_are_those_that_darn_counts():
    trace = _replay.parse_trace(Case.parse("large_among_holes:blocks=200,rounds=200").trace().encode())
    replayed = _replay.replay(trace, "host", None, 1)
    calls = replayed.host_calls
    priced = calls.pages_created + calls.pages_mapped + calls.pages_unmapped + calls.pages_released
    trial = 4  # darn does not count the page with which it first tries the driver
    assert priced == replayed.driver_calls[0] + trial > 100


def test_a_seed_decides_the_cases_and_each_reads_back_from_its_name():
    def names(seed):
        explorer, names = Explorer(seed, ["leaks", "ragged_images"]), []
        for _ in range(8):
            case, text = explorer.next_case()
            assert Case.parse(str(case)).trace() == text
            explorer.learn(case, {"memory": len(_replay.parse_trace(text.encode()).events()) / 1e6})
            names.append(str(case))
        return names

    assert names(1) == names(1) != names(2)


def test_every_second_case_stays_near_the_nearest_miss():
    explorer = Explorer(0, ["ragged_images"])
    near_miss = explorer.next_case()[0]
    explorer.learn(near_miss, {"memory": 0.99})
    for _ in range(3):
        varied, drawn = explorer.next_case()[0], explorer.next_case()[0]
        assert len(varied.parameters.items() - near_miss.parameters.items()) <= 2
        explorer.learn(drawn, {"memory": 0.5})


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("leak", "'leak' is none of"),
        ("leaks:steps=3", "leaks needs temporaries, size"),
        ("growing_cache:layers=3", "has no parameter 'layers'"),
        ("growing_cache:tokens=0", "tokens must be a positive whole number"),
        ("decoding:model=gpt", "model must be one of gpt2"),
    ],
)
def test_a_bad_case_gets_one_line_with_the_cause(case, cause):
    (line,) = error(search("trace", case)).splitlines()
    assert cause in line
