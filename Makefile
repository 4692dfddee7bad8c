# `make` sets everything up; docs/install.md lists the targets and variables.
VENV ?= .venv
PYTHON ?=
EXTRAS ?=
SETUP_ARGS ?=
PYTEST_ARGS ?=

# Quoted wherever it is used, since make itself cannot handle a path with spaces.
BIN := $(VENV)/bin
SOURCE := cluster configs launcher slurm trainer

.PHONY: setup environment demo test lint soak bench test-gpu cluster-up cluster-down \
	build-packages demo-packages test-packages
.NOTPARALLEL:

setup: environment
	@scripts/environment.sh horovod "$(VENV)" $(SETUP_ARGS)

environment: build-packages
	@PYTHON="$(PYTHON)" EXTRAS="$(EXTRAS)" scripts/environment.sh python "$(VENV)"

build-packages demo-packages test-packages:
	@PYTHON="$(PYTHON)" scripts/system-packages.sh $(@:-packages=) "$(VENV)"

demo: demo-packages setup
	CUDA_VISIBLE_DEVICES= "$(BIN)/ringleader" run quickstart -n 2

test: test-packages setup lint
	CUDA_VISIBLE_DEVICES= "$(BIN)/python" -m pytest --numprocesses=2 --dist=loadfile $(PYTEST_ARGS)

lint: environment
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	MYPYPATH="$(VENV)/mypy-path" "$(BIN)/mypy" $(SOURCE:%=-p ringleader.%)
	"$(BIN)/lint-imports"
	if command -v shellcheck >/dev/null; then shellcheck -x .ci/run scripts/*.sh; fi

soak: test-packages setup
	CUDA_VISIBLE_DEVICES= "$(BIN)/python" -m pytest tests/soak $(PYTEST_ARGS)

test-gpu: setup
	"$(BIN)/python" -m pytest tests/gpu $(PYTEST_ARGS)

bench: test-packages setup
	"$(BIN)/python" -m benchmarks

cluster-up: test-packages setup
	"$(BIN)/python" -m tests.rigs.slurm_cluster up

cluster-down:
	"$(BIN)/python" -m tests.rigs.slurm_cluster down
