"""The Linux bridge beside the agent, which carries all that the agent does not take."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pyroute2 import NetlinkError

from native.base.console import note, warn
from native.base.errors import BadInput
from native.base.interfaces import netlink

# Marks a bridge as ours, so that the next agent can remove one left by an agent that was killed.
_ALIAS = "made by flowgap agent"


def check_bridgeable(names: Sequence[str]) -> None:
    """Refuses, before anything is changed, interfaces that are in use for something else."""
    with netlink() as ip:
        links = [_link(ip, ifname=name) for name in names]
        masters = {link.get("IFLA_MASTER") for link in links}
        if masters == {None}:
            return
        if len(masters) > 1 or _kind(_link(ip, index=masters.pop())) != "bridge":
            raise BadInput(
                f"{' and '.join(names)} are not ports of one bridge; put both in the same, "
                "or neither in any"
            )


@contextmanager
def bridged(names: Sequence[str], carries_traffic: bool) -> Iterator[None]:
    """Uses the interfaces' bridge, or makes one for the time being.

    Without `carries_traffic` the agent forwards every frame itself, so a bridge must not.
    """
    with ExitStack() as undo:
        with netlink() as ip:
            links = [_link(ip, ifname=name) for name in names]
            ports = [link["index"] for link in links]
            if master := links[0].get("IFLA_MASTER"):
                _use(ip, _link(ip, index=master), links, carries_traffic, undo)
            elif carries_traffic:
                _make(ip, ports, undo)
        yield


def _make(ip: Any, ports: Sequence[int], undo: ExitStack) -> None:
    name = f"flowgap{ports[0]}"[:15]
    ip.link("add", kind="bridge", ifname=name, br_mcast_snooping=0)
    index = _link(ip, ifname=name)["index"]
    undo.callback(_remove, index)
    with suppress(OSError):  # so that the bridge sends nothing of its own
        Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")
    for port in ports:
        ip.link("set", index=port, master=index)
    ip.link("set", index=index, ifalias=_ALIAS, state="up")
    note(
        f"made the bridge {name}, which goes when the agent stops; "
        "bridge the interfaces yourself to keep traffic flowing after that"
    )


def _use(
    ip: Any, bridge: Any, links: Sequence[Any], carries_traffic: bool, undo: ExitStack
) -> None:
    name, ports = bridge.get("IFLA_IFNAME"), [link["index"] for link in links]
    if bridge.get("IFLA_IFALIAS") == _ALIAS:
        undo.callback(_remove, bridge["index"])
    if not carries_traffic:
        undo.callback(_isolate, ports, False)
        _isolate(ports, True)
        return
    if all(_port_setting(link, "IFLA_BRPORT_ISOLATED") for link in links):
        note(
            f"{name} kept the two interfaces apart, as a killed Scapy agent leaves it; joined them"
        )
        _isolate(ports, False)
    if not bridge["flags"] & 1:
        warn(f"the bridge {name} is down, so only RoCEv2 will pass; bring it up")
    if len(list(ip.get_links(master=bridge["index"]))) > len(ports):
        warn(f"the bridge {name} has other ports, which RoCEv2 from these two will not reach")


def _isolate(ports: Sequence[int], isolated: bool) -> None:
    """A bridge does not forward between two isolated ports."""
    with netlink() as ip:
        for port in ports:
            if list(ip.link("dump", index=port)):  # it may be gone by the end
                ip.brport("set", index=port, isolated=int(isolated))


def _remove(index: int) -> None:
    with netlink() as ip, suppress(NetlinkError):
        ip.link("del", index=index)


def _link(ip: Any, **which: object) -> Any:
    return ip.link("get", **which)[0]


def _kind(link: Any) -> Any:
    return link.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND")


def _port_setting(link: Any, name: str) -> Any:
    return link.get_nested("IFLA_LINKINFO", "IFLA_INFO_SLAVE_DATA", name)
