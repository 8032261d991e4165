"""What `darn explain` says of sites, kinds, failures, growth and differences."""

import json
import re

import pytest

from darn._explain import heap
from darn._explain.recording import Block, Segment
from darn._explain.stacks import make_stack
from processes import ROOT, darn, output
from snapshots import MIB, PACKAGES, event, explained, frames, history, leaky_job, save, segment, site, stack

MAIN = ("/home/me/job/train.py", 40, "<module>")
TRAINER = (f"{PACKAGES}/transformers/trainer.py", 2000, "train")
CALL = (f"{PACKAGES}/torch/nn/modules/module.py", 1790, "_call_impl")
LOSS = (f"{PACKAGES}/transformers/loss/loss_utils.py", 55, "ForCausalLMLoss")
LINEAR = (f"{PACKAGES}/torch/nn/modules/linear.py", 134, "forward")
STEP = (f"{PACKAGES}/torch/optim/adam.py", 170, "_init_group")
ENGINE = ("??", 0, "torch::autograd::Engine::evaluate_function(std::shared_ptr<GraphTask>&)")
NODE = ("Functions.cpp", 0, "torch::autograd::generated::MmBackward0::apply(variable_list&&)")
LIBRARIES = [(f"{PACKAGES}/torch/lib/libc10_cuda.so", 81234, "??"), ("/usr/bin/python3.12", 5521, "??")]
USERS, IN_LOSS = "job/train.py:40 in <module>", "transformers/loss/loss_utils.py:55 in ForCausalLMLoss"
IN_TRAINER, IN_LINEAR = "transformers/trainer.py:2000 in train", "torch/nn/modules/linear.py:134 in forward"


@pytest.mark.parametrize(
    ("places", "named", "kind"),
    [
        ([MAIN], USERS, "unknown"),
        ([LOSS, CALL, TRAINER, MAIN], f"{USERS} > {IN_LOSS}", "forward"),
        ([*LIBRARIES, LOSS, *LIBRARIES, MAIN], f"{USERS} > {IN_LOSS}", "unknown"),
        ([CALL, MAIN, TRAINER], USERS, "forward"),
        ([LINEAR, TRAINER, ("<frozen runpy>", 88, "_run_code")], f"{IN_TRAINER} > {IN_LINEAR}", "forward"),
        (
            [("C:\\env\\Lib\\site-packages\\torch\\nn\\modules\\linear.py", 134, "forward")],
            IN_LINEAR,
            "forward",
        ),
        ([NODE, ENGINE], "autograd: MmBackward0", "backward"),
        ([LINEAR, NODE, ENGINE], IN_LINEAR, "forward"),  # recomputed activations
        (LIBRARIES, "C++ code, with no Python frame", "unknown"),
        ([STEP, MAIN], f"{USERS} > torch/optim/adam.py:170 in _init_group", "optimizer"),
        ([(MAIN[0], 9, "closure"), STEP], "job/train.py:9 in closure", "unknown"),
        (
            [(CALL[0], 930, "_apply"), MAIN],
            f"{USERS} > torch/nn/modules/module.py:930 in _apply",
            "parameters",
        ),
        (
            [(f"{PACKAGES}/torch/distributed/fsdp/a.py", 1, "gather"), CALL],
            "torch/distributed/fsdp/a.py:1 in gather",
            "unknown",
        ),
    ],
)
def test_a_stack_gives_a_site_and_a_kind(places, named, kind):
    made = make_stack(places)
    assert (made.site, made.kind) == (named, kind)


