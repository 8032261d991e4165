#!/usr/bin/env bash
# The C++ side of tools/gpu_check.sh: the conformance suite, then the examples against an installed darn.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/build/gpu-prefix

cmake -S . -B build/gpu --log-level=WARNING -DDARN_TESTS=ON -DCMAKE_CXX_FLAGS_RELEASE=-O1 >/dev/null
cmake --build build/gpu --parallel "$(nproc)" --target darn darn_tap darn_tap_alias conformance_test >/dev/null
build/gpu/tests/conformance/conformance_test --gtest_brief=1 --gtest_filter='*cuda*'

cmake --install build/gpu --prefix "$prefix" >/dev/null
cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_CUDA_ARCHITECTURES=native >/dev/null
cmake --build build/examples --parallel "$(nproc)" >/dev/null
for example in round_trip sort graph; do "build/examples/$example"; done
