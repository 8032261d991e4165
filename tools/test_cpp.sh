#!/usr/bin/env bash
# Usage: test_cpp.sh BUILD_FOLDER JOBS [CMAKE_OPTION ...]
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1 jobs=$2
shift 2

if [ -z "${CI:-}" ] && ! echo '#include <gmock/gmock.h>' | "${CXX:-c++}" -std=c++20 -E -x c++ - >/dev/null 2>&1; then
  echo "SKIPPED the C++ tests: GoogleTest is not installed (on Debian or Ubuntu: libgmock-dev)."
  exit
fi
cmake -S . -B "$folder" -C cmake/Quick.cmake --log-level=WARNING -DDARN_TESTS=ON -DDARN_WERROR="${CI:-OFF}" \
  -DPython_EXECUTABLE="$PWD/.venv/bin/python" "$@"
cmake --build "$folder" --parallel "$jobs" | { grep -v -E '^\[ *[0-9]+(%|/[0-9]+)\]' || true; }

# Older sanitizer runtimes crash under the address randomization of newer kernels.
fixed_addresses=(setarch "$(uname -m)" -R)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
"${fixed_addresses[@]}" ctest --test-dir "$folder" --output-on-failure
