"""The addresses and the interface that a QP would use, from what a user knows of them."""

import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from native.base.errors import BadInput, suggestion
from native.base.interfaces import find_interface, netlink

RDMA_DEVICES = Path("/sys/class/infiniband")

Address = IPv4Address | IPv6Address


@dataclass(frozen=True)
class Ends:
    """What is None is left to the routing table."""

    destination: Address
    source: Address | None
    interface: str | None


def find_ends(
    destination: str,
    source: str | None,
    interface: str | None,
    device: str | None,
    gid_index: int | None,
) -> Ends:
    if device is not None and (source or interface):
        raise BadInput("give either a device, or a source address and an interface, but not both")
    if device is None and gid_index is not None:
        raise BadInput("a GID index belongs to a device; name one, such as mlx5_0")
    peers = _resolve(destination)
    if device is not None:
        own = list(_gids(device, gid_index))
    elif source is not None:
        own = [(address, interface or _holder(address)) for address in _resolve(source)]
    else:
        return Ends(peers[0], None, interface)
    for address, name in own:
        for peer in peers:
            if (peer.version, peer.is_link_local) == (address.version, address.is_link_local):
                return Ends(peer, address, name)
    known = ", ".join(str(address) for address, _ in own)
    raise BadInput(
        f"{peers[0]} cannot be reached from {known}; use addresses of the same kind: "
        "both IPv4, both IPv6 or both link-local"
    )


def _plain(text: str) -> Address:
    """A GID holds an IPv4 address in the form of an IPv6 one."""
    address = ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def _resolve(name: str) -> list[Address]:
    text = name.strip().removeprefix("[").removesuffix("]")
    if "%" in text:
        raise BadInput(
            f"'{name}' has a zone after the %; remove it, and give its name as the interface"
        )
    try:
        addresses = [_plain(text)]
    except ValueError:
        # The resolver would take 10.1 for 10.0.0.1, and 010 for 8.
        if re.fullmatch(r"[\d.]*|.*[:/\0].*", text, re.DOTALL):
            raise BadInput(f"'{name}' is not a host's address, such as 192.0.2.1") from None
        try:
            addresses = [_plain(str(found[4][0])) for found in socket.getaddrinfo(text, None)]
        except (OSError, UnicodeError):
            raise BadInput(f"no host is known as '{name}'; give its address") from None
    if any(
        at.is_multicast or at.is_unspecified or str(at) == "255.255.255.255" for at in addresses
    ):
        raise BadInput(f"'{name}' is not the address of one host")
    return sorted(dict.fromkeys(addresses), key=lambda at: at.version)  # NCCL too prefers IPv4


def _holder(address: Address) -> str | None:
    """A QP leaves by the NIC that has its address, whatever the routing table prefers."""
    with netlink() as ip:
        for found in ip.get_addr():
            if ip_address(found.get("IFA_LOCAL") or found.get("IFA_ADDRESS")) == address:
                name = socket.if_indextoname(found["index"])
                return None if name == "lo" else name
    raise BadInput(f"{address} is not an address of this host; `ip address` lists them")


def _gids(device: str, index: int | None) -> Iterator[tuple[Address, str | None]]:
    """The RoCEv2 addresses of DEVICE or DEVICE:PORT, each with its interface."""
    name, _, number = device.partition(":")
    known = sorted(path.name for path in RDMA_DEVICES.glob("*"))
    if name not in known:
        remedy = suggestion(name, known) if known else "this host has none"
        raise BadInput(f"there is no RDMA device '{name}'; {remedy}")
    port, found = RDMA_DEVICES / name / "ports" / (number or "1"), False
    for at in sorted(int(path.name) for path in port.glob("gids/*")):
        with suppress(OSError):  # the attributes of an empty entry cannot be read
            gid, kind, interface = (
                (port / folder / str(at)).read_text().strip()
                for folder in ("gids", "gid_attrs/types", "gid_attrs/ndevs")
            )
            if kind == "RoCE v2" and index in (None, at):
                found = True
                yield _plain(gid), interface
    if not found:
        where = "" if index is None else f" at index {index}"
        raise BadInput(f"{device} has no RoCEv2 GID{where}; `ibv_devinfo -v` lists its GIDs")


def interface_index(name: str | None) -> int:
    return 0 if name is None else find_interface(name).index
