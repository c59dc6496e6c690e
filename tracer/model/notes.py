"""Notes: what a recording lacks, or what else its reader should know.

A note is a code and fields. Code decides by a note's class, and only this file has its sentence.
A recording stores the code and the fields, so neither may be renamed. Fields are `str` or `int`.
"""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from typing_extensions import dataclass_transform

from tracer.model.masking.text import mask_text
from tracer.model.text import kebab_case

_BY_CODE: dict[str, type["Note"]] = {}


@dataclass_transform(frozen_default=True)
class Note:
    """The base of all notes. A subclass is a dataclass whose `template` names its fields."""

    code: ClassVar[str]
    template: ClassVar[str]
    is_shown: ClassVar[bool] = True  # or else it is only for the views that look for it

    def __init_subclass__(cls) -> None:
        # Each generated method would be compiled for every note, at the start of every command.
        dataclasses.dataclass(repr=False, eq=False)(cls)
        cls.code = kebab_case(cls.__name__)
        _BY_CODE[cls.code] = cls

    def __str__(self) -> str:
        return self.template.format_map(vars(self))

    def __repr__(self) -> str:
        return repr(self.as_json())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.code, *vars(self).values()))

    def masked(self) -> "Note":
        """The same note, without what looks like a credential in its fields."""
        fields = vars(self).items()
        return type(self)(**{k: mask_text(v) if isinstance(v, str) else v for k, v in fields})

    def as_json(self) -> dict[str, object]:
        return {"code": self.code, **vars(self)}


def note_from_json(document: Mapping[str, object]) -> Note | None:
    """Rebuild a note. None if its code or its fields are not those of any note here."""
    kind = _BY_CODE.get(str(document.get("code")))
    if kind is None or not hasattr(kind, "template") or not dataclasses.is_dataclass(kind):
        return None
    fields = {field.name: field.type for field in dataclasses.fields(kind)}
    if any(type(document.get(name)) is not wanted for name, wanted in fields.items()):
        return None
    note: Note = kind(**{name: document[name] for name in fields})
    return note


class Sentence(Note):
    """A note of which only the words are known: format 1 stored nothing else."""

    text: str
    template = "{text}"


class TooManyNotes(Note):
    """The recording holds no more notes."""

    limit: int
    template = "Only the first {limit} notes are kept."


# Libraries


class LibraryNotTraced(Note):
    """The base of the notes which say that a library has none, or only some, of its probes."""

    library: str


class LibraryUnreadable(LibraryNotTraced):
    """A library could not be opened or parsed."""

    cause: str
    template = "{library} is not traced: {cause}"


class LibraryChanged(LibraryNotTraced):
    """Breakpoints planned from the file would land on other instructions."""

    template = "{library} is not traced: its code in memory differs from the file."


class ProbesRefused(LibraryNotTraced):
    """The kernel did not attach a library's probes."""

    cause: str
    template = "{library} is not traced: the kernel refused its probes ({cause})."


class RequestRefused(LibraryNotTraced):
    """What was asked for in a library is beyond a limit."""

    failure: str
    template = "{failure}"


class SpecFailed(LibraryNotTraced):
    """A module of `probes/` raised an exception over a library."""

    exception: str
    template = "Part of {library} is not traced: it gave {exception}."


class FunctionsUndecoded(Note):
    """Some functions have no probe, since a breakpoint in them might not be safe."""

    library: str
    count: int
    examples: str
    template = (
        "{count} function(s) of {library} are not traced, because their code could not be decoded "
        "with certainty: {examples}"
    )


class FunctionsClash(Note):
    """Some functions have no probe, since an instruction can have only one."""

    library: str
    count: int
    template = (
        "{count} function(s) of {library} are not traced, because they share an instruction with "
        "another that is."
    )


class LibraryLacks(Note):
    """A framework's build has no symbol, or no known layout, for one of its probes."""

    library: str
    missing: str
    consequence: str
    template = "{library} has no {missing}: {consequence}."


class UntestedBuild(Note):
    """A framework's structures failed the checks that its probes depend on."""

    library: str
    tested: str
    missing: str
    template = (
        "{library} is unlike that of {tested}, the tested build, so these are missing: {missing}."
    )


class LegacyTvm(Note):
    """TVM before its new FFI gives less."""

    library: str
    template = (
        "{library} is an older TVM: functions that it looked up before tracing began are "
        "unnamed, and kernels show only as packed calls."
    )


class NoFunctionMatches(Note):
    """The glob of a `--probe` matches nothing in its library."""

    library: str
    glob: str
    cause: str
    command: str
    template = "No function of {library} matches {glob} ({cause}). List the names with: {command}"


class NoLibraryMatches(Note):
    """The library of a `--probe` was never mapped."""

    library: str
    glob: str
    template = "--probe {library}:{glob} matched no library that was mapped."


class LibraryAwaited(Note):
    """The library of a `--probe` is not mapped yet."""

    library: str
    template = "No library named {library} is mapped yet; watching for it."


