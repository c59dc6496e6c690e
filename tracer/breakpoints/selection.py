"""Where `break` stops: at which functions, and from which Python line."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tracer.analysis.common.places import WantedLine
from tracer.model.errors import TracerError
from tracer.spec import (
    Annotation,
    Call,
    Context,
    Hook,
    Interval,
    Label,
    Moment,
    Origin,
    Place,
    Probe,
)
from tracer.store.frames import Stack

_OPERATOR_KINDS = ("op", "packed")
_NAMED_KINDS = (*_OPERATOR_KINDS, "pass", "kernel", "launch")
_OTHER_NAMES = ("short_name", "operator")
_MAX_NAMES = 20_000


class Breakpoints:
    """Chooses the probes that stop a process, and judges each stop by its name and line."""

    def __init__(
        self, names: Sequence[str], line: WantedLine | None, has_probes: bool, errors: bool = False
    ) -> None:
        self.line = line
        self.chosen = 0
        self.reads_names = False  # at run time, so that other calls stop the process once too
        self._names = names
        self._has_probes = has_probes
        self._errors = errors
        self._known: set[str] = set()
        self._has_match = self._any_name_may_come = False

    def choose(self, _context: Context, probes: Sequence[Probe]) -> Iterable[Probe]:
        stopping: list[Probe] = [*self._error_moments(probes)]
        for probe in probes:
            if isinstance(probe, Call | Interval) and self._wants(probe):
                if isinstance(probe, Call) and not _is_named_late(probe):
                    # No span is ever shown, so nothing need be read for one.
                    places = [Place(place.at) for place in probe.copies]
                    probe = replace(probe, describe=None, copies=places)
                stopping.append(replace(probe, stops=True))
        self.chosen += len(stopping)
        return [*stopping, *filter(self._supports, probes)]

    def fits_name(self, label: Label) -> bool:
        if label.kind == "error" or not self._names:
            return True
        spellings = {label.name, name_of(label)}
        spellings |= {str(label.attrs.get(key, label.name)) for key in _OTHER_NAMES}
        if _is_probed(label):
            spellings.add(str(label.attrs["symbol"]))
        else:
            spellings |= {spelling.partition("::")[2] for spelling in spellings} - {""}
        return any(fnmatchcase(spelling, name) for spelling in spellings for name in self._names)

    def fits(self, stack: Stack) -> bool:
        line = self.line
        return line is None or any(
            frame.line == line.line and line.is_in(frame.file) for frame in stack.frames
        )

    def require_any(self, *, has_ended: bool = False) -> None:
        """Raises as soon as it is clear that there is nothing to stop at."""
        if self._has_match or not (has_ended or (self._known and not self._has_probes)):
            return
        namespaces = {name.partition("::")[0] for name in self._known}
        is_foreign = any("::" in n and n.partition("::")[0] not in namespaces for n in self._names)
        if self.reads_names and (self._any_name_may_come or is_foreign) and not has_ended:
            return
        if self._errors and not has_ended:
            return  # their library may load later
        if not self._known:
            raise TracerError(
                "There was nothing to stop at: no operator, error or --probe function was found.",
                "Name native functions with --probe LIB:GLOB.",
            )
        raise TracerError(
            f"Nothing is named {' or '.join(self._names)}.{self._near_names()}",
            "Give a boxed call (a custom operator, through torch.ops) with its namespace, as in "
            "mylib::scale. `tracer report --by op` lists the names in a recording.",
        )

    def _near_names(self) -> str:
        by_ending = {name.rpartition("::")[2]: name for name in self._known}
        near = [
            by_ending[ending]
            for name in self._names
            for ending in get_close_matches(name.rpartition("::")[2], by_ending)
        ]
        return f" Near it: {', '.join(near)}." if near else ""

    def note_seen(self, label: Label) -> None:
        """Of a call whose name was read at run time."""
        self._has_match |= self.fits_name(label)
        if label.kind != "error" and len(self._known) < _MAX_NAMES:
            self._known.add(label.name)

    def _error_moments(self, probes: Sequence[Probe]) -> list[Moment]:
        """A silent one is at the throw itself, where the other comes only after the unwinding."""
        moments = [p for p in probes if self._errors and isinstance(p, Moment)]
        moments = [moment for moment in moments if moment.label.kind == "error"]
        self._has_match |= bool(moments)
        earliest = [moment for moment in moments if moment.silent] or moments
        return [replace(moment, stops=True) for moment in earliest]

    def _supports(self, probe: Probe) -> bool:
        """What learns names, and what leads from an error on a worker back to its line."""
        match probe:
            case Call(silent=True):
                return True
            case Annotation():
                return all(place.within and place.within.silent for place in probe.places)
            case Origin() | Call(linked=True):
                return self._errors
        return isinstance(probe, Hook)

    def _wants(self, probe: Call | Interval) -> bool:
        label = probe.label
        # Linked work carries on a call at which the process has stopped already.
        if isinstance(probe, Call) and (probe.silent or probe.linked):
            return False
        if label.kind not in _NAMED_KINDS and not _is_probed(label):
            return False
        if not self._names:
            is_operator = label.kind in _OPERATOR_KINDS and not (self._has_probes or self._errors)
            fits = is_operator or _is_probed(label)
        elif _is_named_late(probe):
            is_boxed = bool(label.attrs.get("boxed"))
            self._any_name_may_come |= not is_boxed
            may_fit = not is_boxed or any("::" in name for name in self._names)
            self.reads_names |= may_fit
            return may_fit
        else:
            self._known.add(label.name)
            fits = self.fits_name(label)
        self._has_match |= fits
        return fits


def _is_probed(label: Label) -> bool:
    return label.kind == "native" and "symbol" in label.attrs


def _is_named_late(probe: Call | Interval) -> bool:
    return probe.describe is not None and probe.label.name.lstrip("(").startswith("unnamed")


def name_of(label: Label) -> str:
    overload = label.attrs.get("overload")
    return f"{label.name}.{overload}" if overload else label.name
