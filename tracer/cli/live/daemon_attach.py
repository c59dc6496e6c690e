"""`tracer attach` without root: a daemon traces, and we copy and serve the recording."""

import contextlib
import select
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tracer.cli.console import Console
from tracer.cli.live.recording import Recording
from tracer.cli.live.runner import Runner
from tracer.cli.options.pids import present_pids
from tracer.daemon.mirror import Mirror, NewRows
from tracer.daemon.protocol import Client
from tracer.model.errors import TracerError
from tracer.model.notes import Note, note_from_json
from tracer.session.rank_finder import ranking_of
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import load_manifest
from tracer.target.process import Process
from tracer.target.rank import Ranking

_FIRST_LOOKS_S, _LOOK_S = 0.02, 0.4


def attach_through(client: Client, runner: Runner, recording: Recording) -> None:
    settings = recording.settings
    fields = {"attended": True, "max_disk": settings.max_disk_bytes, **settings.options.as_json()}
    runner.pids = present_pids(runner.pids, runner.console.say)
    target = client.attach(runner.pids, **fields)["id"]
    mirror = Mirror(client, target, settings.output, None)
    with contextlib.closing(mirror), recording.serving():
        with recording.showing() as follower:
            if follower:
                mirror.on_segment = NewRows(follower)
            remote = _RemoteTarget(client, target, mirror, runner.console)
            runner.drive(remote)
            recording.watch(remote)
            remote.finish()
        recording.conclude(mirror.path)


class _RemoteTarget:
    """A daemon's target, in the place of a session of ours."""

    def __init__(self, client: Client, target: int, mirror: Mirror, console: Console) -> None:
        self._client = client
        self._target = target
        self._mirror = mirror
        self._console = console
        self._told: set[Note] = set()
        self._progress: dict[str, Any] = {}
        self._look()
        self._is_ours: bool = self._progress["is_ours"]
        if not self._is_ours and self.traces_any(()):
            console.say(
                f"note: The daemon traces it already, as target {target}. This shows "
                "that recording, with its past and its settings, and leaves it running."
            )

    @property
    def is_live(self) -> bool:
        return bool(self._progress["entry"]["state"] == "live")

    @property
    def description(self) -> str:
        return str(self._progress["description"])

    @property
    def path(self) -> Path:
        return self._mirror.path

    @property
    def manifest(self) -> Manifest:
        return load_manifest(self._mirror.path)

    @property
    def spans_per_second(self) -> float:
        return float(self._progress["entry"]["spans_per_second"])

    def ranking_of(self, process: Process) -> Ranking:
        return ranking_of(process)

    def code_of(self, pid: int) -> None:
        """Only the daemon has read it."""

    def busy(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def traces_any(self, _pids: Sequence[int]) -> bool:
        entry = self._progress["entry"]  # its pids are the daemon's, and ours may differ
        return not set(entry["pids"]).isdisjoint(entry["processes"])

    def turn(self, wake_fd: int, until_ns: int | None = None) -> None:
        wait_s = _LOOK_S if self.is_live else _FIRST_LOOKS_S
        if until_ns is not None:
            wait_s = min(wait_s, max(until_ns - time.monotonic_ns(), 0) / 1e9)
        select.select([wake_fd], [], [], wait_s)
        self._look()

    def finish(self) -> None:
        """End the target if it is ours, and complete the copy."""
        entry = self._client.ask("detach" if self._is_ours else "show", id=self._target)
        self._mirror.finish()
        self._tell(self.manifest.notes)
        if entry["state"] == "failed":
            raise TracerError(entry["reason"], "The recording so far is whole.")

    def _look(self) -> None:
        self._progress = self._client.ask("progress", id=self._target)
        self._tell(map(note_from_json, self._progress["notes"]))
        if self._progress["entry"]["state"] != "attaching":
            self._mirror.update()

    def _tell(self, notes: Iterable[Note | None]) -> None:
        """None stands for a note of a newer daemon, whose sentence its manifest has."""
        for note in notes:
            if note and note.is_shown and note not in self._told:
                self._told.add(note)
                self._console.tell(note)
