"""Reads modules, strings, lists and small integers from outside, while the target runs."""

from collections.abc import Sequence

from tracer.target.cpython.code import decode_text
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.cpython.objects import ObjectReader, Reference
from tracer.target.process import Process, Unreadable

MAX_TEXT_BYTES = 4 << 20
_MAX_ITEMS = 50_000
_MAX_INTERPRETERS = 64
_NONE_TYPE = b"NoneType\0"
_IS_INT, _IS_LIST, _IS_TUPLE, _IS_STR = 1 << 24, 1 << 25, 1 << 26, 1 << 28
_IS_DICT = 1 << 29


class ValueReader(ObjectReader):
    """Reads a process's modules, strings, lists and small integers.

    Raises `Unreadable` for what is missing, torn, too large or of another type.
    """

    def __init__(self, process: Process, interpreter: Interpreter) -> None:
        super().__init__(process, interpreter)
        self._interpreters = interpreter.runtime_start + interpreter.layout.runtime_interpreters
        self._modules: dict[str, Reference] = {}

    def module(self, name: str) -> int:
        """The address of `sys.modules[name]` in the main interpreter, which is listed last."""
        known = self._modules.get(name)
        if known is None or not self.holds(known.evidence):
            state = self._pointer(self._interpreters)
            for _ in range(_MAX_INTERPRETERS):
                if not (older := self._pointer(state + self._layout.interpreter_next)):
                    break
                state = older
            modules = self._pointer(state + self._layout.interpreter_modules)
            known = self._modules[name] = self.item(modules, name)
        return known.address

    def follow(self, instance: int, *names: str) -> int:
        """The address of `instance.a.b`, where each object stores the next one itself."""
        for name in names:
            if (found := self.attribute(instance, name)) is None:
                raise Unreadable(f"The object at {instance:#x} has no attribute {name}.")
            instance = found.address
        return instance

    def item(self, dictionary: int, key: str) -> Reference:
        """`dictionary[key]`."""
        self._seen = []
        for reference, _ in self._named(self._dict_entries(dictionary), length=len(key)):
            if reference.name == key:
                evidence = (*self._seen, *reference.evidence)
                self._confirm(evidence)
                return reference._replace(evidence=evidence)
        raise Unreadable(f"The dict at {dictionary:#x} lacks a key.")

    def pairs(self, dictionary: int) -> list[tuple[int, int]]:
        """The addresses of each key and its value."""
        self._seen = []
        return [(entry.key, entry.value) for entry in self._dict_entries(dictionary)]

    def length(self, dictionary: int) -> int:
        """`len(dictionary)`, however large it is."""
        self._require(dictionary, _IS_DICT)
        return self._pointer(dictionary + self._layout.dict_used)

    def elements(self, sequence: int) -> Sequence[int]:
        """The addresses of what a tuple or a list holds."""
        layout = self._layout
        is_list = self._require(sequence, _IS_LIST | _IS_TUPLE) & _IS_LIST
        if (count := self._pointer(sequence + layout.bytes_size)) > _MAX_ITEMS:
            raise Unreadable(f"The sequence at {sequence:#x} is too long.")
        at = (
            self._pointer(sequence + layout.list_items)
            if is_list
            else sequence + layout.tuple_items
        )
        return self._words(at, count) if count else ()

    def text(self, string: int) -> str:
        return self.texts([string])[0]

    def texts(self, strings: Sequence[int]) -> list[str]:
        """The strings at these addresses, of at most MAX_TEXT_BYTES together."""
        layout = self._layout
        by_type = dict(zip(self.types(strings), strings, strict=True))
        for string in by_type.values():
            self._require(string, _IS_STR)
        places, kinds = [], []
        headers = self._read_all([(string, layout.ascii_data) for string in strings])
        for string, header in zip(strings, headers, strict=True):
            form = layout.str_form(header)
            if not form.is_compact:
                raise Unreadable(f"The str at {string:#x} is of a subclass.")
            kinds.append(form.width)
            places.append((string + form.data, form.width * form.length))
        if sum(size for _, size in places) > MAX_TEXT_BYTES:
            raise Unreadable("A text is too long.")
        return list(map(decode_text, self._read_all(places), kinds))

    def count(self, number: int) -> int:
        """An int from 0 to 2**30 - 1."""
        self._require(number, _IS_INT)
        size = self._pointer(number + self._layout.bytes_size)
        # From 3.12 on, the three lowest bits are for the sign and for flags.
        digits, is_negative = (
            (size >> 3, size & 3 == 2) if self._version >= (3, 12) else (size, False)
        )
        if digits > 1 or is_negative:
            raise Unreadable(f"The int at {number:#x} is out of range.")
        return digits and int.from_bytes(self._read(number + self._layout.int_digits, 4), "little")

    def is_none(self, value: int) -> bool:
        its_type = self._pointer(value + self._layout.object_type)
        name = self._pointer(its_type + self._layout.type_name)
        return self._read_many([(name, len(_NONE_TYPE))]) == [_NONE_TYPE]

    def bound_to(self, method: int) -> int:
        """The address of a bound method's `__self__`."""
        return self._pointer(method + self._layout.method_self)

    def _require(self, value: int, any_of: int) -> int:
        """The flags of the value's type, which must include one of these."""
        (its_type,) = self.types([value])
        flags = self._pointer(its_type + self._layout.type_flags) if its_type else 0
        if not flags & any_of:
            raise Unreadable(f"The object at {value:#x} is of another type.")
        return flags
