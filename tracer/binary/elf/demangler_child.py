"""Demangles each line of its input, within limits. It runs as a script, and so imports little."""

import resource
import sys

import pydemumble

MAX_DEMANGLED = 1 << 16
_MEMORY = 96 << 20


def demangle_unguarded(name: str) -> str:
    try:
        text: str = pydemumble.demangle(name)
    except ValueError:
        return ""
    return text if len(text) <= MAX_DEMANGLED and "\n" not in text else ""


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(demangle_unguarded(line[:-1].decode()).encode() + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
