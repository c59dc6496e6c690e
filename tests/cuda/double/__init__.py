"""A TEST DOUBLE of CUDA, on which the real CUDA build of torch runs with no GPU.

It stands for the driver, the runtime, cuBLAS, NCCL and, if asked, CUPTI. No kernel runs, so results
are zeros, and cuDNN must be turned off. Its driver logs each launch, copy, allocation, wait and
collective. Like the real one it waits by spinning, and a launch blocks when its queue is full: see
queue.h.

    from tests.cuda.double import cuda_double  # a fixture

    def test_something(cuda_double, start_target, tmp_path):
        job = start_target(*cuda_double.command(PROGRAMS / "cuda_job.py", log=tmp_path / "log"))

`python -m tests.cuda.double SCRIPT…` runs a script on it.
"""

import functools
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.cuda.toolkit import CUDA_13, TORCH_PYTHON, dynamic_symbols, require, wheel_file

_SOURCES = Path(__file__).parent
_FLAGS = ["-std=c++20", "-O2", "-shared", "-fPIC", "-s", "-Wl,-Bsymbolic-functions"]


class CudaDouble:
    def __init__(self, folder):
        self.folder = folder
        self._include = require(CUDA_13) / "include"
        imported = dynamic_symbols(wheel_file("torch/lib/libtorch_cuda.so"), "--undefined-only")
        driver_api = set(re.findall(r"\bcu[A-Z]\w+", (self._include / "cuda.h").read_text()))
        driver_api -= {"cuFuncGetName", "cuKernelGetName"}
        self._build("driver.cpp", "opaque/libcuda.so.1", driver_api)
        self._build("driver.cpp", "named/libcuda.so.1", driver_api, "-DNAMED_HANDLES")
        driver = folder / "opaque/libcuda.so.1"
        versions = folder / "versions"
        versions.write_text("libcudart.so.13 { global: *; };")
        runtime_api = dynamic_symbols(CUDA_13 / "lib/libcudart.so.13")
        script = f"-Wl,--version-script={versions}"
        self._preloaded = [
            self._build("runtime.cpp", "libcudart.so.13", runtime_api, driver, script)
        ]
        for prefix, name in (("cublas", "libcublas-double.so"), ("nccl", "libnccl-double.so")):
            api = {symbol for symbol in imported if symbol.startswith(prefix)}
            self._preloaded.append(self._build(f"{prefix}.cpp", name, api, driver))

    @functools.cached_property
    def cupti(self):
        """The double of CUPTI, for `preload`. Without it a job has NVIDIA's, or none."""
        versions = self.folder / "cupti-versions"
        versions.write_text("libcupti.so.13 { global: *; };")
        api = dynamic_symbols(wheel_file("nvidia/cu13/lib/libcupti.so.13"))
        flags = [f"-I{wheel_file('nvidia/cu13/include')}", f"-Wl,--version-script={versions}"]
        driver = self.folder / "opaque/libcuda.so.1"
        return self._build("cupti.cpp", "cupti/libcupti.so.13", api, driver, *flags)

    def _build(self, source, name, api, *flags):
        """Whatever of `api` the source does not define succeeds and does nothing."""
        library = self.folder / name
        library.parent.mkdir(parents=True, exist_ok=True)
        rest = library.with_suffix(".s")
        rest.write_text(
            "".join(
                f".weak {f}; .type {f}, @function; {f}: xor %eax, %eax; ret; .size {f}, 3\n"
                for f in sorted(api)
            )
            + '.section .note.GNU-stack, ""\n'
        )
        options = [*_FLAGS, f"-I{self._include}", f"-Wl,-soname,{library.name}", "-o", library]
        subprocess.run(["c++", *options, _SOURCES / source, rest, *flags], check=True)
        return library

    def command(
        self, *arguments, log=None, handles="opaque", python=TORCH_PYTHON, preload=(), **variables
    ):
        """`handles` is `opaque`, as in driver 535, or `named`, as in 575 and 595. `variables` go
        into the environment."""
        environment = {
            "LD_PRELOAD": ":".join(map(str, [*self._preloaded, *preload])),
            "LD_LIBRARY_PATH": self.folder / handles,
            "TRITON_LIBCUDA_PATH": self.folder / handles,
            "TRITON_CACHE_DIR": self.folder / "triton",
            "TORCHINDUCTOR_CACHE_DIR": self.folder / "inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": 1,
            **({"CUDA_DOUBLE_LOG": log} if log else {}),
            **variables,
        }
        settings = (f"{name}={value}" for name, value in environment.items())
        return ["env", *settings, str(python), *map(str, arguments)]


def take_log(path):
    """The entries since the last call."""
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    path.write_text("")
    return entries


@pytest.fixture(scope="session")
def cuda_double(tmp_path_factory):
    return CudaDouble(tmp_path_factory.mktemp("cuda-double"))
