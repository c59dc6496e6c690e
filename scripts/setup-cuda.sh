#!/usr/bin/env bash
# Install into .pythons/ NVIDIA's compilers, runtimes and drivers, for the heavy tests. They take
# 1 GB and need no GPU. The drivers are only user-space libraries, which nothing else will find.
source "$(dirname "$0")/common.sh"

from_pypi() {
    .venv/bin/python -m pip install --quiet --no-deps --target "$@"
}

from_conda_forge() {
    micromamba create --quiet --yes --always-copy --no-deps --override-channels \
        --channel conda-forge --prefix "$@"
}

install() {
    local folder=$PWD/.pythons/$1 source=$2
    shift 2
    if [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]]; then
        echo "Installing $1 into $folder." >&2
        rm -rf "$folder"
        "$source" "$folder" "$@"
        echo "$*" >"$folder/installed"
    fi
}

# All five are pinned, since pip would give nvcc newer parts than it can work with.
install cuda-13 from_pypi nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85

# PyPI has no nvcc 12 and no driver.
if ! has micromamba; then
    echo "Tests on CUDA 12 and NVIDIA's drivers will be skipped. With micromamba on PATH, they run." >&2
    exit
fi
install cuda-12 from_conda_forge cuda-{nvcc,nvvm,crt}-tools=12.9.86 cuda-nvvm-impl=12.9.86 \
    cuda-{nvcc,crt}-dev_linux-64=12.9.86 cuda-cudart{,-dev,-static}_linux-64=12.9.79 \
    cuda-cccl_linux-64=12.9.27
# A link that only the package with conda's own C++ compiler would bring.
ln -sfn ../../nvvm .pythons/cuda-12/targets/x86_64-linux/nvvm
install cuda-driver-575 from_conda_forge cuda-compat-impl=575.57.08
install cuda-driver-595 from_conda_forge cuda-compat-impl=595.45.04
