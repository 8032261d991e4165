"""`darn doctor`, which checks whether a job could use darn here, and says how to mend what is wrong."""

import dataclasses
import difflib
import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from . import _build, _library, _overflow, _switches, _tap, _torch_build
from ._errors import DarnError

_REINSTALL = "Reinstall darn with pip, in the environment that runs the job."
_VARIABLES = (_switches.FALLBACK, _switches.QUIET, "DARN_CONFIG", "DARN_CACHE_DIR")

# For variables that take memory out of darn's hands: the values that do, what they do, and whether darn is
# then of no use at all.
_NO_CACHE = ("(?!0$).+", "PyTorch bypasses its allocator, and so darn", True)
_NO_PAGES = (r".*expandable_segments\s*:\s*False.*", "it asks for memory that darn cannot stitch", False)
_REGISTERS = ("[1yYtT].*", "NCCL registers whole segments, so darn does not stitch", False)
_CONFLICTS = {
    "PYTORCH_NO_CUDA_MEMORY_CACHING": _NO_CACHE,
    "PYTORCH_ALLOC_CONF": _NO_PAGES,
    "PYTORCH_CUDA_ALLOC_CONF": _NO_PAGES,
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": _REGISTERS,
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": _REGISTERS,
    "NCCL_GRAPH_REGISTER": ("(?!0$).+", "captured collectives can give wrong results on darn's pages", False),
}

# Runs as a job would. It prints nothing, and fails with a message.
_TRIAL = """
import sys, darn._start
framework, has_device = sys.argv[1:]
if framework == "torch":
    import torch
    assert darn.torch.is_installed(), "importing torch did not install darn"
if has_device == "True":
    if framework == "torch" and darn._library.settings()["backend"] != "host":
        block = torch.ones(1 << 20, device="cuda")
        assert block.sum().item() == 1 << 20, "a tensor does not hold what was written to it"
    else:
        from darn import _heap
        block = _heap.allocate(0, 4 << 20, 0, None)
    assert darn.stats()["live_bytes"] >= 4 << 20, "the memory did not come from darn"
"""


@dataclasses.dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "skipped", "warning", "problem"]  # a problem keeps a job from using darn
    detail: str
    remedy: str | None = None


def examine() -> list[Finding]:
    findings = [*_switch_values(), *_conflicts(), *_preloads()]
    if not findings:
        findings.append(Finding("variables", "ok", "no variable or preloaded library conflicts with darn"))
    findings += [_activation(), _library_and_settings()]
    if findings[-1].status == "problem":
        return findings
    tap = _tap_in_place()  # before anything loads the driver
    driver, (framework, torch) = _driver(), _torch()
    adapter = _adapter(torch) if torch else Finding("adapter", "skipped", "there is no torch to adapt")
    findings += [driver, tap, _host_pages(driver.status == "ok"), framework, _cache(torch), adapter]
    return [*findings, _trial(adapter.status == "ok", driver.status == "ok")]


def is_usable(findings: list[Finding]) -> bool:
    return all(finding.status != "problem" for finding in findings)


def as_json(findings: list[Finding]) -> str:
    return json.dumps({"ok": is_usable(findings), "checks": list(map(dataclasses.asdict, findings))})


