"""`tracer attach` without root: a daemon traces, and we copy and serve the recording."""

import contextlib
import math
import select
import time
from collections.abc import Iterable
from typing import Any

from tracer.cli.live.tracing import Tracing
from tracer.daemon.mirror import Mirror, NewRows
from tracer.daemon.protocol import Client
from tracer.model.errors import TracerError
from tracer.session.settings import Settings
from tracer.spec import Options
from tracer.store.manifest_file import load_manifest

_FIRST_LOOKS_S, _LOOK_S = 0.02, 0.4


def wishes_of(
    options: Options, budget_percent: float | None, children: bool, source_files: bool
) -> dict[str, Any]:
    return {
        "budget": budget_percent or "off",
        "detail": options.detail,
        "probes": [f"{probe.library}:{probe.glob}" for probe in options.user_probes],
        "python_calls": options.python_calls,
        "children": children,
        "source_files": source_files,
    }


def attach_through(client: Client, pids: list[int], settings: Settings, listen: str | None) -> None:
    tracing = Tracing(settings, listen)
    wishes = wishes_of(
        settings.options, settings.budget_percent, settings.follow_children, settings.source_files
    )
    target = client.attach(pids, attended=True, max_disk=settings.max_disk_bytes, **wishes)["id"]
    with contextlib.closing(Mirror(client, target, settings.output, None)) as mirror:
        with tracing.showing():
            _Attendance(client, target, pids, tracing, mirror).attend(settings.duration_s)
        tracing.conclude(mirror.path)


class _Attendance:
    def __init__(
        self, client: Client, target: int, pids: list[int], tracing: Tracing, mirror: Mirror
    ) -> None:
        self._client = client
        self._target = target
        self._pids = pids
        self._tracing = tracing
        self._mirror = mirror
        self._said: set[str] = set()
        self._progress: dict[str, Any] = {}

    def attend(self, duration_s: float | None) -> None:
        tracing, mirror = self._tracing, self._mirror
        if tracing.follower:
            mirror.on_segment = NewRows(tracing.follower)
        goes_on = self._look(0)
        is_ours = self._progress["is_ours"]
        while goes_on and self._progress["entry"]["state"] == "attaching":
            goes_on = self._look(_FIRST_LOOKS_S)
        if goes_on:
            if not is_ours:
                tracing.console.say(
                    f"note: The daemon traces it already, as target {self._target}. This shows "
                    "that recording, with its past and its settings, and leaves it running."
                )
            mirror.update()
            tracing.announce(self._progress["description"], mirror.path)
            until_s = time.monotonic() + (duration_s or math.inf)
            tracing.show_stacks(self._pids)
            while (left_s := until_s - time.monotonic()) > 0 and self._look(min(left_s, _LOOK_S)):
                mirror.update()
                if tracing.follower:
                    tracing.follower.tick()
                spans_per_second = self._progress["entry"]["spans_per_second"]
                tracing.show_status(spans_per_second, load_manifest(mirror.path))
        self._finish(is_ours)

    def _finish(self, is_ours: bool) -> None:
        entry = self._client.ask("detach" if is_ours else "show", id=self._target)
        self._mirror.finish()
        self._say(f"note: {note}" for note in load_manifest(self._mirror.path).notes)
        if entry["state"] == "failed":
            raise TracerError(entry["reason"], "The recording so far is whole.")

    def _look(self, wait_s: float) -> bool:
        """Whether tracing goes on."""
        select.select([self._tracing.signals.fd], [], [], wait_s)
        self._progress = self._client.ask("progress", id=self._target)
        self._say(self._progress["messages"])
        entry = self._progress["entry"]  # its pids are the daemon's, and ours may differ
        is_there = bool(set(entry["pids"]) & set(entry["processes"]))
        return is_there and not self._tracing.signals.take()

    def _say(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._said:
                self._said.add(message)
                self._tracing.console.say(message)
