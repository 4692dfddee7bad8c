# `make` sets everything up; docs/install.md lists the targets and variables.
VENV ?= .venv
PYTHON ?=
EXTRAS ?=
SETUP_ARGS ?=
PYTEST_ARGS ?=

# Quoted wherever it is used, since make itself cannot handle a path with spaces.
BIN := $(VENV)/bin
SOURCE := cluster configs launcher slurm trainer

.PHONY: setup environment demo test pytest lint soak bench test-gpu cluster-up cluster-down \
	build-packages demo-packages test-packages peers
ifneq ($(MAKECMDGOALS),lint pytest)
.NOTPARALLEL:
endif

setup: environment
	@scripts/environment.sh horovod "$(VENV)" $(SETUP_ARGS)

environment: build-packages
	@PYTHON="$(PYTHON)" EXTRAS="$(EXTRAS)" scripts/environment.sh python "$(VENV)"

build-packages demo-packages test-packages:
	@PYTHON="$(PYTHON)" scripts/system-packages.sh $(@:-packages=) "$(VENV)"

demo: demo-packages setup
	CUDA_VISIBLE_DEVICES= "$(BIN)/ringleader" run quickstart -n 2

test: test-packages setup
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --old-file=environment lint pytest

# One worker more than two cores, since the Slurm tests mostly wait. tests/conftest.py sets the order.
pytest: environment
	MAKEFLAGS= CUDA_VISIBLE_DEVICES= "$(BIN)/python" -m pytest \
		--numprocesses=3 --dist=loadgroup --no-loadscope-reorder $(PYTEST_ARGS)

lint: environment
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	MYPYPATH="$(VENV)/mypy-path" "$(BIN)/mypy" $(SOURCE:%=-p ringleader.%)
	"$(BIN)/lint-imports"
	if command -v shellcheck >/dev/null; then shellcheck -x .ci/run scripts/*.sh; fi

soak: test-packages setup peers
	CUDA_VISIBLE_DEVICES= "$(BIN)/python" -m pytest --real-ranks tests/soak tests/ranks tests/slurm \
		$(PYTEST_ARGS)

test-gpu: setup
	"$(BIN)/python" -m pytest tests/gpu $(PYTEST_ARGS)

# PyTorch is a peer. It is kept apart, since its CUDA libraries would replace TensorFlow's.
peers: environment
	test -d "$(VENV)/peers/torch" || "$(BIN)/python" -m pip install --quiet \
		--constraint constraints.txt --target "$(VENV)/peers" torch

bench: test-packages setup peers
	"$(BIN)/python" -m benchmarks

cluster-up: test-packages setup
	"$(BIN)/python" -m tests.rigs.cluster_by_hand up

cluster-down:
	"$(BIN)/python" -m tests.rigs.cluster_by_hand down
