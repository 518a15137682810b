"""Network interfaces of the calling thread's namespace: what they are, and what flowgap changes."""

import ctypes
import errno
import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from fcntl import ioctl
from typing import Any

from pyroute2 import IPRoute, NetlinkError
from pyroute2.ethtool.ioctl import EthtoolError, IoctlEthtool

from native.base.errors import BadInput, RunFailed, suggestion

# From linux/sockios.h, if.h, ethtool.h, rtnetlink.h, if_packet.h and asm/socket.h.
_SIOCGIFFLAGS, _SIOCGIFMTU, _SIOCETHTOOL = 0x8913, 0x8921, 0x8946
IFF_UP, _IFF_RUNNING, IFF_PROMISC = 0x1, 0x40, 0x100
_ETHTOOL_GDRVINFO, _DRVINFO_BYTES = 3, 196
XDP_MODES = (0, 2)  # the driver's if it has one, and XDP_FLAGS_SKB_MODE
_SCOPE_UNIVERSE = 0
SOL_PACKET = 263
_PACKET_ADD_MEMBERSHIP, _PACKET_MR_PROMISC, _PACKET_STATISTICS = 1, 1, 6
SO_RCVBUFFORCE = 33

# With these on, a frame reaches XDP or a packet socket with its checksum unfinished, its VLAN tag
# set aside, or merged with others. Segmentation goes off with the checksums.
_OFFLOADS = (
    "tx-checksum-",
    "tx-vlan-",
    "rx-vlan-hw-parse",
    "rx-vlan-stag-hw-parse",
    "rx-lro",
    "rx-gro",
)

BOND_ADVICE = (
    "join the bond to a veth with a bridge, and name the veth's other end "
    "(see Bonds in the deployment guide)"
)
NEEDS_PRIVILEGE = "run it as root; `flowgap doctor` says what this machine allows"


@dataclass(frozen=True)
class Interface:
    name: str
    index: int
    mtu: int
    up: bool
    running: bool  # up, with a carrier


def has_interface(name: str) -> bool:
    return any(name == known for _, known in socket.if_nameindex())


def find_interface(name: str) -> Interface:
    try:
        index = socket.if_nametoindex(name)
    except (OSError, ValueError):
        known = [known for _, known in socket.if_nameindex()]
        raise BadInput(f"there is no interface '{name}'; {suggestion(name, known)}") from None
    request = struct.pack("16s24x", name.encode())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as any_socket:
        (flags,) = struct.unpack_from("H", ioctl(any_socket, _SIOCGIFFLAGS, request), 16)
        (mtu,) = struct.unpack_from("i", ioctl(any_socket, _SIOCGIFMTU, request), 16)
    return Interface(name, index, mtu, bool(flags & IFF_UP), bool(flags & _IFF_RUNNING))


@contextmanager
def netlink() -> Iterator[Any]:
    try:
        with IPRoute() as ip:
            yield ip
    except NetlinkError as error:
        remedy = NEEDS_PRIVILEGE if error.code == errno.EPERM else "run `flowgap doctor`"
        raise RunFailed(
            f"the kernel refused to set up an interface ({error.args[1]}); {remedy}"
        ) from None


def refuse_if_addressed(interface: Interface) -> None:
    """A daemon takes its interfaces from the machine, which could cut off whoever started it."""
    with netlink() as ip:
        addresses = list(ip.get_addr(index=interface.index, scope=_SCOPE_UNIVERSE))
    if addresses or interface.name == "lo":
        raise BadInput(
            f"{interface.name} carries this machine's own traffic, which would stop; "
            "use an interface that has no IP address"
        )


def driver_of(name: str) -> str:
    """As `ethtool -i` names it. Empty for an interface that does not say, such as loopback."""
    info = ctypes.create_string_buffer(struct.pack("I", _ETHTOOL_GDRVINFO), _DRVINFO_BYTES)
    request = struct.pack("16sP16x", name.encode(), ctypes.addressof(info))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as any_socket, suppress(OSError):
        ioctl(any_socket, _SIOCETHTOOL, request)
    return info.raw[4:].partition(b"\0")[0].decode()


def refuse_if_bond(interface: Interface) -> None:
    """XDP runs on a bond's members, and a socket that is bound to the bond rejects their frames.

    See xsk_rcv_check in Linux.
    """
    if driver_of(interface.name) in ("bonding", "team"):
        raise BadInput(f"{interface.name} is a bond, where AF_XDP gets no frames; {BOND_ADVICE}")


def receive_queues(name: str) -> int:
    with closing(IoctlEthtool(name)) as ethtool:
        try:
            channels = ethtool.get_channels()
        except EthtoolError:
            return 1
    return max(int(channels.rx_count + channels.combined_count), 1)


def promiscuous(interface: Interface) -> socket.socket:
    """The interface takes frames for every address until this socket closes, even in a crash."""
    holder = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    request = struct.pack("iHH8x", interface.index, _PACKET_MR_PROMISC, 0)
    holder.setsockopt(SOL_PACKET, _PACKET_ADD_MEMBERSHIP, request)
    return holder


def frames_missed(packet_socket: socket.socket) -> int:
    """How many frames found the socket's buffer full since the last call."""
    _, dropped = struct.unpack("II", packet_socket.getsockopt(SOL_PACKET, _PACKET_STATISTICS, 8))
    return int(dropped)


def harmful_offloads(name: str) -> list[str]:
    """The interface's offloads that are on, and would alter or hide frames."""
    find_interface(name)
    with closing(IoctlEthtool(name)) as ethtool:
        return [
            feature
            for feature, active, changeable, *_ in ethtool.get_features()
            if active and changeable and feature.startswith(_OFFLOADS)
        ]


def disable_offloads(name: str) -> None:
    try:
        set_features(name, dict.fromkeys(harmful_offloads(name), False))
    except PermissionError:
        raise RunFailed(f"{name}: no permission to change it; {NEEDS_PRIVILEGE}") from None


def set_features(name: str, wanted: Mapping[str, bool]) -> None:
    if not wanted:
        return
    # The kernel's answer is a set of remarks, which pyroute2 takes for a refusal.
    with closing(IoctlEthtool(name)) as ethtool, suppress(EthtoolError):
        features = ethtool.get_features()
        for feature, active in wanted.items():
            features[feature] = active
        ethtool.set_features(features)
