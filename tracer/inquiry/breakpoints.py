"""Where `break` stops: at which functions, and from which Python line."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tracer.analysis.places import WantedLine
from tracer.errors import TracerError
from tracer.spec import Call, Context, Hook, Place, Probe
from tracer.store.frames import Stack


class Breakpoints:
    def __init__(self, names: Sequence[str], line: WantedLine | None, has_probes: bool) -> None:
        self.line = line
        self.chosen = 0
        self._names = names
        self._has_probes = has_probes
        self._known: set[str] = set()

    def choose(self, _context: Context, probes: Sequence[Probe]) -> Iterable[Probe]:
        calls = [
            # No span is ever shown, so nothing need be read for one.
            replace(call, stops=True, describe=None, copies=[Place(at.at) for at in call.copies])
            for call in probes
            if isinstance(call, Call) and self._wants(call)
        ]
        self.chosen += len(calls)
        return [*(probe for probe in probes if isinstance(probe, Hook)), *calls]

    def fits(self, stack: Stack) -> bool:
        line = self.line
        return line is None or any(
            frame.line == line.line and line.is_in(frame.file) for frame in stack.frames
        )

    def require_any(self, *, has_ended: bool = False) -> None:
        """Raises as soon as it is clear that there is nothing to stop at."""
        if self.chosen or not (has_ended or (self._known and not self._has_probes)):
            return
        if not self._known:
            raise TracerError(
                "There was nothing to stop at: no operator or --probe function was found.",
                "Name native functions with --probe LIB:GLOB.",
            )
        by_ending = {name.rpartition("::")[2]: name for name in self._known}
        near = [
            by_ending[ending]
            for name in self._names
            for ending in get_close_matches(name.rpartition("::")[2], by_ending)
        ]
        raise TracerError(
            f"Nothing is named {' or '.join(self._names)}."
            + f" Near it: {', '.join(near)}." * bool(near),
            "A boxed call (a custom operator, through torch.ops) has its name only at run time and "
            "cannot be chosen by it: give only --at, or its kernel with --probe LIB:GLOB.",
        )

    def _wants(self, call: Call) -> bool:
        label = call.label
        is_probed = label.kind == "native" and "symbol" in label.attrs
        if label.kind != "op" and not is_probed:
            return False
        if label.attrs.get("boxed"):
            return not self._names and not self._has_probes
        self._known.add(label.name)
        if not self._names:
            return is_probed or not self._has_probes
        spellings = {label.name, name_of(call), str(label.attrs.get("symbol", label.name))}
        if not is_probed:
            spellings |= {spelling.partition("::")[2] for spelling in spellings}
        return any(fnmatchcase(spelling, name) for spelling in spellings for name in self._names)


def name_of(call: Call) -> str:
    overload = call.label.attrs.get("overload")
    return f"{call.label.name}.{overload}" if overload else call.label.name
