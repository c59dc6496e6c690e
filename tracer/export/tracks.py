"""Where spans go on a timeline. Viewers need the slices of one track to nest."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

from tracer.analysis.reports.threads import known_threads
from tracer.export.excerpt import DEVICE, STEP, Span
from tracer.model.kinds import HOST_TIME_KINDS
from tracer.store.attrs import parse_attrs
from tracer.store.manifest import ProcessInfo
from tracer.store.reader import Reader

ID_LIMIT = 1 << 22  # Linux gives out no id this high


@dataclass
class Track:
    """One row of a viewer's timeline, whose slices nest."""

    number: int
    pid: int
    tid: int | None  # None unless it is a thread's own track
    name: str | None
    is_new: bool = True  # for the format to clear, once it has described the track
    open: list[tuple[int, int]] = field(default_factory=list)  # end and id, outermost first


class Tracks:
    """Puts spans on tracks. Give them in the order in which they began."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # Ids repeat across hosts, so those of each further host are moved out of the way.
        hosts = [recording.manifest.host for recording in reader.recordings]
        self.shifts = [hosts.index(host) * ID_LIMIT for host in hosts]
        self._thread_names = {key: row.name for key, row in known_threads(reader).items()}
        self._lanes: dict[tuple[int, int | str], list[Track]] = {}
        self.all: list[Track] = []

    def processes(self) -> Iterator[tuple[int, str, ProcessInfo]]:
        """Each one's shifted pid and its title, by rank."""
        found = [
            (process, recording.manifest.host, shift)
            for recording, shift in zip(self._reader.recordings, self.shifts, strict=True)
            for process in recording.manifest.processes
        ]
        for process, host, shift in sorted(found, key=lambda f: (f[0].rank is None, f[0].rank)):
            name = process.name if process.rank is None else f"{process.name} rank {process.rank}"
            if any(self.shifts):
                name += f" ({host}, pid {process.pid})"
            yield process.pid + shift, name, process

    def place(self, span: Span) -> list[tuple[Track, list[int]]]:
        """Its own track, then its stream's; each with the ends of the slices that it follows."""
        pid = span.pid + self.shifts[span.recording]
        if span.kind == "gap":
            reason = parse_attrs(span.attrs).get("reason", "unknown")
            return [self._fit(self._named(pid, f"not traced: {reason}"), span)]
        if span.kind == STEP:
            return [self._fit(self._named(pid, "steps"), span, nests=False)]
        if span.kind == DEVICE:
            return [self._fit(self._named(pid, _device_title(span.attrs)), span, nests=False)]
        tid = span.tid + self.shifts[span.recording]
        if not (lanes := self._lanes.get((pid, tid))):
            name = self._thread_names.get((span.recording, span.pid, span.tid))
            lanes = self._lanes[pid, tid] = [self._add(pid, tid, name)]
        places = [self._fit(lanes, span)]
        if span.kind in HOST_TIME_KINDS and (title := _stream_title(span.attrs)):
            places.append(self._fit(self._named(pid, title), span))
        return places

    def of_samples(self, recording: int, pid: int, tid: int) -> Track:
        name = self._thread_names.get((recording, pid, tid)) or "thread"
        return self._named(pid + self.shifts[recording], f"sampled: {name} {tid}")[0]

    def of_counter(self, recording: int, pid: int, title: str) -> Track:
        return self._named(pid + self.shifts[recording], title)[0]

    def _named(self, pid: int, name: str) -> list[Track]:
        if (pid, name) not in self._lanes:
            self._lanes[pid, name] = [self._add(pid, None, name)]
        return self._lanes[pid, name]

    def _add(self, pid: int, tid: int | None, name: str | None) -> Track:
        self.all.append(Track(len(self.all), pid, tid, name))
        return self.all[-1]

    def _fit(self, lanes: list[Track], span: Span, nests: bool = True) -> tuple[Track, list[int]]:
        """A span that would straddle the end of another goes to a further lane."""
        for track in lanes:
            kept = len(track.open)
            while kept and _is_over(*track.open[kept - 1], span):
                kept -= 1
            if not kept or (nests and span.end_ns <= track.open[kept - 1][0]):
                break
        else:
            first = lanes[0]
            title = first.name if first.tid is None else f"{first.name or 'thread'} {span.tid}"
            track, kept = self._add(first.pid, None, f"{title}, overlapping"), 0
            lanes.append(track)
        ended = [end_ns for end_ns, _ in reversed(track.open[kept:])]
        track.open[kept:] = [(span.end_ns, span.id)]
        return track, ended


def _is_over(end_ns: int, id_: int, span: Span) -> bool:
    return end_ns < span.start_ns or (end_ns == span.start_ns and id_ != span.parent)


@functools.lru_cache(maxsize=4096)
def _stream_title(attrs: str) -> str | None:
    stream = parse_attrs(attrs).get("stream")
    if not isinstance(stream, int):
        return None
    return f"CUDA stream {hex(stream) if stream else 'default'} (host time)"


@functools.lru_cache(maxsize=4096)
def _device_title(attrs: str) -> str:
    known = parse_attrs(attrs)
    return f"GPU {known.get('device', '?')} stream {known.get('stream', '?')}"
