#!/usr/bin/env bash
# Install into .pythons/ the Firefox in which the exhaustive tests open the page.
source "$(dirname "$0")/common.sh"

[[ -x .pythons/firefox/bin/geckodriver ]] && exit
if ! has micromamba; then
    echo "Tests in Firefox will be skipped. With micromamba on PATH, it is installed." >&2
    exit
fi
echo "Installing Firefox into .pythons/" >&2
install_from_conda firefox firefox geckodriver
