"""The plans of files. Each is made and installed once, however many sessions meet the file."""

import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tracer.arch.cpython import Layout
from tracer.capture.sites import InstalledFile, SiteTable
from tracer.model.errors import TracerError
from tracer.model.notes import Note, RequestRefused
from tracer.plan import FilePlan, plan_file
from tracer.probes.native import names_file
from tracer.session.cpu_limit import cpu_limit
from tracer.session.planner import Bell, Draft, Planner
from tracer.session.quotas import Quotas
from tracer.spec import Context, Options
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.libraries import Library

_KEPT_UNUSED_S = 600  # a job that is restarted finds its plans ready

# The name is in it because plans depend on it, and a target may map a file under any name.
_Key = tuple[str, str, bool, Layout | None, Options]


@dataclass
class _Entry:
    installed: InstalledFile | None = None
    notes: dict[Note, None] = field(default_factory=dict)
    refusals: list[TracerError] = field(default_factory=list)
    users: set["Catalog"] = field(default_factory=set)
    left_s: float = 0.0

    def note(self, note: Note) -> None:
        self.notes[note] = None
        for user in self.users:
            user.note(note)


@dataclass
class _Request:
    """A plan that is not installed yet."""

    entry: _Entry
    draft: Draft


class Plans:
    """The plans that are installed or under way, for all sessions of an event loop."""

    def __init__(self, sites: SiteTable, quotas: Quotas) -> None:
        self.quotas = quotas
        self.bell = Bell()  # rung when a session's plans are ready
        self._sites = sites
        self._entries: dict[_Key, _Entry] = {}
        self._requests: weakref.WeakValueDictionary[_Key, _Request] = weakref.WeakValueDictionary()

    def installed(self, key: _Key) -> _Entry | None:
        return self._entries.get(key)

    def request(self, key: _Key, library: Library, python: Interpreter | None) -> _Request:
        if request := self._requests.get(key):
            return request
        entry, limit_s = _Entry(), self.quotas.planning_cpu_s

        def make() -> FilePlan:
            context = Context(
                library.name,
                library.elf,
                key[-1],
                entry.note,
                python.version if python else None,
                python.code_dealloc if python else None,
                key[-2],
            )
            with cpu_limit(limit_s, f"Planning the probes of {library.name}"):
                return plan_file(context, entry.refusals.append)

        request = self._requests[key] = _Request(entry, Draft(make))
        return request

    def install(self, key: _Key, request: _Request, library: Library, room: int) -> _Entry:
        entry, plan = request.entry, request.draft.result()
        try:
            if len(plan.sites) > room:
                raise TracerError(
                    f"{library.name} is not traced: it needs {len(plan.sites):,} probe sites, and "
                    f"this target has room for {max(room, 0):,} more.",
                    "Narrow the --probe globs.",
                )
            if plan.probes or plan.scope:
                try:
                    entry.installed = self._sites.install(plan, library.elf)
                except TracerError:  # the table is full, perhaps of plans that nobody uses
                    self.drop_unused(for_s=0)
                    entry.installed = self._sites.install(plan, library.elf)
        except TracerError as error:
            # It is not kept, since there may be room for the next session that asks.
            return _Entry(None, entry.notes, [*entry.refusals, error])
        self._entries[key] = entry
        return entry

    def room_for_users(self) -> int:
        """The rest of the sites are kept for rules and root."""
        return self.quotas.sites_all_users - sum(
            len(entry.installed.code)
            for entry in self._entries.values()
            if entry.installed and entry.users and all(each.is_a_users for each in entry.users)
        )

    def drop_unused(self, for_s: float = _KEPT_UNUSED_S) -> None:
        for key, entry in list(self._entries.items()):
            if not entry.users and time.monotonic() - entry.left_s >= for_s:
                del self._entries[key]
                if entry.installed:
                    self._sites.uninstall(entry.installed)


class Catalog:
    """One session's use of the plans."""

    def __init__(
        self,
        plans: Plans,
        options: Options,
        note: Callable[[Note], None],
        is_a_users: bool = False,
        own_packages: tuple[str, ...] = (),
    ) -> None:
        self.own_packages = own_packages  # those that `--own` names
        self.note = note
        self.is_a_users = is_a_users
        self._plans = plans
        self._options = options
        self._entries: dict[_Key, _Entry] = {}
        self._requests: dict[_Key, _Request] = {}
        self.planner = Planner(plans.bell)
        self.wait_s = 0.0  # for how long a scan waits for new plans
        self._room = plans.quotas.sites_each
        self.unmatched = set(options.probes)  # those whose library has not been seen
        self.strict = True  # before tracing begins, a --probe that cannot be had is an error

    def request(self, libraries: Sequence[Library], interpreter: Interpreter | None) -> None:
        """Have the plans made that do not exist yet. The interpreter's comes first."""
        drafts = []
        for library in sorted(libraries, key=lambda each: not _python_in(each, interpreter)):
            key = self._key(library, interpreter)
            if not (key in self._entries or key in self._requests or self._plans.installed(key)):
                python = _python_in(library, interpreter)
                request = self._requests[key] = self._plans.request(key, library, python)
                drafts.append(request.draft)
        if self._options.choose:  # its owner looks at what it finds, so no other thread may run it
            for draft in drafts:
                draft.finish()
        else:
            self.planner.add(drafts)

    def is_ready(self, library: Library, interpreter: Interpreter | None) -> bool:
        request = self._requests.get(self._key(library, interpreter))
        return request is None or request.draft.is_ready

    def probes_of(self, library: Library, interpreter: Interpreter | None) -> InstalledFile | None:
        """Call it once the plan `is_ready`."""
        if (key := self._key(library, interpreter)) not in self._entries:
            self.unmatched = {p for p in self.unmatched if not names_file(p, library.name)}
            entry = self._entries[key] = self._entry(key, library, interpreter)
            entry.users.add(self)
            if entry.installed:
                self._room = max(self._room - len(entry.installed.code), 0)
            if self.strict and entry.refusals:
                raise TracerError(entry.refusals[0].cause, entry.refusals[0].next_step)
            refusals = (RequestRefused(library.name, str(error)) for error in entry.refusals)
            for note in (*entry.notes, *refusals):
                self.note(note)
        return self._entries[key].installed

    def _entry(self, key: _Key, library: Library, interpreter: Interpreter | None) -> _Entry:
        request = self._requests.pop(key, None)
        if entry := self._plans.installed(key):
            return entry
        if request is None:  # it was dropped a moment ago, so what it needs is in the disk cache
            request = self._plans.request(key, library, _python_in(library, interpreter))
            request.draft.finish()
        room = min(self._room, self._plans.room_for_users()) if self.is_a_users else self._room
        return self._plans.install(key, request, library, room)

    def _key(self, library: Library, interpreter: Interpreter | None) -> _Key:
        holds_python = _python_in(library, interpreter) is not None
        layout = interpreter.layout if interpreter else None
        return library.elf.identity, library.name, holds_python, layout, self._options

    def close(self) -> None:
        self.planner.abandon()
        for entry in self._entries.values():
            entry.users.discard(self)
            entry.left_s = time.monotonic()
        self._entries, self._requests = {}, {}


def _python_in(library: Library, interpreter: Interpreter | None) -> Interpreter | None:
    return interpreter if interpreter and interpreter.library is library else None
