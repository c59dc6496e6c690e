"""Run a shell script under Debian's Linux 6.1 in QEMU, on this machine's files, with no network."""

import lzma
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY

_DOWNLOADS = REPOSITORY / "build" / "old-kernel"
_TOOLS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "busybox": "busybox-static",
    "apt-get": "apt",
}
# Without what is slow to emulate. At random addresses, QEMU translates a library for each process.
_CPU = "max,la57=off,pku=off,smap=off,smep=off,erms=off"
_FOR_SPEED = "mitigations=off norandmaps init_on_alloc=0 transparent_hugepage=never"
# The guest's clock counts its instructions, as on a steady 500 MHz processor. So its timeouts and
# budgets mean the same however slow or busy the host is.
_CLOCK = "shift=1"
# Each comes after those that it needs.
_MODULES = """virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci
netfs fscache 9pnet 9pnet_virtio 9p overlay""".split()  # noqa: SIM905

# The checkout may be under /tmp, so temporary files go to /run.
_INIT = """#!/busybox sh
set -e
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox mkdir /host
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sysfs /host/sys
/busybox mount -t devtmpfs dev /host/dev
/busybox mkdir /host/dev/pts /host/dev/shm
/busybox ln -s /proc/self/fd /host/dev/fd
/busybox mount -t devpts pts /host/dev/pts
for folder in dev/shm run var/cache; do /busybox mount -t tmpfs tmp /host/$folder; done
/busybox mkdir -m 1777 /host/run/tmp
/busybox ip link set lo up
/busybox cp /busybox /job /host/run
exec /busybox switch_root /host /bin/sh -c \\
    'sh -e /run/job; echo "guest status: $?"; /run/busybox poweroff -f'
"""


def boot(script, log, timeout_s):
    """The script's exit status, or None if it did not end. The console is written to `log`."""
    kernel = _kernel_folder()
    with tempfile.TemporaryDirectory() as folder:
        initrd = _make_initrd(Path(folder), kernel, script)
        # One CPU: with two, switching any tracepoint can leave a guest CPU looping on the
        # tracepoint's nop, as if QEMU still ran the int3 that the kernel patches it through.
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", _CPU, "-smp", "1", "-m", "4G"),
            *("-icount", _CLOCK),
            *("-nodefaults", "-nic", "none", "-display", "none", "-serial", f"file:{log}"),
            *("-kernel", kernel / "vmlinuz", "-initrd", initrd, "-no-reboot"),
            *("-append", f"console=ttyS0 loglevel=7 panic=-1 {_FOR_SPEED}"),
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        ]
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=timeout_s)
        except subprocess.TimeoutExpired:
            return None
    status = re.search(r"guest status: (\d+)", log.read_text(errors="replace"))
    return status and int(status[1])


def kernel_types(folder):
    """What the guest has as /sys/kernel/btf/vmlinux, taken from the kernel's image."""
    packed = (_kernel_folder() / "vmlinuz").read_bytes()
    image, types = folder / "vmlinux", folder / "btf"
    image.write_bytes(lzma.LZMADecompressor().decompress(packed[packed.index(b"\xfd7zXZ\0") :]))
    subprocess.run(["objcopy", "-O", "binary", "--only-section=.BTF", image, types], check=True)
    image.unlink()
    return types


def _kernel_folder():
    for tool, package in _TOOLS.items():
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}: apt install {package}")
    if not _DOWNLOADS.exists():
        _DOWNLOADS.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_DOWNLOADS.parent) as folder:
            _download(Path(folder)).rename(_DOWNLOADS)
    return _DOWNLOADS


def _download(folder):
    known = subprocess.check_output(["apt-cache", "pkgnames", "linux-image-6.1.0-"], text=True)
    revisions = re.findall(r"^linux-image-6\.1\.0-(\d+)-amd64$", known, re.MULTILINE)
    if not revisions:
        pytest.skip("needs Debian 12's packages, for Linux 6.1: there, run `apt-get update`")
    package = f"linux-image-6.1.0-{max(map(int, revisions))}-amd64"
    subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
    unpacked, kept = folder / "unpacked", folder / "kept"
    subprocess.run(["dpkg-deb", "-x", *folder.glob("*.deb"), unpacked], check=True)
    kept.mkdir()
    next(unpacked.glob("boot/vmlinuz-*")).rename(kept / "vmlinuz")
    for module in _MODULES:
        next(unpacked.rglob(f"{module}.ko")).rename(kept / f"{module}.ko")
    return kept


def _make_initrd(folder, kernel, script):
    tree = folder / "tree"
    shutil.copytree(kernel, tree, ignore=shutil.ignore_patterns("vmlinuz"))
    shutil.copy(shutil.which("busybox"), tree / "busybox")
    (tree / "init").write_text(_INIT.format(modules=" ".join(_MODULES)))
    (tree / "init").chmod(0o755)
    inherited = ("PATH", "HOME", "PYENV_ROOT", "TRACER_NO_SKIPS")
    variables = {name: os.environ[name] for name in inherited if name in os.environ}
    variables |= {"TMPDIR": "/run/tmp", "LANG": "C.UTF-8", "TERM": "dumb"}
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    (tree / "job").write_text(f"export {exports}\ncd {shlex.quote(str(REPOSITORY))}\n{script}\n")
    names = "\n".join(os.listdir(tree)).encode()
    archive = subprocess.run(
        ["busybox", "cpio", "-o", "-H", "newc"], input=names, cwd=tree, capture_output=True
    )
    archive.check_returncode()
    (folder / "initrd").write_bytes(archive.stdout)
    return folder / "initrd"
