"""The Python program that a process runs: which code is the user's, and what its text is."""

import hashlib
import os
import re
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from tracer.model.code import installed_package, is_generated, is_user_code
from tracer.model.text import decode, valid
from tracer.target.cpython.frames import Frame
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.cpython.objects import Evidence
from tracer.target.cpython.registered_code import main_file, main_module, registered_code
from tracer.target.cpython.values import ValueReader
from tracer.target.entry_point import module_started_by, parse_invocation, program_package
from tracer.target.process import Process
from tracer.target.source import MAX_FILE_BYTES, SourceFiles, Text, names_a_file

_COMMAND, _STDIN = "<string>", "<stdin>"
_GENERATED = "<generated string>"  # other code named `<string>`, where the program has that name
_WORKER_COMMAND = "from multiprocessing."
_MAX_REGISTERED = 256
_MAX_MAIN_READS = 200  # a spawned worker imports for a while before it has its `__main__`


class Located(NamedTuple):
    """A frame's file and line as the user knows them."""

    file: str  # the full path; for a notebook's cell it ends in `In[N]`
    source: str | None  # the text of the line
    is_user: bool
    # For code without a file, whose name may stand for other text in another process.
    digest: str | None = None


class _Fileless(NamedTuple):
    name: str
    text: Text
    digest: str
    evidence: Evidence = ()


class Program:
    """Locates the frames of one process.

    Create it while the process lives. What it can read from files it can still read afterwards.
    """

    def __init__(self, process: Process, own: Sequence[str] = ()) -> None:
        self.files = SourceFiles(process)
        self.values: ValueReader | None = None
        self._process = process
        self._packages = list(own)
        self._invocation = parse_invocation(process.command())
        self._stdin = process.read_link("fd/0") if self._invocation.kind == "stdin" else None
        self._command: _Fileless | None = None
        self._stub: str | None = None  # the script that only starts a package
        self._is_entry_known = False
        self._registered: OrderedDict[str, _Fileless | None] = OrderedDict()
        self._seen_files: set[str] = set()

    def use(self, interpreter: Interpreter) -> None:
        """Read the interpreter's memory too, from now on."""
        self.values = ValueReader(self._process, interpreter)

    def close(self) -> None:
        self.files.close()
        self._registered.clear()

    def locate(self, frame: Frame, is_outermost: bool = False) -> Located:
        """Where a frame is. Only the outermost `<module>` can be the text of `python -c`."""
        if (path := as_path(frame.file)) is None:
            return Located(valid(frame.file), None, is_user_code(frame.file))
        file = decode(self.files.absolute(path))
        self._find_entry_point(file)
        if (command := self._command) and file == _COMMAND:
            if not self._is_in_command(frame, is_outermost):
                return Located(_GENERATED, None, False)
            return Located(file, command.text.line(frame.line or 0), True, command.digest)
        is_user = file != self._stub and is_user_code(file, self._packages)
        if code := self._fileless(frame.file, path):
            return Located(code.name, code.text.line(frame.line or 0), is_user, code.digest)
        return Located(file, self.files.line(path, frame.line) if frame.line else None, is_user)

    def text(self, file: str) -> str | None:
        """The whole of the code in which `locate` found a line."""
        path = as_path(file) or b""
        code = self._command if file == _COMMAND else self._fileless(file, path)
        return code.text.whole() if code else self.files.text(path)

    def _find_entry_point(self, file: str) -> None:
        """Go by the command line, or else by `__main__`, which is tried again at each new file."""
        if self._is_entry_known or file in self._seen_files:
            return
        self._is_entry_known = not self._seen_files and self._read_command_line()
        self._seen_files.add(file)
        if not self._is_entry_known:
            self._is_entry_known = len(self._seen_files) > _MAX_MAIN_READS or self._read_main()

    def _read_main(self) -> bool:
        if self.values and (module := main_module(self.values)):
            self._own(module)
            return True
        script = main_file(self.values) if self.values else None
        return script is not None and self._read_script(script)

    def _read_command_line(self) -> bool:
        """False for a spawned worker, and for a process that has given itself another title."""
        kind, target, _ = self._invocation
        if kind == "module":
            self._own(target)
            return True
        if kind == "command" and not target.startswith(_WORKER_COMMAND):
            self._command = _fileless(_COMMAND, target)
            self._own(module_started_by(target) or "")
            return True
        return kind == "script" and self._read_script(target)

    def _read_script(self, script: str) -> bool:
        path = self.files.absolute(as_path(script) or b"")
        if package := installed_package(decode(path)):
            self._own(package)
        elif (text := self.files.text(path, may_be_newer=True)) is None:
            return False
        elif module := module_started_by(text):
            self._own(module)
            if os.path.dirname(path).endswith(b"/bin") and not path.endswith(b".py"):
                self._stub = decode(path)
        return True

    def _own(self, module: str) -> None:
        if package := program_package(module, self._invocation.arguments):
            self._packages.append(package)

    def _is_in_command(self, frame: Frame, is_outermost: bool) -> bool:
        """Whether a `<string>` frame is of `python -c`, and not of a dataclass or an `exec`."""
        if self._command is None or frame.function == "<module>":
            return is_outermost
        lines = self._command.text.lines
        if not frame.line or frame.line > len(lines):
            return False
        above = b"\n".join(lines[: frame.line])
        for name in frame.function.replace(".<locals>", "").split("."):
            if name == "<lambda>":
                is_defined = b"lambda" in lines[frame.line - 1]
            elif name.startswith("<"):  # a comprehension
                is_defined = b"for" in lines[frame.line - 1]
            else:
                pattern = rb"\b(?:def|class)\s+%s\b" % re.escape(valid(name).encode())
                is_defined = bool(re.search(pattern, above))
            if not is_defined:
                return False
        return True

    def _fileless(self, file: str, path: bytes) -> _Fileless | None:
        if is_generated(file) or file.startswith("<frozen ") or not self.values:
            return None
        known = self._registered.get(file)
        if known is None and names_a_file(path) and self.files.has_text(path):
            return None
        if file not in self._registered or (known and not self.values.holds(known.evidence)):
            self._registered[file] = self._read_fileless(self.values, file) or known
        self._registered.move_to_end(file)
        while len(self._registered) > 1 and (
            len(self._registered) > _MAX_REGISTERED
            or sum(code.text.size for code in self._registered.values() if code) > MAX_FILE_BYTES
        ):
            self._registered.popitem(last=False)
        return self._registered[file]

    def _read_fileless(self, values: ValueReader, file: str) -> _Fileless | None:
        if file == _STDIN:  # the interpreter keeps none of it, but a redirected file is still there
            is_file = self._stdin and self._stdin.startswith(b"/")
            text = self.files.text(self._stdin) if self._stdin and is_file else None
            return None if text is None else _fileless(file, text)
        if (code := registered_code(values, file)) is None:
            return None
        name = valid(file)
        if code.cell is not None and name.startswith("/"):  # the others have their number already
            name = f"{os.path.dirname(name)}/In[{code.cell}]"
        return _fileless(name, code.text)._replace(evidence=code.evidence)


def as_path(file: str) -> bytes | None:
    """The bytes of a code object's file name; None if no file can have it."""
    try:
        path = file.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return None
    return None if b"\0" in path else path


def _fileless(name: str, text: str) -> _Fileless:
    content = valid(text).encode()
    digest = hashlib.blake2b(content, digest_size=4).hexdigest()
    return _Fileless(name, Text(content, encoding="utf-8"), digest)
