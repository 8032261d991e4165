"""CuPy and Numba, as far as they go without a GPU."""

import importlib.util
import sys

import pytest

from processes import darn, output, run


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@needs("cupy")
def test_run_installs_into_cupy_and_imports_nothing_else():
    program = (
        "import cupy, sys; print(cupy.cuda.get_allocator().__module__, {'torch', 'numba'} & set(sys.modules))"
    )
    assert output(darn("run", "-c", program)) == "darn._cupy set()"


MANAGER = """
from numba.cuda.cudadrv import driver
driver._ensure_memory_manager()
print(driver._memory_manager.__module__)
"""


@needs("numba_cuda")
def test_run_and_numbas_own_variable_both_install_into_numba():
    assert output(darn("run", "-c", MANAGER)) == "darn._numba"
    assert (
        output(run([sys.executable, "-c", MANAGER], env={"NUMBA_CUDA_MEMORY_MANAGER": "darn.numba"}))
        == "darn._numba"
    )


@needs("numba_cuda")
def test_numbas_simulator_is_left_alone():
    program = "from numba import cuda; print(cuda.to_device(__import__('numpy').ones(3)).size)"
    assert output(darn("run", "-c", program, env={"NUMBA_ENABLE_CUDASIM": 1})) == "3"


@pytest.mark.parametrize("framework", ["cupy", "numba", "torch"])
def test_a_missing_framework_is_named(framework, monkeypatch):
    import darn

    class Absent:
        @staticmethod
        def find_spec(name, *_):
            if name == framework:
                raise ModuleNotFoundError(name=name)

    for name in [name for name in sys.modules if name.partition(".")[0] == framework]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [Absent, *sys.meta_path])
    with pytest.raises(darn.DarnError, match=f"is not installed; run `pip install {framework}"):
        getattr(darn, framework).install()
