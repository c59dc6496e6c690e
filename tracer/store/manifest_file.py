"""The manifest as JSON. Reading checks every type, since anyone may have written the file."""

import dataclasses
import functools
import json
import math
import os
import stat
import types
import typing
from pathlib import Path
from typing import Any

from tracer.errors import TracerError
from tracer.store.manifest import FORMAT_VERSION, Manifest
from tracer.text import valid

MANIFEST_NAME = "manifest.json"
_MAX_BYTES = 64 << 20


def dump_manifest(manifest: Manifest) -> bytes:
    return json.dumps(manifest, default=_plain, separators=(",", ":")).encode()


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
    manifest: Manifest = _checked(Manifest, document)
    return manifest


def _plain(value: Any) -> Any:
    return vars(value) if dataclasses.is_dataclass(value) else value.item()  # a numpy scalar


@functools.cache
def _field_types(record: type) -> dict[str, Any]:
    return typing.get_type_hints(record)


def _checked(expected: Any, value: Any) -> Any:
    is_number = type(value) in (int, float) and abs(value) < 2**63 and math.isfinite(value)
    if expected in (int, float) and is_number:
        return expected(value)
    if expected is str and isinstance(value, str):
        return valid(value)
    if expected is bool and isinstance(value, bool):
        return value
    origin, arguments = typing.get_origin(expected), typing.get_args(expected)
    if origin is types.UnionType:
        return None if value is None else _checked(arguments[0], value)
    if origin is list and isinstance(value, list):
        return [_checked(arguments[0], item) for item in value]
    if origin is dict and isinstance(value, dict):
        return {valid(key): _checked(arguments[1], item) for key, item in value.items()}
    if isinstance(expected, type) and dataclasses.is_dataclass(expected) and type(value) is dict:
        fields = _field_types(expected)
        known = {name: _checked(fields[name], value[name]) for name in fields if name in value}
        try:
            return expected(**known)
        except TypeError:
            raise ValueError(f"{expected.__name__} lacks a field") from None
    raise ValueError(f"unexpected {type(value).__name__}")
