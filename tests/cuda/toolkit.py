"""Where scripts/setup-cuda.sh and scripts/setup-newer-torch.sh put NVIDIA's real software."""

import subprocess
from pathlib import Path

import pytest

PYTHONS = Path(__file__).parents[2] / ".pythons"
TORCH_PYTHON = PYTHONS / "torch-2.14.1/bin/python"
CUDA_13 = PYTHONS / "cuda-13/nvidia/cu13"


def require(path, script="setup-cuda.sh"):
    if not path.exists():
        pytest.skip(f"{path} is not installed: run scripts/{script}")
    return path


def wheel_file(pattern):
    """Of the CUDA build of torch, or of the wheels that came with it."""
    require(TORCH_PYTHON, "setup-newer-torch.sh")
    return next(TORCH_PYTHON.parents[1].glob(f"lib/python*/site-packages/{pattern}"))


def dynamic_symbols(library, which="--defined-only"):
    listing = subprocess.check_output(["nm", "-D", which, library], text=True)
    rows = (line.split()[-2:] for line in listing.splitlines())
    return {name.partition("@")[0] for kind, name in rows if kind in "TWU"}
