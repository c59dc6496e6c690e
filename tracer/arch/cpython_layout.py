"""Which offsets into CPython's structures the tracer needs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """The offsets of one version of CPython.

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
    frame_is_entry: int
    frame_owner: int  # one byte
    shim_owner: int  # not an offset: frames with this owner or a higher one are not Python code
    code_size: int  # PyCode_Type's tp_basicsize
    code_filename: int
    code_name: int  # qualified from 3.11 on
    code_first_line: int
    code_line_table: int
    code_instructions: int
    bytes_size: int  # tuples, lists and ints have their size in the same place
    bytes_data: int
    tuple_items: int
    list_items: int  # a pointer to them
    int_digits: int
    method_self: int
    unicode_length: int
    unicode_state: int  # bits 2 to 4: bytes a character; bit 5: compact; bit 6: ASCII
    ascii_data: int
    compact_data: int  # a str that is not compact has a pointer to its data here
    object_type: int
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
