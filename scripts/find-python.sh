# shellcheck shell=bash
# Sourced by the set-up scripts.

# Prints the first Python that the pinned TensorFlow has wheels for and that can make a virtual
# environment with pip in it. PYTHON, if set, is the only one tried.
find_python() {
    local candidate
    local candidates=(python3 python3.12 python3.11 python3.13 python3.14 /usr/bin/python3)
    [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
    for candidate in "${candidates[@]}"; do
        "$candidate" -c '
import ensurepip, sys, venv
if not (3, 11) <= sys.version_info[:2] <= (3, 14):
    sys.exit(1)
print(sys.executable)' 2>/dev/null && return
    done
    return 1
}
