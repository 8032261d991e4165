#!/usr/bin/env bash
# Builds, tests and measures darn on a machine with a GPU. It needs no network where the packages are
# installed already. Each part has a time limit, and a failure does not stop the rest.
#
#   tools/gpu_check.sh [PART ...]     parts: tests untapped native ecosystem differential cpp demo soak, and those of bench/compare.py
#
# BENCH_OPTIONS goes to bench/compare.py, and TEST_OPTIONS to pytest. SOAK_SECONDS is 300 by default.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONUNBUFFERED=1 PATH=$PWD/.venv/bin:$PATH
failed=()

part() {
  local name=$1 limit=$2 start=$SECONDS
  shift 2
  timeout --kill-after=5 "$limit" "$@" || failed+=("$name")
  echo "== $name took $((SECONDS - start)) s"
}

nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
uname -r
part build 180 tools/setup.sh
part adapter 60 darn run -c 'import torch; print("torch", torch.__version__)'
[ ${#failed[@]} -eq 0 ] || exit 1

apart=(--ignore=tests/gpu/ecosystem --ignore=tests/gpu/differential)
read -ra bench_options <<<"${BENCH_OPTIONS:-}"
read -ra test_options <<<"${TEST_OPTIONS:-}"
[ $# -gt 0 ] || set -- tests untapped native ecosystem differential cpp demo soak traces tight shapes bare jobs checked cases long pinned mixed serving overflow
for name; do
  case $name in
    tests) part tests 400 python -m pytest -q --tb=short tests/gpu "${apart[@]}" "${test_options[@]}" ;;
    untapped) part untapped 400 env DARN_CONFIG=tap:off python -m pytest -q --tb=short tests/gpu "${apart[@]}" "${test_options[@]}" ;;
    native) part native 300 env DARN_TEST_NATIVE=1 python -m pytest -q --tb=short tests/gpu "${apart[@]}" "${test_options[@]}" ;;
    ecosystem) part ecosystem 150 python -m pytest -q --tb=short tests/gpu/ecosystem ;;
    differential) part differential 300 python -m pytest -q -s --tb=short tests/gpu/differential ;;
    cpp) part cpp 180 tools/gpu_check_cpp.sh ;;
    soak) part soak $((${SOAK_SECONDS:-300} + 120)) tools/gpu_soak.sh "${SOAK_SECONDS:-300}" ;;
    demo) part demo 90 python bench/demo.py ;;
    *) part "$name" 600 python bench/compare.py "$name" "${bench_options[@]}" ;;
  esac
done
[ ${#failed[@]} -eq 0 ] || { echo "FAILED: ${failed[*]}"; exit 1; }
