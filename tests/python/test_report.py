"""What `darn run --report` says of a PyTorch job, whose CPU tensors are on the host backend."""

import functools
import sys
from pathlib import Path

import pytest

from darn import _torch_build
from processes import darn, output, run
from profiles import kinds_at_peak
from snapshots import explained

torch = pytest.importorskip("torch")
if not torch.version.cuda:
    pytest.skip("the adapter needs a CUDA build of torch", allow_module_level=True)

JOB = Path(__file__).with_name("report_job.py")
LOGITS = 256 * 4096 * 4


def line(comment, function):
    """The site of the job's line that ends in this comment."""
    (number,) = (n for n, text in enumerate(JOB.read_text().splitlines(), 1) if text.endswith(f"# {comment}"))
    return f"python/report_job.py:{number} in {function}"


def sizes(shares, key):
    return {share[key]: share["bytes"] for share in shares}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Runs a job once, and gives the finished process and its journal."""
    folder = tmp_path_factory.mktemp("report")
    library = _torch_build.build(_torch_build.Torch.imported(), "cpu", [JOB.with_name("cpu_on_darn.cpp")])

    @functools.cache
    def run_job(job, settings=""):
        journal = folder / f"{job}.journal"
        environment = {"DARN_CONFIG": f"backend:host,{settings}", "GLOO_SOCKET_IFNAME": "lo"}
        return darn("run", "--report", journal, JOB, library, job, env=environment), journal

    return run_job


@pytest.fixture(scope="module")
def report(record):
    @functools.cache
    def explain(job):
        done, journal = record(job)
        output(done)
        return explained(journal)

    return explain


def test_the_kinds_agree_with_pytorchs_profiler(report, tmp_path):
    output(run([sys.executable, JOB, "-", "profiled", tmp_path / "timeline.json"]))
    found = report("plain")
    kinds = sizes(found["kinds"], "kind")
    assert kinds.pop("other") < 0.05 * found["peak_live_bytes"]
    assert kinds == pytest.approx(kinds_at_peak(tmp_path / "timeline.json"), rel=0.05)
    assert (found["inferred_kinds"], found["cut_short"]) == ([], None)


def test_a_block_of_the_backward_pass_names_its_operator_and_the_forward_line(report):
    sites = {site.split(" > ")[-1]: site for site in sizes(report("plain")["sites"], "site")}
    for node in ("NllLossBackward0", "LogSoftmaxBackward0"):
        assert sites[f"autograd: {node}"].startswith(f"{line('the loss', 'train')} > torch/nn/functional.py")


def test_a_module_has_its_parameters_and_their_gradients_and_state(report):
    modules = sizes(report("plain")["modules"], "module")
    parameters, activation = (128 * 128 + 128) * 4, 256 * 128 * 4
    step_counts = 2 * 512
    assert modules["Net.layers.1.0 (Linear)"] == 4 * parameters + step_counts + activation
    assert modules["Net.layers.1.1 (GELU)"] == activation
    assert modules[None] >= 3 * LOGITS


def test_the_first_screen_names_the_logits_and_a_modules_name_stays_text(record, tmp_path):
    shown = output(darn("explain", record("plain")[1], "--html", tmp_path / "p.html"))
    assert (
        "The loss's logits, with the copies and gradients that it makes of them, hold 12.0 MiB" in shown[:600]
    )
    assert "Net.layers.*.* (Linear)" in shown
    page = (tmp_path / "p.html").read_text()
    assert "Net.&lt;img src=x&gt;? (Linear)" in page
    assert "<img" not in page


def test_a_planted_leak_is_first_in_what_grows_and_in_a_comparison_and_is_no_activation(record, report):
    leak, found = line("the leak", "remember"), report("leaking")
    assert found["growth"]["sites"][0] == {"site": leak, "bytes": 8 * 256 * 128 * 4, "steps": 4}
    compared = explained(record("plain")[1], "--compare", record("leaking")[1])["comparison"]
    assert compared["differences"][0]["second"]["site"] == leak
    assert sizes(found["kinds"], "kind")["other"] >= 8 * 256 * 128 * 4


def test_views_custom_functions_hooks_and_checkpoints_are_traced_to_their_lines(report):
    found = report("unusual")
    sites = sizes(found["sites"], "site")
    assert sites[f"{line('a view', 'unusual')} > autograd: SliceBackward0"] == 44_032
    custom = [
        line("a custom function", "unusual"),
        "autograd: SquareBackward",
        line("its backward", "backward"),
    ]
    assert sites[" > ".join(custom)] == 12_288
    assert [size for site, size in sites.items() if site.endswith(line("a hook", "<lambda>"))] == [60_416]
    (recomputed,) = (
        size for site, size in sites.items() if "keep_recomputed" in site and "autograd" not in site
    )
    assert recomputed == 4 * 28_160
    assert sizes(found["kinds"], "kind")["activations"] >= recomputed


def test_the_scratch_space_of_a_forward_operator_is_a_temporary(report):
    kinds = sizes(report("scratch")["kinds"], "kind")
    assert (kinds["temporaries"], kinds["activations"]) == (8 * 81 * 56 * 56 * 8, 8 * 56 * 56 * 8)


def test_the_advice_names_each_large_cause_with_the_largest_first(report):
    state, temporaries = report("foreach")["advice"]
    assert state.startswith("Optimizer state holds 24.0 MiB")
    assert temporaries.startswith("Temporaries of the optimizer's step hold 16.0 MiB")


def test_a_job_that_fails_in_its_first_step_has_its_kinds(record):
    done, journal = record("failing_step", "limit:104M")
    assert "OutOfMemoryError" in done.stderr
    found = explained(journal)
    assert found["failure"]["stack"][-1].endswith("in _init_group")
    kinds = {kind: size >> 20 for kind, size in sizes(found["kinds"], "kind").items() if size >> 20}
    assert kinds == {"parameters": 32, "gradients": 32, "optimizer_state": 32}


def test_a_recording_changes_no_result_of_compiled_checkpointed_or_distributed_jobs(record):
    done, journal = record("variants")
    unrecorded = run([sys.executable, JOB, "-", "variants"], env={"GLOO_SOCKET_IFNAME": "lo"})
    assert output(done) == output(unrecorded)
    assert "no stack in the report" not in done.stderr
    assert "[autograd: CompiledFunctionBackward]" in journal.read_text()
