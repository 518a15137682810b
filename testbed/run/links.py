"""What each link carried in a run, and samples of whose traffic it was.

A *link* is one direction of a cable. Cable i has the links 2i and 2i + 1, so `link ^ 1` is the
way back.
"""

from functools import cached_property
from typing import Any

import numpy as np

from native.binding.arrays import struct_dtype
from softswitch.binding import BY_BYTES, BY_WAITING
from testbed.run.fabric import Fabric
from testbed.run.measurements import histogram_spread
from testbed.run.results import Rows
from testbed.run.traffic import Traffic

MAX_LISTED = 16
NO_LINK = -1
_SLOW_SHARE = 0.9  # of the usual rate
_RAW_SAMPLE = struct_dtype("fg_sample")
_SAMPLE = np.dtype(
    [
        ("link", np.int32),
        ("came_by", np.int32),  # the link before
        ("flow", np.int32),
        ("to_host", np.int32),
        ("time", np.int64),
        ("weight", np.float64),  # what the sample stands for: see enum fg_weighing
    ]
)


class Links:
    """Each array has an entry for each link. The run lasted from `start` to `end`."""

    def __init__(self, fabric: Fabric, traffic: Traffic, start: int, end: int) -> None:
        self._fabric, self._traffic, self._end = fabric, traffic, end
        self.network = network = fabric.scenario.network
        self.ports = [port for cable in network.cables for port in cable.ends]  # that send
        self._node_numbers = {name: number for number, name in enumerate(network.tiers)}
        self._node = np.array([self._node_numbers[name] for name, _ in self.ports])
        # The links in order of node and port, and where each node's begin. Hosts come first.
        self._by_port = np.argsort(self._node, kind="stable")
        self._first_port = np.r_[0, np.cumsum(np.bincount(self._node))]
        self.tier = np.array(list(network.tiers.values()))[self._node]  # of the sender
        self.next_tier = self.tier[np.arange(len(self.ports)) ^ 1]
        self._read_counters()
        self._read_rates(min(start, end - 1))

    def ends(self, link: int) -> list[str]:
        return [self.ports[link][0], self.ports[link ^ 1][0]]

    def name(self, link: int) -> str:
        """With the switches' ports, where the network names them. A host is named after its own."""
        ends = self.network.ends_of(self.network.cables[link // 2])
        return " → ".join(reversed(ends) if link % 2 else ends)

    @cached_property
    def of_hosts(self) -> Rows:
        """The first and the last link out of each host, which differ only in a bond."""
        bounds = self._first_port[: len(self.network.hosts) + 1]
        return self._by_port.take(np.column_stack([bounds[:-1], bounds[1:] - 1]))

    @cached_property
    def usual_rate(self) -> Rows:
        """What a link would run at if it were like most that join either end to the same tier."""
        keys = self._node * (self.tier.max() + 1) + self.next_tier
        order = np.lexsort([self._first_rate, keys])
        first, end = keys[order].searchsorted([keys, keys + 1])
        medians = self._first_rate[order[(first + end) // 2]]  # the higher, where there are two
        of_cables = medians.reshape(-1, 2).max(axis=1)
        return np.asarray(np.maximum(np.repeat(of_cables, 2), self._first_rate))

    @cached_property
    def slow(self) -> Rows:
        """A link that was shut down before it carried anything slows nothing."""
        shut = self.failed & (self.bytes == 0)
        return np.asarray((self.rate < _SLOW_SHARE * self.usual_rate) & ~shut)

    @cached_property
    def avoided(self) -> Rows:
        """The links that pinning kept all traffic off. A host that does not pin may use any."""
        scenario = self._fabric.scenario
        named = scenario.agent.avoided(scenario.described_network) if scenario.pins else set()
        avoided = np.repeat([cable in named for cable in self.network.cables], 2)
        return np.asarray(avoided & (self.bytes == 0))

    def queue_times(self, link: int) -> dict[int, int]:
        """For how long its queue had each length. A NIC keeps no queue of packets."""
        name, port = self.ports[link]
        switch = self._fabric.switches.get(name)
        return switch.queue_histogram(port, self._end) if switch else {}

    @cached_property
    def carried(self) -> Rows:
        """Samples of the data that came to all switches' ports, in order of link and time."""
        return self._samples(np.flatnonzero(self.tier * self.bytes).tolist(), BY_BYTES)

    @cached_property
    def waited(self) -> Rows:
        """Likewise, but a packet's chance is in proportion to the queue that it met."""
        return self._samples(np.flatnonzero(self.tier * self.bytes).tolist(), BY_WAITING)

    def busiest(self, named: list[int]) -> list[dict[str, Any]]:
        """The links for `summary.links`: the `named` ones and the busiest others, by load."""
        by_load = np.argsort(-self.load, kind="stable")[:MAX_LISTED]
        listed = list(dict.fromkeys([*named, *by_load[self.bytes[by_load] > 0].tolist()]))
        return [self._row(at) for at in sorted(listed[:MAX_LISTED], key=lambda at: -self.load[at])]

    def picture(self) -> dict[str, Any]:
        """The whole fabric with its loads, for the report."""
        senders, loads = self._node.tolist(), self.load.round(3).tolist()
        return {
            "nodes": {"name": list(self.network.tiers), "tier": list(self.network.tiers.values())},
            "cables": {
                "a": senders[::2],
                "b": senders[1::2],
                "load_from_a": loads[::2],
                "load_from_b": loads[1::2],
            },
        }

    def _row(self, link: int) -> dict[str, Any]:
        if self.tier[link]:
            flows = self._samples([link], BY_BYTES)["flow"]
        else:  # what a host sent is sampled where it leaves the leaf
            samples = self._samples(self._out_of(self.ends(link)[1]).tolist(), BY_BYTES)
            flows = samples["flow"][samples["came_by"] == link]
        return {
            "link": self.ends(link),
            "name": self.name(link),
            "rate_gbps": float(self.rate[link]) / 1e9,
            "load": float(self.load[link]),
            "bytes": int(self.bytes[link]),
            "queue_bytes": histogram_spread(self.queue_times(link)),
            "ecn_marks": int(self.marks[link]),
            "pfc_pauses": int(self.pauses[link]),
            "paused_us": float(self.paused_ns[link]) / 1e3,
            "drops": int(self.drops[link] + self.lost[link]),
            "flows": len(set(flows.tolist())),
        }

    def _read_counters(self) -> None:
        fabric, count = self._fabric, len(self.ports)
        counted = fabric.cable_counters()
        self.bytes = counted["bytes"].astype(int)
        self.lost = counted["lost"].astype(int)  # on the wire
        self.marks, self.drops, self.pauses, self.paused_ns = np.zeros((4, count), int)
        switched, read = self._by_port[self.tier[self._by_port] > 0], fabric.ports.read(self._end)
        self.marks[switched], self.drops[switched] = read["ecn_marks"], read["drops"]
        self.paused_ns[switched], self.pauses[switched ^ 1] = read["paused_ns"], read["pfc_pauses"]
        for link in np.flatnonzero(self.pauses * (self.tier == 0)).tolist():
            self.paused_ns[link] = fabric.endpoints[self.ports[link][0]].paused_ns(self._end)

    def _read_rates(self, start: int) -> None:
        """`rate` is the lowest that a link had, and `load` a share of what it could have sent."""
        self._first_rate = np.repeat([float(cable.link.rate) for cable in self.network.cables], 2)
        self.rate, latest = self._first_rate.copy(), self._first_rate.copy()
        self.failed = np.zeros(len(latest), bool)
        capacity = latest * (self._end - start)
        for time, cable, changed in self._fabric.link_changes:
            both = [self._out_of(name)[port] for name, port in cable.ends]
            capacity[both] += (changed.rate - latest[both]) * (self._end - max(time, start))
            latest[both], self.rate[both] = changed.rate, np.minimum(self.rate[both], changed.rate)
            self.failed[both] |= changed.down
        self.load = np.minimum(self.bytes * 8e9 / capacity, 1)

    def _samples(self, links: list[int], weighing: int) -> Rows:
        ports = [self.ports[link] for link in links]
        read = [self._fabric.switches[name].samples(port, weighing) for name, port in ports]
        counts = np.array([len(raw) // _RAW_SAMPLE.itemsize for raw, _ in read], int)
        raw = np.frombuffer(b"".join(raw for raw, _ in read), _RAW_SAMPLE)
        samples = np.zeros(len(raw), _SAMPLE)
        samples["link"], samples["time"] = np.repeat(links, counts), raw["time"]
        samples["weight"] = np.repeat([weight for _, weight in read], counts)
        samples["flow"] = self._traffic.flows_at(raw["host"], raw["qp"])
        samples["to_host"] = raw["host"]
        first_port = self._first_port[self._node[samples["link"]]]
        samples["came_by"] = self._by_port[first_port + raw["ingress"]] ^ 1
        return samples

    def _out_of(self, name: str) -> Rows:
        """A node's links, by port."""
        node = self._node_numbers[name]
        return self._by_port[self._first_port[node] : self._first_port[node + 1]]
