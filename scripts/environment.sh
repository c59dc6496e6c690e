# Sourced, after common.sh, by the scripts that make an environment for one framework.

# make_environment NAME PYTHON_VERSION REQUIREMENT…: exactly these, in .pythons/NAME.
make_environment() {
    local folder=.pythons/$1 version=$2 python
    shift 2
    if [[ -e $folder/installed && $(<"$folder/installed") == "$*" ]]; then return; fi
    python=$(.venv/bin/python -c "
from tests.support.pythons import find_python
print(find_python('$version') or '')")
    [[ $python ]] || fail "$1 needs Python $version." "Run scripts/setup-pythons.sh, or install it."
    echo "Installing $1 into $folder; that takes a minute or two." >&2
    "$python" -m venv --clear --without-pip "$folder"
    # An old pip takes a free-threaded Python for a regular one, and picks the wrong wheels.
    [[ $version == *t ]] || python=.venv/bin/python
    "$python" -m pip --python "$folder/bin/python" install \
        --quiet --no-deps --no-compile --no-cache-dir "$@"
    echo "$*" >"$folder/installed"
}
