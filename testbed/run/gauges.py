"""Reads the counters of many nodes at once into numpy arrays, far faster than their `stats` do."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

import numpy as np

from hostagent.binding import Agent
from native.binding.arrays import copy_structs, struct_dtype
from native.binding.extension import ffi, lib
from native.binding.node import Node
from softswitch.binding import Switch
from testbed.run.results import Rows


class PortGauges:
    """All the ports of these switches, in order."""

    def __init__(self, switches: Mapping[str, Switch]) -> None:
        self._switches = switches  # which keeps them alive
        self._pointers = ffi.new("fg_switch *[]", [at.c_switch for at in switches.values()])
        *firsts, self._count = accumulate((at.port_count for at in switches.values()), initial=0)
        self._first, self._firsts = dict(zip(switches, firsts, strict=True)), np.array(firsts)

    def places(self, ports: Iterable[tuple[str, int]]) -> Rows:
        """Where these switches' ports are among all."""
        return np.array([self._first[name] + port for name, port in ports], int)

    def where(self, chosen: Rows) -> list[tuple[str, int]]:
        """The switch and the number of each port for which `chosen` is not zero."""
        names, places = list(self._first), np.flatnonzero(chosen)
        switches = self._firsts.searchsorted(places, "right") - 1
        ports = (places - self._firsts[switches]).tolist()
        return [(names[at], port) for at, port in zip(switches.tolist(), ports, strict=True)]

    def read(self, now: int = 0) -> Rows:
        """Each port's fg_switch_port_stats."""
        stats = np.zeros(self._count, struct_dtype("fg_switch_port_stats"))
        filled = ffi.from_buffer("fg_switch_port_stats[]", stats)
        lib.fg_switch_read_ports(self._pointers, len(self._pointers), now, filled)
        return stats


def link_ports(nodes: Iterable[Node]) -> Rows:
    """The fg_port of every port of each node in turn."""
    return copy_structs("fg_port", (node.c.ports[0 : node.port_count] for node in nodes))


def node_counters(nodes: Iterable[Node]) -> Rows:
    return copy_structs("fg_counters", (ffi.addressof(node.c.counters) for node in nodes))


def agent_stats(agents: Iterable[Agent]) -> Rows:
    return copy_structs("fg_agent_stats", (lib.fg_agent_get_stats(agent.c) for agent in agents))
