"""Boot Debian's kernels in QEMU, with no network: into a program, or on this machine's files."""

import fcntl
import os
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY

# By series, the names of its packages in Debian 12.
KERNELS = {"6.1": r"6\.1\.0-(\d+)-amd64", "6.12": r"6\.12\.(\d+)\+deb12-amd64"}
_DOWNLOADS = REPOSITORY / "build" / "kernels"
_TOOLS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "busybox": "busybox-static",
    "apt-get": "apt",
    "xz": "xz-utils",
    "zstd": "zstd",
}
# Without what is slow to emulate. At random addresses, QEMU translates a library for each process.
_CPU = "max,la57=off,pku=off,smap=off,smep=off,erms=off"
_FOR_SPEED = "mitigations=off norandmaps init_on_alloc=0 transparent_hugepage=never"
# The guest's clock counts its instructions, as on a steady 500 MHz processor. So its timeouts and
# budgets mean the same however slow or busy the host is.
_CLOCK = "shift=1"
# Each comes after those that it needs. A kernel may have some of them built in.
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


def boot(series, script, log, timeout_s):
    """The script's exit status, or None if it did not end. The console is written to `log`."""
    with tempfile.TemporaryDirectory() as folder:
        tree = _tree_for_script(Path(folder), _kernel_folder(series), script)
        share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
        options = ["-m", "4G", "-icount", _CLOCK, "-virtfs", share]
        return _run(series, tree, log, timeout_s, options, "loglevel=7")


def boot_into(series, tree, log, timeout_s):
    """As `boot`, but with only the files in `tree`, whose `init` prints the status."""
    # Testing the ciphers and setting up ftrace are most of the time that a boot takes.
    skipped = (
        "cryptomgr.notests initcall_blacklist=tracer_init_tracefs,ftrace_check_for_weak_functions"
    )
    return _run(series, tree, log, timeout_s, ["-m", "1G"], f"loglevel=5 {skipped}")


def kernel_types(series):
    """What the guest has as /sys/kernel/btf/vmlinux."""
    return _kernel_folder(series) / "btf"


def _run(series, tree, log, timeout_s, options, kernel_options):
    names = "\n".join(os.listdir(tree)).encode()
    initrd = tree.with_name("initrd")
    cpio = ["busybox", "cpio", "-o", "-H", "newc", "-F", initrd]
    subprocess.run(cpio, input=names, cwd=tree, capture_output=True, check=True)
    # One CPU: with two, switching any tracepoint can leave a guest CPU looping on the
    # tracepoint's nop, as if QEMU still ran the int3 that the kernel patches it through.
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", _CPU, "-smp", "1", *options),
        *("-nodefaults", "-nic", "none", "-display", "none", "-serial", f"file:{log}"),
        *("-kernel", _kernel_folder(series) / "vmlinux", "-initrd", initrd, "-no-reboot"),
        *("-append", f"console=ttyS0 panic=-1 {_FOR_SPEED} {kernel_options}"),
    ]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        return None
    status = re.search(r"guest status: (\d+)", log.read_text(errors="replace"))
    return status and int(status[1])


def _kernel_folder(series):
    for tool, package in _TOOLS.items():
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}: apt install {package}")
    _DOWNLOADS.mkdir(parents=True, exist_ok=True)
    with open(_DOWNLOADS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_DOWNLOADS / series).exists():
            with tempfile.TemporaryDirectory(dir=_DOWNLOADS) as folder:
                _download(series, Path(folder)).rename(_DOWNLOADS / series)
    return _DOWNLOADS / series


def _download(series, folder):
    known = subprocess.check_output(["apt-cache", "pkgnames", "linux-image-"], text=True)
    packages = re.findall(rf"^(linux-image-{KERNELS[series]})$", known, re.MULTILINE)
    if not packages:
        pytest.skip(f"needs Debian 12's packages, for Linux {series}: there, run `apt-get update`")
    package, _ = max(packages, key=lambda found: int(found[1]))
    subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
    unpacked, kept = folder / "unpacked", folder / "kept"
    subprocess.run(["dpkg-deb", "-x", *folder.glob("*.deb"), unpacked], check=True)
    kept.mkdir()
    _unpack_image(next(unpacked.glob("boot/vmlinuz-*")), kept / "vmlinux")
    btf = ["objcopy", "-O", "binary", "--only-section=.BTF", kept / "vmlinux", kept / "btf"]
    subprocess.run(btf, check=True)
    for module in _MODULES:
        for packed in unpacked.rglob(f"{module}.ko.xz"):
            subprocess.run(["xz", "-d", packed], check=True)
        for path in unpacked.rglob(f"{module}.ko"):
            path.rename(kept / path.name)
    return kept


def _unpack_image(packed, image):
    """QEMU boots the bare ELF file, which saves it from emulating the decompression."""
    data = packed.read_bytes()
    offset, size = struct.unpack_from("2I", data, 0x248)  # of the payload, by the boot protocol
    payload = data[(data[0x1F1] + 1) * 512 + offset :][: size - 4]  # less its unpacked size
    tool = "xz" if payload.startswith(b"\xfd7zXZ") else "zstd"
    image.write_bytes(subprocess.check_output([tool, "-dc"], input=payload))


def _tree_for_script(folder, kernel, script):
    tree = folder / "tree"
    shutil.copytree(kernel, tree, ignore=shutil.ignore_patterns("vmlinux", "btf"))
    shutil.copy(shutil.which("busybox"), tree / "busybox")
    modules = [module for module in _MODULES if (tree / f"{module}.ko").exists()]
    (tree / "init").write_text(_INIT.format(modules=" ".join(modules)))
    (tree / "init").chmod(0o755)
    inherited = ("PATH", "HOME", "PYENV_ROOT", "TRACER_NO_SKIPS")
    variables = {name: os.environ[name] for name in inherited if name in os.environ}
    variables |= {"TMPDIR": "/run/tmp", "LANG": "C.UTF-8", "TERM": "dumb"}
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    (tree / "job").write_text(f"export {exports}\ncd {shlex.quote(str(REPOSITORY))}\n{script}\n")
    return tree
