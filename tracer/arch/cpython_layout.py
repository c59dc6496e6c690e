"""Which offsets into CPython's structures the tracer needs."""

from dataclasses import dataclass
from typing import NamedTuple

Build = tuple[int, int, str]  # the version, and "t" if it is free-threaded
_COMPACT, _ASCII = 1 << 5, 1 << 6


class StrForm(NamedTuple):
    """How a str holds its characters."""

    length: int
    width: int  # bytes a character: 1, 2 or 4, unless this is no str
    is_compact: bool  # an instance of a subclass is not
    data: int  # the offset of the characters or, unless it is compact, of a pointer to them


@dataclass(frozen=True)
class Layout:
    """The offsets of one build of CPython.

    A field is named after its structure and member, and is -1 where a version has none.
    """

    runtime_interpreters: int
    interpreter_next: int
    interpreter_threads: int
    interpreter_modules: int  # sys.modules
    thread_next: int
    thread_id: int  # a pthread_t
    thread_frame: int  # leads to a _PyCFrame where there is `cframe_frame`, else to a frame
    thread_cframe: int
    cframe_frame: int
    cframe_previous: int
    frame_previous: int
    frame_code: int  # 3.14 keeps a tag in the pointer's low bits
    frame_instruction: int  # a pointer where there is `code_instructions`, else a 4-byte index
    frame_locals: int  # the first local variable; 3.14 keeps a tag in the pointer's low bits
    frame_copy: int  # 4 bytes: which of the code's copies `frame_instruction` points into
    frame_is_entry: int
    frame_owner: int  # one byte
    shim_owner: int  # not an offset: frames with this owner or a higher one are not Python code
    code_size: int  # PyCode_Type's tp_basicsize
    code_filename: int
    code_name: int  # qualified from 3.11 on
    code_first_line: int
    code_line_table: int
    code_instructions: int
    code_copies: int  # of the bytecode, one for each thread; the first is at `code_instructions`
    copies_entries: int
    bytes_size: int  # tuples, lists and ints have their size in the same place
    bytes_data: int
    tuple_items: int
    list_items: int  # a pointer to them
    int_digits: int
    method_self: int
    unicode_length: int
    unicode_state: int  # bits 2 to 4: bytes a character; bit 5: compact; bit 6: ASCII
    unicode_shift: int  # not an offset: by how many bits those lie higher
    ascii_data: int
    compact_data: int  # a str that is not compact has a pointer to its data here
    object_type: int
    # Only a free-threaded build has these three. Any other counts references at offset 0.
    object_gc_bits: int  # one byte; bit 0: tracked
    object_local_count: int  # 4 bytes
    object_shared_count: int  # the two lowest bits are flags
    object_dict: int  # of an instance of a plain class; negative from 3.11 on
    type_basic_size: int
    type_dealloc: int
    type_name: int  # a pointer to a C string
    type_flags: int
    type_base: int
    type_dict_offset: int
    type_shared_keys: int
    dict_size: int  # an OrderedDict has its first node here
    dict_used: int
    dict_keys: int
    dict_values: int  # null unless the dict is split, that is, shares its keys with others
    keys_slot_count: int
    keys_log2_index_bytes: int  # one byte
    keys_kind: int  # one byte; 0 if the entries have hashes, as they always do before 3.11
    keys_entry_count: int
    keys_indices: int  # the entries follow the indices
    values_items: int
    values_valid: int  # one byte

    def str_form(self, header: bytes) -> StrForm:
        """Decode the first `ascii_data` bytes of a str."""
        state = int.from_bytes(header[self.unicode_state :][:2], "little") >> self.unicode_shift
        length = int.from_bytes(header[self.unicode_length :][:8], "little")
        data = self.ascii_data if state & _ASCII and state & _COMPACT else self.compact_data
        return StrForm(length, state >> 2 & 7, bool(state & _COMPACT), data)
