"""NVTX's ranges and marks. With no tool attached its functions do nothing, but they are called."""

from collections.abc import Iterator
from dataclasses import replace

from tracer.probes.cuda.common import has_device_code, string_read, string_reader
from tracer.spec import Call, Context, Interval, Label, Place, Probe, Reading, argument

_FILES = ("libtorch_python", "libnvToolsExt", "libnvtx")
# Every id that nvtxRangeStart gives out is the same without a tool, so its end cannot be told.
_INSTANTS = {"nvtxMarkA": "mark", "nvtxRangeStartA": "start"}


def probes(context: Context) -> Iterator[Probe]:
    if not (context.name.startswith(_FILES) or has_device_code(context.elf)):
        return
    # NVTX is a header, so each source file that uses it may have copies of its own.
    functions = context.elf.symbols.functions(rb"^nvtx(MarkA|Range(StartA|Push(A|W|Ex)|Pop))$")
    message = string_reader(argument(0))
    # The other forms are counted too, or their pops would end the wrong range.
    pushes = [
        Place(function, message if function.name.endswith("A") else ())
        for function in functions
        if "Push" in function.name
    ]
    pops = [Place(function) for function in functions if function.name == "nvtxRangePop"]
    if pushes and pops:
        # Other files may have inlined some pops, so there the call around a range bounds it.
        label, sees_all = (
            Label("range", "(unnamed)", {"nvtx": "range"}),
            context.name.startswith(_FILES),
        )
        yield Interval(label, pushes, pops, _describe, detached=sees_all)
    for name, what in _INSTANTS.items():
        if places := [Place(function, message) for function in functions if function.name == name]:
            yield Call(Label("range", "(unnamed)", {"nvtx": what}), places, _describe)


def _describe(reading: Reading) -> Label | None:
    message = string_read(reading.code, *reading.fields)
    return replace(reading.label, name=message.text()) if message else None
