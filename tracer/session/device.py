"""`tracer run --device`: fills `device_activity` from the rings of the job's processes."""

import contextlib
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracer.arch.device_library import DEVICE_LIBRARY
from tracer.capture.device.listener import INJECTION_VARIABLE, Connection, Listener
from tracer.capture.device.ring import RING_ROWS, BadRing, State
from tracer.correlate import columns
from tracer.correlate.device_activity import DeviceActivity, unknown_stretch
from tracer.model import notes
from tracer.probes.cuda.cupti import Clients
from tracer.session.process_table import ProcessTable
from tracer.store.manifest import Manifest, ProcessInfo

_BATCH_ROWS = 1 << 15
_MAX_PROCESSES = 256
_START_TIMEOUT_NS = 10**9  # how long the library keeps the job waiting for CUPTI
_STOP_TIMEOUT_NS = 3 * 10**9
_LOST = "device_records_lost"


class _Source:
    """One process's ring, and what has been made of it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.pid, self.ring = connection.pid, connection.ring
        self.activity = DeviceActivity(self.ring.name)
        self.rank: int | None = None
        self.state = State.STARTING  # as last noted


class DeviceCollector:
    """Has the job load our library, and records what that collects or else why it cannot."""

    def __init__(
        self,
        manifest: Manifest,
        tracees: ProcessTable,
        append: Callable[[str, Any], None],
        note: Callable[[notes.Note], None],
    ) -> None:
        self._manifest = manifest
        self._tracees = tracees
        self._append = append
        self._note = note
        self._listener: Listener | None = None
        self._sources: list[_Source] = []
        self._connected: set[int] = set()
        self._launching: set[int] = set()
        self._lost = 0
        self._end_ns: int | None = None
        self.only_pid: int | None = None  # set if children are not followed

    def start(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return what to add to the job's environment."""
        if (other := environment.get(INJECTION_VARIABLE, "")) not in ("", "none"):
            self._note(notes.DeviceInjectionTaken(other))
            return {}
        self._listener = Listener()
        return self._listener.environment

    def watch_rows(self, table: str, batch: Any) -> None:
        """Learn which processes launch kernels, to name those that send no records."""
        if table == "spans" and "launch" in (known := batch["kind"].dictionary.to_pylist()):
            is_launch = batch["kind"].indices.to_numpy() == known.index("launch")
            self._launching.update(np.unique(batch["pid"].to_numpy()[is_launch]).tolist())

    def poll(self) -> None:
        for connection in self._listener.accept() if self._listener else ():
            if self.only_pid in (None, connection.pid) and len(self._sources) < _MAX_PROCESSES:
                self._connected.add(connection.pid)
                self._sources.append(_Source(connection))
            else:
                connection.socket.close()
        for source in list(self._sources):
            has_ended = source.connection.has_hung_up  # first, so that no row can follow the drain
            if not self._drain(source) or has_ended:
                self._finish(source, self._end_ns or time.monotonic_ns())

    def close(self, end_ns: int) -> None:
        """Ask the processes that go on for their last records."""
        if self._listener is None:
            return
        self._end_ns = end_ns
        self.poll()
        for source in self._sources:
            with contextlib.suppress(OSError):  # it has exited meanwhile
                source.connection.socket.shutdown(socket.SHUT_WR)
        deadline_ns = time.monotonic_ns() + _STOP_TIMEOUT_NS
        while time.monotonic_ns() < deadline_ns and any(
            source.state <= State.COLLECTING for source in self._sources
        ):
            time.sleep(0.02)
            self.poll()
        for source in list(self._sources):
            self._finish(source, end_ns)
        self._listener.close()
        if self._lost:
            self._note(notes.DeviceRecordsLost(self._lost))
        if silent := sorted(self._launching - self._connected):
            self._note(notes.DeviceLibraryNotLoaded(silent[0], str(DEVICE_LIBRARY)))
        elif not self._connected:
            self._note(notes.DeviceNotUsed())

    def _drain(self, source: _Source) -> bool:
        """Write what the ring holds. False if nothing more can be read from it."""
        now, offset_ns = time.monotonic_ns(), self._manifest.clock_offset_ns
        if tracee := self._tracees.by_pid.get(source.pid):
            source.rank = tracee.view.rank
            if tracee.view.memo(Clients).other and source.state == State.COLLECTING:
                source.ring.header.give_way = True
        elif info := self._listed(source.pid):
            source.rank = info.rank
        try:
            state = source.ring.state
            for _ in range(RING_ROWS // _BATCH_ROWS + 1):
                rows = source.ring.take(_BATCH_ROWS)
                wanted = rows[rows["start_ns"] <= self._end_ns] if self._end_ns else rows
                self._write(source, source.activity.take(wanted, now, offset_ns))
                if not len(rows):
                    break
        except BadRing as error:
            self._note(notes.DeviceRefused(f"its shared memory is damaged: {error}"))
            return False
        if state != source.state:
            source.state = state
            self._note_state(source)
        return True

    def _note_state(self, source: _Source) -> None:
        header = source.ring.header
        if header.started_ns:
            self._note(notes.DeviceTimed())
        if source.state == State.NO_CUPTI:
            self._note(notes.DeviceLacksCupti())
        elif source.state == State.UNKNOWN_CUPTI:
            self._note(notes.DeviceCuptiUnknown(header.cupti_version))
        elif source.state == State.TAKEN:
            self._note(notes.DeviceCuptiTaken())
        elif source.state == State.REFUSED:
            self._note(notes.DeviceRefused(source.ring.refusal))
        elif source.state == State.GAVE_WAY:
            self._note(notes.DeviceGaveWay())

    def _finish(self, source: _Source, end_ns: int) -> None:
        """Mark the stretches in which the process may have run more than is recorded."""
        self._sources.remove(source)
        source.connection.socket.close()
        header, offset_ns = source.ring.header, self._manifest.clock_offset_ns
        if (info := self._listed(source.pid)) and info.exited:
            end_ns = min(end_ns, info.until_ns - offset_ns)
        first_ns = self._manifest.started_ns - offset_ns
        loaded_ns, started_ns = (
            min(max(ns, first_ns), end_ns) for ns in (header.loaded_ns, header.started_ns)
        )
        unknown = [unknown_stretch(0, 0)]
        if started_ns - loaded_ns >= _START_TIMEOUT_NS:
            unknown.append(unknown_stretch(loaded_ns, started_ns))
        if header.started_ns and source.state not in (State.EXITED, State.STOPPED):
            unknown.append(unknown_stretch(max(source.activity.latest_end_ns, started_ns), end_ns))
        if source.state <= State.COLLECTING:
            self._note(notes.DeviceEndMissing())
        self._write(source, source.activity.finish(np.concatenate(unknown), offset_ns))

    def _listed(self, pid: int) -> ProcessInfo | None:
        return next((each for each in reversed(self._manifest.processes) if each.pid == pid), None)

    def _write(self, source: _Source, values: dict[str, Any] | None) -> None:
        if lost := source.activity.lost:
            self._lost, source.activity.lost = self._lost + lost, 0
            self._manifest.counters[_LOST] = self._lost
        if values is not None:
            count = len(values["start_ns"])
            values["host"] = columns.texts([self._manifest.host], np.zeros(count, np.int8))
            values["pid"] = np.full(count, source.pid)
            values["rank"] = None if source.rank is None else np.full(count, source.rank)
            self._append("device_activity", columns.batch("device_activity", count, values))
