PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The GPU extra that the NVIDIA driver supports, if there is a card.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9]*\)\..*/\1/p')
GPU := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || echo cuda12))

# The GPU targets install nothing, so that they work without a network.
READY := $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
# A GPU image may lack lazy_loader, without which nothing imports.
BARE = $(shell $(READY) -c "import lazy_loader" 2>/dev/null || echo 'PYTHONPATH="$(CURDIR)/tests/bare:$$PYTHONPATH"')

.PHONY: demo test test-large test-oldest test-gpu sanitize-gpu lint bench bench-gpu gpu-report

demo: $(VENV)/.base
	$(BIN)/gpuclust demo

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

test-large: $(VENV)/.test
	$(BIN)/python -m pytest -q -m large

# The lowest version of each dependency that pyproject.toml allows, in an environment of its own.
test-oldest: | $(BIN)/python
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv venv -q --clear -p $(BIN)/python $(VENV)/oldest
	$(BIN)/uv pip install -q -p $(VENV)/oldest --resolution lowest-direct -e ".[test,dask]"
	$(VENV)/oldest/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile -k "not emulated"

test-gpu:
	$(BARE) GPUCLUST_NEED_GPU=1 $(READY) -m pytest -q -m gpu tests

# Needs the CUDA toolkit's compute-sanitizer. CuPy's memory pool would hide overruns, so it is off.
sanitize-gpu:
	for tool in memcheck racecheck; do \
		$(BARE) GPUCLUST_NEED_GPU=1 compute-sanitizer --tool $$tool --error-exitcode 1 $(READY) -c \
			"import cupy, pytest; cupy.cuda.set_allocator(None); raise SystemExit(pytest.main())" \
			-q -m "gpu and not large" tests/backends || exit; \
	done

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m bench

bench-gpu:
	$(BARE) $(READY) -m bench --device cuda

gpu-report:
	$(BARE) $(READY) -m bench.gpu_report

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".$(if $(GPU),[$(GPU)])"
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*,$(or $(GPU),nvrtc)]"
	touch $@