# Python


class NoPython(Note):
    """No traced process had an interpreter."""

    template = "Python lines are missing: no Python interpreter was found in the target."


class PythonUnsupported(Note):
    """The interpreter's frames cannot be read."""

    failure: str
    template = "{failure}"


class MarkersMissing(Note):
    """The interpreter has no USDT markers for some kinds of span."""

    library: str
    spans: str  # kinds, joined by `OR`
    template = (
        "No {spans} spans: {library} lacks the USDT markers for them. Call sites are not affected."
    )
    OR: ClassVar[str] = " or "

    @property
    def kinds(self) -> list[str]:
        return self.spans.split(self.OR)


class OptionalMarkersMissing(MarkersMissing):
    """Nobody asked for these spans, and most builds of Python lack their markers."""

    is_shown = False


class EntryMarkerIdle(Note):
    """`--python-calls` sees few calls on Python 3.11."""

    template = (
        "Python 3.11 fires function__entry only under a profile or trace function "
        "(sys.setprofile, pdb), so other calls have no span. Samples still show them."
    )


# Processes


class ProcessRefused(Note):
    """The access policy keeps a new process out of the session."""

    cause: str
    template = "{cause} It is left out."


class ProcessExpelled(Note):
    """The access policy no longer admits a traced process."""

    pid: int
    cause: str
    template = "Process {pid} is traced no more: {cause}."


class ProcessTaken(Note):
    """Another of the daemon's targets has the process."""

    pid: int
    template = "Process {pid} is left out: it is traced as part of another target."


class TooManyProcesses(Note):
    """The kernel's table of processes is full."""

    template = "Some processes are left out: too many are traced at once."


class ProcessesUnlisted(Note):
    """The manifest has dropped its oldest processes."""

    limit: int
    template = "Only the latest {limit:,} processes have names and coverage."


class ProcessNotSampled(Note):
    """The kernel refused a process's perf events."""

    pid: int
    cause: str
    template = "Process {pid} is not sampled: {cause}."


# The budget


class BudgetChanged(Note):
    """The daemon was given another budget for a live target."""

    after_s: int
    old: str
    new: str
    template = "After {after_s:,} s the budget was changed from {old} to {new}."


class SamplesThinned(Note):
    """The sampling rate was lowered."""

    template = (
        "Samples were taken less often at times, to keep to the budget. "
        "Each then counts for longer."
    )


class RareProbesPaused(Note):
    """The probes on rare events, which usually stay in, were taken out for a time."""

    template = (
        "Compile and error spans, and CUDA's kernel names, are missing at times: their probes were "
        "paused to keep to the budget."
    )


class FrequentProbesPaused(Note):
    """The same for those on events that may come very often."""

    template = (
        "GC, import and collective spans, and CUDA's capture labels, are missing at times: their "
        "probes were paused to keep to the budget."
    )


class OffCpuProbesPaused(Note):
    """Stacks were not read at context switches for a time."""

    template = (
        "Some samples of waiting threads have no stack: their probes were paused to keep to the "
        "budget. Such waits for a CPU are shared out among lines like the thread's other ones."
    )


class ClocksPaused(Note):
    """The threads' own sampling timers were closed for a time."""

    template = (
        "Some samples have no stack: threads switched so often that taking stacks was paused to "
        "keep to the budget. Time on a CPU is shared out among lines like the thread's other time."
    )


class StepMarkersPaused(Note):
    """The steps are so short that even their marker exceeds its share of the budget."""

    template = "Some steps are not listed: their marker was paused to keep to the budget."


class NoStepFound(Note):
    """What `--step` names was not seen to recur."""

    rule: str
    template = (
        "--step {rule} marked no step. It must name a range or an operator that recurs, or a line "
        "that calls one."
    )


# The recording


class RowsDropped(Note):
    """The base of the notes that explain the manifest's `dropped_before_ns`."""


class DroppedForSpace(RowsDropped):
    """The recording reached `--max-disk`."""

    template = "The oldest spans and samples were removed to stay within --max-disk."


class DroppedForAge(RowsDropped):
    """The daemon keeps only the recent past."""

    template = "The oldest spans and samples were removed for their age."


class TimeMissing(Note):
    """A reader found segments of spans, samples or other timed rows missing or damaged."""

    recording: str
    table: str
    length: str
    first: str
    last: str
    template = (
        "{recording} is incomplete: it lacks the {table} of {length}, between {first} and {last} "
        "from its start."
    )


class SpansMissing(Note):
    """How many spans the missing time had, which may be far more than its share."""

    recording: str
    lost: int
    total: int
    template = "{recording} lacks {lost:,} of its {total:,} spans."


class RowsMissing(Note):
    """A reader found segments of a table without times missing or damaged."""

    recording: str
    table: str
    template = "{recording} is incomplete: it lacks some of its {table}."


