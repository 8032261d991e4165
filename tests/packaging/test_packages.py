"""Installs darn in each way that users do, outside the checkout. It needs a package index."""

import importlib.util
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from environments import BACKEND, RELEASES, create
from manual import examples
from processes import ON_HOST, ROOT, TRACES, output, run, write

HERE = Path(__file__).parent
QUICK = f"-C{ROOT}/cmake/Quick.cmake"  # the library is built four times here
ROUND_TRIP = "there and back, in a block of 512 bytes"
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def do(*command, **options):
    return output(run(command, timeout=900, **options))


def cmake(source, build, *options):
    do("cmake", "-S", source, "-B", build, *options)
    do("cmake", "--build", build, "--parallel", os.cpu_count())


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    do(sys.executable, "-m", "build", "--outdir", folder, ROOT, env={"CMAKE_ARGS": QUICK})
    return folder


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    build, installed = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("prefix")
    cmake(ROOT, build, QUICK, "-DCMAKE_INSTALL_LIBDIR=lib", f"-DPython_EXECUTABLE={sys.executable}")
    do("cmake", "--install", build, "--prefix", installed)
    return installed


def pkg_config(prefix):
    return shlex.split(
        do("pkg-config", "--cflags", "--libs", "darn", env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"})
    )


@pytest.mark.parametrize("torch", RELEASES, ids=lambda release: release or "installed")
@pytest.mark.parametrize("source", ["*.whl", "git"])  # both come from the sdist
def test_replay_and_torch_run_in_a_new_environment(source, torch, distributions, tmp_path):
    if source == "git":
        clone = tmp_path / "repository"
        shutil.unpack_archive(next(distributions.glob("*.tar.gz")), tmp_path)
        next(tmp_path.glob("darn_alloc-*")).rename(clone)
        do("git", "init", cwd=clone)
        do("git", "add", ".", cwd=clone)
        do("git", "-c", "user.name=darn", "-c", "user.email=", "commit", "-m", "Import", cwd=clone)
    wanted = f"git+{clone.as_uri()}" if source == "git" else next(distributions.glob(source))
    darn = create(tmp_path / "env", wanted, torch, env={"CMAKE_ARGS": QUICK}) / "darn"
    assert "times live" in do(darn, "replay", TRACES[0], cwd=tmp_path)
    assert "host memory" in do(darn, "info", env=ON_HOST, cwd=tmp_path)
    if not (torch or importlib.util.find_spec("torch")):
        pytest.skip("the rest needs torch")
    cache = {"DARN_CACHE_DIR": tmp_path / "cache"}
    assert (
        do(darn, "run", "env", "-u", "PYTHONPATH", darn.with_name("python"), "-c", BACKEND, env=cache)
        == "darn"
    )


def test_a_separate_cmake_project_links_the_installed_library(prefix, tmp_path):
    cmake(ROOT / "examples", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert do(tmp_path / "round_trip", env=ON_HOST) == ROUND_TRIP
    assert (tmp_path / "sort").exists() == bool(shutil.which("nvcc"))


def test_pkg_config_finds_it(prefix, tmp_path):
    do(
        "cc",
        "-std=c99",
        "-Wall",
        "-Werror",
        ROOT / "examples/round_trip.c",
        *pkg_config(prefix),
        "-o",
        tmp_path / "a",
    )
    assert do(tmp_path / "a", env={**ON_HOST, "LD_LIBRARY_PATH": prefix / "lib"}) == ROUND_TRIP


def test_the_manuals_cpp_runs(prefix, tmp_path):
    lines = [line for block in examples("cpp") for line in ["{", *block.splitlines(), "}"]]
    program = f"""
        #include <darn/buffer.hpp>
        #include <darn/scopes.hpp>
        const darn::Device gpu(0);
        const darn::Stream stream = nullptr, other_stream = nullptr;
        const std::size_t size = 1000;
        void* const block = gpu.allocate(size, stream);
        int main() {{ {chr(10).join(line for line in lines if not line.startswith("#"))} }}"""
    do("c++", "-std=c++17", write(tmp_path / "a.cpp", program), *pkg_config(prefix), "-o", tmp_path / "a")
    assert "darn::pinned::allocate" in program
    do(tmp_path / "a", env={**ON_HOST, "LD_LIBRARY_PATH": prefix / "lib"})


def test_it_works_as_a_subproject(tmp_path):
    cmake(HERE / "subproject", tmp_path, QUICK, f"-DPython_EXECUTABLE={sys.executable}", "-DDARN_HIP=OFF")
    assert do(tmp_path / "round_trip", env=ON_HOST) == ROUND_TRIP


def test_only_darn_symbols_are_exported(prefix):
    symbols = [
        line.split()[-1] for line in do("nm", "-D", "--defined-only", prefix / "lib/libdarn.so").splitlines()
    ]
    assert "darn_allocate" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("darn_")] == []


@needs_nvcc
def test_the_soak_builds(prefix, tmp_path):
    do("nvcc", "-std=c++20", ROOT / "tests/gpu/soak.cu", *pkg_config(prefix), "-o", tmp_path / "soak")
    assert "usage" in run([tmp_path / "soak"], env={"LD_LIBRARY_PATH": prefix / "lib"}).stdout


@needs_nvcc
@pytest.mark.parametrize("cccl", ["the toolkit's", "RMM's"])
def test_the_memory_resource_fits_cccl(cccl, prefix, tmp_path):
    includes = []
    if cccl == "RMM's":
        do(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, "librmm-cu13==26.10.0")
        includes = [f"-I{tmp_path}/librmm/include{folder}" for folder in ("", "/rapids")]
    do("nvcc", "-std=c++17", *includes, HERE / "resource.cu", *pkg_config(prefix), "-o", tmp_path / "a")
    assert (
        do(tmp_path / "a", env={**ON_HOST, "LD_LIBRARY_PATH": prefix / "lib"})
        == "2 allocated, 0 left, offset 0"
    )
