"""What views use of a span's `attrs`. A value of the wrong type counts as absent."""

from dataclasses import dataclass
from typing import Any

from tracer.analysis.frameworks import lookup
from tracer.store.frames import place

Attrs = dict[str, Any]


@dataclass(frozen=True)
class Tensor:
    """What is known of one tensor argument."""

    shape: tuple[int, ...] | None
    dtype: str | None
    device: str | None


@dataclass(frozen=True)
class NativeFunction:
    """A C or C++ function, and where it is defined."""

    function: str | None
    symbol: str | None
    library: str | None
    place: str | None  # path:line, where there is debug information


@dataclass(frozen=True)
class Route:
    """The way that a call took through native code."""

    symbol: str | None  # of the operator or function itself
    library: str | None
    place: str | None
    overload: str | None
    dispatch_keys: tuple[str, ...]
    kernel: NativeFunction | None
    native_frames: tuple[NativeFunction, ...]  # innermost first
    more_routines: tuple[NativeFunction, ...]  # that did work too, after the innermost frame


Arguments = tuple[Tensor | None, ...]


def text_of(attrs: Attrs, key: str) -> str | None:
    value = attrs.get(key)
    return value if isinstance(value, str) else None


def arguments_of(attrs: Attrs) -> Arguments:
    shapes, dtypes, devices = (_list(attrs, key) for key in ("shapes", "dtypes", "devices"))
    return tuple(
        _tensor(*(values[at] if at < len(values) else None for values in (shapes, dtypes, devices)))
        for at in range(max(len(shapes), len(dtypes)))
    )


def route_of(kind: str, name: str, attrs: Attrs) -> Route:
    kernel = [text_of(attrs, key) for key in ("kernel", "kernel_symbol", "kernel_library")]
    return Route(
        symbol=(_operator_symbol(name, attrs) if kind == "op" else None)
        or text_of(attrs, "symbol"),
        library=text_of(attrs, "library"),
        place=_place(attrs),
        overload=text_of(attrs, "overload"),
        dispatch_keys=tuple(key for key in _list(attrs, "dispatch_keys") if isinstance(key, str)),
        kernel=NativeFunction(kernel[0], kernel[1], kernel[2], None) if any(kernel) else None,
        native_frames=native_frames_of(attrs),
        more_routines=native_frames_of(attrs, "more_routines"),
    )


def native_frames_of(attrs: Attrs, key: str = "native_frames") -> tuple[NativeFunction, ...]:
    frames = _list(attrs, key)
    return tuple(native_function_of(frame) for frame in frames if isinstance(frame, dict))


def native_function_of(attrs: Attrs) -> NativeFunction:
    function, symbol, library = (text_of(attrs, key) for key in ("function", "symbol", "library"))
    return NativeFunction(function, symbol, library, _place(attrs))


def _operator_symbol(name: str, attrs: Attrs) -> str | None:
    return None if attrs.get("boxed") else lookup.operator_symbol(name, text_of(attrs, "overload"))


def _tensor(shape: Any, dtype: Any, device: Any) -> Tensor | None:
    is_shape = isinstance(shape, list) and all(isinstance(size, int) for size in shape)
    if not is_shape and not isinstance(dtype, str):
        return None
    return Tensor(
        tuple(shape) if is_shape else None,
        dtype if isinstance(dtype, str) else None,
        device if isinstance(device, str) else None,
    )


def _place(attrs: Attrs) -> str | None:
    file, line = text_of(attrs, "file"), attrs.get("line")
    return place(file, line if isinstance(line, int) else None) if file else None


def _list(attrs: Attrs, key: str) -> list[Any]:
    value = attrs.get(key)
    return value if isinstance(value, list) else []
