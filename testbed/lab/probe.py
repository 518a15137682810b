"""Finds out what works here by trying it, in namespaces that are gone again at once.

A `_lack` function returns None if the thing works, and otherwise the reason why not.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from hostagent.binding import HOST
from hostagent.config import AgentConfig, make_agent
from native.base.console import warn
from native.base.errors import FlowgapError, RunFailed
from native.binding.loop import Loop
from native.binding.packet import Pool
from native.daemon.ports import open_ports
from testbed.lab.layout import SMALL_MTU, TAG_ROOM
from testbed.lab.namespace import Namespace
from testbed.lab.wiring import End, make_pairs

VETH, PEER = "veth", "peer"

_HEADER = bytes.fromhex("020000000001 020000000002 88b5")  # IEEE 802's EtherType for experiments
_RECEIVE_TIMEOUT_MS = 2000


def namespaces_lack() -> str | None:
    if os.geteuid() != 0:
        return "labs need root; run this with sudo"
    try:
        with Namespace.create():
            return None
    except OSError as error:
        return (
            f"network namespaces are not allowed here ({error.strerror}); "
            "in a container, start it with --privileged"
        )


def require_namespaces() -> None:
    if lack := namespaces_lack():
        raise RunFailed(f"{lack}. Without --live, `flowgap run` and `flowgap perf` need no lab")


@contextmanager
def inside_veth_pair(mtu: int = SMALL_MTU) -> Iterator[None]:
    """Moves this thread to a namespace that has only the interfaces VETH and PEER."""
    with Namespace.create() as namespace:
        make_pairs({"": namespace}, [(End("", VETH), End("", PEER), mtu + TAG_ROOM)])
        with namespace.entered():
            yield


def port_lack(kind: str, mtu: int) -> str | None:
    """Sends the longest frame, since a port that opens may still lose those."""
    agent = make_agent(AgentConfig(max_flows=1), Pool(16))
    try:
        with (
            inside_veth_pair(mtu),
            open_ports([VETH], kind, frames=64)[0] as port,
            socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender,
        ):
            loop = Loop([agent])
            loop.attach(agent, HOST, port)
            sender.sendto(_HEADER + bytes(mtu), (PEER, 0))
            for _ in range(_RECEIVE_TIMEOUT_MS):
                loop.run(wall=10**6)
                if agent.counters().received:
                    return None
    except (FlowgapError, OSError) as error:
        return str(error).removesuffix("; or try --port scapy")
    return f"the {kind} port lost a frame of {mtu} bytes"


def choose_port(wanted: str, mtu: int) -> tuple[str, int]:
    """The kind of port for a whole lab, and the hosts' MTU, which may be less than asked for."""
    if wanted not in ("auto", "af_xdp") or not (lack := port_lack("af_xdp", mtu)):
        return "af_xdp" if wanted == "auto" else wanted, mtu
    if mtu > SMALL_MTU and not port_lack("af_xdp", SMALL_MTU):
        warn(f"{lack}; the hosts' MTU is {SMALL_MTU}, unless you choose --port scapy")
        return "af_xdp", SMALL_MTU
    if wanted == "af_xdp":
        raise RunFailed(f"{lack}; or try --port scapy")
    warn(f"{lack}; falling back to the Scapy port, which is far slower")
    return "scapy", mtu
