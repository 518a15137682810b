"""Records both directions of a live node's ports, for another thread to write out."""

import time
from collections.abc import Sequence

from native.binding.extension import ffi
from native.binding.loop import Loop
from native.binding.node import Node

BUFFER_BYTES = 2**25  # an eighth of a second of 1 Gb/s each way


class Mirror:
    """Call its methods in the loop's thread. It fills one buffer while the other is being read."""

    def __init__(self, loop: Loop, node: Node, ports: Sequence[int]) -> None:
        self._loop, self._node, self._ports = loop, node, ports
        self._buffers = [ffi.new("uint8_t[]", BUFFER_BYTES) for _ in range(2)]
        time_of_day = loop.epoch + time.time_ns() - time.monotonic_ns()
        self._tap = ffi.new(
            "fg_tap *", {"buffer": self._buffers[0], "size": BUFFER_BYTES, "origin": time_of_day}
        )
        for port in ports:
            loop.mirror(node, port, self._tap)

    def take(self) -> tuple[memoryview, int, int]:
        """The new pcap records, valid until the next call; and all frames recorded and missed."""
        tap = self._tap
        records = memoryview(ffi.buffer(self._buffers[0], tap.used))
        self._buffers.reverse()
        tap.buffer, tap.used = self._buffers[0], 0
        return records, tap.recorded, tap.missed

    def close(self) -> None:
        for port in self._ports:
            self._loop.mirror(self._node, port, ffi.NULL)
