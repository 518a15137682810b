"""The binding of the recorder, which api.h describes."""

import mmap
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from native.base.errors import BadInput
from native.binding.arrays import struct_dtype
from native.binding.extension import address_bytes, enum_names, ffi, lib
from native.binding.node import NEVER, Node

Rows = NDArray[Any]

# Memory is touched only as it is used, so these bound the worst case: 1.3 GB and 400 MB.
MAX_RECORDS, MAX_NOTES = 2**25, 2**20
RECORD = struct_dtype("fg_recorded")
TYPES = enum_names("enum fg_recorded_type", "FG_RECORDED_")
ROLES = enum_names("enum fg_node_role", "FG_ROLE_")

ARRIVAL: int = lib.FG_RECORDED_ARRIVAL
DEPARTURE: int = lib.FG_RECORDED_DEPARTURE

DATA: int = lib.FG_IS_DATA
NAK: int = lib.FG_IS_NAK
RESENT: int = lib.FG_IS_RESENT
PAUSABLE: int = lib.FG_IS_PAUSABLE
HELD: int = lib.FG_IS_HELD
PAYLOAD: int = lib.FG_IS_PAYLOAD


class QpState(IntEnum):
    APPLICATION = lib.FG_QP_APPLICATION
    ANSWER = lib.FG_QP_ANSWER
    WINDOW = lib.FG_QP_WINDOW
    PACING = lib.FG_QP_PACING
    LINK = lib.FG_QP_LINK
    STOPPED = lib.FG_QP_STOPPED
    PAUSED = lib.FG_QP_PAUSED


def _reserved(count: int, kind: np.dtype[Any]) -> Rows:
    return np.frombuffer(mmap.mmap(-1, count * kind.itemsize, mmap.MAP_PRIVATE), kind)


class Recording:
    """The records of the flow between two QPs. The recording must outlive the nodes' run."""

    def __init__(self, addresses: list[str], qps: list[int], priority: int) -> None:
        self._records = _reserved(MAX_RECORDS, RECORD)
        self._text = _reserved(MAX_NOTES * lib.FG_MAX_NOTE_BYTES, np.dtype(np.uint8))
        self._c = ffi.new(
            "fg_recording *",
            {
                "hosts": [{"bytes": address_bytes(address)} for address in addresses],
                "qps": qps,
                "priority": priority,
                "records": ffi.cast("fg_recorded *", self._records.ctypes.data),
                "text": ffi.cast("char *", self._text.ctypes.data),
                "record_room": MAX_RECORDS,
                "note_room": MAX_NOTES,
                "over_at": NEVER,
            },
        )

    def record_at(self, node: Node, number: int, role: str) -> None:
        if not lib.fg_record_at(self._c, node.c, number, ROLES.index(role)):
            raise MemoryError

    def check_room(self) -> None:
        if self._c.record_count > MAX_RECORDS:
            raise BadInput(
                f"the flow has too many packets to explain: the limit is {MAX_RECORDS:,} events, "
                "which is about a million packets; choose a smaller flow, or set time_limit"
            )

    @property
    def over_at(self) -> int:
        """When the flow completed or failed, or NEVER."""
        return int(self._c.over_at)

    @property
    def notes_left_out(self) -> int:
        return max(int(self._c.note_count) - MAX_NOTES, 0)

    @property
    def records(self) -> Rows:
        self.check_room()
        return self._records[: self._c.record_count]

    def of_type(self, wanted: str) -> Rows:
        """In order of time, and then of node, which is the same for any number of threads."""
        found = self.records[self.records["type"] == TYPES.index(wanted)]
        found = found[found["time"] <= self.over_at]
        return found[np.lexsort([found["node"], found["time"]])]  # type: ignore[no-any-return]

    def text(self, start: int, length: int) -> str:
        return self._text[start : start + length].tobytes().decode(errors="replace")
