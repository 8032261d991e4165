#!/usr/bin/env bash
# Builds darn into .venv. That environment also sees the packages of $PYTHON, so it finds your torch, and it
# downloads only what is missing.
set -euo pipefail
cd "$(dirname "$0")/.."
base=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
python=.venv/bin/python

[ -x $python ] || "$base" -m venv --without-pip .venv
if ! [ "$("$base" -c 'import sys; print(sys.prefix)')" -ef .venv ]; then
  "$base" - >"$($python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/inherited.pth" <<'END'
import site
for folder in [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages():
    print(f"import site; site.addsitedir({folder!r})")
END
fi
$python -m pip --version >/dev/null 2>&1 || $python -m ensurepip

$python -m pip install --quiet "scikit-build-core>=0.10" "nanobind>=2.2" nvidia-{cuda-runtime,nvtx}">=13,<14"
echo "Building darn into .venv"
$python -m pip install --quiet --no-build-isolation --config-settings=build-dir=build/wheel ".[test]"
