"""Spans as Python values, a batch at a time, for the formats to spell out."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from tracer.store.reader import Reader

Spelling = Callable[[Any], Any]

_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def to_json(value: object) -> str:
    """With nothing that a terminal would obey or a reader take for a line break."""
    # Escaping all of Unicode would be simpler, but Perfetto rejects escaped surrogate pairs.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def span_rows(
    reader: Reader, columns: Mapping[str, Spelling | None]
) -> Iterator[tuple[int, Iterator[tuple[Any, ...]]]]:
    """The recording's index and some of its rows. A spelling runs once per distinct value."""
    for recording, batch in reader.batches("spans"):
        values = [_values(batch.column(name), spell) for name, spell in columns.items()]
        yield recording, zip(*values, strict=True)


def _values(column: "pa.Array[Any]", spell: Spelling | None) -> list[Any]:
    if spell is None:
        return column.to_pylist()
    if isinstance(column, pa.DictionaryArray):
        keys: list[Any] = column.indices.to_pylist()
        words = column.dictionary
        spelled = {key: spell(None if key is None else words[key].as_py()) for key in set(keys)}
    else:
        keys = column.to_pylist()
        spelled = {key: spell(key) for key in set(keys)}
    return [spelled[key] for key in keys]
