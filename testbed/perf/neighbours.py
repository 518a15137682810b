"""The addresses that an endpoint puts in its frames, as the kernel would choose them."""

import socket
from dataclasses import dataclass
from ipaddress import ip_address

from native.base.errors import BadInput, RunFailed
from native.base.interfaces import find_interface, netlink
from testbed.nic.connections import Host

_LOCAL_ROUTE = 2  # RTN_LOCAL, in linux/rtnetlink.h


@dataclass(frozen=True)
class Path:
    interface: str
    local: Host
    remote: Host  # with the next hop's MAC


def address_of(interface: str, ipv6: bool) -> str:
    index = find_interface(interface).index
    with netlink() as ip:
        found = ip.get_addr(index=index, family=socket.AF_INET6 if ipv6 else socket.AF_INET)
        addresses = [entry.get("IFA_LOCAL") or entry.get("IFA_ADDRESS") for entry in found]
    for address in addresses:
        if not (ipv6 and ip_address(address).is_link_local):
            return str(address)
    kind, remedy = ("IPv6", "drop") if ipv6 else ("IPv4", "add")
    raise BadInput(f"{interface} has no {kind} address; give it one, or {remedy} --ipv6")


def path_between(local: str, remote: str, interface: str | None) -> Path:
    """The two must have just talked, so that the kernel knows the next hop's MAC."""
    with netlink() as ip:
        bound = {"oif": find_interface(interface).index} if interface else {}
        (route,) = ip.route("get", dst=remote, **bound)
        if route["type"] == _LOCAL_ROUTE:
            raise BadInput(
                f"{remote} is this machine; run the two ends on two machines or lab hosts, "
                "or give no address to simulate both ends"
            )
        (link,) = ip.get_links(route.get("RTA_OIF"))
        name, hop = link.get("IFLA_IFNAME"), route.get("RTA_GATEWAY") or remote
        neighbours = ip.neigh("dump", ifindex=link["index"], family=route["family"])
        macs = [entry.get("NDA_LLADDR") for entry in neighbours if entry.get("NDA_DST") == hop]
    if not any(macs) or not link.get("IFLA_ADDRESS"):
        raise RunFailed(f"{name} has no Ethernet address for {hop}; name another interface with -d")
    return Path(name, Host(local, link.get("IFLA_ADDRESS")), Host(remote, macs[0]))
