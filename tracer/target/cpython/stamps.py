"""Tells an object from a later one of the same class at the same address.

The stamp is a hash of one of the object's attributes, the *witness*: a dict that it makes for
itself and seldom changes. Up to Python 3.13 a dict has a version that no other dict ever had. From
3.14 on only its address is left to compare. `stamp_of` in python.h takes the same stamp in the
kernel, while the object is being called.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tracer.target.cpython.interpreter import Interpreter
from tracer.target.process import Process

_IS_DICT_BIT = 29
_WORD = 2**64 - 1


class StampLayout(NamedTuple):
    """The way from an object to its witness. The names are those of `struct python`."""

    witness_index: int
    witness_value: int  # in the values of a split dict
    witness_entry: int  # in the keys of any other dict, less the size of their index
    keys_index_size: int
    keys_index_is_log2: int

    @classmethod
    def of(cls, interpreter: Interpreter, witness: int) -> "StampLayout":
        """`witness` counts the attributes that are set before it."""
        layout = interpreter.layout
        is_log2 = layout.keys_log2_index_bytes >= 0
        entry_size = 16 if is_log2 else 24
        return cls(
            witness_index=witness,
            witness_value=layout.values_items + 8 * witness,
            witness_entry=layout.keys_indices + entry_size * (witness + 1) - 8,
            keys_index_size=layout.keys_log2_index_bytes if is_log2 else layout.keys_slot_count,
            keys_index_is_log2=is_log2,
        )


def mix(value: int, word: int) -> int:
    """Add a word to a hash, as `mix` in kernel.h does."""
    value = (value ^ word) * 0x9E3779B97F4A7C15 & _WORD
    return value ^ value >> 29


def read_stamps(
    process: Process, interpreter: Interpreter, way: StampLayout, objects: Sequence[int]
) -> list[int]:
    """The stamp of each object; 0 for one that has no witness."""
    layout = interpreter.layout

    def follow(pointers: Sequence[int], offset: int) -> list[int]:
        ranges = [(pointer + offset, 8) for pointer in pointers if pointer]
        found = iter(process.read_many(ranges) if ranges else ())
        return [pointer and int.from_bytes(next(found) or b"", "little") for pointer in pointers]

    def slot(keys: int, values: int, count: int, size: int) -> int:
        if count <= way.witness_index:
            return 0
        index_bytes = 1 << (size & 63) if way.keys_index_is_log2 else size + (size & ~255)
        return values + way.witness_value if values else keys + index_bytes + way.witness_entry

    # Python 3.12 marks a pointer to bare values by its lowest bit.
    dicts = [0 if pointer & 1 else pointer for pointer in follow(objects, layout.object_dict)]
    keys, values = follow(dicts, layout.dict_keys), follow(dicts, layout.dict_values)
    counts, sizes = follow(keys, layout.keys_entry_count), follow(keys, way.keys_index_size)
    witnesses = follow(list(map(slot, keys, values, counts, sizes)), 0)
    flags = follow(follow(witnesses, layout.object_type), layout.type_flags)
    versions = follow(witnesses, layout.dict_used + 8)
    return [
        mix(witness, mix(0, version)) if its_flags >> _IS_DICT_BIT & 1 else 0
        for witness, its_flags, version in zip(witnesses, flags, versions, strict=True)
    ]
