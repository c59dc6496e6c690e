"""The Trace Event format, for Perfetto and chrome://tracing."""

import functools
from collections.abc import Iterator

from tracer.analysis.summary import summarize
from tracer.analysis.threads import known_threads
from tracer.export.rows import Spelling, span_rows, to_json
from tracer.store.attrs import parse_attrs
from tracer.store.frames import place
from tracer.store.reader import Reader
from tracer.store.stacks import read_stacks

_ID_LIMIT = 1 << 22  # Linux gives out no id this high
_COLUMNS: dict[str, Spelling | None] = {
    "pid": None,
    "tid": None,
    "kind": to_json,
    "name": to_json,
    "start_ns": None,
    "end_ns": None,
    "status": to_json,
    "stack_id": None,
    "attrs": lambda text: to_json(parse_attrs(text)),
}
_GAP = to_json("gap")


def export_chrome(reader: Reader) -> Iterator[str]:
    reader.leave_out_damaged()
    # Viewers hold microseconds as doubles, which at Unix time are 250 ns apart.
    starts = [segment.footer.start_ns for segment in reader.segments["spans"]]
    origin_ns = min([reader.started_ns, *starts])
    summary = summarize(reader)
    about = {
        "origin_unix_ns": str(origin_ns),
        "coverage": summary.coverage,
        "lost_events": summary.lost_events,
        "notes": summary.notes + summary.warnings,
    }
    yield f'{{"displayTimeUnit":"ns","otherData":{to_json(about)},"traceEvents":['
    separator = "\n"
    for events in (_name_events(reader), _span_events(reader, origin_ns)):
        for event in events:
            yield separator + event
            separator = ",\n"
    yield "\n]}\n"


def _id_shifts(reader: Reader) -> list[int]:
    """Ids repeat across hosts, so those of each further host are moved out of the way."""
    hosts = [recording.manifest.host for recording in reader.recordings]
    return [hosts.index(host) * _ID_LIMIT for host in hosts]


def _name_events(reader: Reader) -> Iterator[str]:
    shifts = _id_shifts(reader)
    for recording, shift in zip(reader.recordings, shifts, strict=True):
        for process in recording.manifest.processes:
            name = process.name if process.rank is None else f"{process.name} rank {process.rank}"
            if any(shifts):
                name += f" ({recording.manifest.host}, pid {process.pid})"
            yield _name_event("process_name", process.pid + shift, process.pid + shift, name)
    for (index, pid, tid), thread in known_threads(reader).items():
        if thread.name:
            yield _name_event("thread_name", pid + shifts[index], tid + shifts[index], thread.name)


def _span_events(reader: Reader, origin_ns: int) -> Iterator[str]:
    stacks = read_stacks(reader)
    shifts = _id_shifts(reader)
    gap_tracks: dict[tuple[int, str], int] = {}

    @functools.lru_cache(maxsize=4096)
    def site_fields(recording: int, stack_id: int | None) -> str:
        stack = stacks.find(recording, stack_id)
        site = stack.site
        fields = {
            "line": site and place(site.file, site.line),
            "source": site and site.source and site.source.strip(),
            "stack_doubt": stack.doubt,
        }
        return "".join(f',"{key}":{to_json(value)}' for key, value in fields.items() if value)

    for recording, rows in span_rows(reader, _COLUMNS):
        shift = shifts[recording]
        for pid, tid, kind, name, start_ns, end_ns, status, stack_id, attrs in rows:
            pid, tid = pid + shift, tid + shift
            if kind == _GAP:
                # Gaps do not nest with spans, nor with gaps of another reason.
                track = pid, f"not traced: {parse_attrs(attrs).get('reason', 'unknown')}"
                if track not in gap_tracks:
                    gap_tracks[track] = max(shifts) + _ID_LIMIT + len(gap_tracks)
                    yield _name_event("thread_name", pid, gap_tracks[track], track[1])
                tid = gap_tracks[track]
            yield (
                f'{{"ph":"X","name":{name},"cat":{kind},"pid":{pid},"tid":{tid},'
                f'"ts":{(start_ns - origin_ns) / 1000:.3f},"dur":{(end_ns - start_ns) / 1000:.3f},'
                f'"args":{{"status":{status},"attrs":{attrs}{site_fields(recording, stack_id)}}}}}'
            )


def _name_event(kind: str, pid: int, tid: int, name: str) -> str:
    return to_json({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}})
