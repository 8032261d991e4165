#!/usr/bin/env bash
# Builds dist/darn_alloc-*.whl: one manylinux_2_28 wheel with a module for each of $PYTHONS, and the prebuilt
# adapters for each of $TORCH. Either list defaults to all that darn supports.
set -euo pipefail
cd "$(dirname "$0")/.."
read -ra pythons <<<"${PYTHONS:-3.10 3.11 3.12 3.13 3.14 3.15}"
read -ra torches <<<"${TORCH:-}"
machine=$(uname -m)
kept=${XDG_CACHE_HOME:-$HOME/.cache}/darn-ci
tools=$kept/manylinux
work=$PWD/build/manylinux

# Usage: provide NAME PACKAGE...   Makes the environment $tools/NAME from conda-forge, unless it is there.
provide() {
  local folder=$tools/$1 conda
  shift
  [ "$(cat "$folder/provided" 2>/dev/null)" = "$*" ] && return
  conda=$(command -v micromamba mamba conda | head -1) || true
  [ -n "$conda" ] || { echo "make wheel needs micromamba, mamba or conda, to get its compiler." >&2; exit 1; }
  rm -rf "$folder"
  "$conda" create --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >/dev/null
  echo "$*" >"$folder/provided"
}

subdir=linux-${machine/x86_64/64}
provide compiler "gxx_impl_$subdir=12" "sysroot_$subdir=2.28" cmake ninja ccache patchelf python=3.12 pip
provide runtime --no-deps libstdcxx-ng=8.5
python=$tools/compiler/bin/python
export PATH=$tools/compiler/bin:$PATH PIP_ROOT_USER_ACTION=ignore PYTHONNOUSERSITE=1
unset CFLAGS CXXFLAGS LDFLAGS PYTHONPATH
mapfile -t requirements < <($python -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")')
$python -m pip install --quiet auditwheel wheel "${requirements[@]}"
cuda_headers=$(echo "$tools"/compiler/lib/python3.12/site-packages/nvidia/cu13/include)

rm -rf "$work"/{parts,whole}
mkdir -p "$work"/{link,parts,whole}

# The adapter passes C++ objects and exceptions to torch, so it must share the system's libstdc++. The linker takes
# what it can from the oldest libstdc++ that manylinux_2_28 allows, and copies only the rest from the compiler's.
triple=$machine-conda-linux-gnu
echo "INPUT(\"$tools/runtime/lib/libstdc++.so.6\" -l:libstdc++.a)" >"$work/link/libstdc++.so"
link="-L$work/link -Wl,--exclude-libs,ALL"

# This compiler would otherwise make every library look for its dependencies in the compiler's own folder.
sed -i 's/%{!static:-rpath [^}]*}//' "$tools"/compiler/lib/gcc/*/*/specs

export CC=$triple-gcc CXX=$triple-g++ CMAKE_GENERATOR=Ninja CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD
for version in "${pythons[@]}"; do
  echo "Building darn for Python $version"
  provide "python$version" "python=$version" pip
  pip=("$tools/python$version/bin/python" -m pip --quiet)
  "${pip[@]}" install "${requirements[@]}"
  LDFLAGS=$link "${pip[@]}" wheel . --no-deps --no-build-isolation --wheel-dir "$work/parts" \
    -Cbuild-dir="$work/python$version" -Ccmake.define.DARN_HIP=OFF \
    -Ccmake.define.DARN_{CUDA,NVTX}_INCLUDE_DIR="$cuda_headers"
done

# The parts differ only in their compiled modules, whose names include the version of Python.
for part in "$work"/parts/*.whl; do $python -m wheel unpack --dest "$work/whole" "$part" >/dev/null; done
whole=$(echo "$work"/whole/*)
mkdir "$whole/darn/prebuilt"
CXX="$CXX $link -s -Wl,-rpath,\$ORIGIN/../lib" PYTHONPATH=$whole PYTHONDONTWRITEBYTECODE=1 DARN_CACHE_DIR=$work/adapters \
  $python tools/build_adapters.py "$kept/torch-parts" "${torches[@]}" --copy-to "$whole/darn/prebuilt"

rm "$work"/parts/*.whl
$python -m wheel pack --dest-dir "$work/parts" "$whole" >/dev/null
tags=$(printf 'cp%s\n' "${pythons[@]/./}" | paste -sd.)
$python -m wheel tags --remove --python-tag "$tags" --abi-tag "$tags" "$work"/parts/*.whl >/dev/null
rm -f dist/darn_alloc-*.whl
# The driver and torch's libraries are the user's own, so they must not be copied into the wheel.
auditwheel repair --exclude={libcuda.so.1,libc10.so,libc10_cuda.so,libtorch_cpu.so} \
  --plat "manylinux_2_28_$machine" --only-plat --wheel-dir dist "$work"/parts/*.whl
ls dist/*.whl
