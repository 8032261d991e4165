"""Sleeping and waking, on the host backend."""

import sys

from processes import ON_HOST, output, run

PROGRAM = """
import ctypes, darn, pytest
from darn import _heap

def held():
    return [darn.stats()[key] >> 20 for key in ("reserved_bytes", "sleeping_bytes")]

with pytest.raises(ZeroDivisionError), darn.tag("kv"):
    cache = _heap.allocate(0, 40 << 20, 0, None)
    1 / 0
untagged = _heap.allocate(0, 2 << 20, 0, None)
ctypes.memset(cache.ptr, 7, cache.size)

darn.sleep("kv")
assert held() == [2, 40]
darn.configure("limit:20M")
with pytest.raises(darn.OutOfMemoryError, match="'kv' cannot wake"):
    darn.wake("kv")
darn.configure("limit:100%")
darn.wake("kv")
assert held() == [42, 0] and ctypes.string_at(cache.ptr, cache.size) == b"\\7" * cache.size

darn.sleep("kv", keep=False)
assert darn.pinned_stats()["live_bytes"] == 0
for name, cause in [("vk", "'vk'"), ("kv\\0", "printable"), (3, "printable")]:
    with pytest.raises(darn.DarnError, match=cause):
        darn.wake(name)
print("finished")
"""


def test_a_tag_sleeps_survives_a_failed_wake_and_keeps_its_contents():
    assert output(run([sys.executable, "-c", PROGRAM], env=ON_HOST)) == "finished"
