"""One live target: its session, and the flight recorder's watch over it."""

import math
import time
from collections.abc import Callable, Sequence

from tracer.daemon import reasons
from tracer.daemon.admission import Guarded, TargetAccessPolicy
from tracer.daemon.archive import Archive, Item
from tracer.daemon.config import Recorder, Rule
from tracer.daemon.reasons import Reason
from tracer.daemon.triggers import Triggers
from tracer.model import notes
from tracer.model.errors import TracerError
from tracer.model.losses import lost_beside_spans
from tracer.model.masking.text import mask_text
from tracer.model.options import TraceOptions
from tracer.session.event_loop import EventLoop
from tracer.session.session import Session
from tracer.session.settings import Settings

_MAX_TOLD = 100
_FILL_EVERY_S = 2


class Target:
    """Some processes and their children, which the daemon traces into one recording."""

    def __init__(
        self,
        loop: EventLoop,
        archive: Archive,
        item: Item,
        options: TraceOptions,
        policy: TargetAccessPolicy,
        log: Callable[[str], None],
    ) -> None:
        self.item = item
        self.rule = options if isinstance(options, Rule) else None
        self.follows_children = options.children
        self.told: list[notes.Note] = []  # what `tracer attach` would have printed
        self.until_s: float | None = None
        # Set where `tracer attach` waits for it. It then has no age limit, and ends with this.
        self.connection: object | None = None
        self.max_disk: int | None = None
        self._loop = loop
        self._archive = archive
        self._options = options
        self.policy = policy
        self._daemon_log = log
        self._triggers = Triggers()
        self._growing: list[tuple[float, Item]] = []  # snapshots, and until when
        self._fill_due_s = 0.0

    def start(self, processes: Sequence[Guarded], limits: Recorder, disk_bytes: int) -> None:
        """It takes over `processes`. If it raises, nothing of it is left."""
        settings = Settings(
            self._options,
            self.item.path,
            min(disk_bytes, self.max_disk or disk_bytes),
            max_age_s=None if self.connection else limits.max_age_s,
            reading_group=self._archive.reading_group,
        )
        self.session = session = Session(self._loop, settings, self._tell, self.policy)
        session.manifest.target = self.item.entry.name
        session.manifest.target_is_rule = self.item.entry.rule is not None
        try:
            session.attach(processes)
            if not session.tracees.by_pid:
                raise TracerError("The daemon traces as many processes as it can.", "Detach one.")
        except BaseException:
            with self._loop.blaming(session):
                session.close()
            for process in processes:
                process.close()
            self._archive.remove(self.item)
            raise
        self.item.entry.started_ns = str(session.manifest.started_ns)
        self.refresh_entry()
        self._archive.save(self.item)
        self._log(f"tracing {session.description}")

    def tend(self, limits: Recorder, disk_bytes: int) -> None:
        """About once a second."""
        self.session.tracees.expel_refused()
        if writer := self.session.writer:
            writer.max_bytes = min(disk_bytes, self.max_disk or disk_bytes)
            writer.max_age_s = None if self.connection else limits.max_age_s
        now = time.monotonic()
        if self._growing and now >= min(self._fill_due_s, *(until for until, _ in self._growing)):
            self.session.settle()
            self._fill(now)
        self._look_for_triggers(limits)
        self.refresh_entry()

    def refresh_entry(self) -> None:
        entry, session = self.item.entry, self.session
        if entry.state == "attaching" and session.is_applied:
            entry.state = "live"
        entry.processes = list(session.tracees.by_pid)
        entry.budget_percent = session.manifest.budget_percent
        entry.lost_events = sum(info.lost_events for info in session.manifest.processes)
        entry.lost_events += lost_beside_spans(session.manifest.counters)
        entry.disk_bytes = session.writer.disk_bytes if session.writer else 0
        entry.spans_per_second = session.rates.spans_per_second
        entry.overhead_ratio = session.rates.overhead_ratio
        entry.traced_ratio = session.rates.traced_ratio

    def keep_on_request(self, reason: Reason, limits: Recorder) -> Item:
        """While a snapshot still grows it has this moment too, so it is the answer."""
        for _, window in self._growing:
            if window.entry.id in self._archive.items:
                return window
        return self.keep(reason, limits)

    def keep(self, reason: Reason, limits: Recorder, ago_s: float = 0) -> Item:
        """The snapshot is there at once, and grows for `keep_after`."""
        if self.item.is_live:
            self.session.settle()
        since_ns = time.time_ns() - int((ago_s + limits.keep_before_s) * 1e9)
        grows_s = limits.keep_after_s if self.item.is_live else 0
        window = self._archive.new_window(self.item, since_ns, reason, grows_s)
        self._growing.append((time.monotonic() + limits.keep_after_s, window))
        self._log(f"kept snapshot {window.entry.id}. {reason.text}")
        return window

    def end(self, reason: Reason, limits: Recorder) -> None:
        entry, session = self.item.entry, self.session
        if session.failure and session.writer and not session.writer.has_failed:
            session.note(notes.TracingStopped(reasons.failure(session.failure).text))
        with self._loop.blaming(session):
            session.close()
        self.refresh_entry()
        entry.state = "failed" if session.failure else "ended"
        entry.reason_code, entry.reason = (
            reasons.failure(session.failure) if session.failure else reason
        )
        entry.ended_ns = str(session.manifest.ended_ns or time.time_ns())
        entry.spans_per_second = entry.overhead_ratio = entry.traced_ratio = 0
        self._archive.save(self.item)
        self._log(f"{entry.state}. {entry.reason}")
        self._fill(math.inf)
        self._look_for_triggers(limits)  # an error is often a job's last act

    def _look_for_triggers(self, limits: Recorder) -> None:
        if self.connection:  # its owner has it all
            return
        if found := self._triggers.look(self.session.manifest, limits, time.monotonic()):
            try:
                self.keep(found[0], limits, ago_s=found[1])
            except TracerError as error:
                self._log(str(error))

    def _fill(self, now: float) -> None:
        """Bring the growing snapshots up to date, and complete those whose time is over."""
        growing, self._growing = self._growing, [each for each in self._growing if each[0] > now]
        self._fill_due_s = now + _FILL_EVERY_S
        for until, window in growing:
            try:
                if window.entry.id in self._archive.items:
                    self._archive.fill_window(window, self.item, is_last=until <= now)
            except TracerError as error:
                self._log(str(error))

    def _log(self, text: str) -> None:
        self._daemon_log(f"target {self.item.entry.id} ({self.item.entry.name}): {mask_text(text)}")

    def _tell(self, note: notes.Note) -> None:
        if len(self.told) < _MAX_TOLD:
            self.told.append(note)
            self._log(f"note: {note}")
