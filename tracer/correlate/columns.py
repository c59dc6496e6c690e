"""From numpy to Arrow, with no Python call per row."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tracer.store.encoding import integers, validity
from tracer.store.schema import TABLES

Array = NDArray[Any]


def records(raw: bytes, layout: Any) -> Array:
    """A view of ring buffer records, each of which follows an 8-byte header."""
    return np.frombuffer(raw, _with_header(layout))["record"]


@functools.cache
def _with_header(layout: Any) -> np.dtype[np.void]:
    return np.dtype([("header", "u8"), ("record", np.dtype(layout))])


def distinct(keys: Array) -> tuple[list[int], Array]:
    """The distinct keys, and each row's index among them."""
    values = np.sort(keys)
    values = values[np.concatenate(([True], values[1:] != values[:-1]))]
    return values.tolist(), np.searchsorted(values, keys)


def texts(choices: Sequence[str | None], picks: Array) -> Any:
    """The dictionary column that has `choices[pick]` in each row."""
    numbers: dict[str, int] = {}
    indices = [-1 if text is None else numbers.setdefault(text, len(numbers)) for text in choices]
    rows = np.array(indices, np.int32)[picks]
    column: Any = pa.array(rows, mask=rows < 0) if -1 in indices else pa.array(rows)
    return pa.DictionaryArray.from_arrays(column, pa.array(list(numbers), pa.string()), safe=False)


def ids(values: Array) -> Any:
    """Null where the id is 0."""
    return pa.array(values.astype(np.int64), mask=values == 0)


def filled(column: Any, null: int = 0) -> Array:
    """An integer column's values. Arrow's `fill_null` would load all of `pyarrow.compute`."""
    return np.where(validity(column), integers(column, _numpy_type(column.type).type), null)


def batch(table: str, count: int, columns: Mapping[str, Any]) -> pa.RecordBatch:
    """Columns that are left out are null."""
    arrays = []
    for field in TABLES[table]:
        column = columns.get(field.name)
        if column is None:
            column = pa.nulls(count, field.type)
        elif isinstance(column, np.ndarray):
            column = pa.array(column.astype(_numpy_type(field.type)))
        arrays.append(column)
    return pa.RecordBatch.from_arrays(arrays, schema=TABLES[table])


def rows(table: str, values: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    """For the tables that get few rows."""
    return pa.RecordBatch.from_pylist(list(values), schema=TABLES[table])


@functools.cache
def _numpy_type(arrow_type: pa.DataType) -> np.dtype[Any]:
    """`to_pandas_dtype` imports pandas in pyarrow 25, which is the last for Python 3.10."""
    return np.asarray(pa.array([], arrow_type)).dtype