def test_the_tree_divides_the_peak_where_stacks_branch(tmp_path):
    stacks = {60: [LOSS, CALL, TRAINER, MAIN], 20: [LINEAR, CALL, TRAINER, MAIN], 5: [TRAINER, MAIN], 3: []}
    events = [event("alloc", 100 * size, size, frames=frames(*places)) for size, places in stacks.items()]
    found = explained(save(tmp_path / "s", history(*events)))

    def outline(nodes):
        return [
            (node["bytes"] // MIB, node["blocks"], node["frames"], outline(node["children"]))
            for node in nodes
        ]

    layers = [(60, 1, [IN_LOSS], []), (20, 1, [IN_LINEAR], [])]
    assert outline(found["tree"]) == [
        (85, 3, [USERS, IN_TRAINER], [(80, 2, ["torch/nn/modules/module.py:1790 in _call_impl"], layers)]),
        (3, 1, ["no stack was recorded"], []),
    ]
    assert found["inferred_kinds"] == [
        {"kind": "forward", "bytes": 80 * MIB, "blocks": 2},
        {"kind": "unknown", "bytes": 8 * MIB, "blocks": 2},
    ]


@pytest.mark.parametrize(
    ("maker", "advised"), [(LOSS, ["hold 30.0 MiB, which is 30% of the peak"]), (LINEAR, [])]
)
def test_a_snapshot_names_the_logits_only_if_a_loss_holds_them(maker, advised, tmp_path):
    node = ("Functions.cpp", 0, "torch::autograd::generated::LogSoftmaxBackward0::apply(variable_list&&)")
    stacks = {70: [LINEAR, LOSS, MAIN], 5: [maker, CALL, MAIN], 25: [node, ENGINE]}
    events = [event("alloc", 100 * size, size, frames=frames(*places)) for size, places in stacks.items()]
    advice = explained(save(tmp_path / "s", history(*events)))["advice"]
    assert re.findall(r"logits.*?(hold .*? peak)", " ".join(advice)) == advised


def test_stacks_that_branch_at_every_one_of_many_levels_are_explained(tmp_path):
    places = [(MAIN[0], line, "recurse") for line in range(1200)]
    events = [event("alloc", depth, 1, frames=frames(*places[depth:])) for depth in range(0, 1200, 2)]
    path = save(tmp_path / "s", history(*events))
    assert sum(node["blocks"] for node in explained(path, "--html", tmp_path / "p.html")["tree"]) == 600


def failing_job(size, **facts):
    """At the failure, 60 MiB are live in 100 reserved. One segment goes just before, and one comes later."""
    events = [
        event("alloc", 0, 60, "forward"),
        event("segment_free", 500, 20),
        event("oom", 0, size, "loss", **facts),
    ]
    events += [event("free_requested", 0, 60), event("segment_alloc", 600, 200)]
    return history(*events, segments=[segment(0, -100), segment(600, -200)])


@pytest.mark.parametrize(
    ("size", "facts", "avoidable", "verdict"),
    [
        (51, {"device_free": 10 * MIB}, False, "come to 111.0 MiB, which is 1.0 MiB more than was available"),
        (40, {"device_free": 10 * MIB}, True, "An allocator without waste could have served it"),
        (50, {"device_free": 10 * MIB}, None, "unless a limit such as a memory fraction forbade that"),
        (50, {}, None, "cannot tell whether any allocator could have served it"),
    ],
)
def test_a_failure_comes_first_with_its_stack_and_a_verdict(size, facts, avoidable, verdict, tmp_path):
    path = save(tmp_path / "s", failing_job(size, **facts))
    first_section = " ".join(output(darn("explain", path)).split("\n\n")[1].split())
    assert first_section.startswith(f"A request ran out of memory {size}.0 MiB requested by {site('loss')}")
    assert verdict in first_section
    assert first_section.endswith("torch/nn/functional.py:9 in linear job/train.py:7 in loss")
    failure = explained(path)["failure"]
    assert (failure["live_bytes"], failure["reserved_bytes"], failure["avoidable"]) == (
        60 * MIB,
        100 * MIB,
        avoidable,
    )


def steps(leak=0, shift=0, frees_older=False):
    """Six steps with batches that vary, and a cache that the third one fills. The leak is on line 20."""
    events = []
    for step, batch in enumerate([100, 130, 90, 140, 80, 120]):
        events += [event("alloc", 3000 + 10 * step, leak, frames=stack("step", 20))] * bool(leak)
        events += [event("alloc", 4000, 70, "cache")] * (step == 2)
        events += [event("free_requested", 5000, 500)] * (step == 3 and frees_older)
        for line, size in ((20, batch), (21, 300)):
            events.append(event("alloc", 50 * line, size, frames=stack("step", line + shift)))
        events += [
            event("free_requested", 1000, batch),
            event("free_requested", 1050, 300),
            event("snapshot", 0, 0),
        ]
    return history(*events)


@pytest.mark.parametrize("frees_older", [False, True])
def test_a_small_leak_grows_before_a_large_cache_even_if_the_total_shrinks(frees_older, tmp_path):
    growth = explained(save(tmp_path / "s", steps(1, shift=1, frees_older=frees_older)))["growth"]
    assert growth["sites"][0] == {"site": site("step", 20), "bytes": 5 * MIB, "steps": 5}
    assert [each["site"] for each in growth["sites"][1:]] == [site("cache")] * (not frees_older)


@pytest.mark.parametrize(("leak", "advised"), [(40, True), (1, False)])
def test_a_leak_is_what_to_change_once_it_holds_a_fifth_of_the_peak(leak, advised, tmp_path):
    advice = " ".join(explained(save(tmp_path / "s", steps(leak, shift=1)))["advice"])
    assert advice.startswith("A likely leak holds 240.0 MiB") == (site("step", 20) in advice) == advised


def test_a_planted_leak_is_all_that_differs_although_it_has_moved_the_later_lines(tmp_path):
    clean, leaky = save(tmp_path / "clean", steps()), save(tmp_path / "leaky", steps(2, shift=1))
    lines = output(darn("explain", clean, "--compare", leaky, "--html", tmp_path / "p.html")).splitlines()
    assert [line.strip() for line in lines[1:3]] == [
        f"+12.0 MiB  {site('step', 20)} (from 0.0 KiB to 12.0 MiB)",
        "",
    ]
    assert re.search("<h2>What differs.*?<tr><td>(.*?)<", (tmp_path / "p.html").read_text())[1] == "+12.0 MiB"
    assert explained(leaky, "--compare", clean)["comparison"]["differences"] == [
        {"change_bytes": -12 * MIB, "first": {"site": site("step", 20), "bytes": 12 * MIB}, "second": None}
    ]
    assert explained(clean, "--compare", clean)["comparison"]["differences"] == []


def test_two_ranks_are_compared_on_their_own_devices(tmp_path):
    def rank(device, sizes):
        events = [
            event("alloc", 1000 * line, size, frames=stack("step", line)) for line, size in sizes.items()
        ]
        return save(tmp_path / str(device), {"segments": [], "device_traces": [[]] * device + [events]})

    found = explained(rank(1, {7: 96, 9: 10}), "--compare", rank(0, {7: 100, 8: 95, 9: 10}))["comparison"]
    changes = [(each["second"]["site"], each["change_bytes"] // MIB) for each in found["differences"]]
    assert changes == [(site("step", 8), 95), (site("step", 7), 4)]


def test_a_comparison_says_which_file_has_no_history(tmp_path):
    shown = output(
        darn("explain", save(tmp_path / "a", leaky_job()), "--compare", save(tmp_path / "b", [segment(0, 4)]))
    )
    assert " ".join(shown.split()).startswith(f"{tmp_path / 'b'}: The snapshot has no history")


def test_blocks_go_where_their_pages_are_or_else_into_the_largest_holes():
    segments = [Segment(0, 10, 0), Segment(10, 10, 0), Segment(40, 10, 0)]

    def layout(knows_homes, *blocks):
        found = heap.occupy(segments, [Block(4, 0, 8), *blocks], knows_homes)
        return [[piece[:2] for piece in pieces] for _, pieces in found.segments], found.guessed

    stitched, asleep = Block(5, 0, 900, None, (42, 3, 0, 2)), Block(12, 0, 700)
    assert layout(True, stitched, asleep) == ([[(0, 2), (8, 2)], [(10, 2)], [(42, 3)]], 0)
    assert layout(False, asleep) == ([[(8, 2)], [(10, 2), (12, 2)], [(40, 10)]], 12)


def test_the_manual_names_every_key_of_the_json(tmp_path):
    job = failing_job(50)
    job["device_traces"][0].append(event("alloc", 0, 1, "leak"))
    shown = output(
        darn("explain", save(tmp_path / "a", job), "--compare", save(tmp_path / "b", steps()), "--json")
    )
    manual = (ROOT / "docs/diagnosis.md").read_text()
    keys = set(re.findall(r'"(\w+)": ', shown))
    assert len(keys) > 30
    assert [key for key in keys if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("timed", [False, True])
def test_the_timeline_for_perfetto_has_every_event_in_order(timed, tmp_path):
    job = leaky_job('"quoted"')
    job["device_traces"][0].append(event("oom", 0, 999, "loss"))
    for number, entry in enumerate(job["device_traces"][0] if timed else []):
        entry["time_us"] = 10**15 + number // 2 * 1000
    found = explained(save(tmp_path / "s", job), "--perfetto", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]

    def series(name):
        return [each["args"]["bytes"] // MIB for each in events if each["name"] == name]

    assert series("live") == [30, 20, 70, 72, 22, 72, 74, 24, 74, 76, 26]
    assert series("live") == [point["live_bytes"] // MIB for point in found["timeline"]]
    assert (series("reserved"), series("site: " + site('"quoted"'))) == ([44, 104, 44], [0, 2, 4, 6])
    times = [each["ts"] for each in events if each["name"] == "live"]
    assert (times == sorted(set(times)), times[-1]) == (True, 7001 if timed else 10)
    marks = [each["name"] for each in events if each["ph"] in "Xi"]
    assert marks == ["step 1", "step 2", "step 3", "peak", "out of memory"]
