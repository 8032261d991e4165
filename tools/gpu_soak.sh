#!/usr/bin/env bash
# Usage: gpu_soak.sh [SECONDS]. Soaks the library in .venv: briefly under compute-sanitizer, then at length,
# and then with overflow.
set -euo pipefail
cd "$(dirname "$0")/.."
library=$(find "$PWD/.venv" -name libdarn.so.1)
nvcc -std=c++20 -O2 -arch=native -Iinclude tests/gpu/soak.cu -Xlinker "$library,-rpath,${library%/*}" -o build/soak

status=0
# darn asks the driver questions that it may answer with an error; the soak checks its own calls.
compute-sanitizer --error-exitcode 99 --report-api-errors no build/soak 10 1024 --sanitized || status=1
build/soak "${1:-300}" 16384 || status=1
DARN_CONFIG=overflow:256MiB build/soak $((${1:-300} / 5)) 2048 || status=1
exit $status
