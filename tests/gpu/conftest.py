"""These tests run under darn. With DARN_TEST_NATIVE=1 they run under PyTorch's own allocator instead, which
shows that both behave alike; those marked `darn_only` are then skipped. With DARN_CONFIG=tap:off they
run without the tap, and those marked `needs_tap` are skipped."""

import gc
import os
import sys

import pytest

from darn import _tap

NATIVE = os.environ.get("DARN_TEST_NATIVE") == "1"
if not NATIVE:
    _tap.load()


def pytest_configure(config):
    config.addinivalue_line("markers", "darn_only: checks something that PyTorch's allocator does not do")
    config.addinivalue_line("markers", "needs_tap: checks something that darn does only with the tap")


@pytest.fixture(scope="session")
def torch():
    torch = pytest.importorskip("torch", reason="needs a GPU and torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if not NATIVE:
        import darn

        darn.torch.install()
    torch.cuda.init()
    return torch


@pytest.fixture(autouse=True)
def _empty_heap(torch, request):
    if NATIVE and request.node.get_closest_marker("darn_only"):
        pytest.skip("only darn does this")
    if (
        not NATIVE
        and request.node.get_closest_marker("needs_tap")
        and os.environ.get("DARN_CONFIG") == "tap:off"
    ):
        pytest.skip("the tap is off")
    sys.last_traceback = sys.last_value = sys.last_exc = None  # a failed test's tensors
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture
def buffer(torch):
    return lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")


@pytest.fixture
def stall(torch):
    """Keeps the current stream busy for some 0.2 s."""
    return lambda: torch.cuda._sleep(400_000_000)
