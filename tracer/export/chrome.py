"""The Trace Event format, for Perfetto and chrome://tracing."""

import functools
import itertools
from collections.abc import Iterator

from tracer.export.excerpt import Excerpt
from tracer.export.spelling import about, site_fields, to_json
from tracer.export.tracks import ID_LIMIT, Tracks
from tracer.model.kinds import HOST_TIME_KINDS
from tracer.store.attrs import parse_attrs
from tracer.store.stacks import read_stacks


def export_chrome(excerpt: Excerpt) -> Iterator[bytes]:
    reader = excerpt.reader
    # Viewers hold microseconds as doubles, which at Unix time are 250 ns apart.
    starts = [
        each.footer.start_ns
        for table in ("spans", "steps", "device_activity")
        for each in reader.segments[table]
    ]
    origin_ns = min([reader.started_ns, *starts])
    other = to_json({"origin_unix_ns": str(origin_ns), **about(reader)})
    yield f'{{"displayTimeUnit":"ns","otherData":{other},"traceEvents":['.encode()
    separator = "\n"
    for event in _events(excerpt, origin_ns):
        yield (separator + event).encode()
        separator = ",\n"
    yield b"\n]}\n"


def _events(excerpt: Excerpt, origin_ns: int) -> Iterator[str]:
    stacks = read_stacks(excerpt.reader)
    tracks = Tracks(excerpt.reader)
    offsets = excerpt.id_offsets()
    first_spare_tid = max(tracks.shifts) + ID_LIMIT

    @functools.lru_cache(maxsize=4096)
    def described(
        kind: str,
        name: str,
        status: str,
        attrs: str,
        recording: int,
        stack_id: int | None,
        link_stack_id: int | None,
    ) -> str:
        args = {"status": status, "attrs": parse_attrs(attrs)}
        args |= site_fields(stacks.find(recording, stack_id), stacks.find(recording, link_stack_id))
        if kind in HOST_TIME_KINDS:
            args["clock"] = "host time"
        return f'"name":{to_json(name)},"cat":{to_json(kind)},"args":{to_json(args)}'

    for pid, name, _ in tracks.processes():
        yield _name_event("process_name", pid, pid, name)
    for span in itertools.chain(excerpt.steps(), excerpt.by_start(with_device=True)):
        what = described(*span.description)
        start, duration = (span.start_ns - origin_ns) / 1000, (span.end_ns - span.start_ns) / 1000
        for copy, (track, _) in enumerate(tracks.place(span)):
            tid = first_spare_tid + track.number if track.tid is None else track.tid
            if track.is_new and track.name:
                yield _name_event("thread_name", track.pid, tid, track.name)
            track.is_new = False
            where = f'"pid":{track.pid},"tid":{tid},"ts":{start:.3f}'
            yield f'{{"ph":"X",{where},"dur":{duration:.3f},{what}}}'
            if not copy and (span.has_cause or span.effects):
                flow, offset = f'"name":"link","cat":"link",{where}', offsets[span.recording]
                if span.has_cause:
                    yield f'{{"ph":"f","bp":"e","id":{span.id + offset},{flow}}}'
                for effect in span.effects or ():
                    yield f'{{"ph":"s","id":{effect + offset},{flow}}}'


def _name_event(kind: str, pid: int, tid: int, name: str) -> str:
    return to_json({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}})
