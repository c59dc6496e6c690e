#!/usr/bin/env bash
# Install into .pythons/ the S3 server against which the heavy tests upload recordings.
source "$(dirname "$0")/common.sh"

[[ -x .pythons/seaweedfs/bin/weed ]] && exit
if ! has micromamba; then
    echo "Tests against S3 will be skipped. With micromamba on PATH, SeaweedFS is installed." >&2
    exit
fi
echo "Installing SeaweedFS into .pythons/" >&2
install_from_conda seaweedfs seaweedfs=4.18
