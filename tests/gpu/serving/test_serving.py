"""What serving engines, RL frameworks and transports do. Each situation has a process of its own."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest

import darn
from processes import DARN, ROOT, output, run

HERE = Path(__file__).parent
needs_tap, darn_only = pytest.mark.needs_tap, pytest.mark.darn_only


def situation(script, name, **env):
    python = [*DARN, "run", "--quiet"] if darn.torch.is_installed() else [sys.executable]
    done = run([*python, HERE / script, name], env={"PYTHONPATH": ROOT / "tests/support", **env})
    output(done)
    return done


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("all_reduce_over_graph_buffers", marks=needs_tap),
        "sleep_and_wake_with_an_engines_own_pages",
        pytest.param("a_tag_sleeps_after_its_weights_were_sent", marks=darn_only),
    ],
)
def test_an_engines_protocol(name):
    situation("engines.py", name)


@darn_only
def test_plain_graph_pools_serve_an_all_reduce_without_the_tap():
    situation("engines.py", "all_reduce_over_graph_buffers", DARN_CONFIG="tap:off,plain_graphs:on")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("a_transport_passes_any_tensor", marks=needs_tap),
        pytest.param("cupy_passes_an_array", marks=[needs_tap, needs("cupy")]),
        pytest.param("numba_passes_an_array", marks=[needs_tap, needs("numba_cuda")]),
        pytest.param("a_stale_or_forged_handle_is_refused", marks=[needs_tap, darn_only]),
        "a_process_without_darn_is_served_while_expandable_segments_are_off",
        "a_receiver_in_another_network_namespace",
    ],
)
def test_sharing(name):
    situation("sharing.py", name)


def test_expandable_segments_off_in_the_environment_gives_plain_blocks_and_one_line():
    done = situation("sharing.py", "tensors_are_plain", PYTORCH_CUDA_ALLOC_CONF="expandable_segments: False")
    assert done.stderr.count("saves little") == darn.torch.is_installed()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("a_library_captures_while_torch_uses_two_streams", marks=needs_tap),
        pytest.param("an_external_stream_beside_one_that_waits", marks=needs_tap),
        pytest.param("cupy_captures_again_and_again", marks=[needs_tap, needs("cupy")]),
        pytest.param("cupys_controls", marks=needs("cupy")),
    ],
)
def test_libraries(name):
    situation("libraries.py", name, CUPY_GPU_MEMORY_LIMIT=1 << 30)


@needs("torch_memory_saver")
@pytest.mark.parametrize("name", ["regions_without_a_preload", "regions_and_graphs", "the_whole_process"])
def test_torch_memory_saver_pauses_what_it_pauses_under_pytorch(name, torch):
    site = Path(importlib.util.find_spec("torch_memory_saver").origin).parents[1]
    hook = next(site.glob(f"torch_memory_saver_hook_mode_preload_cu{torch.version.cuda.split('.')[0]}.*.so"))
    env = {} if "without" in name else {"LD_PRELOAD": hook}
    if name == "the_whole_process":
        env |= {"TMS_INIT_ENABLE": 1, "TMS_INIT_ENABLE_CPU_BACKUP": 1}
    situation("memory_saver.py", name, PYTHONPATH=f"{ROOT / 'tests/support'}:{site}", **env)


@darn_only
def test_the_rl_example_generates_what_it_does_under_pytorch():
    def generated(python):
        done = run([*python, ROOT / "examples/colocated_rl.py", "--layers=2", "--rounds=2"])
        return json.loads(output(done).splitlines()[-1])["check"]

    assert generated([*DARN, "run"]) == generated([sys.executable])
