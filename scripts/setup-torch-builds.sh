#!/usr/bin/env bash
# Make the environments in which the exhaustive tests trace other builds of torch. They take 11 GB.
source "$(dirname "$0")/common.sh"
source scripts/environment.sh
scripts/setup-newer-torch.sh

needs=(filelock fsspec jinja2 markupsafe mpmath==1.3.0 networkx setuptools typing-extensions)

# These wheels load NVIDIA's libraries even on the CPU. One copy serves each major release of CUDA.
share_cuda_libraries() {
    local source=("$PWD/.pythons/$2"/lib/python*/site-packages/nvidia)
    ln -sfr "${source[0]}" .pythons/"$1"/lib/python*/site-packages/
}

# Each is on another Python, since Dynamo's frames differ by both.
make_environment torch-2.8.0 3.13 torch==2.8.0 sympy==1.14.0 "${needs[@]}" \
    nvidia-{cuda-nvrtc,nvjitlink}-cu12==12.8.93 nvidia-{cuda-runtime,cuda-cupti,nvtx}-cu12==12.8.90 \
    nvidia-cublas-cu12==12.8.4.1 nvidia-cudnn-cu12==9.10.2.21 nvidia-cufft-cu12==11.3.3.83 \
    nvidia-curand-cu12==10.3.9.90 nvidia-cusolver-cu12==11.7.3.90 nvidia-cusparse-cu12==12.5.8.93 \
    nvidia-cusparselt-cu12==0.7.1 nvidia-nccl-cu12==2.27.3 nvidia-cufile-cu12==1.13.1.3
make_environment torch-2.5.1 3.10 torch==2.5.1 sympy==1.13.1 "${needs[@]}"
share_cuda_libraries torch-2.5.1 torch-2.8.0
make_environment torch-2.11.0 3.12 torch==2.11.0 sympy==1.14.0 "${needs[@]}"
share_cuda_libraries torch-2.11.0 torch-2.14.1
make_environment torch-2.11.0-free-threaded 3.14t torch==2.11.0 sympy==1.14.0 "${needs[@]}"
share_cuda_libraries torch-2.11.0-free-threaded torch-2.14.1

folder=$PWD/.pythons/torch-conda-forge
if ! has micromamba; then
    echo "Tests on conda-forge's torch will be skipped. With micromamba on PATH, they run." >&2
elif [[ ! -e $folder/installed ]]; then
    echo "Installing conda-forge's torch into $folder." >&2
    micromamba create --quiet --yes --always-copy --no-pyc --prefix "$folder" \
        --override-channels --channel conda-forge python=3.12 'pytorch=2.13.0=cpu_generic*'
    touch "$folder/installed"
fi
