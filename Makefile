# PYTHON names the interpreter whose packages, torch above all, darn's environment should see.
VENV_PYTHON := .venv/bin/python
JOBS ?= $(shell nproc)

.PHONY: setup wheel test-wheel demo test test-cpp test-python compatibility packages instructions bench sanitize fuzz lint format clean

setup:
	@tools/setup.sh

# TORCH and PYTHONS narrow it down, as in `make wheel TORCH=2.11 PYTHONS="3.11 3.12"`.
wheel:
	@TORCH="$(TORCH)" PYTHONS="$(PYTHONS)" tools/build_wheel.sh

test-wheel: setup
	$(VENV_PYTHON) -m pytest tests/packaging/test_wheel.py

demo: setup
	@$(VENV_PYTHON) bench/demo.py

test: test-cpp test-python

test-cpp: setup
	@tools/test_cpp.sh build/test $(JOBS)

test-python: setup
	$(VENV_PYTHON) -m pytest

compatibility: setup
	@cmake -S . -B build/test -C cmake/Quick.cmake --log-level=WARNING -DDARN_TESTS=ON -DPython_EXECUTABLE=$(CURDIR)/$(VENV_PYTHON)
	@cmake --build build/test --parallel $(JOBS) --target darn
	$(VENV_PYTHON) -m pytest tests/compatibility

packages: setup
	$(VENV_PYTHON) -m pip install --quiet build
	$(VENV_PYTHON) -m pytest tests/packaging --ignore=tests/packaging/test_wheel.py

instructions: setup
	@cmake --build build/wheel --parallel $(JOBS) --target instructions >/dev/null
	$(VENV_PYTHON) bench/instructions.py build/wheel/instructions

bench: setup
	$(VENV_PYTHON) -m pip install --quiet matplotlib librmm-cu13
	$(VENV_PYTHON) bench/compare.py --save build/bench.json $(BENCH_OPTIONS)
	$(VENV_PYTHON) bench/report.py build/bench.json

sanitize: setup
	@tools/test_cpp.sh build/asan $(JOBS) -DDARN_SANITIZE=address,undefined
	@tools/test_cpp.sh build/tsan $(JOBS) -DDARN_SANITIZE=thread

fuzz: setup
	@tools/fuzz.sh

lint: setup
	$(VENV_PYTHON) tools/lint.py

format:
	$(VENV_PYTHON) tools/lint.py --fix

clean:
	rm -rf build .venv
