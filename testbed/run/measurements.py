"""Queues, pauses, imbalance and reordering: what a run did to the fabric, beside its flows."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from native.binding.node import NEVER
from testbed.run.fabric import Fabric
from testbed.run.gauges import agent_stats
from testbed.run.results import Rows
from testbed.topology.network import Topology

IMBALANCE_WINDOW = 100_000
Histogram = Mapping[int, int]


def uplinks(network: Topology) -> list[tuple[str, int, str]]:
    """Where paths part: each leaf's ports to other switches, as leaf, port and next switch."""
    return [
        (leaf, number, port.peer)
        for leaf in network.leaves
        for number, port in enumerate(network.switches[leaf])
        if port.peer in network.switches
    ]


def uplink_places(fabric: Fabric) -> Rows:
    """Where the `uplinks` are among `fabric.ports`."""
    return fabric.ports.places((leaf, port) for leaf, port, _ in uplinks(fabric.scenario.network))


def hosts_paused(fabric: Fabric, now: int) -> int:
    return sum(endpoint.paused_ns(now) for endpoint in fabric.endpoints.values())


class Imbalance:
    """For each leaf, its busiest uplink's utilisation less its idlest one's, over their mean.

    Both are summed over short windows, since a whole run's totals would hide collisions that
    come and go. So a window counts as much as it carried, and an idle one counts for nothing.
    """

    def __init__(self, fabric: Fabric) -> None:
        network = fabric.scenario.network
        listed = uplinks(network)
        counts = Counter(leaf for leaf, _, _ in listed)
        self._leaves, self._counts = list(counts), np.array(list(counts.values()), int)
        self._ports, self._places = fabric.ports, uplink_places(fabric)
        self._rates = np.array([network.switches[at][port].link.rate for at, port, _ in listed])
        self._sent = np.zeros(len(listed))
        self._spread, self._mean = np.zeros(len(counts)), np.zeros(len(counts))
        self._window = 0

    def sample(self, now: int) -> None:
        if now // IMBALANCE_WINDOW > self._window:
            self._window = now // IMBALANCE_WINDOW
            self._end_window()

    def collected(self) -> dict[str, Any]:
        """The imbalance of each leaf that sent data into the fabric, with the mean and maximum."""
        self._end_window()
        sums = zip(self._leaves, self._spread.tolist(), self._mean.tolist(), strict=True)
        leaves = {leaf: spread / mean for leaf, spread, mean in sums if mean}
        mean = sum(leaves.values()) / len(leaves) if leaves else None
        return {"mean": mean, "max": max(leaves.values(), default=None), "leaves": leaves}

    def _end_window(self) -> None:
        sent = self._ports.read()["data_bytes"][self._places].astype(int)
        busy, self._sent = (sent - self._sent) / self._rates, sent
        firsts = np.cumsum(self._counts) - self._counts
        self._spread += np.maximum.reduceat(busy, firsts) - np.minimum.reduceat(busy, firsts)
        self._mean += np.add.reduceat(busy, firsts) / self._counts


class Measurements:
    """Gathers the fabric's figures. Call `sample` after each slice of a run."""

    def __init__(self, fabric: Fabric, backlogged: bool) -> None:
        self._fabric, self._imbalance, self._now = fabric, Imbalance(fabric), 0
        workload = fabric.scenario.workload
        # After its duration a workload only drains, and idle time would flatter the slowest scheme.
        timed = backlogged or "duration" not in workload.unused_keys
        self._queues_until = workload.duration if timed else NEVER

    def sample(self, now: int) -> None:
        self._now = now
        self._imbalance.sample(now)
        if now >= self._queues_until:
            _ = self._queues  # caches the queues' histograms as they are now

    def headlines(self) -> dict[str, Any]:
        """The figures that go into the run's summary."""
        paused = int(self._fabric.ports.read(self._now)["paused_ns"].sum())
        held = agent_stats(self._fabric.agents.values())["held_bytes_max"]
        return {
            "queue_bytes": histogram_spread(sum(self._queues.values(), Counter())),
            "pfc_paused_us": (paused + hosts_paused(self._fabric, self._now)) / 1e3,
            "uplink_imbalance": self._imbalance.collected(),
            "reordered_packets": self._distances.total(),
            "reorder_distance": histogram_spread(self._distances),
            "peak_held_bytes": int(held.max()),
        }

    def histograms(self) -> dict[str, Any]:
        """The histograms that go into the run's traces."""
        queues = {side: columns(at, "floor_bytes", "time_ns") for side, at in self._queues.items()}
        return {"queues": queues, "reordering": columns(self._distances, "distance", "count")}

    @cached_property
    def _queues(self) -> dict[str, Counter[int]]:
        """How long queues had each length, over the ports that sent data, by what they face."""
        switches = self._fabric.scenario.network.switches
        times: dict[str, Counter[int]] = {"to_switches": Counter(), "to_hosts": Counter()}
        ports = self._fabric.ports
        for name, port in ports.where(ports.read()["data_packets"]):
            side = "to_switches" if switches[name][port].peer in switches else "to_hosts"
            times[side].update(self._fabric.switches[name].queue_histogram(port, self._now))
        return times

    @cached_property
    def _distances(self) -> Counter[int]:
        """How many packets arrived each distance out of order."""
        found: Counter[int] = Counter()
        for endpoint in self._fabric.endpoints.values():
            found.update(endpoint.reordering())
        return found


def columns(histogram: Histogram, values: str, weights: str) -> dict[str, list[int]]:
    floors = sorted(histogram)
    return {values: floors, weights: [histogram[floor] for floor in floors]}


def histogram_spread(histogram: Histogram) -> dict[str, float]:
    """The mean, percentiles by nearest rank, and maximum. An empty histogram gives zeros."""
    values, weights = np.array(sorted(histogram.items()) or [(0, 1)], float).T
    below = np.cumsum(weights)
    p50, p99 = values[np.searchsorted(below, np.array([50, 99]) * below[-1] / 100)].tolist()
    mean = float(np.average(values, weights=weights))
    return {"mean": mean, "p50": p50, "p99": p99, "max": float(values[-1])}
