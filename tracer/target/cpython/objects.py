"""Reads attributes and dict items from outside, while the target runs.

Each result comes with the bytes that it rests on. Reading those again exposes a torn read at once,
and later tells in one system call whether the result still holds.
"""

import contextlib
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tracer.target.cpython.code import decode_text
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.process import Process, Unreadable

_GC_HEADER_SIZE = 16
MAX_ENTRIES = 1 << 14
MAX_NAME = 1024
_MAX_BASES = 32
_MAX_LOCALS, _MAX_GLOBALS = 64, 1024
_BYTES_PER_EFFORT = 256

_INLINE_VALUES, _MANAGED_DICT, _IS_STR, _IS_DICT = 1 << 2, 1 << 4, 1 << 28, 1 << 29
_HEAP_TYPE, _IS_TYPE = 1 << 9, 1 << 31
# In 3.11. 3.12 has one pointer for dict and values, which is odd if it is to values.
_VALUES_BEFORE_OBJECT = 32
_ORDERED_DICT = b"collections.OrderedDict\0"
_ORDER_NODE = struct.Struct("<Q8xQ")  # key, next

Evidence = tuple[tuple[int, bytes], ...]  # addresses, and what was there


class Reference(NamedTuple):
    """An object that another holds under a name, with the bytes that show it."""

    name: str
    address: int
    evidence: Evidence


class _Entry(NamedTuple):
    key: int
    value: int
    key_slot: int
    value_slot: int


