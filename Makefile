# Each target installs what it needs into .venv first.
#   make demo [DATA=file.npy] [ARGS="--patch 16"]
#   make test [ARGS="-k unfold"]
#   make quick [ARGS="-x"]
#   make docs
#   make bench [ARGS="qr --skip-slow"]
#   make gpu

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
CODE := daskheat tests benchmarks examples docs/conf.py
# Byte-compiling every dependency takes longer than installing it, so Python caches what it imports.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
CHECK_PYTHON := $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("daskheat needs Python 3.11 or later; name one, as in: make PYTHON=python3.11")'
# CuPy's own code counts launches and checks the stand-in, with no GPU. It has no macOS build.
REPLAY := $(if $(filter Linux,$(shell uname -s)),$(VENV)/cupy.stamp)
# Idle threads of OpenBLAS and OpenMP would spin, and take the core of the other test process.
PYTEST := OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test quick test-oldest test-upstream lint format docs bench gpu gpu-report

demo: $(VENV)/demo.stamp
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)") $(ARGS)

# Each of the three steps before the tests uses one core.
test: $(VENV)/dev.stamp
	@$(MAKE) --no-print-directory --jobs 2 lint docs $(REPLAY)
	$(PYTEST) $(ARGS)

# About a minute: one case of each test, without those marked slow.
quick: $(VENV)/dev.stamp
	$(PYTEST) --quick $(ARGS)

test-oldest: $(VENV)/dev.stamp
	$(INSTALL) --no-deps --upgrade --target $(VENV)/oldest --requirement requirements-oldest.txt
	PYTHONPATH=$(abspath $(VENV)/oldest) $(PYTEST) $(ARGS)

# NumPy's and Dask's own tests, with accelerate() on. docs/internals.md lists those that fail.
# The one that is left out makes 20,000 calls.
UPSTREAM = $(PYTEST) -c /dev/null -p no:cacheprovider -p tests.support.upstream --pyargs -q $(ARGS)
test-upstream: $(VENV)/dev.stamp
	-$(UPSTREAM) numpy.linalg numpy.fft -k "not reduced_rank"
	$(UPSTREAM) dask.array.tests.test_linalg dask.array.tests.test_fft

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/lint-imports

# Reads every page afresh, because Sphinx does not repeat the warnings of a cached one.
docs: $(VENV)/dev.stamp
	$(BIN)/sphinx-build -M html docs docs/_build --fresh-env --fail-on-warning --quiet
	@echo "The manual is in docs/_build/html/index.html"

format: $(VENV)/dev.stamp
	$(BIN)/ruff check --fix-only $(CODE)
	$(BIN)/ruff format $(CODE)

bench: $(VENV)/dev.stamp $(REPLAY)
	$(BIN)/python -m benchmarks $(ARGS)

# Looks for a card before it installs anything, into an environment apart from the developer's.
gpu:
	@$(CHECK_PYTHON)
	@cuda=$$($(PYTHON) benchmarks/card.py) && \
	$(MAKE) --no-print-directory gpu-report VENV=$(VENV)/gpu-cuda$$cuda CUDA=$$cuda

gpu-report: $(VENV)/gpu.stamp
	$(BIN)/python -m benchmarks.gpu $(ARGS)

$(BIN)/pip:
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo.stamp: setup.cfg | $(BIN)/pip
	$(INSTALL) --editable '.[demo]'
	@touch $@

$(VENV)/dev.stamp: setup.cfg constraints-dev.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints-dev.txt --editable '.[dev]'
	@touch $@ $(VENV)/demo.stamp

$(VENV)/gpu.stamp: setup.cfg | $(BIN)/pip
	@echo "Installing CuPy and NVIDIA's libraries, about 4 GB, into $(VENV)"
	$(INSTALL) --editable '.[gpu-cuda$(CUDA),test]'
	@touch $@

# In a folder of its own, and without the CUDA toolkit, which the replay never calls.
$(VENV)/cupy.stamp: requirements-replay.txt | $(BIN)/pip
	rm -rf $(VENV)/cupy
	$(INSTALL) --no-deps --target $(VENV)/cupy --requirement requirements-replay.txt
	@touch $@
