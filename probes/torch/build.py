"""What one build of PyTorch looks like inside, derived from its own files."""

import functools
import itertools
import json
import math
import operator
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracer.arch import machine
from tracer.arch.types import Parameter
from tracer.binary.cache import cached
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol, demangle
from tracer.binary.sites.code_facts import constants, switch_strings
from tracer.spec import SAME, Argument, Field, Reader, Stopped, Value, argument, on_stack

_STRUCT = re.compile(r"_ZN2at4_ops(\d+)")
_SCHEMA = re.compile(rb"((?:aten::)?[\w.]+)\((.*)\) -> (.*)")
_TENSOR_NAME = re.compile(r"Tensor(?:\([^)]*\))?\?? (\w+)")
_VIEW = re.compile(r"Tensor\([a-z]\)(\[\])?")
_RETURNED_IN_REGISTERS = re.compile(
    r"\(\)|(int|bool|float|ScalarType|QScheme|Tensor\(\w+!\))( \w+)?"
)
# How the parameter types of operators are passed.
_PASSING = {
    r".*&|bool|long|signed char|c10::(SymInt|ScalarType|Storage|Device|MemoryFormat|Layout)"
    r"|std::array<bool, \dul>|at::Dimname|std::optional<(bool|at::Generator"
    r"|c10::(ScalarType|Layout|Device|MemoryFormat|SymInt))>": Parameter(1),
    r"c10::ArrayRef<.*|(std|c10)::basic_string_view<.*"
    r"|std::optional<long>|c10::Stream": Parameter(2),
    r"double": Parameter(0, 1),
    r"std::optional<double>": Parameter(1, 1),
    r"c10::OptionalArrayRef<.*"
    r"|std::optional<(c10::ArrayRef|(std|c10)::basic_string_view)<.*": Parameter(3),
}
_TENSOR = re.compile(r"at::Tensor( const)?&|std::optional<at::Tensor> const&")
_STORAGE, _STORAGE_DATA = 16, 16  # in a TensorImpl, and in its StorageImpl

# c10::ScalarType and c10::DeviceType, which only ever grow at the end. With how to unpack a value.
_DTYPES = """
    uint8:B int8:b int16:h int32:i int64:q float16:e float32:f float64:d complex32: complex64:
    complex128: bool:? qint8:b quint8:B qint32:i bfloat16: quint4x2: quint2x4: bits1x8: bits2x4:
    bits4x2: bits8: bits16: float8_e5m2: float8_e4m3fn: float8_e5m2fnuz: float8_e4m3fnuz:
    uint16:H uint32:I uint64:Q
""".split()  # noqa: SIM905
_DEVICES = """
    cpu cuda mkldnn opengl opencl ideep hip fpga maia xla vulkan metal xpu mps meta hpu ve lazy
    ipu mtia privateuseone
""".split()  # noqa: SIM905

_Schema = tuple[str, str, str]  # name with overload, parameters and result


def device_name(kind: int, index: int) -> str | None:
    """Such as `cuda:0`, from a c10::DeviceType and an index that may be -1."""
    if not 0 <= kind < len(_DEVICES):
        return None
    return _DEVICES[kind] + (f":{index}" if index >= 0 else "")


class TensorParameter(NamedTuple):
    """Where an operator's function gets one of its tensors."""

    name: str
    register: int | None  # which argument register; else it is on the stack, at `offset`
    offset: int
    is_optional: bool

    def implementation(self) -> Value:
        """The TensorImpl, or null."""
        tensor = on_stack(self.offset).load() if self.register is None else argument(self.register)
        return (tensor.if_set(8) if self.is_optional else tensor).load()


class Operator(NamedTuple):
    """What an operator's schema and signature say about it."""

    name: str
    overload: str
    is_view: bool
    returns_in_memory: bool
    tensors: tuple[TensorParameter, ...] | None  # None if it has a parameter of an unknown type


def struct_name(function: Symbol) -> str:
    """`add_Tensor` for `at::_ops::add_Tensor::call`."""
    match = _STRUCT.match(function.name)
    return function.name[match.end() : match.end() + int(match[1])] if match else ""


def operators(elf: ElfFile, calls: Sequence[Symbol]) -> dict[str, Operator]:
    """By struct name, for the `at::_ops::*::call` functions whose schema the file has."""

    def compute() -> bytes:
        by_struct = {struct_name(call): call for call in calls}
        schemas = _schemas(elf, set(by_struct))
        rows, numbers = [], dict[tuple[TensorParameter, ...] | None, int]()
        for name, candidates in schemas.items():
            *facts, tensors = _fitting(candidates, by_struct[name])
            rows.append((name, *facts, numbers.setdefault(tensors, len(numbers))))
        return json.dumps((rows, list(numbers))).encode()

    # Many operators take the same tensors, and share them.
    rows, listed = json.loads(cached(f"torch operators {elf.identity}", compute))
    shared = [None if each is None else tuple(map(TensorParameter._make, each)) for each in listed]
    return {
        struct_: Operator(name, overload, is_view, in_memory, shared[number])
        for struct_, name, overload, is_view, in_memory, number in rows
    }


