#!/usr/bin/env bash
# Usage, from the checkout's root:
#   environment.sh python VENV                  the virtual environment, with Ringleader in it
#   environment.sh horovod VENV [OPTION...]     `ringleader setup`
# Each step records what it depended on, and is skipped until that changes.
set -euo pipefail
shopt -s nullglob
# shellcheck source=scripts/find-python.sh
source "$(dirname "$0")/find-python.sh"

step=$1
venv=$2
shift 2
stamp=$venv/.ringleader-$step

extras() {
    if [[ -n ${EXTRAS:-} ]]; then
        echo "$EXTRAS"
    elif nvidia-smi -L 2>/dev/null | grep '^GPU' >/dev/null; then
        echo dev,cuda
    else
        echo dev
    fi
}

python_inputs() {
    pwd -P
    extras
    cat pyproject.toml constraints.txt
}

horovod_inputs() {
    local mpirun
    mpirun=$(command -v mpirun || command -v mpiexec)
    echo "$mpirun" "$venv"/lib/python*/site-packages/{horovod,tensorflow,keras,mpi4py,nvidia_*}-*.dist-info
    "$mpirun" --version 2>&1 || true
    nvidia-smi -L 2>/dev/null || true
    echo "${PYTHONPATH:-}" "${HOROVOD_CUDA_HOME:-}"
    cat launcher/setup/patches/*.patch
}

is_current() {
    [[ -x $venv/bin/python && -f $stamp && $(<"$stamp") == "$("${step}_inputs" | cksum)" ]]
}

create_environment() {
    local python
    if ! python=$(find_python); then
        echo "${PYTHON:-python3} is not a Python 3.11 to 3.14 with the venv and ensurepip modules" \
            "(Debian's python3-venv); name another with make PYTHON=..." >&2
        exit 1
    fi
    echo "Creating $venv with $python"
    "$python" -m venv "$venv"
}

set_up_python() {
    [[ -x $venv/bin/python ]] || create_environment
    # uv leaves pip out of the environments that it makes.
    "$venv/bin/python" -c 'import pip' 2>/dev/null || "$venv/bin/python" -m ensurepip >/dev/null
    echo "Installing Ringleader and its pinned dependencies; log: $venv/pip.log"
    if ! "$venv/bin/python" -m pip install --disable-pip-version-check --no-input \
        --constraint constraints.txt --editable ".[$(extras)]" &>"$venv/pip.log"; then
        tail -n 20 "$venv/pip.log" >&2
        exit 1
    fi
    # mypy cannot follow the import hook of an editable install.
    mkdir -p "$venv/mypy-path"
    ln -sfn "$(pwd -P)" "$venv/mypy-path/ringleader"
}

if [[ $# -eq 0 ]] && is_current; then
    exit 0
fi
if [[ $step == python ]]; then
    set_up_python
else
    "$venv/bin/ringleader" setup "$@"
fi
"${step}_inputs" | cksum >"$stamp"
