#!/usr/bin/env bash
# Make .venv, and install the checkout into it with one extra: demo or test.
source "$(dirname "$0")/common.sh"
extra=$1
installed=.venv/installed-$extra.toml

# 3.11 comes first, as the version on which the tests with torch are run.
find_python() {
    local candidate
    local candidates=(python3.11 python3 python3.{12..14} /usr/bin/python3 .pythons/3.11/bin/python)
    if [[ ${PYTHON:-} ]]; then candidates=("$PYTHON"); fi
    for candidate in "${candidates[@]}"; do
        if "$candidate" -Ic 'import sys; assert sys.version_info >= (3, 11)' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

make_venv() {
    local python
    [[ -x /usr/bin/python3 ]] || find_python >/dev/null || scripts/setup-system.sh venv 3
    python=$(find_python) || fail "Python 3.11 or later was not found${PYTHON:+ at $PYTHON}." \
        "Install one (Ubuntu 22.04: sudo apt install python3.11), or name it: make PYTHON=/path/to/python"
    if ! "$python" -Ic 'import ensurepip' 2>/dev/null; then
        scripts/setup-system.sh venv "$("$python" -Ic 'import sys; print("%d.%d" % sys.version_info[:2])')"
    fi
    "$python" -m venv --clear .venv
}

if [[ ! -x .venv/bin/python || ! -x .venv/bin/pip ]]; then
    make_venv
fi
if ! cmp -s pyproject.toml "$installed"; then
    echo "Installing Python packages into .venv; the first time takes minutes." >&2
    # Of two builds of torch, pip takes the one marked +cpu, if one of its sources has it.
    .venv/bin/python -m pip install --quiet --editable ".[$extra]"
    cp pyproject.toml "$installed"
fi
# An editable install is not compiled, and where Python may not write bytecode, every start would
# spend a third of a second on that.
.venv/bin/python -m compileall -q tracer/ tracer/api/ tracer/probes/
