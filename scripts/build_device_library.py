"""Builds the library of `tracer run --device` from probes/device/.

    .venv/bin/python scripts/build_device_library.py [OUTPUT]

The compiler is a pinned Zig from PyPI, which this installs into .pythons/. It brings its own
headers and links against an old glibc, so every machine builds the same bytes.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "probes/device"
SHIPPED = ROOT / "tracer/arch/x86_64/libtracer-device.so"
COMPILER = "ziglang==0.17.0"
FLAGS = [
    *("-target", "x86_64-linux-gnu.2.17", "-mcpu=baseline", "-std=gnu11", "-O2", "-s"),
    *("-Wall", "-Werror", "-shared", "-fPIC", "-fvisibility=hidden"),
    # Its thread and its exit handler outlive a `dlclose` by the driver.
    *("-Wl,-z,nodelete", "-Wl,-z,now", f"-Wl,-soname,{SHIPPED.name}", "-lpthread", "-ldl"),
]


def digest(sources: Path = SOURCES) -> str:
    """A hash of all that the library is made from. The library contains it."""
    files = [(path.name, path.read_text()) for path in sorted(sources.glob("*.[ch]"))]
    return hashlib.sha256(repr((COMPILER, FLAGS, files)).encode()).hexdigest()


def install_compiler() -> Path:
    folder = ROOT / ".pythons" / COMPILER.replace("==", "-")
    if not (folder / "ziglang/zig").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"]
        subprocess.run([*pip, "--target", folder, COMPILER], check=True)
    return folder


def build(output: Path) -> None:
    folder = install_compiler()
    names = sorted(path.name for path in SOURCES.glob("*.c"))
    command = [folder / "ziglang/zig", "cc", *FLAGS, f'-DSOURCE_DIGEST="{digest()}"', *names]
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "cache"))
    subprocess.run([*command, "-o", output], cwd=SOURCES, env=os.environ | caches, check=True)
    output.chmod(0o644)


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else SHIPPED)
