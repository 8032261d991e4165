"""Runs darn and small programs as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
TRACES = sorted((ROOT / "bench/traces").glob("*.trace.xz"))
DARN = [sys.executable, "-m", "darn"]
ON_HOST = {"DARN_CONFIG": "backend:host"}


def run(command, env=None, timeout=180, **options):
    command = [str(part) for part in command]
    environment = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=timeout, **options
    )


def darn(*arguments, **options):
    return run([*DARN, *arguments], **options)


def output(done):
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


def error(done):
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr


def replay(trace, *arguments, **options):
    return json.loads(output(darn("replay", trace, "--json", *arguments, **options)))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip())
    return path
