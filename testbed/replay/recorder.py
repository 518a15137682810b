"""Records what a lab host sends and receives, with the kernel's timestamps (packet(7))."""

import socket
import struct
from contextlib import ExitStack
from pathlib import Path

from native.base.interfaces import SO_RCVBUFFORCE, SOL_PACKET, frames_missed
from native.binding.capture import write_header, write_record
from native.binding.packet import MAX_FRAME

ROCE_PORT = 4791
BUFFER_BYTES = 2**29  # a limit; only what waits takes memory
_BATCH = 20_000  # frames, so that a busy host does not keep the others from being recorded

# From the kernel's headers, as the socket module lacks them.
_ETH_P_ALL = 3
_SO_TIMESTAMPNS = 35
_PACKET_AUXDATA = 8
_TP_STATUS_VLAN_VALID = 1 << 4
_TIMESPEC = struct.Struct("ll")
_AUXDATA = struct.Struct("I12xHH")  # the status, and a tag's control word and type
_ANCILLARY_BYTES = socket.CMSG_SPACE(_TIMESPEC.size) + socket.CMSG_SPACE(_AUXDATA.size)


class Recorder:
    """Records one host. Create it inside that host's namespace; `stack` closes what it opens."""

    def __init__(self, stack: ExitStack, interface: str, stem: Path) -> None:
        self.sent = stem.with_suffix(".sent.pcap")
        self.arrived = stem.with_suffix(".arrived.pcap")
        self._outgoing = stack.enter_context(self.sent.open("wb"))
        self._incoming = stack.enter_context(self.arrived.open("wb"))
        write_header(self._outgoing)
        write_header(self._incoming)

        self._socket = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._socket.setsockopt(SOL_PACKET, _PACKET_AUXDATA, 1)
        self._socket.setblocking(False)
        self._socket.bind((interface, _ETH_P_ALL))

        # With nothing on the port, the host's kernel would answer with ICMP errors.
        family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
        stack.enter_context(socket.socket(family, socket.SOCK_DGRAM)).bind(("", ROCE_PORT))

    def collect(self) -> int:
        """Writes the frames that wait, and returns how many there were."""
        for count in range(_BATCH):
            try:
                frame, ancillary, _, address = self._socket.recvmsg(MAX_FRAME, _ANCILLARY_BYTES)
            except BlockingIOError:
                return count
            notes = {level: data for level, _, data in ancillary}
            seconds, nanoseconds = _TIMESPEC.unpack(notes[socket.SOL_SOCKET])
            status, control, kind = _AUXDATA.unpack(notes[SOL_PACKET])
            if status & _TP_STATUS_VLAN_VALID:  # the kernel has taken the outer tag off
                frame = frame[:12] + struct.pack("!HH", kind, control) + frame[12:]
            file = self._outgoing if address[2] == socket.PACKET_OUTGOING else self._incoming
            write_record(file, seconds * 10**9 + nanoseconds, frame)
        return _BATCH

    def missed(self) -> int:
        return frames_missed(self._socket)
