"""The Linux bridge beside the agent, which carries all that the agent does not take."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pyroute2 import NetlinkError

from native.base.console import note, warn
from native.base.errors import BadInput
from native.base.interfaces import BOND_ADVICE, IFF_UP, netlink
from native.daemon.guardian import Guardian

# Marks a bridge as ours. One outlives an agent that is killed, to keep traffic flowing, and the
# next agent takes it over.
_ALIAS = "made by flowgap agent"


def check_bridgeable(names: Sequence[str]) -> None:
    """Refuses, before anything is changed, interfaces that are in use for something else."""
    with netlink() as ip:
        links = [_link(ip, ifname=name) for name in names]
        for name, link in zip(names, links, strict=True):
            if link.get_nested("IFLA_LINKINFO", "IFLA_INFO_SLAVE_KIND") in ("bond", "team"):
                raise BadInput(f"{name} is a member of a bond; {BOND_ADVICE}")
        masters = {link.get("IFLA_MASTER") for link in links}
        if masters == {None}:
            return
        if len(masters) > 1 or _kind(_link(ip, index=masters.pop())) != "bridge":
            raise BadInput(
                f"{' and '.join(names)} are not ports of one bridge; put both in the same, "
                "or neither in any"
            )


@contextmanager
def bridged(names: Sequence[str], bridge_forwards: bool, guardian: Guardian) -> Iterator[None]:
    """Uses the interfaces' bridge, or makes one that lasts until the context ends.

    `bridge_forwards` is false if the agent forwards every frame itself. No bridge is then made, and
    the two ports of an existing one are isolated, or each frame would be forwarded twice.
    """
    with ExitStack() as undo:
        with netlink() as ip:
            links = [_link(ip, ifname=name) for name in names]
            master = links[0].get("IFLA_MASTER")
            if master:
                _adopt_bridge(ip, _link(ip, index=master), links, bridge_forwards, undo)
            elif bridge_forwards:
                _make_bridge(ip, [link["index"] for link in links], undo)
            for name in names if master or bridge_forwards else ():
                _set_up_port(ip, _link(ip, ifname=name), bridge_forwards, guardian, undo)
        yield


def _set_up_port(
    ip: Any, link: Any, bridge_forwards: bool, guardian: Guardian, undo: ExitStack
) -> None:
    def change(**settings: int) -> None:
        before = {key: _port_setting(link, key) for key in settings}
        undo.enter_context(guardian.restoring("brport", link["index"], **before))
        ip.brport("set", index=link["index"], **settings)

    if _is_switch_port(link):
        # The hardware would forward to each address that the bridge has learned, past the agent.
        change(learning=0, unicast_flood=1)
        _forget_addresses(ip, link["index"])
    if not bridge_forwards:
        change(isolated=1)  # a bridge does not forward between two isolated ports


def _is_switch_port(link: Any) -> bool:
    """Whether it stands for a port of a hardware switch, as a BlueField's representors do."""
    return bool(link.get("IFLA_PHYS_SWITCH_ID"))


def _forget_addresses(ip: Any, port: int) -> None:
    """Flushes the MAC addresses that the bridge has learned on this port. Static entries stay."""
    ip.brport("set", index=port, flush=True)


def _make_bridge(ip: Any, ports: Sequence[int], undo: ExitStack) -> None:
    name = f"flowgap{ports[0]}"[:15]
    ip.link("add", kind="bridge", ifname=name, br_mcast_snooping=0)
    index = _link(ip, ifname=name)["index"]
    undo.callback(_remove_bridge, index)
    with suppress(OSError):  # so that the bridge sends nothing of its own
        Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")
    for port in ports:
        ip.link("set", index=port, master=index)
    ip.link("set", index=index, ifalias=_ALIAS, state="up")
    note(
        f"made the bridge {name}, and will remove it when the agent stops. "
        "To keep traffic flowing after that, put the interfaces in a bridge of your own"
    )


def _adopt_bridge(
    ip: Any, bridge: Any, links: Sequence[Any], bridge_forwards: bool, undo: ExitStack
) -> None:
    name, ports = bridge.get("IFLA_IFNAME"), [link["index"] for link in links]
    if bridge.get("IFLA_IFALIAS") == _ALIAS:
        undo.callback(_remove_bridge, bridge["index"])
    if all(_port_setting(link, "isolated") for link in links):
        note(f"the bridge {name} isolated the two interfaces from each other; joined them again")
        for port in ports:
            ip.brport("set", index=port, isolated=0)
    if not bridge_forwards:
        return
    if not bridge["flags"] & IFF_UP:
        warn(f"the bridge {name} is down, so only RoCEv2 will pass; bring it up")
    if len(list(ip.get_links(master=bridge["index"]))) > len(ports):
        warn(f"the bridge {name} has other ports, which RoCEv2 from these two will not reach")


def _remove_bridge(index: int) -> None:
    with netlink() as ip, suppress(NetlinkError):
        ip.link("del", index=index)


def _link(ip: Any, **which: object) -> Any:
    return ip.link("get", **which)[0]


def _kind(link: Any) -> Any:
    return link.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND")


def _port_setting(link: Any, name: str) -> Any:
    return link.get_nested("IFLA_LINKINFO", "IFLA_INFO_SLAVE_DATA", f"IFLA_BRPORT_{name.upper()}")
