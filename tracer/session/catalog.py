"""The plans of the files that a session has met. Each is made and installed once."""

from collections.abc import Callable

from tracer.capture.sites import InstalledFile, SiteTable
from tracer.cpython.interpreter import Interpreter
from tracer.errors import TracerError
from tracer.plan import plan_file
from tracer.probes.native import names_file
from tracer.spec import Context, Options
from tracer.target.libraries import Library


class Catalog:
    def __init__(self, sites: SiteTable, options: Options, note: Callable[[str], None]) -> None:
        self._sites = sites
        self._options = options
        self._note = note
        self._files: dict[tuple[str, bool], InstalledFile | None] = {}
        self.unmatched = set(options.user_probes)  # those whose library has not been seen
        self.strict = True  # before tracing begins, a --probe that cannot be had is an error

    def probes_of(self, library: Library, interpreter: Interpreter | None) -> InstalledFile | None:
        python = interpreter if interpreter and interpreter.library is library else None
        key = (library.elf.identity, python is not None)
        if key not in self._files:
            self.unmatched = {p for p in self.unmatched if not names_file(p, library.name)}
            context = Context(
                library.name,
                library.elf,
                self._options,
                self._note,
                python.version if python else None,
                python.code_dealloc if python else None,
            )
            self._files[key] = None
            plan = plan_file(context, self._refuse)
            try:
                if plan.probes or plan.scope:
                    self._files[key] = self._sites.install(plan, library.elf)
            except TracerError as error:
                self._refuse(error)
        return self._files[key]

    def _refuse(self, error: TracerError) -> None:
        if self.strict:
            raise error
        self._note(str(error))
