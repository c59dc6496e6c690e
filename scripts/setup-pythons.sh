#!/usr/bin/env bash
# Install into .pythons/ the Pythons that the tests do not find; 3.8 stands for the unsupported.
source "$(dirname "$0")/common.sh"

missing=$(.venv/bin/python -c '
from tests.support.pythons import VERSIONS, find_python
print(*(version for version in ("3.8", *VERSIONS) if not find_python(version)))')

if [[ $missing ]] && ! has micromamba; then
    echo "Tests on Python $missing will be skipped. With micromamba on PATH, they are installed." >&2
    exit
fi
for version in $missing; do
    echo "Installing Python $version into .pythons/" >&2
    package=python=$version
    if [[ $version == *t ]]; then package="python=${version%t}.*=*_cp${version/./}"; fi
    install_from_conda "$version" --quiet --no-pyc "$package"
done
