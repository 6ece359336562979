# Every target sets up what it needs in .venv. ARGS is passed on, as in `make test ARGS=-x`.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: snapshots demo test test-all test-extended test-gpu-sim lint testbed testbed-prometheus testbed-unwrapped accuracy screenshot bench benchmark-dashboard benchmark-import benchmark-report benchmark-traces accuracy-traces

demo: .venv/with-product
	$(BIN)/telemetry demo

PARALLEL := --numprocesses 2 --dist loadfile
# Tests start the command hundreds of times. Under PYTHONDONTWRITEBYTECODE, each would compile it.
COMPILE := $(BIN)/python -m compileall -q collectors dashboards telemetry

# Needs no root and no system package. tests/suites.py lists what it leaves to test-all.
test: .venv/with-test
	$(COMPILE)
	$(BIN)/pytest --suite quick $(PARALLEL) -rfE $(ARGS)

# Needs root and the packages that .ci/run installs. The lint tools include hadolint.
# Nothing may run beside the jobs of the testbed or of the simulated GPU.
test-all: .venv/with-test .venv/with-jax .venv/with-lint .venv-cuda/with-frameworks
	$(COMPILE)
	$(BIN)/pytest --suite rest $(PARALLEL) --ignore tests/testbed --ignore tests/simgpu $(ARGS)
	$(BIN)/pytest --suite rest tests/testbed $(ARGS)
	$(BIN)/pytest --suite rest tests/simgpu $(ARGS)

# Only Horovod's launcher is tested, so its library is not built.
.venv/with-extended: export HOROVOD_SKIP_COMPILE = 1

test-extended: .venv/with-extended
	$(BIN)/pytest -m extended --ignore tests/simgpu $(ARGS)

# Needs g++, root and an otherwise idle machine. test-all runs only the quicker of these.
test-gpu-sim: .venv/with-test .venv-cuda/with-frameworks
	$(BIN)/pytest tests/simgpu -m '' $(ARGS)

lint: .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

snapshots: .venv/with-test
	$(BIN)/python -m tests.snapshots

# These two need Chromium.
screenshot: .venv/with-test
	$(BIN)/python -m tests.dashboards.screenshot docs/dashboard.png

benchmark-dashboard: .venv/with-test
	$(BIN)/python -m benchmarks.dashboard $(ARGS)

benchmark-import: .venv/with-test
	$(BIN)/python -m benchmarks.importing $(ARGS)

benchmark-report: .venv/with-bench
	$(BIN)/python -m benchmarks.report $(ARGS)

# These two take folders of real traces, as docs/traces.md describes.
benchmark-traces: .venv/with-test .venv-hta/bin/python
	$(BIN)/python -m benchmarks.traces --peer .venv-hta/bin/python $(ARGS)

accuracy-traces: .venv/with-test
	$(BIN)/python -m tests.accuracy.traces $(ARGS)

# These five need root and an otherwise idle machine.
bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

testbed: .venv/with-test
	$(BIN)/python -m tests.testbed $(ARGS)

testbed-prometheus: .venv/with-test
	$(BIN)/python -m tests.testbed.parity $(ARGS)

testbed-unwrapped: .venv/with-test
	$(BIN)/python -m tests.testbed.unwrapped $(ARGS)

# With ARGS=--kept it only scores kept recordings, and needs neither.
accuracy: .venv/with-test $(if $(findstring --kept,$(ARGS)),,.venv/with-loops .venv-cuda/with-frameworks)
	$(BIN)/python -m tests.accuracy $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

.venv-hta/bin/python:
	$(PYTHON) -m venv .venv-hta
	.venv-hta/bin/pip install --quiet HolisticTraceAnalysis==0.5.0

# The simulated GPU's jobs run here: about 6 GB. Its library needs the headers of crt and cccl.
.venv-cuda/with-frameworks: Makefile
	test -e .venv-cuda/bin/python || $(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/pip install --quiet torch==2.14.1 numpy einops \
		'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-cccl==13.0.*'
	.venv-cuda/bin/pip install --quiet deepspeed==0.20.4
	.venv-cuda/bin/pip install --quiet --no-deps megatron-core==0.16.1
	touch $@
