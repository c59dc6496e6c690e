"""The ranges of `record_function`, by whichever way they are entered and left."""

from collections.abc import Iterator

from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.call_sites import calls_to
from tracer.model import notes
from tracer.probes.torch import build
from tracer.spec import (
    CallsTo,
    Context,
    Interval,
    Label,
    Place,
    Probe,
    Reader,
    Reading,
    StepHint,
    argument,
)

_PROFILER = rb"^_ZN5torch8autograd8profilerL?"
_RECORD = 16  # the at::RecordFunction in a PythonRecordFunction, after a vtable and a count
_END = "_ZN2at14RecordFunction3endEv"
_OPTIMIZER = StepHint(1, "Optimizer.step#", follows_cue=True)


def probes(context: Context) -> Iterator[Probe]:
    """The key is the address of the range's at::RecordFunction."""
    if not context.name.startswith("libtorch_cpu"):
        return

    def named(name: bytes) -> list[Symbol]:
        # A clone, which has a dot in its name, may have other parameters.
        return context.elf.symbols.functions(_PROFILER + name + rb"\w*$")

    def places(name: bytes, reader: Reader) -> list[Place]:
        return [Place(function, reader) for function in named(name)]

    def in_callers(calls: CallsTo, reader: Reader) -> list[Place]:
        """The kernel must single-step the first instructions of these functions, at up to ten times
        the cost of a probe on a call or a jump. So those are preferred, if each caller has one."""
        found = calls_to(context.elf, calls.name, calls.callers, by_jump=calls.by_jump)
        return [Place(calls, reader)] if 0 < len(found) == len(calls.callers) else []

    enter, exit_ = rb"21record_function_enterE", rb"24record_function_exit_newE"
    key_and_name = argument(2).as_key() + argument(0).load().as_string()
    begins = places(enter, key_and_name)
    handle = argument(0).load()
    ends = places(exit_, handle.plus(_RECORD).as_key())
    if not begins or not ends:
        context.note(
            notes.LibraryLacks(context.name, "symbols for record_function", "ranges are not traced")
        )
        return
    if callers := named(b"25record_function_enter_newE") + named(
        b"28record_function_enter_legacyE"
    ):
        begins = in_callers(CallsTo(named(enter)[0].name, callers), key_and_name) or begins
    ends = in_callers(CallsTo(_END, named(exit_), by_jump=True), argument(0).as_key()) or ends
    ends += places(b"27record_function_exit_legacyE", build.storage_data(handle).as_key())
    # As for torch.profiler, a range that is never left ends with its handle.
    ends += places(b"20PythonRecordFunctionD0E", argument(0).plus(_RECORD).as_key())
    yield Interval(
        Label("range", "(unnamed)"), begins, ends, _describe, detached=True, step_hint=_OPTIMIZER
    )


def _describe(reading: Reading) -> Label | None:
    return Label("range", name.text()) if (name := reading.fields[0]) else None
