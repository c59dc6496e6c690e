"""The plans of files. Each is made and installed once, however many sessions meet the file."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tracer.capture.sites import InstalledFile, SiteTable
from tracer.model.errors import TracerError
from tracer.model.notes import Note, RequestRefused
from tracer.plan import plan_file
from tracer.probes.native import names_file
from tracer.session.cpu_limit import cpu_limit
from tracer.session.quotas import Quotas
from tracer.spec import Context, Options
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.libraries import Library

_KEPT_UNUSED_S = 600  # a job that is restarted finds its plans ready

# The name is in it because plans depend on it, and a target may map a file under any name.
_Key = tuple[str, str, bool, Options]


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


class Plans:
    """The plans that are installed, for all sessions of an event loop."""

    def __init__(self, sites: SiteTable, quotas: Quotas) -> None:
        self.quotas = quotas
        self._sites = sites
        self._entries: dict[_Key, _Entry] = {}

    def entry(self, key: _Key, library: Library, python: Interpreter | None, room: int) -> _Entry:
        if key in self._entries:
            return self._entries[key]
        entry = _Entry()
        context = Context(
            library.name,
            library.elf,
            key[-1],
            entry.note,
            python.version if python else None,
            python.code_dealloc if python else None,
        )
        with cpu_limit(self.quotas.planning_cpu_s, f"Planning the probes of {library.name}"):
            plan = plan_file(context, entry.refusals.append)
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
            entry.refusals.append(error)
            return entry  # there may be room for the next session that asks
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
        self._room = plans.quotas.sites_each
        self.unmatched = set(options.probes)  # those whose library has not been seen
        self.strict = True  # before tracing begins, a --probe that cannot be had is an error

    def probes_of(self, library: Library, interpreter: Interpreter | None) -> InstalledFile | None:
        python = interpreter if interpreter and interpreter.library is library else None
        key = (library.elf.identity, library.name, python is not None, self._options)
        if key not in self._entries:
            self.unmatched = {p for p in self.unmatched if not names_file(p, library.name)}
            room = self._room
            if self.is_a_users:
                room = min(room, self._plans.room_for_users())
            entry = self._entries[key] = self._plans.entry(key, library, python, room)
            entry.users.add(self)
            if entry.installed:
                self._room = max(self._room - len(entry.installed.code), 0)
            if self.strict and entry.refusals:
                raise TracerError(entry.refusals[0].cause, entry.refusals[0].next_step)
            refusals = (RequestRefused(library.name, str(error)) for error in entry.refusals)
            for note in (*entry.notes, *refusals):
                self.note(note)
        return self._entries[key].installed

    def close(self) -> None:
        for entry in self._entries.values():
            entry.users.discard(self)
            entry.left_s = time.monotonic()
        self._entries = {}
