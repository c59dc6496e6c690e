"""The ranges of `record_function`, by whichever way they are entered and left."""

from collections.abc import Iterator

from tracer.model import notes
from tracer.probes.torch import build
from tracer.spec import Context, Interval, Label, Place, Probe, Reader, Reading, StepHint, argument

_PROFILER = rb"^_ZN5torch8autograd8profilerL?"
_RECORD = 16  # the at::RecordFunction in a PythonRecordFunction, after a vtable and a count
_OPTIMIZER = StepHint(1, "Optimizer.step#", follows_cue=True)


def probes(context: Context) -> Iterator[Probe]:
    """The key is the address of the range's at::RecordFunction."""
    if not context.name.startswith("libtorch_cpu"):
        return

    def places(name: bytes, reader: Reader) -> list[Place]:
        # A clone, which has a dot in its name, may have other parameters.
        return [
            Place(f, reader) for f in context.elf.symbols.functions(_PROFILER + name + rb"\w*$")
        ]

    begins = places(
        b"21record_function_enterE", argument(2).as_key() + argument(0).load().as_string()
    )
    handle = argument(0).load()
    ends = places(b"24record_function_exit_newE", handle.plus(_RECORD).as_key())
    if not begins or not ends:
        context.note(
            notes.LibraryLacks(context.name, "symbols for record_function", "ranges are not traced")
        )
        return
    ends += places(b"27record_function_exit_legacyE", build.storage_data(handle).as_key())
    # As for torch.profiler, a range that is never left ends with its handle.
    ends += places(b"20PythonRecordFunctionD0E", argument(0).plus(_RECORD).as_key())
    yield Interval(
        Label("range", "(unnamed)"), begins, ends, _describe, detached=True, step_hint=_OPTIMIZER
    )


def _describe(reading: Reading) -> Label | None:
    return Label("range", name.text()) if (name := reading.fields[0]) else None
