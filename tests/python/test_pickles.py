"""The child process that loads a pickle: what it lets through, what it refuses, and how it ends."""

import contextlib
import os
import pickle
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from darn import DarnError
from darn._explain import files, pickles
from darn._explain.recording import Block
from darn._explain.stacks import make_stack
from processes import DARN, darn, error, output, run

FRAMES = [{"filename": "/job/train.py", "line": 7, "name": "forward"}]
ALLOC = {"action": "alloc", "addr": 4096, "size": 1000, "stream": 3, "frames": FRAMES}
BLOCK = Block(1024, 3, 4096, make_stack([("/job/train.py", 7, "forward")]))


def snapshot(history=(ALLOC,), protocol=4, **more):
    return pickle.dumps({"segments": [], "device_traces": [list(history)], **more}, protocol)


class Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def many_shared_blocks():
    blocks = [{"size": 512, "state": "inactive"}] * 20_000
    return pickle.dumps({"segments": [{"address": 0, "total_size": 512, "blocks": blocks}] * 20_000})


START = b"\x80\x04"
HUGE = (1 << 40).to_bytes(8, "little")
ENDLESS_HASH = START + b"})" + b"q\x00h\x00\x86" * 60 + b"Ns."  # a key that holds 2**60 tuples
CODE, SHORT = "names Python code", "is cut short"
MEMORY, STOPPED = "is damaged, or needs more memory", "is damaged: reading it crashed, or was stopped"
HOSTILE = {
    "a call": (snapshot(extra=Runs()), CODE),
    "a call in protocol 2": (snapshot(protocol=2, extra=Runs()), CODE),
    "an instance": (START + b"(Vran\nios\nmkdir\n.", CODE),
    "an extension": (START + b"\x82\x01.", "unregistered extension"),
    "a persistent id": (START + b"NQ.", "is damaged"),
    "no end": (snapshot()[:-1], SHORT),
    "a huge frame": (START + b"\x95" + HUGE + b"N.", SHORT),
    "a huge string": (START + b"\x8d" + HUGE + b"a.", SHORT),
    "huge bytes": (START + b"\x8e" + HUGE + b"a.", MEMORY),
    "a huge byte array": (START + b"\x96" + HUGE + b"a.", MEMORY),
    "a huge memo index": (START + b"Nr\xff\xff\xff\x7f.", MEMORY),
    "an unknown memo index": (START + b"h\x05.", "is damaged"),
    "deep lists": (START + b"]" * 200_000 + b"a" * 199_999 + b".", "is malformed"),
    "a deep key": (START + b"})" + b"\x85" * 1_000_000 + b"Ns.", STOPPED),
    "an endless hash": (ENDLESS_HASH, STOPPED),
    "400 million shared blocks": (many_shared_blocks(), STOPPED),
    "terminal codes": (START + b"F\x1b[2J" + b"x" * 5000 + b"\n.", "is damaged"),
}


def save(folder, data):
    (folder / "s.pickle").write_bytes(data)
    return folder / "s.pickle"


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_pickle_gets_one_short_line_and_leaves_nothing(name, tmp_path, monkeypatch, capfd):
    data, cause = HOSTILE[name]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DarnError, match=cause) as refusal:
        files.read_recording(save(Path(), data))
    assert str(refusal.value).isprintable()
    assert len(str(refusal.value)) < 300
    assert capfd.readouterr() == ("", "")
    assert list(Path().iterdir()) == [Path("s.pickle")]


@pytest.mark.parametrize("command", ["explain", "replay"])
def test_the_commands_report_a_crash_in_one_line(command, tmp_path):
    path = save(tmp_path, HOSTILE["a deep key"][0])
    (line,) = error(darn(command, path, env={"PYTHONFAULTHANDLER": 1}, timeout=20)).splitlines()
    assert STOPPED in line


def test_a_damaged_byte_gives_a_recording_or_a_refusal():
    chance, outcomes = random.Random(1), set()
    for _ in range(40):
        data = bytearray(snapshot())
        data[chance.randrange(2, len(data))] = chance.randrange(256)
        try:
            outcomes.add(type(pickles.load_snapshot(bytes(data), None)).__name__)
        except ValueError:
            outcomes.add("refusal")
    assert outcomes == {"Recording", "refusal"}


def test_the_densest_files_fit_the_allowances(monkeypatch):
    monkeypatch.setattr(pickles, "_BASE_MEMORY", 4 << 20)  # so that small files test the share for each byte
    assert pickles.load_snapshot(snapshot([ALLOC] * 200_000), None).blocks == [BLOCK] * 200_000
    padded = START + b"](" + b"}" * 2_000_000 + b"e" + snapshot(protocol=2)[2:]
    assert pickles.load_snapshot(padded, None).blocks == [BLOCK]


def test_none_of_the_files_containers_comes_back():
    frames = list(FRAMES)
    frames += [frames, "DEEP"]
    data = snapshot([{**ALLOC, "frames": frames}], protocol=2)
    deep = data.replace(b"X\x04\x00\x00\x00DEEP", b"]" * 100_000 + b"a" * 99_999)
    assert len(deep) > len(data)
    assert pickles.load_snapshot(deep, None).blocks == [BLOCK]


def test_the_users_own_lower_limits_stand(tmp_path):
    limited = ["bash", "-c", 'ulimit -t 20 -v 4000000 && exec "$@"', "-"]
    path = save(tmp_path, snapshot(padding=bytes(50 << 20)))
    assert "job/train.py:7 in forward" in output(run([*limited, *DARN, "explain", path]))


@contextlib.contextmanager
def explaining(path):
    """Gives the command once its child process is at work."""
    code = "from darn import _main; from darn._explain import pickles; load = pickles._unpickle\n"
    code += "pickles._unpickle = lambda data: print(flush=True) or load(data); _main.main()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", code, "explain", path], start_new_session=True, **pipes
    ) as parent:
        parent.stdout.readline()
        yield parent


def test_an_interrupt_ends_a_child_that_is_stuck(tmp_path):
    with explaining(save(tmp_path, ENDLESS_HASH + bytes(40 << 20))) as parent:
        os.killpg(parent.pid, signal.SIGINT)
        assert "Traceback" not in parent.communicate(timeout=10)[1]


def test_the_child_ends_with_a_parent_that_is_killed(tmp_path):
    with explaining(save(tmp_path, snapshot([ALLOC] * 1_000_000))) as parent:
        parent.kill()
        parent.communicate(timeout=10)  # the pipes close only when the child has ended too
