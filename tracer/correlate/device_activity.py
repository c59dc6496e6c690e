"""Turns the rows of a process's device ring into rows of `device_activity`."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tracer.capture.device.ring import ROW, RowKind
from tracer.correlate import columns
from tracer.correlate.columns import Array
from tracer.correlate.recent import Recent
from tracer.probes.cuda.names import as_symbol, display_names

# CUPTI may deliver a call after its work, or long before if the device is behind.
_WAIT_FOR_CALL_NS = 2 * 10**9
_MAX_WAITING = _REMEMBERED_CALLS = 1 << 16
_MAX_TIME_NS = 1 << 60
_KINDS = ("kernel", "memcpy", "memset", "", "lost")
# By CUpti_ActivityMemcpyKind. An array and a peer's memory are on a device.
_WAYS = ("", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP")
_CALL = np.dtype([("correlation", "u4"), ("tid", "u4"), ("time_ns", "i8")])
_ODD = np.uint64(0x9E3779B97F4A7C15)  # to hash with


class DeviceActivity:
    """Joins each kernel and copy to the call that asked for it. Python runs per distinct kernel."""

    def __init__(self, symbol_at: Callable[[int], bytes]) -> None:
        self._symbol_at = symbol_at
        self._names: Recent[int, tuple[str, str]] = Recent(4096)
        self._calls = np.empty(0, _CALL)  # oldest first
        self._waiting = np.empty(0, ROW)
        self._waiting_since_ns = np.empty(0, np.int64)
        self.latest_end_ns = 0
        self.lost = 0

    def take(self, rows: Array, now: int, clock_offset_ns: int) -> dict[str, Any] | None:
        """The columns of the rows that are ready. The others wait for their call, for a while."""
        is_sound = (rows["start_ns"] > 0) & (rows["start_ns"] <= rows["end_ns"])
        is_sound &= (rows["end_ns"] < _MAX_TIME_NS) & (rows["amount"] >= 0)
        is_sound &= rows["kind"] <= max(RowKind)
        self.lost += int(np.count_nonzero(~is_sound))
        rows = rows[is_sound]
        self.lost += sum(rows["amount"][rows["kind"] == RowKind.LOST].tolist())
        self._remember(rows[rows["kind"] == RowKind.CALL])
        rows = rows[rows["kind"] != RowKind.CALL]
        since_ns = np.concatenate([self._waiting_since_ns, np.full(len(rows), now)])
        rows = np.concatenate([self._waiting, rows])
        if not len(rows):
            return None
        calls, is_joined = self._calls_of(rows)
        waits = ~is_joined & (rows["kind"] != RowKind.LOST) & (now - since_ns < _WAIT_FOR_CALL_NS)
        waits[:-_MAX_WAITING] = False
        self._waiting, self._waiting_since_ns = rows[waits], since_ns[waits]
        if waits.all():
            return None
        return self._columns(rows[~waits], calls[~waits], is_joined[~waits], clock_offset_ns)

    def finish(self, lost: Array, clock_offset_ns: int) -> dict[str, Any] | None:
        """The rows that still wait, and `lost`, which are the caller's own."""
        self._waiting = np.concatenate([self._waiting, lost])
        self._waiting_since_ns = np.zeros(len(self._waiting), np.int64)
        return self.take(lost[:0], _WAIT_FOR_CALL_NS, clock_offset_ns)

    def _remember(self, rows: Array) -> None:
        if len(rows):
            calls = np.empty(len(rows), _CALL)
            calls["correlation"], calls["tid"] = rows["correlation"], rows["tid"]
            calls["time_ns"] = (rows["start_ns"] + rows["end_ns"]) // 2
            self._calls = np.concatenate([self._calls[-_REMEMBERED_CALLS:], calls])

    def _calls_of(self, rows: Array) -> tuple[Array, Array]:
        if not len(self._calls):
            return np.zeros(len(rows), _CALL), np.zeros(len(rows), bool)
        known = self._calls["correlation"]
        order = np.argsort(known, kind="stable")
        at = np.searchsorted(known[order], rows["correlation"]).clip(max=len(known) - 1)
        calls = self._calls[order[at]]
        return calls, (calls["correlation"] == rows["correlation"]) & (rows["kind"] != RowKind.LOST)

    def _columns(self, rows: Array, calls: Array, joined: Array, offset_ns: int) -> dict[str, Any]:
        kinds = rows["kind"]
        is_lost = kinds == RowKind.LOST
        self.latest_end_ns = int(rows["end_ns"][~is_lost].max(initial=self.latest_end_ns))
        keys = np.where(is_lost, rows["amount"], rows["graph"] != 0).astype(np.uint64)
        for part in (kinds, rows["name"], *rows["grid"].T, *rows["block"].T):
            keys = (keys ^ keys >> np.uint64(29)) * _ODD + part
        _, firsts, picks = np.unique(keys, return_index=True, return_inverse=True)
        names, attrs = zip(*map(self._describe, rows[firsts]), strict=True)
        if self._names.is_full:
            self._names.turn()
        return {
            "device": pa.array(rows["device"].astype(np.int32), mask=is_lost),
            "stream": pa.array(rows["stream"].astype(np.int64), mask=is_lost),
            "kind": columns.texts(_KINDS, kinds),
            "name": columns.texts(names, picks),
            "start_ns": rows["start_ns"] + offset_ns,
            "end_ns": rows["end_ns"] + offset_ns,
            "tid": pa.array(calls["tid"].astype(np.int32), mask=~joined),
            "launch_ns": pa.array(calls["time_ns"] + offset_ns, mask=~joined),
            "correlation": pa.array(rows["correlation"].astype(np.int64), mask=is_lost),
            "bytes": pa.array(rows["amount"].copy(), mask=is_lost | (kinds == RowKind.KERNEL)),
            "attrs": columns.texts(attrs, picks),
        }

    def _describe(self, row: Any) -> tuple[str | None, str]:
        kind, number = int(row["kind"]), int(row["name"])
        attrs: dict[str, object] = {}
        if kind == RowKind.LOST:
            return None, json.dumps({"lost": int(row["amount"])} if row["amount"] else {})
        if kind == RowKind.KERNEL:
            name, short_name = self._kernel(number)
            attrs = {"grid": row["grid"].tolist(), "block": row["block"].tolist()}
            attrs |= {"short_name": short_name}
        elif kind == RowKind.MEMSET:
            name = "Memset"
        elif 0 < number < len(_WAYS):
            name = f"Memcpy {(way := _WAYS[number])}"
            ends = ("host" if end == "H" else "device" for end in (way[0], way[-1]))
            attrs = {"direction": "_to_".join(ends)}
        else:
            name, attrs = "Memcpy", {"direction": "unknown"}
        if row["graph"]:
            attrs["graph"] = "replay"
        return name, json.dumps(attrs, ensure_ascii=False)

    def _kernel(self, offset: int) -> tuple[str, str]:
        if (names := self._names.get(offset)) is None:
            symbol = as_symbol(self._symbol_at(offset))
            names = display_names(symbol) if symbol else ("unnamed", "unnamed")
            self._names.put(offset, names)
        return names


def unknown_stretch(start_ns: int, end_ns: int) -> Array:
    """A row which says that the device may have done more between these times."""
    rows = np.zeros(int(start_ns < end_ns), ROW)
    rows["kind"], rows["start_ns"], rows["end_ns"] = RowKind.LOST, start_ns, end_ns
    return rows
