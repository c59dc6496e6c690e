"""The manifest as JSON. Reading checks every type, since anyone may have written the file."""

import dataclasses
import functools
import json
import os
import stat
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracer.model.errors import TracerError
from tracer.model.notes import Note, Sentence, note_from_json
from tracer.model.text import valid
from tracer.store import format_1
from tracer.store.manifest import FORMAT_VERSION, Manifest

MANIFEST_NAME = "manifest.json"
_MAX_BYTES = 64 << 20


def dump_manifest(manifest: Manifest) -> bytes:
    document = vars(manifest) | {
        "notes": [str(note) for note in manifest.notes],
        "coded_notes": [note.as_json() for note in manifest.notes],
    }
    return json.dumps(document, default=_plain, separators=(",", ":")).encode()


def load_manifest(folder: Path) -> Manifest:
    """Raises OSError if it cannot be read, ValueError if damaged, TracerError if too new."""
    with open(os.open(folder / MANIFEST_NAME, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_BYTES:
            raise ValueError("not a file of a plausible size")
        try:
            document = json.load(file)
        except RecursionError:
            raise ValueError("nested too deeply") from None
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TracerError(
            f"{folder} has format version {version}; this tracer reads up to {FORMAT_VERSION}.",
            "Upgrade it: pip install --upgrade dispatch-tracer",
        )
    manifest: Manifest = _checker(Manifest)(document)
    coded = _of_type(list, document.get("coded_notes", []))
    if len(coded) == len(manifest.notes):
        manifest.notes = list(map(_coded_note, coded, manifest.notes))
    else:
        manifest.notes = [format_1.note_from_sentence(str(note)) for note in manifest.notes]
    return manifest


def _coded_note(document: Any, sentence: Note) -> Note:
    """The sentence stands in for a note that only a later release knows."""
    fields = _of_type(dict, document).items()
    return note_from_json({k: valid(v) if type(v) is str else v for k, v in fields}) or sentence


def _plain(value: Any) -> Any:
    return vars(value) if dataclasses.is_dataclass(value) else value.item()  # a numpy scalar


@functools.cache
def _checker(expected: Any) -> Callable[[Any], Any]:
    """Made once for each type, since a scrape reads the manifest of every live recording."""
    origin, arguments = typing.get_origin(expected), typing.get_args(expected)
    if origin is types.UnionType:
        check = _checker(arguments[0])
        return lambda value: None if value is None else check(value)
    if origin is list:
        check = _checker(arguments[0])
        return lambda value: list(map(check, _of_type(list, value)))
    if origin is dict:
        check = _checker(arguments[1])
        return lambda value: {valid(k): check(item) for k, item in _of_type(dict, value).items()}
    if expected is str:
        return _text
    if expected is Note:
        return lambda value: Sentence(_text(value))
    if expected is bool:
        return functools.partial(_of_type, bool)
    if expected in (int, float):
        return _integer if expected is int else lambda value: float(_number(value))
    fields = {name: _checker(hint) for name, hint in typing.get_type_hints(expected).items()}
    return functools.partial(_record, expected, fields)


def _of_type(expected: type, value: Any) -> Any:
    if type(value) is not expected:
        raise ValueError(f"unexpected {type(value).__name__}")
    return value


def _text(value: Any) -> str:
    return value if type(value) is str and value.isascii() else valid(_of_type(str, value))


def _integer(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 2**63 else int(_number(value))


def _number(value: Any) -> Any:
    if type(value) not in (int, float) or not abs(value) < 2**63:  # also NaN
        raise ValueError(f"unexpected {type(value).__name__}")
    return value


def _record(expected: type, fields: dict[str, Callable[[Any], Any]], value: Any) -> Any:
    items = _of_type(dict, value).items()
    known = {name: fields[name](item) for name, item in items if name in fields}
    try:
        return expected(**known)
    except TypeError:
        raise ValueError(f"{expected.__name__} lacks a field") from None
