"""Runs the manual. tests/packaging has its installations and its C++, and tests/gpu what needs a GPU."""

import importlib.util
import os
import re
import sys
import sysconfig

import pytest

from manual import PAGES, examples, needs_gpu
from processes import ON_HOST, ROOT, darn, output, run, write
from snapshots import leaky_job, save

COMMANDS = sorted({line for block in examples("sh") for line in block.splitlines()})
# test_monitoring.py runs those that report to a monitoring tool.
PROGRAMS = [block for block in examples("python") if not re.search("prometheus_client|SummaryWriter", block)]
TRAIN = "from darn import _heap; _heap.allocate(0, 512, 0, None)"


def require(*modules):
    for module in modules:
        if not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}")


@pytest.mark.parametrize("command", [line for line in COMMANDS if re.match(r"(\S+=\S+ )?darn |DARN=", line)])
def test_a_command_succeeds_and_writes_the_files_that_it_names(command, tmp_path):
    if re.search("torchrun|darn build|darn doctor", command):
        require("torch")
    for script in ("train.py", "package/train.py"):
        write(tmp_path / script, TRAIN if "--report" in command else "")
    for name in ("snapshot.pickle", "other.pickle"):
        save(tmp_path / name, leaky_job())
    (tmp_path / "bench").symlink_to(ROOT / "bench")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    output(run(["sh", "-c", command], cwd=tmp_path, env={**ON_HOST, "PATH": path}))
    for name in re.findall(r"--(?:html|perfetto|report|trace) (\S+)", command):
        assert (tmp_path / name).stat().st_size > 0


@pytest.mark.parametrize("program", [block for block in PROGRAMS if not needs_gpu(block)])
def test_a_program_runs(program):
    require(*re.findall(r"darn\.(\w+)\.install", program))
    output(run([sys.executable, "-c", program]))


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)]+)\)", page.read_text())]
    assert len(links) > 20
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], link


def test_every_function_and_setting_that_it_names_exists_and_no_setting_is_left_out():
    headers = "".join(path.read_text() for path in (ROOT / "include/darn").iterdir())
    named = {name for page in PAGES for name in re.findall(r"`(darn_\w+)\(\)`", page.read_text())}
    assert named
    assert [name for name in named if f" {name}(" not in headers] == []
    keys = re.findall(r"^ +(\w+) ", output(darn("info")).partition("ettings")[2], re.MULTILINE)
    assert "limit" in keys
    assert [key for key in keys if f"`{key}`" not in (ROOT / "docs/settings.md").read_text()] == []
