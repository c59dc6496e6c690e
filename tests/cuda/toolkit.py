"""Where scripts/setup-cuda.sh and scripts/setup-newer-torch.sh put NVIDIA's real software."""

import subprocess
from pathlib import Path

import pytest

PYTHONS = Path(__file__).parents[2] / ".pythons"
TORCH_PYTHON = PYTHONS / "torch-2.14.1/bin/python"
CUDA_13 = PYTHONS / "cuda-13/nvidia/cu13"
_PROGRAMS = Path(__file__).parent / "programs"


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


def toolkit(version):
    """The folder with `include` and `lib`."""
    return require(CUDA_13 if version == 13 else PYTHONS / "cuda-12/targets/x86_64-linux")


def real_driver(version):
    """The folder with libcuda.so.1."""
    return require(PYTHONS / f"cuda-driver-{version}/cuda-compat")


def nvcc(version, runtime, folder, *flags):
    """Builds programs/runtime.cu with a runtime that is `shared` or `static`."""
    root = toolkit(version)
    compiler = CUDA_13 / "bin/nvcc" if version == 13 else PYTHONS / "cuda-12/bin/nvcc"
    shared = [f"-l:libcudart.so.{version}", f"-Xlinker=-rpath={root}/lib"]
    command = [compiler, "-shared", "-Xcompiler=-fPIC", "-arch=sm_80", "--extended-lambda", "-w"]
    command += ["-cudart=static"] if runtime == "static" else ["-cudart=none", *shared]
    library = folder / "libprogram.so"
    sources = [_PROGRAMS / "runtime.cu", f"-L{root}/lib", "-o", library]
    subprocess.run([*command, *flags, *sources], check=True)
    return library


def host_compile(source, version, folder, *flags):
    library = folder / "libprogram.so"
    command = ["c++", "-O2", "-w", "-shared", "-fPIC", f"-I{toolkit(version)}/include"]
    subprocess.run([*command, _PROGRAMS / source, *flags, "-o", library], check=True)
    return library
