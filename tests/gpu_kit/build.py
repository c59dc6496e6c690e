"""Makes the kit's archive: the tracer, its dependencies, the checks and the programs they trace."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import tomli

from tests.support.paths import REPOSITORY
from tracer.capture.loader import compiled, compiler

MAX_BYTES = 55 << 20
FROM_THE_MACHINE = ("numpy", "pyarrow")  # their wheels alone are larger than that
_FOLDERS = ("tracer", "tests/gpu_kit", "tests/support", "tests/programs", "tests/cuda")
_PLATFORMS = [f"manylinux_2_{minor}_x86_64" for minor in range(17, 32)] + ["manylinux2014_x86_64"]
_RUN = """#!/bin/sh
# Usage: run FOLDER. PYTHON names the Python that has torch, if that is not python3.
kit=$(dirname "$(readlink -f "$0")")
python=${{PYTHON:-python3}}
"$python" -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "{version}")' || {{
    echo "This kit is for Python {version}. Set PYTHON, or: make gpu-kit ARGS=--python=X.Y" >&2
    exit 2
}}
export JOB_PYTHONPATH="$PYTHONPATH" PYTHONPATH="$kit:$kit/packages${{PYTHONPATH:+:$PYTHONPATH}}"
exec "$python" "$kit/tests/gpu_kit/__main__.py" "$@"
"""


def build(archive, version):
    project = tomli.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    needed = [d for d in project["dependencies"] if re.split("[<=>]", d)[0] not in FROM_THE_MACHINE]
    with tempfile.TemporaryDirectory() as folder:
        kit = Path(folder)
        for name in _FOLDERS:
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPOSITORY / name, kit / name, ignore=caches)
        (kit / "tests/__init__.py").touch()
        if not compiled.shipped_are_current():
            (programs,) = kit.glob(f"tracer/arch/*/{compiled.SHIPPED.name}")
            programs.write_bytes(compiler.compile_programs())
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        pip += ["--only-binary=:all:", f"--python-version={version}", f"--target={kit}/packages"]
        subprocess.run([*pip, *(f"--platform={name}" for name in _PLATFORMS), *needed], check=True)
        (kit / "run").write_text(_RUN.format(version=version))
        (kit / "run").chmod(0o755)
        kit.chmod(0o755)
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            tar.add(kit, "gpu-kit")
    size = archive.stat().st_size
    print(f"Wrote {archive}, {size / 2**20:.1f} MiB. On the machine with the GPU, as root:")
    print(f"  tar -xf {archive.name} && gpu-kit/run results")
    if size > MAX_BYTES:
        sys.exit(f"That is more than {MAX_BYTES >> 20} MiB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("make gpu-kit", description=__doc__)
    parser.add_argument("--python", default="3.12", help="the version on the machine with the GPU")
    parser.add_argument("--out", type=Path, default=REPOSITORY / "build/gpu-kit.tar.gz")
    arguments = parser.parse_args()
    build(arguments.out, arguments.python)
