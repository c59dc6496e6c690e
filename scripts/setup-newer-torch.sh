#!/usr/bin/env bash
# Make the environment in which the heavy tests trace a second release of torch. It takes 6 GB.
source "$(dirname "$0")/common.sh"

folder=.pythons/torch-2.14.1
if [[ ! -e $folder/installed ]]; then
    echo "Installing torch 2.14.1 into $folder; that takes minutes." >&2
    .venv/bin/python -m venv --clear "$folder"
    transformers=$(grep -o 'transformers==[0-9.]*' pyproject.toml)
    "$folder/bin/python" -m pip install --quiet --no-compile torch==2.14.1 "$transformers"
    touch "$folder/installed"
fi
