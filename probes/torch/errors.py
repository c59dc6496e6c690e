"""PyTorch's native errors, whether or not they are caught."""

from collections.abc import Iterator

from tracer.model import notes
from tracer.probes.torch.kernels import native_frames
from tracer.spec import (
    Context,
    Label,
    Moment,
    Place,
    Probe,
    Reading,
    argument,
    on_stack,
)


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libc10."):
        yield from _errors(context)


def _errors(context: Context) -> Iterator[Probe]:
    """Every TORCH_CHECK ends in Error(SourceLocation {function, file, line}, std::string)."""
    constructors = context.elf.symbols.functions(rb"^_ZN3c105ErrorC[12]ENS_14SourceLocationE")
    reader = (
        argument(1).load().as_string()
        + on_stack(0).load().as_string()
        + on_stack(8).load().as_string()
        + on_stack(16).load().as_integer(4)
    )
    if constructors:
        yield Moment(
            Label("error", "c10::Error"), [Place(f, reader) for f in constructors], _describe_error
        )
    else:
        context.note(
            notes.LibraryLacks(context.name, "symbol for c10::Error", "native errors are missing")
        )


def _describe_error(reading: Reading) -> Label:
    fields = dict(zip(("message", "function", "file", "line"), reading.fields, strict=False))
    attrs = {n: f.integer() if n == "line" else f.text() for n, f in fields.items() if f}
    return reading.label.with_attrs(**attrs, native_frames=native_frames(reading.backtrace))
