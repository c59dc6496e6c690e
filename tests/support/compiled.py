"""C and C++ programs, compiled once and shared by all tests, workers and runs."""

import fcntl
import hashlib
import subprocess
from pathlib import Path

from tests.support.paths import PROGRAMS, REPOSITORY

_FOLDER = REPOSITORY / "build" / "test-programs"


def compiled(name, *command):
    """The file `name` that the compiler's `command` makes. A test that changes it needs a copy.

    It is made anew when the command changes, or a file that the command names as a Path.
    """
    digest = hashlib.sha256(repr(command).encode())
    for source in (word for word in command if isinstance(word, Path)):
        digest.update(source.read_bytes())
    path = _FOLDER / digest.hexdigest()[:16] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path.with_name("lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():  # or another worker has just made it
                subprocess.run([*command, "-o", partial := path.with_name("partial")], check=True)
                partial.rename(path)
    return path


def demo_library(*flags):
    options = flags or ("-O2",)
    source = PROGRAMS / "demo.cpp"
    return compiled("libdemo.so", "c++", *options, "-shared", "-fPIC", "-pthread", source)
