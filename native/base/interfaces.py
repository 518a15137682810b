"""Network interfaces of the calling thread's namespace: what they are, and what flowgap changes."""

import errno
import socket
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from fcntl import ioctl
from typing import Any

from pyroute2 import IPRoute, NetlinkError
from pyroute2.ethtool.ioctl import EthtoolError, IoctlEthtool

from native.base.errors import BadInput, RunFailed, suggestion

# From linux/sockios.h, linux/if.h, linux/rtnetlink.h, linux/if_packet.h and asm/socket.h.
_SIOCGIFFLAGS, _SIOCGIFMTU = 0x8913, 0x8921
_IFF_UP, _IFF_RUNNING = 0x1, 0x40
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
    return Interface(name, index, mtu, bool(flags & _IFF_UP), bool(flags & _IFF_RUNNING))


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


@contextmanager
def brought_up(interface: Interface) -> Iterator[None]:
    if interface.up:
        yield
        return
    with netlink() as ip:
        ip.link("set", index=interface.index, state="up")
    try:
        yield
    finally:
        with netlink() as ip, suppress(NetlinkError):  # the interface may be gone
            ip.link("set", index=interface.index, state="down")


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
    """Those that found its buffer full, since the last call."""
    _, dropped = struct.unpack("II", packet_socket.getsockopt(SOL_PACKET, _PACKET_STATISTICS, 8))
    return int(dropped)


def disable_offloads(name: str) -> list[str]:
    """Turns off those that would alter or hide frames. Returns the ones that were on."""
    find_interface(name)
    with closing(IoctlEthtool(name)) as ethtool:
        features = ethtool.get_features()
        found = [
            feature
            for feature, active, changeable, *_ in features
            if active and changeable and feature.startswith(_OFFLOADS)
        ]
    try:
        _set_features(name, found, False)
    except PermissionError:
        raise RunFailed(f"{name}: no permission to change it; {NEEDS_PRIVILEGE}") from None
    return found


@contextmanager
def offloads_off(name: str) -> Iterator[None]:
    were_on = disable_offloads(name)
    try:
        yield
    finally:
        with suppress(OSError, EthtoolError):  # the interface may be gone
            _set_features(name, were_on, True)


def _set_features(name: str, names: list[str], active: bool) -> None:
    if not names:
        return
    with closing(IoctlEthtool(name)) as ethtool:
        features = ethtool.get_features()
        for feature in names:
            features[feature] = active
        # The kernel's answer is a set of remarks, which pyroute2 takes for a refusal.
        with suppress(EthtoolError):
            ethtool.set_features(features)
