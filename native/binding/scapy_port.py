"""The fallback port: Scapy's packet socket, which the C loop calls back into for each frame.

A packet socket only copies frames, so the kernel goes on to handle them too.
"""

import errno
import socket
import time
from contextlib import suppress

import scapy.layers.l2  # noqa: F401  (or Scapy warns that it does not know Ethernet)
from scapy.arch.linux import L2Socket

from native.base.interfaces import SO_RCVBUFFORCE, SOL_PACKET, Interface, frames_missed, promiscuous
from native.binding.extension import CData, ffi, lib
from native.binding.packet import MAX_FRAME
from native.binding.port import Port, Take

_PACKET_IGNORE_OUTGOING = 23  # from linux/if_packet.h
_BYTES_PER_FRAME = 2048


class ScapyPort(Port):
    kind = "scapy"

    def __init__(self, interface: Interface, take: Take, frames: int) -> None:
        super().__init__(interface.name)
        self._take_all = take != "roce"
        # Scapy's own promiscuous mode goes by an index that it may know from another namespace.
        self._scapy = L2Socket(interface.name, promisc=False)
        self._socket: socket.socket = self._scapy.ins
        self._socket.setblocking(False)
        self._socket.setsockopt(SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
        with suppress(PermissionError):
            self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, frames * _BYTES_PER_FRAME)

        self._ops = ffi.new("fg_device_ops *")
        self._callbacks = {
            name: ffi.callback(ffi.typeof(getattr(self._ops, name)), function, onerror=self._defer)
            for name, function in {
                "receive": self._receive,
                "send": self._send,
                "flush": lambda _: True,
                "count": self._count,
                "destroy": lambda _: self._scapy.close(),
            }.items()
        }
        for name, callback in self._callbacks.items():
            setattr(self._ops, name, callback)
        self._device = ffi.new("fg_device *", {"ops": self._ops, "fd": self._socket.fileno()})
        self.queues.append(self._adopt(self._device))
        self._resources.enter_context(promiscuous(interface))

    def _defer(self, _kind: object, error: BaseException, _traceback: object) -> None:
        """An exception, such as Ctrl-C's, cannot pass through C. The loop raises it afterwards."""
        self.pending = error

    def _receive(self, device: CData, pool: CData, packets: CData, most: int) -> int:
        # The kernel stamps these frames with the time of day.
        to_monotonic = -time.time_ns() + time.monotonic_ns()
        count = 0
        for _ in range(most):
            try:
                _, frame, seconds = self._scapy.recv_raw()
            except OSError:  # none is waiting, or the interface has gone down
                break
            if frame and (packet := self._parse(device, pool, frame)):
                packet.time = int(seconds * 1e9) + to_monotonic if seconds else 0
                packets[count] = packet
                device.copied += 1
                count += 1
        return count

    def _parse(self, device: CData, pool: CData, frame: bytes) -> CData:
        if len(frame) > MAX_FRAME:
            device.losses[lib.FG_LOSS_TOO_LONG] += 1
            return None
        packet = lib.fg_packet_from(pool, frame, len(frame), len(frame))
        if not packet:
            device.losses[lib.FG_LOSS_NO_BUFFER] += 1
            return None
        kind = packet.headers.kind
        if self._take_all or kind == lib.FG_KIND_PFC or kind >= lib.FG_KIND_DATA:
            return packet
        lib.fg_packet_release(pool, packet)
        return None

    def _send(self, device: CData, pool: CData, packet: CData) -> bool:
        try:
            self._scapy.send(ffi.buffer(packet.data, packet.stored)[:])
        except BlockingIOError:
            return False
        except OSError as error:
            down = error.errno in (errno.ENETDOWN, errno.ENXIO)
            device.losses[lib.FG_LOSS_INTERFACE_DOWN if down else lib.FG_LOSS_TX_DROPPED] += 1
        lib.fg_packet_release(pool, packet)
        return True

    def _count(self, device: CData) -> None:
        device.losses[lib.FG_LOSS_RX_RING_FULL] += frames_missed(self._socket)
