"""Tells whether a recording has spans of a kind, which takes less time than to plan a join."""

from tracer.store.reader import Reader


def has_spans(reader: Reader, kind: str) -> bool:
    return bool(reader.rows("SELECT 1 FROM spans WHERE kind = $kind LIMIT 1", kind=kind))
