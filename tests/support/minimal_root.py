"""A root file system with one Python and its virtual environment: no shell, compiler or libdw."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

# What a manylinux wheel may expect of a host, beyond what Python itself links.
_FOR_WHEELS = "libstdc++.so.6 libgcc_s.so.1 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1"
_LIBRARIES = Path("/lib/x86_64-linux-gnu")


class MinimalRoot:
    def __init__(self, folder, venv):
        self.folder, self.venv = folder, venv
        python = (venv / "bin/python").resolve()
        ask = [python, "-c", "import os; print(os.path.dirname(os.__file__))"]
        standard = Path(subprocess.check_output(ask, text=True).strip())
        linked = subprocess.check_output(
            ["ldd", python, *standard.glob("lib-dynload/*")], text=True
        )
        files = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
        for path in {python, *files, *(_LIBRARIES / name for name in _FOR_WHEELS.split())}:
            self._inside(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, self._inside(path))
        if (alias := (venv / "bin/python").readlink()).is_absolute() and alias != python:
            self._inside(alias).symlink_to(python)
        self._mounted = [standard, venv, *map(Path, ("/proc", "/sys", "/dev"))]
        for path in (*self._mounted, Path("/tmp")):
            self._inside(path).mkdir(parents=True, exist_ok=True)

    def _inside(self, path):
        return self.folder / path.relative_to("/")

    def command(self, *words):
        mounts = (["mount", "--rbind", str(p), str(self._inside(p))] for p in self._mounted)
        script = "; ".join([*map(shlex.join, mounts), 'exec "$@"'])
        enter = ["env", "-i", shutil.which("chroot", path="/usr/sbin:/usr/bin"), self.folder]
        return ["unshare", "--mount", "sh", "-ec", script, "sh", *map(str, (*enter, *words))]