class ObjectReader:
    """Reads the attributes, items and types of a process's Python objects.

    Raises only `Unreadable`: for what is torn, too large or not what it should be.
    """

    def __init__(self, process: Process, interpreter: Interpreter) -> None:
        self._process = process
        self._layout = interpreter.layout
        self._version = interpreter.version
        self._likely_key = 0
        self._seen: list[tuple[int, bytes]] = []
        self.effort = 0  # grows with the reads made, so that a caller can bound its own loops

    def attribute(self, instance: int, name: str) -> Reference | None:
        """What the instance itself stores under `name`. Its class and slots are not searched."""
        self._seen = []
        entries = self._instance_entries(instance)
        # Attribute names are interned, so the key that matched last time nearly always does.
        likely = [entry for entry in entries if entry.key == self._likely_key]
        for candidates in (likely, entries):
            for reference, entry in self._named(candidates, length=len(name)):
                if reference.name == name:
                    self._likely_key = entry.key
                    evidence = (*self._seen, *reference.evidence)
                    self._confirm(evidence)
                    return Reference(name, reference.address, evidence)
        self._confirm(self._seen)
        return None

    def items(self, dictionary: int) -> list[Reference]:
        """Those with a str for a key, in order; an instance's `__dict__` has its class's order."""
        self._seen = []
        entries = self._dict_entries(dictionary)
        shared = tuple(self._seen)
        if len(entries) > 1 and self._is_ordered_dict(dictionary):
            entries = self._in_linked_order(dictionary, entries)
        found = [reference for reference, _ in self._named(entries)]
        used = dictionary + self._layout.dict_used, struct.pack("<Q", len(entries))
        self._confirm([*shared, used, *(fact for item in found for fact in item.evidence)])
        return [Reference(name, address, shared + own) for name, address, own in found]

    def types(self, objects: Sequence[int]) -> list[int | None]:
        """The address of each one's type; None if it is unreadable or was freed."""
        offset = self._layout.object_type
        headers = self._read_many([(address, offset + 8) for address in objects])
        # A freed object keeps its type until the memory is reused, but has no references.
        return [_word(raw, offset) if raw and self._is_held(raw) else None for raw in headers]

    def _is_held(self, header: bytes) -> bool:
        local, shared = self._layout.object_local_count, self._layout.object_shared_count
        if local < 0:
            return any(header[:4])
        return any(header[local : local + 4]) or _word(header, shared) >> 2 != 0

    def instance_types(self, objects: Sequence[int]) -> list[int | None]:
        """As `types`, for instances of Python classes, which the collector always tracks.

        A short string that has taken over a freed instance's memory can leave its type in place,
        with text for a reference count. It has its length where the collector's link was.
        """
        if (bits := self._layout.object_gc_bits) >= 0:  # there the collector has no links
            offset = self._layout.object_type
            headers = self._read_many([(address, offset + 8) for address in objects])
            return [
                _word(raw, offset) if raw and raw[bits] & 1 and self._is_held(raw) else None
                for raw in headers
            ]
        size = _GC_HEADER_SIZE + self._layout.object_type + 8
        headers = self._read_many([(address - _GC_HEADER_SIZE, size) for address in objects])
        return [
            _word(raw, size - 8)
            if raw and _word(raw, 0) >> 16 and any(raw[_GC_HEADER_SIZE:][:4])
            else None
            for raw in headers
        ]

    def instances_near(self, pointers: Iterable[int]) -> list[int]:
        """The objects of Python classes that these words point to, directly or through a cell.

        The words may be anything at all, so the result is only a list of places to look at.
        """
        layout = self._layout
        direct = list(dict.fromkeys(pointer & ~7 for pointer in pointers if pointer >> 16))
        cells = self._read_many([(address + layout.object_type + 8, 8) for address in direct])
        objects = list(dict.fromkeys([*direct, *(_word(raw, 0) for raw in cells if raw)]))
        return [
            address
            for address, flags in zip(objects, self._type_flags(objects), strict=True)
            if flags & _HEAP_TYPE and not flags & _IS_TYPE
        ]

    def variables(self, frame: int) -> list[int]:
        """The first local variables and the globals of a frame, which may have ended by now."""
        first = self._layout.frame_locals // 8
        try:
            words = self._words(frame, first + _MAX_LOCALS)
        except Unreadable:
            return []
        header, found = words[:first], list(words[first:])
        for word, flags in dict(zip(header, self._type_flags(header), strict=True)).items():
            if flags & _IS_DICT:
                with contextlib.suppress(Unreadable):  # it is being changed
                    found += [entry.value for entry in self._dict_entries(word)[:_MAX_GLOBALS]]
        return found

    def _type_flags(self, objects: Sequence[int]) -> list[int]:
        types = self.types(objects)
        known = [its_type for its_type in set(types) if its_type]
        raw = self._read_many([(its_type + self._layout.type_flags, 8) for its_type in known])
        flags = {its_type: _word(word or b"", 0) for its_type, word in zip(known, raw, strict=True)}
        return [flags[its_type] if its_type else 0 for its_type in types]

    def holds(self, evidence: Iterable[tuple[int, bytes]]) -> bool:
        facts = list(evidence)
        now = self._read_many([(address, len(content)) for address, content in facts])
        return now == [content for _, content in facts]

    def _confirm(self, evidence: Iterable[tuple[int, bytes]]) -> None:
        if not self.holds(evidence):
            raise Unreadable("An object changed while it was read.")

    def _instance_entries(self, instance: int) -> list[_Entry]:
        layout = self._layout
        its_type = self._follow(instance + layout.object_type)
        raw = self._read(its_type, layout.type_dict_offset + 8)
        flags, values = _word(raw, layout.type_flags), 0
        if self._version < (3, 11) or not flags & _MANAGED_DICT:
            offset = _word(raw, layout.type_dict_offset)
            if offset >> 63:
                raise Unreadable(f"The object at {instance:#x} varies in size.")
            dictionary = self._follow(instance + offset) if offset else 0
        else:
            dictionary = self._follow(instance + layout.object_dict)
            if self._version == (3, 11):
                values = self._follow(instance - _VALUES_BEFORE_OBJECT)
            elif self._version == (3, 12):
                values = dictionary + 1 if dictionary & 1 else 0
            elif flags & _INLINE_VALUES:
                inline = instance + _word(raw, layout.type_basic_size)
                valid = self._read(inline + layout.values_valid, 1)
                self._seen.append((inline + layout.values_valid, valid))
                values = inline if valid[0] else 0
        if values:
            return self._entries(self._follow(its_type + layout.type_shared_keys), values)
        return self._dict_entries(dictionary) if dictionary else []

    def _dict_entries(self, dictionary: int) -> list[_Entry]:
        layout = self._layout
        raw = self._read(dictionary, layout.dict_size)
        if not self._pointer(_word(raw, layout.object_type) + layout.type_flags) & _IS_DICT:
            raise Unreadable(f"There is no dict at {dictionary:#x}.")
        pointers = raw[layout.dict_keys : layout.dict_values + 8]
        self._seen.append((dictionary + layout.dict_keys, pointers))
        entries = self._entries(_word(raw, layout.dict_keys), _word(raw, layout.dict_values))
        # A dict that grows gets its new table before it fills it.
        if len(entries) != _word(raw, layout.dict_used):
            raise Unreadable(f"The dict at {dictionary:#x} is being changed.")
        return entries

    def _entries(self, keys: int, values: int) -> list[_Entry]:
        """Those that have a value. `values` is null where the entries hold their own."""
        layout = self._layout
        header = self._read(keys, layout.keys_indices)
        if layout.keys_kind < 0:
            start, end = layout.keys_slot_count, layout.keys_slot_count + 8
            slots = _word(header, start)
            index_bytes, width = slots * (1 if slots <= 0xFF else 2 if slots <= 0xFFFF else 4), 3
        else:
            start, end = layout.keys_log2_index_bytes, layout.keys_kind + 1
            index_bytes, width = 1 << header[start], 2 if header[layout.keys_kind] else 3
        # A smaller table at the same address would leave old entries lying beyond its end.
        self._seen.append((keys + start, header[start:end]))
        count = _word(header, layout.keys_entry_count)
        if count > min(MAX_ENTRIES, index_bytes):
            raise Unreadable(f"The keys at {keys:#x} are too many.")
        if not count:
            return []
        table = keys + layout.keys_indices + index_bytes
        words = self._words(table, count * width)
        first_key, step = table + 8 * (width - 2), 8 * width
        if values:
            first_value, value_step = values + layout.values_items, 8
            stored = self._words(first_value, count)
        else:
            first_value, value_step, stored = first_key + 8, step, words[width - 1 :: width]
        return [
            _Entry(key, value, first_key + index * step, first_value + index * value_step)
            for index, (key, value) in enumerate(
                zip(words[width - 2 :: width], stored, strict=True)
            )
            if value
        ]

    def _is_ordered_dict(self, dictionary: int) -> bool:
        layout = self._layout
        its_type = self._pointer(dictionary + layout.object_type)
        for _ in range(_MAX_BASES):
            raw = self._read(its_type, layout.type_base + 8)
            if _word(raw, layout.type_basic_size) <= layout.dict_size:
                return False
            name = _word(raw, layout.type_name), len(_ORDERED_DICT)
            if self._read_many([name]) == [_ORDERED_DICT]:
                return True
            its_type = _word(raw, layout.type_base)
        raise Unreadable(f"The dict at {dictionary:#x} has too many base classes.")

    def _in_linked_order(self, dictionary: int, entries: list[_Entry]) -> list[_Entry]:
        """`move_to_end` changes only an OrderedDict's list of keys, and not its table."""
        unplaced = {entry.key: entry for entry in entries}
        placed = []
        node = self._pointer(dictionary + self._layout.dict_size)
        while node:
            key, node = _ORDER_NODE.unpack(self._read(node, _ORDER_NODE.size))
            if key not in unplaced:
                break
            placed.append(unplaced.pop(key))
        if node or unplaced:
            raise Unreadable(f"The OrderedDict at {dictionary:#x} is being changed.")
        return placed

    def _named(
        self, entries: list[_Entry], length: int | None = None
    ) -> list[tuple[Reference, _Entry]]:
        """The entries whose keys are str, of `length` characters if that is given."""
        layout = self._layout
        # No object is smaller than its type pointer's end, but many are smaller than a str.
        types = self._read_all([(entry.key + layout.object_type, 8) for entry in entries])
        is_str = {
            raw: self._pointer(_word(raw, 0) + layout.type_flags) & _IS_STR for raw in set(types)
        }
        entries = [entry for entry, raw in zip(entries, types, strict=True) if is_str[raw]]
        headers = self._read_all([(entry.key, layout.ascii_data) for entry in entries])
        wanted = [
            (entry, header)
            for entry, header in zip(entries, headers, strict=True)
            if length in (None, _word(header, layout.unicode_length))
        ]
        places = [self._characters(entry.key, header) for entry, header in wanted]
        named = []
        for (entry, header), (start, _), text in zip(
            wanted, places, self._read_all(places), strict=True
        ):
            state_at = layout.unicode_state + (layout.unicode_shift > 0)
            type_and_length = header[layout.object_type : layout.unicode_length + 8]
            evidence = (
                (entry.key_slot, struct.pack("<Q", entry.key)),
                (entry.value_slot, struct.pack("<Q", entry.value)),
                # The key's address alone says little: another str can take it over.
                (entry.key + layout.object_type, type_and_length),
                (entry.key + state_at, header[state_at : state_at + 1]),
                (start, text),
            )
            name = decode_text(text, layout.str_form(header).width)
            named.append((Reference(name, entry.value, evidence), entry))
        return named

    def _characters(self, text: int, header: bytes) -> tuple[int, int]:
        """Their address, and their size in bytes."""
        length, kind, is_compact, offset = self._layout.str_form(header)
        if kind not in (1, 2, 4) or length > MAX_NAME:
            raise Unreadable(f"There is no str of up to {MAX_NAME} characters at {text:#x}.")
        return text + offset if is_compact else self._pointer(text + offset), kind * length

    def _follow(self, address: int) -> int:
        """A pointer on which the result rests."""
        raw = self._read(address, 8)
        self._seen.append((address, raw))
        return _word(raw, 0)

    def _pointer(self, address: int) -> int:
        return _word(self._read(address, 8), 0)

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self._read(address, 8 * count))

    def _read(self, address: int, size: int) -> bytes:
        self.effort += 1 + size // _BYTES_PER_EFFORT
        return self._process.read(address, size)

    def _read_many(self, ranges: list[tuple[int, int]]) -> list[bytes | None]:
        self.effort += len(ranges) + sum(size for _, size in ranges) // _BYTES_PER_EFFORT
        return self._process.read_many(ranges) if ranges else []

    def _read_all(self, ranges: list[tuple[int, int]]) -> list[bytes]:
        contents = [content for content in self._read_many(ranges) if content is not None]
        if len(contents) != len(ranges):
            raise Unreadable("A dict has a key that cannot be read.")
        return contents


def _word(raw: bytes, offset: int) -> int:
    return int.from_bytes(raw[offset : offset + 8], "little")
