"""Writes an export to a stream, or to a file that appears whole or not at all."""

import os
import stat
import sys
from collections.abc import Iterable

from tracer.linux.atomic import atomic_write
from tracer.model.errors import TracerError
from tracer.store.guard import refuse_inside_recording

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")
_NEXT_STEP = "Name another file with -o."


def write_output(output: str, chunks: Iterable[bytes]) -> None:
    """Write to the file that `-o` names, or to standard output for `-`."""
    try:
        if output != "-":
            refuse_inside_recording(output, _NEXT_STEP)
        if output == "-":
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
        elif output.startswith(_DESCRIPTORS) or (
            os.path.exists(output) and not os.path.isfile(output)
        ):
            with open(output, "ab") as stream:
                stream.writelines(chunks)
        else:
            _replace(os.path.realpath(output), chunks)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TracerError(f"Cannot write {output}: {error.strerror}.", _NEXT_STEP) from error


def _replace(path: str, chunks: Iterable[bytes]) -> None:
    with atomic_write(path, mode=0o666, sync=True) as file:
        if os.path.exists(path):
            os.fchmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
        file.writelines(chunks)
