"""What the public headers compile to."""

import re

from processes import ROOT, output, run


def functions(*options):
    """The assembly of each inline function of darn's."""
    source = '#include "darn/buffer.hpp"\n#include "darn/scopes.hpp"\n'
    command = ["c++", "-std=c++17", "-xc++", "-S", "-fkeep-inline-functions", "-I", ROOT / "include"]
    assembly = re.sub(r"\.L\w+", "", output(run([*command, *options, "-o-", "-"], input=source)))
    return dict(re.findall(r"^(_ZZ?NK?4darn\w+):\n(.*?)\.cfi_endproc", assembly, re.MULTILINE | re.DOTALL))


def test_files_that_disagree_on_the_default_stream_share_no_function_that_differs():
    legacy, per_thread = functions(), functions("-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
    shared = legacy.keys() & per_thread.keys()
    assert 0 < len(shared) < len(legacy)
    assert [name for name in shared if legacy[name] != per_thread[name]] == []


def test_no_struct_ends_in_padding_that_would_hide_a_new_field():
    command = ["cc", "-xc", "-fsyntax-only", "-Wpadded", ROOT / "include/darn/types.h"]
    warnings = run(command, env={"LC_ALL": "C"}).stderr
    assert "padding struct to align" in warnings
    assert "padding struct size" not in warnings
