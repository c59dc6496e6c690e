#!/usr/bin/env bash
# Install NVIDIA's compiler and runtimes, with which the heavy tests build programs. No GPU is needed.
source "$(dirname "$0")/common.sh"

install() {
    local folder=.pythons/$1
    shift
    if [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]]; then
        echo "Installing $* into $folder." >&2
        rm -rf "$folder"
        .venv/bin/python -m pip install --quiet --no-deps --target "$folder" "$@"
        echo "$*" >"$folder/installed"
    fi
}

# All five are pinned, since nvcc accepts any release of the others and works with few.
install cuda-13 nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