def _schemas(elf: ElfFile, structs: set[str]) -> dict[str, list[_Schema]]:
    """The schemas that may be a struct's, the likeliest first.

    A struct's name does not show where the overload begins (`sum_dim_IntList`, `max_pool2d`). The
    schemas that the library registers do: `sum.dim_IntList(Tensor self, …) -> Tensor`.
    """
    matches = filter(None, map(_SCHEMA.fullmatch, _strings_with(elf, b") -> ")))
    heads = {m[1].decode(): (m[2].decode("latin-1"), m[3].decode("latin-1")) for m in matches}
    schemas: dict[str, list[_Schema]] = {}
    # A linker may store `cos(…) -> Tensor` as the tail of `acos(…) -> Tensor`. Whole names win.
    tails = (
        (skip, head)
        for head in heads
        for flat in [head.replace(".", "_")]
        for skip in range(len(head.partition(".")[0]))
        if flat[skip:] in structs
    )
    for skip, head in sorted(tails, key=operator.itemgetter(0)):
        tail = head[skip:]
        schemas.setdefault(tail.replace(".", "_"), []).append((tail, *heads[head]))
    return schemas


def _strings_with(elf: ElfFile, needle: bytes) -> Iterator[bytes]:
    chunk_size, longest = 1 << 22, 2048
    if (section := elf.section_named(".rodata")) is None:
        return
    size = min(section.size, 1 << 30)
    for start in range(0, size, chunk_size - 2 * longest):
        chunk = elf.read_at_offset(section.offset + start, min(chunk_size, size - start))
        at = chunk.find(needle)
        while at >= 0:
            begin = chunk.rfind(0, max(at - longest, 0), at)
            end = chunk.find(0, at, at + longest)
            if begin >= 0 and end >= 0:
                yield chunk[begin + 1 : end]
            at = chunk.find(needle, end if end >= 0 else at + longest)


def _fitting(schemas: Sequence[_Schema], call: Symbol) -> Operator:
    """`exp2.out` is the tail of `special_exp2.out`, but also of `logaddexp2.out`."""
    found = (_operator(schema, call) for schema in schemas)
    return next((it for it in found if it.tensors is not None), None) or _operator(schemas[0], call)


def _operator(schema: _Schema, call: Symbol) -> Operator:
    head, parameters, result = schema
    name, _, overload = head.partition(".")
    in_memory = not _RETURNED_IN_REGISTERS.fullmatch(result)
    names = _TENSOR_NAME.findall(parameters)
    # Without the struct's name, many operators have the same signature.
    name_and_rest = _STRUCT.sub("", call.name, count=1)
    places = _tensor_places("_ZN2at4_ops1f" + name_and_rest[len(struct_name(call)) :], in_memory)
    found = tuple(TensorParameter(name, *place) for name, place in zip(names, places, strict=False))
    tensors = found if len(found) == len(names) else None
    return Operator(name, overload, bool(_VIEW.fullmatch(result)), in_memory, tensors)


@functools.cache
def _passing(kind: str) -> Parameter | None:
    return next((way for pattern, way in _PASSING.items() if re.fullmatch(pattern, kind)), None)


@functools.lru_cache(1024)
def _tensor_places(mangled: str, returns_in_memory: bool) -> list[tuple[int | None, int, bool]]:
    """Those of a function's tensors, up to the first parameter of a type that we do not know."""
    listed = demangle(mangled).partition("(")[2].removesuffix(")")
    kinds = re.split(r", (?![^<]*>|std::char_traits)", listed)
    known = filter(None, itertools.takewhile(bool, map(_passing, kinds)))
    places = zip(kinds, machine.place_arguments(known, returns_in_memory), strict=False)
    return [(*place, "optional" in kind) for kind, place in places if _TENSOR.fullmatch(kind)]


def storage_data(implementation: Value) -> Value:
    """Where the data of a TensorImpl's storage begins."""
    return implementation.load(_STORAGE).load(_STORAGE_DATA)


class TensorFacts(NamedTuple):
    """A tensor's shape, type and device."""

    shape: list[int]
    dtype: str
    device: str


