"""Encodes Arrow batches as the bytes of a Parquet segment.

This runs in the capture process, so it avoids every Arrow method that loads `pyarrow.compute`.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROW_GROUP_ROWS = 65_536

# Against plain encoding, a third smaller and a quarter faster. The rest use dictionaries.
_DELTA = {"id", "parent", "link", "start_ns", "end_ns", "self_ns", "time_ns", "frame_id"}
_DELTA |= {"allocated_ns", "launch_ns", "correlation"}
_WITH_STATISTICS = _DELTA - {"parent", "self_ns", "allocated_ns"} | {"pid", "tid", "stack_id"}
_SMALL_DICTIONARY = 32


class SegmentEncoder:
    """Compresses rows a row group at a time, so that few wait in memory."""

    def __init__(self, schema: pa.Schema) -> None:
        names = set(schema.names)
        self.rows = 0
        self._waiting_rows = 0
        self._waiting: list[pa.RecordBatch] = []
        self._sink = pa.BufferOutputStream()
        options: dict[str, Any] = {
            "compression": "zstd",
            "compression_level": 1,
            "use_dictionary": sorted(names - _DELTA),
            "column_encoding": dict.fromkeys(names & _DELTA, "DELTA_BINARY_PACKED"),
            "write_statistics": sorted(names & _WITH_STATISTICS),
            "write_batch_size": 16_384,
            "write_page_checksum": True,
            "store_schema": False,
        }
        self._writer = pq.ParquetWriter(self._sink, schema, **options)

    def add(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(batch)
        self.rows += batch.num_rows
        self._waiting_rows += batch.num_rows
        if self._waiting_rows >= ROW_GROUP_ROWS:
            self._write_row_group()

    def finish(self) -> bytes:
        if self._waiting:
            self._write_row_group()
        self._writer.close()
        return self._sink.getvalue().to_pybytes()

    def _write_row_group(self) -> None:
        # Combining unifies the dictionaries; Parquet would fall back to plain text otherwise.
        table = pa.Table.from_batches(self._waiting).combine_chunks()
        self._writer.write_table(table, row_group_size=2 * ROW_GROUP_ROWS)
        self._waiting = []
        self._waiting_rows = 0


def merge_segments(schema: pa.Schema, contents: list[bytes]) -> bytes:
    text = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    encoder = SegmentEncoder(schema)
    for content in contents:
        file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=text, pre_buffer=False)
        for batch in file.read(use_threads=False).to_batches():
            encoder.add(batch)
    return encoder.finish()


def without_unused_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Parquet stores a dictionary whole, however little of it the rows use."""
    columns = [
        _trimmed(column) if isinstance(column, pa.DictionaryArray) else column
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def integers(column: "pa.Array[Any]", dtype: type[np.integer[Any]]) -> np.ndarray[Any, Any]:
    """A view of the values; those under nulls are arbitrary."""
    buffer: Any = column.buffers()[1]
    return np.frombuffer(buffer, dtype, column.offset + len(column))[column.offset :]


def _trimmed(column: "pa.DictionaryArray[Any, Any]") -> "pa.Array[Any]":
    dictionary = column.dictionary
    if len(dictionary) <= _SMALL_DICTIONARY and not dictionary.null_count:
        return column
    indices = integers(column.indices, np.int32)
    present = validity(column.indices)
    if column.indices.null_count:
        indices = np.where(present, indices, 0)
    if dictionary.null_count:
        present &= validity(dictionary)[indices]
    used = np.zeros(len(dictionary), bool)
    used[indices[present]] = True
    renumbered = np.maximum(np.cumsum(used, dtype=np.int32) - 1, 0)[indices]
    buffers: Any = [
        pa.py_buffer(np.packbits(present, bitorder="little").data),
        pa.py_buffer(renumbered.data),
    ]
    return pa.DictionaryArray.from_arrays(
        pa.Array.from_buffers(pa.int32(), len(column), buffers),
        _pick_strings(dictionary, np.flatnonzero(used)),
    )


def validity(column: "pa.Array[Any]") -> np.ndarray[Any, Any]:
    if not column.null_count:
        return np.ones(len(column), bool)
    bitmap: Any = column.buffers()[0]
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def _pick_strings(strings: "pa.Array[Any]", picks: np.ndarray[Any, Any]) -> "pa.Array[Any]":
    source: Any = strings.buffers()
    offsets = np.frombuffer(source[1], np.int32, strings.offset + len(strings) + 1)
    starts = offsets[strings.offset + picks]
    lengths = offsets[strings.offset + picks + 1] - starts
    packed = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    positions = np.repeat(starts - packed[:-1], lengths) + np.arange(packed[-1], dtype=np.int32)
    text = np.frombuffer(source[2], np.uint8)[positions]
    buffers: Any = [None, pa.py_buffer(packed.data), pa.py_buffer(text.data)]
    return pa.Array.from_buffers(pa.string(), len(picks), buffers)
