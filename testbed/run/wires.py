"""The wires that a cable becomes, once a host's agents stand in it.

one link:   endpoint ── agent ── leaf

two links:  endpoint ┬─ agent ─┬ bond ┬─ leaf
                     └─ agent ─┘      └─ leaf
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from hostagent.binding import FABRIC, HOST
from native.binding.node import Link
from testbed.nic.bond import LINKS
from testbed.topology.network import Cable, Topology, agent_name


class Wire(NamedTuple):
    a: str
    a_port: int
    b: str
    b_port: int
    link: Link
    back: Link | None = None  # from b to a, if that differs


def agent_of_link(host: str, link: int) -> str:
    """The key of `Fabric.agents`."""
    return f"{host}.{link}" if link else host


def bond_name(host: str) -> str:
    return f"{host}-bond"


@lru_cache
def _inner_link(rate: int) -> Link:
    """A link within a host."""
    return Link(rate, cut_through=True)


def wires_of(network: Topology, cable: Cable, link: Link) -> list[Wire]:
    """The wires of a cable. The first is the cable itself, and the others add no delay."""
    a, a_port, b, b_port, _ = cable
    if b not in network.switches:
        a, a_port, b, b_port = b, b_port, a, a_port
    if a in network.switches:
        return [Wire(a, a_port, b, b_port, link)]
    host, inner = network.host(a), _inner_link(link.rate)
    agent = agent_name(agent_of_link(a, a_port))
    if not host.bonded:
        return [Wire(agent, FABRIC, b, b_port, link), Wire(a, 0, agent, HOST, inner)]
    # Traffic from both links may be for the QPs of one agent, so its wire has both links' rate.
    inward = replace(inner, rate=link.rate + host.ports[1 - a_port].link.rate)
    return [
        Wire(bond_name(a), a_port, b, b_port, link),
        Wire(agent, FABRIC, bond_name(a), LINKS + a_port, inner, replace(inner, rate=0)),
        Wire(a, a_port, agent, HOST, replace(inner, down=link.down), inward),
    ]
