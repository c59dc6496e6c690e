"""PyTorch's allocations and frees of tensors, and the allocations that fail."""

from collections.abc import Iterator

from tracer.model import notes
from tracer.model.kinds import ALLOCATION_FAILED
from tracer.probes.torch.build import device_name
from tracer.spec import Allocator, Context, Label, Moment, Place, Probe, Reader, Reading, argument

_CPU = rb"^_ZN3c1025ProfiledCPUMemoryReporter%b$"
_FAILED = Label("oom", ALLOCATION_FAILED)


def probes(context: Context) -> Iterator[Probe]:
    if not context.name.startswith("libc10."):
        return

    def places(pattern: bytes, *arguments: int) -> list[Place]:
        reader: Reader = sum((argument(index).as_integer() for index in arguments), ())
        return [Place(function, reader) for function in context.elf.symbols.functions(pattern)]

    # All of these are called whether or not a profiler is on.
    frees, allocations = places(_CPU % b"6DeleteEPv", 1), places(_CPU % b"3NewEPvm", 1, 2)
    on_devices = places(rb"^_ZN3c1027reportMemoryUsageToProfilerEPvl[lm]{2}NS_6DeviceE$", *range(5))
    if not (frees and allocations and on_devices):
        context.note(
            notes.LibraryLacks(context.name, "symbols for allocators", "tensors are not followed")
        )
    elif context.options.allocations:
        yield Allocator([*frees, *allocations], lambda _: "cpu")
        yield Allocator(on_devices, _accelerator)
    if failures := places(_CPU % b"11OutOfMemoryEm", 1):
        yield Moment(_FAILED, failures, _describe_cpu_failure)
    if failures := places(
        rb"^_ZN3c1027reportOutOfMemoryToProfilerEl[lm]{2}NS_6DeviceE$", *range(4)
    ):
        yield Moment(_FAILED, failures, _describe_device_failure)


def _device(packed: int) -> str | None:
    """A c10::Device is a byte for the type and one for the index."""
    kind, index = packed & 0xFF, packed >> 8 & 0xFF
    return device_name(kind, index if index < 128 else -1)


def _accelerator(packed: int) -> str | None:
    """While torch.profiler runs, the CPU's allocations are reported here a second time."""
    return None if (name := _device(packed)) == "cpu" else name


def _describe_cpu_failure(reading: Reading) -> Label | None:
    (size,) = reading.fields
    return size and reading.label.with_attrs(device="cpu", bytes=size.integer() % 2**64)


def _describe_device_failure(reading: Reading) -> Label:
    size, allocated, reserved, device = (
        field.integer() if field else 0 for field in reading.fields
    )
    if (name := _device(device)) == "cpu":
        return reading.label.with_attrs(device=name, bytes=size)
    return reading.label.with_attrs(
        device=name, bytes=size, allocated_bytes=allocated, reserved_bytes=reserved
    )
