PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
# These are the environments of `test-newest` and `test-cuda`.
NEWEST ?= build/newest
CUDA ?= build/cuda
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable
PARALLEL := --numprocesses=logical --maxprocesses=4 --dist=worksteal
PYTEST := $(BIN)/pytest $(PARALLEL)
# These compile tiny programs sooner. XLA aborts on a flag that it no longer knows, so only the
# quick tests at the pinned version take them.
QUICK_XLA := --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1

.PHONY: what-if demo test test-slow test-lowest test-newest test-cuda lint
.PHONY: install install-dev download-models constraints

what-if: $(VENV)/installed
	$(BIN)/swm simulate --question "Jerome Powell out as Fed Chair by May 14?" --prices 0.027 \
		--news "Powell resigns" --news "Powell says he will serve out his full term" \
		--news "Rare owl seen in a park"

demo: $(VENV)/installed
	$(BIN)/swm demo

test: $(VENV)/installed-dev
	XLA_FLAGS='$(QUICK_XLA)' $(PYTEST) -m 'not slow'

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

# Runs all tests with every dependency at the lowest version that setup.py allows.
test-lowest:
	mkdir -p build
	grep -oE '[A-Za-z0-9_-]+>=[0-9.]+' setup.py | sed 's/>=/==/' > build/lowest.txt
	sed -nE 's/^JAX = ">=([0-9.]+).*/jax==\1/p' setup.py >> build/lowest.txt
	$(MAKE) test test-slow VENV=build/lowest CONSTRAINTS=build/lowest.txt

# Runs the quick tests, or those under TESTS, on Python 3.12 with the newest JAX that setup.py allows.
test-newest: $(NEWEST)/installed
	$(NEWEST)/bin/pytest $(PARALLEL) -m 'not slow' $(TESTS)

# Compiles the 8B steps for A100s, with the `cuda` extra. This needs no GPU.
test-cuda: $(VENV)/installed-dev $(CUDA)/installed
	SWM_CUDA_PYTHON=$(abspath $(CUDA))/bin/python $(BIN)/pytest tests/training/test_gpus.py -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

install-dev: $(VENV)/installed-dev

# The slow tests would download the reader's backbone themselves. CI does it during the quick ones.
download-models: $(VENV)/installed-dev
	$(BIN)/python -c "from swm_jax.models.zero_shot.constants import BACKBONE; \
		from huggingface_hub import snapshot_download; \
		snapshot_download(BACKBONE, allow_patterns=['*.json', 'model*.safetensors'])"

# To upgrade the dependencies, remove .venv, empty constraints.txt, and run
# `make test test-slow lint constraints`.
constraints: $(VENV)/installed-dev
	echo '# The versions that the tests ran with, on Linux. `make constraints` writes this.' > $@.txt
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' >> $@.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or later is needed. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.py $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) '.[app]'
	@touch $@

$(VENV)/installed-dev: setup.py $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/installed

# On Linux, pip's PyTorch brings several GB of CUDA libraries. conda-forge has a small build for
# CPUs, and has Python 3.12 too, so we take both from there if micromamba is installed.
$(NEWEST)/bin/pip:
	if command -v micromamba > /dev/null; then \
		micromamba create --yes --quiet --prefix $(abspath $(NEWEST)) --channel conda-forge \
			python=3.12 pip "$$(sed -n 's/^torch==/pytorch-cpu=/p' constraints.txt)"; \
	else python3.12 -m venv $(NEWEST); fi

# Python 3.12 gets later releases of these five libraries. The others keep their pinned versions.
$(NEWEST)/installed: setup.py constraints.txt | $(NEWEST)/bin/pip
	grep -vE '^(flax|jax|jaxlib|numpy|scipy)==' constraints.txt > $(NEWEST)/constraints.txt
	sed -nE 's/^JAX = .*<=([0-9.]+)"/jax==\1/p' setup.py >> $(NEWEST)/constraints.txt
	$(NEWEST)/bin/pip install --quiet --constraint $(NEWEST)/constraints.txt --editable '.[dev]'
	@touch $@

$(CUDA)/bin/pip: | $(NEWEST)/bin/pip
	$(NEWEST)/bin/python -m venv $(CUDA)

# Nothing is pinned here, so that this is what a user's `pip install '.[cuda]'` gives.
$(CUDA)/installed: setup.py | $(CUDA)/bin/pip
	$(CUDA)/bin/pip install --quiet --editable '.[cuda]'
	@touch $@