class CopyMerged(Note):
    """A reader was given one recording in several folders."""

    copy: str
    original: str
    template = "{copy} and {original} are copies of one recording, so each row counts once."


class RangeOnly(Note):
    """A reader was narrowed to a range of time."""

    first: str
    last: str
    template = "Only {first} to {last} from the start, without the calls that cross either end."


class RecordingStopped(Note):
    """Nothing more could be written."""

    cause: str
    template = "Recording stopped early. {cause}"


class TracingStopped(Note):
    """One of the daemon's targets failed."""

    cause: str
    template = "Tracing stopped early. {cause}"


class Snapshot(Note):
    """The recording is a stretch of another, which the daemon kept."""

    source: str
    cause: str
    template = "A window of {source}, kept: {cause}"


class Mirrored(Note):
    """The recording is a user's copy of one that was still being written."""

    template = "This is a copy of a recording that the daemon went on with."


class NotUploaded(Note):
    """The bucket lacks a segment."""

    segment: str
    template = "{segment} could not be uploaded."


# `tracer import`


class Imported(Note):
    """The recording was made from traces of torch.profiler."""

    template = "Imported from torch.profiler. Host times include its overhead, which is unknown."


class TraceHasFunctions(Note):
    """A trace has Python calls, which tell less than a live stack."""

    template = (
        "A trace names functions, so a line is mostly the first of its function. Samples are read "
        "off its Python calls, and have no thread state."
    )


class TraceLacksStacks(Note):
    """A trace has no Python calls."""

    template = "A trace has no Python lines or modules: profile with with_stack=True for those."


class TraceCutShort(Note):
    """A file ends in the middle."""

    file: str
    template = (
        "{file} is cut short. A trace is in no order of time, so any part of it may lack calls, "
        "Python frames or kernels."
    )


class TraceEventsUnreadable(Note):
    """Some events are not valid JSON, or have no valid time."""

    file: str
    events: int
    template = "{file} has events that could not be read: {events:,} left out."


class TraceRepeated(Note):
    """The same trace was given twice."""

    file: str
    template = "{file} repeats another of the traces, and is left out."


class ProcessesRenumbered(Note):
    """Processes of different hosts or containers had the same pid."""

    template = (
        "Some traces have the same pid. A multiple of 10,000,000 was added to tell them apart."
    )


# GPUs


class GpusUnread(Note):
    """NVML exists, and does not answer."""

    cause: str
    template = "The GPUs' utilisation, memory and throttling are not recorded: NVML gave {cause}."


class DeviceTimed(Note):
    """`--device` is at work."""

    template = "Kernels are timed by CUPTI. What that costs the job is not in the overhead."


class DeviceNotUsed(Note):
    """No process loaded the library of `--device`, and none was seen to launch a kernel."""

    template = "No kernels are timed: no process started CUDA's driver."


class DeviceLibraryNotLoaded(Note):
    """A process launched kernels without the library of `--device`."""

    pid: int
    path: str
    template = (
        "The kernels of process {pid} are not timed. It must keep its environment, share the "
        "tracer's network namespace, and be able to read {path}."
    )


class DeviceInjectionTaken(Note):
    """The driver loads one library only."""

    library: str
    template = "No kernels are timed: CUDA_INJECTION64_PATH already names {library}."


class DeviceLacksCupti(Note):
    """The job has no CUPTI, and the system has none."""

    template = (
        "Kernels are not timed: the job found no libcupti. Put the one of its CUDA release on "
        "LD_LIBRARY_PATH."
    )


class DeviceCuptiUnknown(Note):
    """Its records may have another layout."""

    version: int
    template = "Kernels are not timed: the job's CUPTI (API {version}) is not of CUDA 11.8 to 13."


class DeviceCuptiTaken(Note):
    """Another profiler came first."""

    template = "Kernels are not timed: another profiler in the job holds CUPTI."


class DeviceRefused(Note):
    """CUPTI did not start, or the library failed."""

    cause: str
    template = "Kernels are not timed: {cause}."


class DeviceGaveWay(Note):
    """Another profiler came later."""

    template = (
        "Kernels are timed only until the job started a profiler of its own, since CUPTI serves "
        "one at a time."
    )


class DeviceEndMissing(Note):
    """CUPTI still held records."""

    template = (
        "The last kernels of a process may be missing: it was killed, stopped or left by `_exit`."
    )


class DeviceRecordsLost(Note):
    """CUPTI or the ring had no room, or the work had not finished at the end."""

    count: int
    template = "{count:,} record(s) of the GPU's work were lost, so its times are too low."


# `tracer break`


class StackTooShort(Note):
    """It could not be told whether some calls came from the wanted line."""

    template = "Calls whose line was not in what could be read of their Python stack were let pass."


class StopMissed(Note):
    """Something else resumed the process."""

    name: str
    template = "A call of {name} was missed: the process had been resumed."


class AwaitingLibrary(Note):
    """No function matches yet."""

    cause: str
    template = "{cause} Waiting for a library that loads later."
