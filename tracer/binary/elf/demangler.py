"""LLVM's demangler, kept from harming the tracer.

A name of 200 bytes can expand to gigabytes, and a long one can overflow the stack. Names that
provably do neither are demangled here. The rest go to a child process with limits, which runs
`demangler_child.py` and ends when its input closes.
"""

import atexit
import logging
import os
import re
import select
import subprocess
import sys
import threading
from contextlib import suppress

import pydemumble

from tracer.binary.elf import demangler_child

_log = logging.getLogger(__name__)

_MAX_HARMLESS_LENGTH = 512
_MAX_HARMLESS_GROWTH = 256
_CHILD_TIMEOUT_MS = 3000
_MAX_CHILD_FAILURES = 16

_SUBSTITUTION = re.compile(r"S[0-9A-Z]*_")
_TEMPLATE_PARAMETER = re.compile(r"TL?[0-9]*_")


def demangle_safely(name: str) -> str:
    """The demangled form of a one-line ASCII `name`, or "" if it has none within the limits."""
    return demangler_child.demangle_unguarded(name) if _is_harmless(name) else _child.demangle(name)


def rest() -> None:
    """End the child if it has been idle since the last call. The next risky name starts another."""
    _child.rest()


def _is_harmless(name: str) -> bool:
    if len(name) > _MAX_HARMLESS_LENGTH or not name.startswith("_Z"):
        return False
    # A back-reference at most doubles the text, or repeats it for each member of a pack.
    per_parameter = len(name) if "J" in name else 2
    growth: int = per_parameter ** len(_TEMPLATE_PARAMETER.findall(name))
    return growth << len(_SUBSTITUTION.findall(name)) <= _MAX_HARMLESS_GROWTH


class _Child:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._failures = 0
        self._was_asked = False

    def demangle(self, name: str) -> str:
        with self._lock:
            self._was_asked = True
            # A file full of hostile names must not cost a process for each.
            if self._failures >= _MAX_CHILD_FAILURES:
                return ""
            try:
                return self._ask(name)
            except OSError:
                _log.debug("the child failed on %.200s", name, exc_info=True)
                self._failures += 1
                self.stop()
                return ""
            except BaseException:
                self.stop()  # Its late answer would be taken for the next name's.
                raise

    def rest(self) -> None:
        with self._lock:
            if not self._was_asked:
                self.stop()
            self._was_asked = False

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()

    def _ask(self, name: str) -> str:
        if self._process is None:
            packages = os.path.dirname(os.path.dirname(pydemumble.__file__))
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-B", demangler_child.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": packages},
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
            )
        questions, answers = self._process.stdin, self._process.stdout
        assert questions is not None and answers is not None
        questions.write(name.encode() + b"\n")
        questions.flush()
        poller = select.poll()
        poller.register(answers, select.POLLIN)
        answer = answers.readline() if poller.poll(_CHILD_TIMEOUT_MS) else b""
        if not answer.endswith(b"\n"):
            raise ChildProcessError
        return answer[:-1].decode()


_child = _Child()
atexit.register(_child.stop)
os.register_at_fork(after_in_child=_child.forget)
