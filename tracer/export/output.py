"""A file that appears whole or not at all."""

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from tracer.model.errors import TracerError

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")


def write_output(output: str, chunks: Iterable[bytes]) -> None:
    try:
        if output == "-":
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
        elif output.startswith(_DESCRIPTORS) or (
            os.path.exists(output) and not os.path.isfile(output)
        ):
            with open(output, "ab") as stream:
                stream.writelines(chunks)
        else:
            _replace(Path(os.path.realpath(output)), chunks)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TracerError(
            f"Cannot write {output}: {error.strerror}.", "Name another file with -o."
        ) from error


def _replace(path: Path, chunks: Iterable[bytes]) -> None:
    partial = path.with_name(f".tracer-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
