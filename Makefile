# make          set everything up, with the versions in constraints.txt; unchanged steps are skipped
# make demo     also install Debian's Fashion-MNIST, and train the quickstart on the CPU
# make test     also install shellcheck and the Slurm test cluster's packages, then lint and test
# make lint     ruff, strict mypy, import-linter and shellcheck
# make soak     the long tests. They need micromamba, and keep what they fetch in STACKS_DIR if set
# make bench    the benchmarks. Like soak, it installs PyTorch (several GB) into .venv/peers
# make test-gpu the tests that need a GPU
# make cluster-up, make cluster-down: start and stop the Slurm test cluster
#
# Without the right to install the data and test packages, make goes on. The daemons that they
# bring (slurmctld, slurmd, munged, sshd) are neither started nor left enabled.
VENV ?= .venv
# The interpreter that creates it; by default the first suitable python3.
PYTHON ?=
# By default dev, or dev,cuda on a host with a GPU.
EXTRAS ?=
# For `ringleader setup` and for pytest.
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
