"""Who takes CUPTI's activity records. It serves one profiler, so `--device` gives way to others."""

from collections.abc import Iterator

from tracer.arch.device_library import DEVICE_LIBRARY
from tracer.spec import Call, Context, Label, Place, Probe, Reading, return_address


class Clients:
    """What is known of the profilers in one process."""

    other: str | None = None  # the library of one that is not ours


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libcupti"):
        for function in context.elf.symbols.functions(rb"^cuptiActivityRegisterCallbacks(_v2)?$"):
            places = [Place(function, return_address().as_integer())]
            yield Call(Label("native", function.name), places, _note_caller, rare=True, silent=True)


def _note_caller(reading: Reading) -> None:
    returns_to = reading.fields[0]
    library = reading.code.frame_at(returns_to.integer() - 1).library if returns_to else None
    if library and library != DEVICE_LIBRARY.name:
        reading.code.memo(Clients).other = library
