"""Writes one recording from any number of traces, holding one of them at a time."""

import itertools
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tracer import __version__
from tracer.correlate.columns import rows
from tracer.correlate.totals_named import NamedTotals
from tracer.importer.events import Trace, read_trace
from tracer.importer.labels import natural, to_json
from tracer.importer.processes import Owners, Process, Processes
from tracer.importer.spans import Spans
from tracer.importer.stacks import Stacks
from tracer.importer.tables import Tables
from tracer.model import notes
from tracer.model.errors import TracerError
from tracer.model.text import valid
from tracer.store.manifest import Manifest
from tracer.store.writer import RecordingWriter

_YEAR_2001_NS = 10**18
_STACK_BATCH = 10_000


def import_traces(
    paths: Sequence[Path], output: Path | None, on_file: Callable[[Path], None] = lambda _: None
) -> Path:
    """Return the recording's folder. If any file is no trace, nothing is left there."""
    files = [file for path in paths for file in _files(path)]
    existed = output is not None and output.exists()
    manifest = Manifest("", 0, time.time_ns() - time.monotonic_ns(), __version__, detail="all")
    writer = RecordingWriter(output, manifest, None, max_bytes=2**62)
    try:
        importer = _Importer(writer)
        for file in files:
            on_file(file)
            importer.add(read_trace(file))
        importer.finish()
        writer.close()
    except BaseException:
        writer.has_failed = True
        writer.close()
        for made in list(writer.path.iterdir()):
            shutil.rmtree(made) if made.is_dir() else made.unlink()
        if not existed:
            writer.path.rmdir()
        raise
    return writer.path


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "spans").is_dir():
        raise TracerError(f"{path} is a recording already.", "Read it with `tracer report`.")
    if found := sorted(each for name in ("*.json", "*.json.gz") for each in path.glob(name)):
        return found
    raise TracerError(f"{path} has no .json or .json.gz file.", "Name the traces themselves.")


class _Importer:
    def __init__(self, writer: RecordingWriter) -> None:
        self._writer, self._manifest = writer, writer.manifest
        self._processes = Processes()
        self._stacks = Stacks()
        self._next_id = 1
        self._next_steps: dict[int, int] = {}
        self._totals = NamedTotals(self._manifest.totals)
        self._note(notes.Imported())

    def add(self, trace: Trace) -> None:
        name = valid(trace.file.path.name)
        if (owners := self._processes.add(trace, *_move_to_unix_time(trace))) is None:
            self._note(notes.TraceRepeated(name))
            return
        if trace.file.is_cut_short:
            self._note(notes.TraceCutShort(name))
        if trace.file.unreadable:
            self._note(notes.TraceEventsUnreadable(name, trace.file.unreadable))
        spans = Spans(trace, self._stacks)
        tables = Tables(trace, spans, owners, self._next_id)
        self._next_id += len(spans.rows)
        if len(trace.python):
            self._note(notes.TraceHasFunctions())
        elif not spans.stack_ids.any():
            self._note(notes.TraceLacksStacks())

        frames, stacks = self._stacks.rows(tables.stack_ids())
        self._writer.append("frames", rows("frames", frames))
        for start in range(0, len(stacks), _STACK_BATCH):
            self._writer.append("stacks", rows("stacks", stacks[start : start + _STACK_BATCH]))
        self._writer.append("threads", rows("threads", list(_threads(trace, owners))))
        self._add_totals(trace, spans)
        for table, batch in tables.batches(self._next_steps):
            self._writer.append(table, batch)
            self._writer.flush()
        if len(trace.device) and trace.file.is_cut_short:
            # A trace is in no order of time, so what was cut off may have run at any moment.
            self._lose_device_time(owners.main, owners.start_ns, owners.end_ns)

    def finish(self) -> None:
        processes, manifest = self._processes.all, self._manifest
        for process in processes:
            for (_, start_ns), (end_ns, _) in itertools.pairwise(sorted(process.stretches)):
                self._add_gap(process, start_ns, end_ns)
        if self._processes.any_renumbered:
            self._note(notes.ProcessesRenumbered())
        hosts = {process.host for process in processes}
        manifest.host = hosts.pop() if len(hosts) == 1 else "several hosts"
        manifest.processes = [process.info for process in processes]
        manifest.started_ns = min(each.started_ns for each in manifest.processes)
        manifest.ended_ns = max(each.until_ns for each in manifest.processes)

    def _add_gap(self, process: Process, start_ns: int, end_ns: int) -> None:
        gap = {"id": self._next_id, "kind": "gap", "name": "unprofiled", "status": "ok", "depth": 0}
        times = {"start_ns": start_ns, "end_ns": end_ns, "self_ns": end_ns - start_ns}
        owner = {"host": process.host, "pid": process.pid, "tid": process.pid}
        rest = {"first_on_stack": True, "attrs": to_json({"reason": "unprofiled"})}
        self._next_id += 1
        self._writer.append("spans", rows("spans", [gap | times | owner | rest]))
        if process.has_device:
            self._lose_device_time(process, start_ns, end_ns)

    def _lose_device_time(self, process: Process, start_ns: int, end_ns: int) -> None:
        owner = {"host": process.host, "pid": process.pid, "rank": process.info.rank}
        lost = {"kind": "lost", "start_ns": start_ns, "end_ns": end_ns, "attrs": "{}"}
        self._writer.append("device_activity", rows("device_activity", [owner | lost]))

    def _add_totals(self, trace: Trace, spans: Spans) -> None:
        names = [(label.kind, label.name[:200]) for label in trace.call_labels.meanings]
        self._totals.add(names, spans.rows["label"], spans.rows["end"] - spans.rows["start"])

    def _note(self, note: notes.Note) -> None:
        if note not in self._manifest.notes:
            self._manifest.notes.append(note)


def _move_to_unix_time(trace: Trace) -> tuple[int, int]:
    """Return the time of the trace's first start and last end."""
    tables = [table for table in trace.tables if len(table)]
    start_ns = min(int(table["start"].min()) for table in tables)
    end_ns = max(int(table["end"].max()) for table in tables)
    base_ns = natural(trace.file.about.get("baseTimeNanoseconds"), 62) or 0
    if start_ns >= _YEAR_2001_NS:
        base_ns = 0
    elif not base_ns:  # its clock began with it, and it was written when it ended
        base_ns = max(trace.file.path.stat().st_mtime_ns - end_ns, _YEAR_2001_NS)
    for table in tables:
        table["start"] += base_ns
        table["end"] += base_ns
    return start_ns + base_ns, end_ns + base_ns


def _threads(trace: Trace, owners: Owners) -> Iterator[dict[str, object]]:
    for number in np.unique(trace.calls["thread"]).tolist():
        name = trace.names.get(("thread_name", trace.threads.meanings[number]))
        tid = int(owners.tids[number])
        yield {"time_ns": owners.start_ns, "pid": owners.main.pid, "tid": tid, "name": name}
