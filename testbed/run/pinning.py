"""The policy `pin`: each host chooses its QPs' source ports, as `flowgap pin` does on a real one.

All QPs connect at time zero. A link that fails or returns later changes the switches' hash, and the
QPs go wherever their ports then lead.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from native.binding.arrays import struct_dtype
from native.binding.extension import CData, address_bytes, ffi, lib
from native.binding.packet import Pool
from softswitch.config import make_switch
from testbed.nic.connections import Connections
from testbed.nic.tasks import Rows
from testbed.scenario.scenario import Scenario
from testbed.topology.network import Port

End = tuple[str, int]  # a switch or host, and one of its ports

_QP = struct_dtype("fg_pinned_qp")
_ADDRESS_BYTES = 16


def pin(scenario: Scenario, connections: Connections) -> None:
    """Changes the source ports of the QPs of the hosts that pin, if any do."""
    if not scenario.pins:
        return
    pinning = np.array([host.name in scenario.agent_hosts for host in scenario.network.hosts])
    hosts, peers, ports = connections.ends()
    own = pinning[hosts]
    qps = _qps(hosts[own], peers[own], ports[own])
    _Traceroute(scenario, connections.addresses).pin(qps)
    ports[own] = qps["source_port"]
    connections.set_source_ports(ports)


def path_counts(scenario: Scenario) -> set[int]:
    """Over how many paths the workload's hosts would deal, for each pair that has a choice."""
    flows = scenario.flows()
    qps = _qps(flows["src"], flows["dst"], np.zeros(len(flows)))
    addresses = [host.ipv4 for host in scenario.network.hosts]
    return _Traceroute(scenario, addresses).pin(qps) - {0, 1}


def _qps(hosts: Rows, peers: Rows, ports: Rows) -> Rows:
    """From QPs that are listed in the order in which they connect."""
    qps = np.zeros(len(hosts), _QP)
    qps["host"], qps["peer"], qps["source_port"] = hosts, peers, ports
    pairs = hosts.astype(np.int64) << 32 | peers
    order = np.argsort(pairs, kind="stable")
    qps["dealt"][order] = np.arange(len(qps)) - pairs[order].searchsorted(pairs[order])
    return qps


class _Traceroute:
    """The network at time zero, with switches of its own that hash as the run's do."""

    def __init__(self, scenario: Scenario, addresses: Sequence[str]) -> None:
        network = self._network = scenario.network
        self._seed, self._down = scenario.seed, _down_at_first(scenario)
        self._numbers = {name: number for number, name in enumerate(network.switches)}
        config, pool = scenario.switch.model_copy(update={"max_flows": 1}), Pool(1)
        self._switches = {
            name: make_switch(config, pool, routes, scenario.seed)
            for name, routes in network.routing().routes(self._down).items()
        }
        self._arrays: list[CData] = []
        switches = [
            {"node": self._switches[name].c_switch, "links": self._links(name, ports)}
            for name, ports in network.switches.items()
        ]
        hosts, places = [], []
        for host, address in zip(network.hosts, addresses, strict=True):
            up = [at for at in host.ports if (at.peer, at.peer_port) not in self._down]
            links = self._links(host.name, up or host.ports)
            packed = {"bytes": address_bytes(address)}
            hosts.append({"address": packed, "link_count": len(links), "links": links})
            places.append(" ".join(at.peer for at in up))
        # Hosts on the same leaves have the same paths, so those are found once for them all.
        self._place = np.unique(places, return_inverse=True)[1]
        avoided = [[self._answers(*hop)] for hop in self._avoided(scenario)]
        self._c = {
            "switches": self._array("fg_traced_switch", switches),
            "hosts": self._array("fg_traced_host", hosts),
            "avoided": self._array("fg_deal_address", avoided),
            "avoided_count": len(avoided),
        }

    def pin(self, qps: Rows) -> set[int]:
        """Changes their source ports. Returns the numbers of paths that they were dealt over."""
        places = self._place[qps["host"]] * len(self._place) + self._place[qps["peer"]]
        order = np.argsort(places, kind="stable")
        grouped = qps[order].astype(_QP)
        _, firsts, sizes = np.unique(places[order], return_index=True, return_counts=True)
        start = ffi.cast("fg_pinned_qp *", grouped.ctypes.data)
        counts = {
            lib.fg_pin_qps([self._c], start + first, size)
            for first, size in zip(firsts.tolist(), sizes.tolist(), strict=True)
        }
        if -1 in counts:
            raise MemoryError
        qps[order] = grouped
        return counts

    def _array(self, kind: str, entries: Sequence[Any]) -> CData:
        """A C array that lasts as long as this object does."""
        self._arrays.append(ffi.new(f"{kind}[]", entries))
        return self._arrays[-1]

    def _links(self, node: str, ports: Sequence[Port]) -> CData:
        links = [(self._numbers.get(at.peer, -1), [self._answers(node, at)]) for at in ports]
        return self._array("fg_traced_link", links)

    def _answers(self, node: str, port: Port) -> bytes:
        """The address from which the far end of a node's port answers.

        A switch has one for each link to another switch, and one gateway for all its hosts. The
        seed draws them, so that no result rests on a lucky numbering of the links.
        """
        interface = port.peer_port if node in self._numbers else "gateway"
        return random.Random(f"{self._seed} {port.peer} {interface}").randbytes(_ADDRESS_BYTES)

    def _avoided(self, scenario: Scenario) -> set[tuple[str, Port]]:
        """The port at each end of each avoided cable, with its node."""
        cables = scenario.agent.avoided(scenario.described_network) & {*self._network.cables}
        hosts = {host.name: host.ports for host in self._network.hosts}
        ports = self._network.switches | hosts
        return {(node, ports[node][port]) for cable in cables for node, port in cable.ends}


def _down_at_first(scenario: Scenario) -> set[End]:
    """The ends of the links that have failed when the QPs connect."""
    down = {
        cable: event.down
        for event in scenario.events_in_force
        if event.link and not event.at and event.down is not None
        for cable in scenario.network.between(*event.link)
    }
    return {end for cable, is_down in down.items() if is_down for end in cable.ends}