def as_text(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        lines.append(f"{finding.status:8} {finding.check:11} {finding.detail}")
        lines += [f"{'':21}{finding.remedy}"] if finding.remedy else []
    verdict = "A job can use darn here." if is_usable(findings) else "A job cannot use darn here yet."
    return "\n".join([*lines, "", verdict])


def _switch_values() -> Iterator[Finding]:
    for variable in (_switches.ACTIVE, _switches.FALLBACK, _switches.QUIET):
        try:
            _switches.is_on(variable)
        except DarnError as error:
            yield Finding("variables", "problem", str(error), f"Correct {variable}, or unset it.")
    if _switches.is_turned_off(_switches.ACTIVE):
        yield Finding("variables", "warning", "DARN is off", "Set DARN=1, or start the job with `darn run`.")
    for variable in sorted(os.environ.keys() - {*_VARIABLES}):
        near = difflib.get_close_matches(variable.upper(), _VARIABLES, 1, 0.8)
        if near and not variable.endswith("_SEEN"):
            yield Finding(
                "variables", "warning", f"darn does not read {variable}", f"Rename it to {near[0]}."
            )


def _conflicts() -> Iterator[Finding]:
    for variable, (pattern, effect, is_fatal) in _CONFLICTS.items():
        if re.fullmatch(pattern, value := os.environ.get(variable, "")):
            remedy = f"Remove that from {variable}, unless the job needs it."
            yield Finding(
                "variables", "problem" if is_fatal else "warning", f"{variable}={value}: {effect}", remedy
            )


def _preloads() -> Iterator[Finding]:
    """Preloaded libraries are in this process too, so it can ask each of them what it defines."""
    system = Path("/etc/ld.so.preload")
    listed = f"{os.environ.get('LD_PRELOAD', '')} {system.read_text() if system.is_file() else ''}"
    for name in filter(None, re.split(r"[:\s]+", listed)):
        remedy = "Take it out of LD_PRELOAD, unless the job needs it."
        library = _library.find_loaded(name)
        if library is None:
            yield Finding("preloads", "warning", f"{name} is preloaded, but could not be loaded", remedy)
        elif Path(name).resolve().parent == _library.LIBRARY.parent:
            continue
        elif hasattr(library, "darn_version"):
            yield Finding("preloads", "warning", f"{name} is used in place of this darn's library", remedy)
        elif hooks := [
            hook for hook in ("cudaMalloc", "cuMemAlloc_v2", "cuMemCreate") if hasattr(library, hook)
        ]:
            detail = f"{name} brings its own {hooks[0]}, and may not see the memory that darn takes"
            yield Finding("preloads", "warning", detail, remedy)


def _python(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs Python with darn turned on as DARN=1 does it, and with no way out if that fails."""
    switches = {_switches.ACTIVE: "1", _switches.QUIET: "1", _switches.FALLBACK: "0"}
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | switches,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def _activation() -> Finding:
    if _python("-E", "-c", "import sys; sys.modules['darn._start']").returncode == 0:
        return Finding("activation", "ok", f"DARN=1 turns darn on in {sys.executable}")
    detail = "Python does not run darn_alloc.pth, so DARN=1 does nothing and `darn run` relies on PYTHONPATH"
    return Finding("activation", "warning", detail, _REINSTALL)


def _library_and_settings() -> Finding:
    try:
        version = _library.load().darn_version().decode()
        importlib.import_module("darn._heap")
    except (DarnError, ImportError) as error:
        return Finding("library", "problem", str(error), _REINSTALL)
    try:
        _library.check_settings()
    except DarnError as error:
        return Finding("settings", "problem", str(error), "Correct DARN_CONFIG, or unset it.")
    return Finding("library", "ok", f"darn {version}, in {_library.PACKAGE}")


def _tap_in_place() -> Finding:
    """A job runs without the tap too, so its absence is only a warning."""
    _tap.load()
    why = _tap.why_absent()
    if why is None:
        return Finding("tap", "ok", "it is in place")
    if why == _tap.NO_DRIVER:
        return Finding("tap", "skipped", why)
    remedy = (
        "Libraries that take IPC handles need it. Remove tap:off from DARN_CONFIG, and anything that loads "
        "the driver from LD_PRELOAD; or else use DARN_CONFIG=plain_blocks:on."
    )
    return Finding("tap", "warning", f"it is not in place: {why}", remedy)


def _driver() -> Finding:
    from . import _heap

    try:
        count, first = _heap.device_count(), _heap.describe(0)
    except DarnError as error:
        remedy = (
            "Install NVIDIA's driver for CUDA 12 or later, so that nvidia-smi lists a GPU. "
            "A container needs the GPU passed in, as with `docker run --gpus all`."
        )
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            remedy += f" Check CUDA_VISIBLE_DEVICES too, which is {visible!r}."
        return Finding("driver", "problem", str(error), remedy)
    devices = f"{count} {first['backend']} device{'s' * (count != 1)}, starting with {first['name']}"
    return Finding("driver", "ok", f"{devices}; the strategy is {first['strategy']}")


def _host_pages(has_device: bool) -> Finding:
    """A job runs without them too, so their absence is a warning at most."""
    if not has_device:
        return Finding("overflow", "skipped", "there is no GPU to try host pages on")
    library, is_on = _library.load(), _overflow.is_on()
    if library.darn_private_try_overflow(0) == 0:
        state = "is on" if is_on else "is off; `darn run --overflow SIZE` turns it on"
        return Finding("overflow", "ok", f"the driver has host pages, and overflow {state}")
    detail = f"a job cannot overflow into host memory: {library.darn_last_error().decode(errors='replace')}"
    remedy = "Overflow needs a discrete NVIDIA GPU and a driver for CUDA 12.2 or later."
    return Finding("overflow", "warning", detail, remedy)


def _torch() -> tuple[Finding, _torch_build.Torch | None]:
    """Reads torch's version without importing it, which would install darn if DARN is set."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        others = [name for name in ("cupy", "numba") if importlib.util.find_spec(name)]
        if others:
            return Finding("torch", "skipped", f"it is not installed, but {others[0]} is"), None
        remedy = "Run `pip install torch`, or install darn in the environment that has your torch."
        return Finding("torch", "problem", f"it is not installed for {sys.executable}", remedy), None
    try:
        torch = _torch_build.Torch.at(Path(spec.origin).parent)
        torch.require_support()
    except DarnError as error:
        remedy = "Install a CUDA build of torch {}.{} to {}.{}.".format(
            *_torch_build.OLDEST, *_torch_build.NEWEST
        )
        return Finding("torch", "problem", str(error), remedy), None
    return Finding("torch", "ok", f"torch {torch.version}, in {torch.root}"), torch


def _cache(torch: _torch_build.Torch | None) -> Finding:
    """A cache that cannot be written is only a warning here. The adapter's check fails if it needs one."""
    preferred, remedy = _build.preferred_cache(), "Set DARN_CACHE_DIR to a writable folder that lasts."
    if torch is None or _torch_build.is_prebuilt(torch):
        return Finding("cache", "ok", f"nothing has to be compiled, so {preferred} is not needed")
    if _torch_build.is_cached(torch):
        return Finding("cache", "ok", f"{preferred} holds the adapter")
    try:
        folder = _build.writable_cache(preferred)
    except DarnError:
        return Finding("cache", "warning", f"{preferred} cannot be written", remedy)
    if folder != preferred:
        return Finding("cache", "warning", f"{preferred} cannot be written, so darn uses {folder}", remedy)
    return Finding("cache", "ok", str(folder))


def _adapter(torch: _torch_build.Torch) -> Finding:
    try:
        path = _torch_build.build_adapter(torch)
    except DarnError as error:
        return Finding("adapter", "problem", str(error), "Mend that, and then run `darn build`.")
    return Finding(
        "adapter", "ok", f"{'prebuilt' if _torch_build.is_prebuilt(torch) else 'compiled'}, {path}"
    )


def _trial(with_torch: bool, has_device: bool) -> Finding:
    if not (with_torch or has_device):
        return Finding("trial", "skipped", "there is neither an adapter to load nor a GPU")
    done = _python("-m", "darn", "run", "-c", _TRIAL, "torch" if with_torch else "none", str(has_device))
    if done.returncode != 0:
        cause = done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}"
        remedy = "Mend any problem above. Otherwise check that the same small job runs without darn."
        return Finding("trial", "problem", f"a small job failed: {cause}", remedy)
    if not has_device:
        return Finding("trial", "skipped", "torch loads darn, but there is no GPU to allocate on")
    return Finding("trial", "ok", "a small job got 4 MiB from darn")