@dataclass(frozen=True)
class TensorLayout:
    """Reads a tensor's facts from its TensorImpl.

    TensorImpl has, in a row: sizes and strides, offset, numel, dtype, device and flags.
    """

    sizes: int

    _INLINE_DIMENSIONS = 5
    _OFFSET, _NUMEL, _DTYPE, _POLICY = 88, 96, 104, 110  # from `sizes`
    _POLICY_SHIFT, _CUSTOM_SIZES = 2, 2
    _TAIL = struct.Struct("<qHbb?xB")

    @classmethod
    def of(cls, elf: ElfFile) -> "TensorLayout | None":
        """From the offsets that the build's own accessors use. None if they do not add up."""
        dim, numel, dtype = (
            constants(elf, f"aoti_torch_get_{n}") for n in ("dim", "numel", "dtype")
        )
        for sizes in dim:
            has_policy = {sizes + cls._POLICY, cls._POLICY_SHIFT} <= dim
            if has_policy and sizes + cls._NUMEL in numel and sizes + cls._DTYPE in dtype:
                return cls(sizes)
        return None

    def reader(self, tensor: Value) -> Reader:
        """Two fields, for `decode`."""
        sizes = tensor.plus(self.sizes).as_small_vector(self._INLINE_DIMENSIONS)
        return sizes + SAME.plus(self._NUMEL).as_bytes(self._TAIL.size)

    def decode(self, sizes: Field | None, tail: Field | None) -> TensorFacts | None:
        """None for an undefined tensor, one with symbolic sizes, or what is no tensor at all."""
        if sizes is None or tail is None or sizes.cut or len(tail.data) != self._TAIL.size:
            return None
        shape = list(struct.unpack_from(f"<{len(sizes.data) // 8}q", sizes.data))
        numel, dtype, device, index, has_device, flags = self._TAIL.unpack(tail.data)
        is_plain = has_device and flags >> self._POLICY_SHIFT & 3 < self._CUSTOM_SIZES
        if not is_plain or math.prod(shape) != numel or not (name := device_name(device, index)):
            return None
        dtype_name = _DTYPES[dtype].partition(":")[0] if dtype < len(_DTYPES) else f"type {dtype}"
        return TensorFacts(shape, dtype_name, name)

    def inspect(
        self, stopped: Stopped, name: str, tensor: Value, count: int = 6
    ) -> Argument | None:
        def words(address: int, number: int = 1) -> tuple[int, ...]:
            data = stopped.read(address, 8 * number) if number else b""
            return struct.unpack(f"<{number}q", data) if data is not None else (0,) * number

        if not (implementation := stopped.value(tensor)):
            return None
        at = implementation + self.sizes
        rank = min(words(at)[0] & 0xFFFF, 64)
        is_inline = rank <= self._INLINE_DIMENSIONS
        sizes_at = at + 8 if is_inline else words(at + 8)[0]
        strides = words(sizes_at + 8 * (self._INLINE_DIMENSIONS if is_inline else rank), rank)
        sizes = Field(struct.pack(f"<{rank}q", *words(sizes_at, rank)), False)
        tail = Field(stopped.read(at + self._NUMEL, self._TAIL.size) or b"", False)
        if (facts := self.decode(sizes, tail)) is None:
            return None
        storage = words(implementation + _STORAGE)[0]
        data = words(storage + _STORAGE_DATA)[0] if facts.device == "cpu" and storage else 0
        offsets = (
            words(at + self._OFFSET)[0] + sum(map(operator.mul, index, strides))
            for index in itertools.islice(_indices(facts.shape, count), count)
        )
        values = (
            [_element(stopped, data, facts.dtype, offset) for offset in offsets] if data else [None]
        )
        return Argument(name, *facts, None if None in values else values)


def _indices(shape: Sequence[int], most: int) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(min(size, most)) for size in shape))


def _element(stopped: Stopped, data: int, dtype: str, offset: int) -> object:
    code = dict(entry.split(":") for entry in _DTYPES).get(dtype)
    if dtype == "bfloat16":  # the upper half of a float32
        raw = stopped.read(data + 2 * offset, 2)
        return struct.unpack("<f", b"\0\0" + raw)[0] if raw else None
    raw = (
        stopped.read(data + struct.calcsize(code) * offset, struct.calcsize(code)) if code else None
    )
    return struct.unpack(f"<{code}", raw)[0] if raw else None


class DispatchKeys:
    """Names the key that a DispatchKeySet selects, by the names that libc10 itself prints."""

    # Functionalities that have a key for each back end, and how such a key's name begins.
    _PER_BACKEND = {  # noqa: RUF012
        "Dense": "",
        "Quantized": "Quantized",
        "Sparse": "Sparse",
        "SparseCsr": "SparseCsr",
        "NestedTensor": "NestedTensor",
        "AutogradFunctionality": "Autograd",
    }

    def __init__(self, libc10: ElfFile) -> None:
        self._functionalities = switch_strings(libc10, "_ZN3c108toStringENS_11DispatchKeyE")
        backends = switch_strings(libc10, "_ZN3c108toStringENS_16BackendComponentE")
        self._backends = backends[: backends.index("MetaBit") + 1] if "MetaBit" in backends else []

    def highest(self, key_set: int) -> str | None:
        backend_bits = len(self._backends) - 1  # the first is no back end
        number = (key_set >> backend_bits).bit_length() if self._backends else 0
        name = self._functionalities[number] if 0 < number < len(self._functionalities) else None
        if name not in self._PER_BACKEND:
            return name
        backend = self._backends[(key_set & (1 << backend_bits) - 1).bit_length()]
        return backend and self._PER_BACKEND[name] + backend.removesuffix("Bit")
