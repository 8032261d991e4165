import runpy

import pytest

from processes import ROOT, write

violations = runpy.run_path(str(ROOT / "tools/layers.py"))["violations"]


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("src/pools/a.hpp", "heap/b.hpp", True),
        ("src/heap/a.hpp", "pools/b.hpp", False),
        ("src/heap/a.cpp", "darn/darn.h", False),
        ("src/heap/a.cpp", "cuda.h", False),
        ("src/driver/cuda/a.cpp", "cuda.h", True),
        ("src/allocator/a.cpp", "driver/host/b.hpp", False),
        ("src/api/a.cpp", "c10/core/Allocator.h", False),
        ("adapters/torch/a.cpp", "base/units.hpp", False),
    ],
)
def test_an_include_is_judged_by_its_layer(tmp_path, file, header, allowed):
    write(tmp_path / file, f'#include "{header}"\n')
    assert (not list(violations(tmp_path))) == allowed
