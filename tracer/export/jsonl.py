"""One span a line, in the order in which they ended, and then what the GPUs ran."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from tracer.export.excerpt import Excerpt, Spelling
from tracer.export.spelling import to_json
from tracer.store.attrs import parse_attrs
from tracer.store.stacks import read_stacks

_COLUMNS: dict[str, Spelling | None] = {
    "id": None,
    "parent": None,
    "link": None,
    "host": to_json,
    "pid": to_json,
    "tid": to_json,
    "rank": to_json,
    "kind": to_json,
    "name": to_json,
    "start_ns": None,
    "end_ns": None,
    "status": to_json,
    "stack_id": None,
    "link_stack_id": None,
    "attrs": lambda text: to_json(parse_attrs(text)),
}


def export_jsonl(excerpt: Excerpt) -> Iterator[bytes]:
    stacks = read_stacks(excerpt.reader)
    offsets = excerpt.id_offsets()

    @functools.lru_cache(maxsize=4096)
    def stack_fields(recording: int, stack_id: int | None, name: str = "stack") -> str:
        stack = stacks.find(recording, stack_id)
        frames = [{"file": f.file, "line": f.line, "function": f.function} for f in stack.frames]
        doubt = f',"{name}_doubt":{to_json(stack.doubt)}' if stack.doubt else ""
        return f'"{name}":{to_json(frames)}{doubt}'

    written = excerpt.as_written("spans", _COLUMNS)
    for recording, rows in itertools.chain(written, _device_rows(excerpt)):
        offset = offsets[recording]
        for row in rows:
            id_, parent, link, host, pid, tid, rank = row[:7]
            kind, name, start_ns, end_ns, status, stack_id, link_stack_id, attrs = row[7:]
            fields = stack_fields(recording, stack_id)
            if link_stack_id is not None:
                fields += "," + stack_fields(recording, link_stack_id, "link_stack")
            yield (
                f'{{"id":{id_ + offset},"parent":{"null" if parent is None else parent + offset},'
                f'"link":{"null" if link is None else link + offset},'
                f'"host":{host},"pid":{pid},"tid":{tid},"rank":{rank},"kind":{kind},'
                f'"name":{name},"start_ns":{start_ns},"end_ns":{end_ns},"status":{status},'
                f'{fields},"attrs":{attrs}}}\n'
            ).encode()


def _device_rows(excerpt: Excerpt) -> Iterator[tuple[int, list[tuple[Any, ...]]]]:
    recordings = excerpt.reader.recordings
    ranks = [{each.pid: each.rank for each in r.manifest.processes} for r in recordings]
    for span in excerpt.on_device():
        owner = {"host": recordings[span.recording].manifest.host}
        fields = span._asdict() | owner | {"rank": ranks[span.recording].get(span.pid)}
        row = (spell(fields[name]) if spell else fields[name] for name, spell in _COLUMNS.items())
        yield span.recording, [tuple(row)]
