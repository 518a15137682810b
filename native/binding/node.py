"""What agents, switches and endpoints have in common, and how to drive one by hand."""

import struct
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Annotated, BinaryIO

from native.base.declarations import Algorithm
from native.base.errors import RunFailed
from native.binding.choice import Choice
from native.binding.extension import CData, enum_names, ffi, fields, lib, owned
from native.binding.packet import Pool

NEVER: int = lib.FG_NEVER
MAX_PORTS: int = lib.FG_MAX_PORTS
DROP_REASONS = enum_names("enum fg_drop", "FG_DROP_")[: lib.FG_DROP_REASONS]

# Nanosecond timestamps, version 2.4, frames of up to 256 KiB, Ethernet.
PCAP_HEADER = struct.pack("=IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 2**18, 1)


@dataclass(frozen=True)
class Link:
    """One direction of a link. A rate of 0 sets no limit."""

    rate: int = 0
    delay: int = 0
    loss: float = 0.0
    down: bool = False
    cut_through: bool = False


@lru_cache
def _c_link(link: Link) -> CData:
    """A large fabric has very many links, and few kinds."""
    return ffi.new("fg_link *", vars(link))


@dataclass(frozen=True)
class Counters:
    """Always: received + made = sent + consumed + held + drops."""

    received: Annotated[int, "integer", "total", "Packets that came in on the node's ports."]
    made: Annotated[int, "integer", "total", "Packets that the node itself made."]
    sent: Annotated[int, "integer", "total", "Packets sent on the node's ports."]
    consumed: Annotated[int, "integer", "total", "Packets that were meant for the node itself."]
    held: Annotated[int, "integer", "level", "Packets that wait in the node."]
    drops: dict[str, int]


@dataclass(frozen=True)
class PortCounters:
    packets: Annotated[int, "integer", "total", "Frames sent on the port."]
    bytes: Annotated[int, "size", "total", "Bytes sent on the port."]
    lost: Annotated[int, "integer", "total", "Frames that the emulated link lost."]


class Stats(SimpleNamespace):
    """The counters that a node's api.h declares, as attributes. Times are nanoseconds."""


class Tap:
    """Writes what some ports send to a pcap file. Flush it whenever their driver returns."""

    def __init__(self, file: BinaryIO, size: int = 2**26) -> None:
        self._file = file
        self._buffer = ffi.new("uint8_t[]", size)
        self.c: CData = ffi.new("fg_tap *", {"buffer": self._buffer, "size": size})
        file.write(PCAP_HEADER)

    def flush(self) -> None:
        self._file.write(ffi.buffer(self._buffer, self.c.used))
        self.c.used = 0

    @property
    def missed(self) -> int:
        """Frames that found the buffer full."""
        return int(self.c.missed)


class Node:
    """A C node. Times are nanoseconds, and never go back."""

    choice: Choice  # its policy, balancer or congestion control

    def __init__(self, pool: Pool, pointer: CData) -> None:
        self.pool = pool
        self.c: CData = owned(ffi.cast("fg_node *", pointer), lib.fg_node_free)
        self.port_count: int = self.c.port_count
        self._taps: dict[int, Tap] = {}

    @property
    def algorithm(self) -> Algorithm | None:
        return self.choice.algorithm

    def set_link(self, port: int, link: Link, now: int = 0) -> None:
        lib.fg_node_set_link(self.c, self.checked(port), _c_link(link), now)

    def tap(self, port: int, tap: Tap) -> None:
        self.c.ports[self.checked(port)].tap = tap.c
        self._taps[port] = tap

    def counters(self) -> Counters:
        drops = dict(zip(DROP_REASONS, self.c.counters.drops, strict=True))
        return Counters(**fields(self.c.counters), held=self.c.ops.held(self.c), drops=drops)

    def algorithm_counters(self) -> dict[str, int]:
        return self.choice.counters(self.c)

    def fault(self) -> str | None:
        """How its algorithm has failed, or asked for the impossible."""
        return self.choice.fault(self.c) if self.algorithm else None

    def check(self) -> None:
        if fault := self.fault():
            raise RunFailed(fault)

    def port_counters(self, port: int) -> PortCounters:
        counted = self.c.ports[self.checked(port)]
        return PortCounters(counted.packets, counted.bytes, counted.lost)

    def receive(self, port: int, frame: bytes, now: int, length: int | None = None) -> None:
        """`length` is the frame's on the wire, if only its start is given."""
        lib.fg_node_put(self.c, self.checked(port), self._packet(frame, length), now)

    def transmit(self, port: int, now: int) -> bytes | None:
        """The port's next frame, if it has one and its link is free."""
        return self._frame(lib.fg_node_take(self.c, self.checked(port), now))

    def advance(self, now: int) -> None:
        if self.c.deadline <= now:
            self.c.ops.advance(self.c, now)

    def next_event(self) -> int:
        """When `advance` or `transmit` next has something to do. It may be past, or NEVER."""
        ready = (
            port for port in range(self.port_count) if self.c.ready[port // 64] >> port % 64 & 1
        )
        return int(min([self.c.deadline, *(self.c.ports[port].free_at for port in ready)]))

    def checked(self, port: int) -> int:
        if not 0 <= port < self.port_count:
            raise IndexError(f"port {port} of a node with {self.port_count}")
        return port

    def _packet(self, frame: bytes, length: int | None = None) -> CData:
        packet = lib.fg_packet_from(self.pool.c, frame, len(frame), length or len(frame))
        if packet == ffi.NULL:
            raise RunFailed("every packet buffer is in use")
        return packet

    def _frame(self, packet: CData) -> bytes | None:
        if packet == ffi.NULL:
            return None
        frame = bytes(ffi.buffer(packet.data, packet.stored))
        lib.fg_packet_release(self.pool.c, packet)
        return frame
