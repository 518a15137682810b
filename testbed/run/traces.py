"""What a report plots. Its size does not grow with the run.

gaps        `floor_ns` and `count`: a histogram of gaps as the hosts made them
load        `time_ns`, and for each leaf's uplinks the `bytes` of data sent by each time
timelines   for the largest flows, the first `bursts` as their leaf routed them, and their `cuts`
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from native.binding.agent import Cut
from testbed.run.fabric import Fabric
from testbed.run.summary import uplinks
from testbed.run.traffic import Traffic
from testbed.topology.network import Host

MAX_UPLINKS = 128
MAX_SAMPLES = 512
TIMELINES = 4
MAX_CUTS = 512


@dataclass
class _Timeline:
    flow: int
    src: Host
    dst: Host
    qp: int
    cuts: list[Cut] = field(default_factory=list)


class Traces:
    def __init__(self, traffic: Traffic, fabric: Fabric) -> None:
        self._traffic, self._fabric = traffic, fabric
        self._uplinks = uplinks(traffic.scenario.network)[:MAX_UPLINKS]
        self._times: list[int] = []
        self._loads: list[list[int]] = []
        self._timelines = [self._watch(flow) for flow in _largest_flows(traffic)]

    def sample(self, now: int) -> None:
        switches = self._fabric.switches
        self._times.append(now)
        self._loads.append(
            [switches[at].port_stats(port).data_bytes for at, port, _ in self._uplinks]
        )
        for timeline in self._timelines:
            if len(timeline.cuts) < MAX_CUTS:
                cuts = self._fabric.agents[timeline.src.name].take_cuts()
                flow = timeline.dst.ipv4, timeline.qp
                timeline.cuts += [cut for cut in cuts if (cut.dst, cut.qp) == flow]

    def collected(self) -> dict[str, Any]:
        gaps: Counter[int] = Counter()
        for agent in self._fabric.agents.values():
            gaps.update(agent.gap_histogram())
        floors = sorted(gaps)
        # Samples grow sparser as a run goes on. This keeps the first in each equal part of it.
        parts = np.array(self._times) // (self._times[-1] // MAX_SAMPLES + 1)
        kept = sorted({*np.unique(parts, return_index=True)[1].tolist(), len(parts) - 1})
        return {
            "gaps": {"floor_ns": floors, "count": [gaps[floor] for floor in floors]},
            "load": {
                "time_ns": [self._times[at] for at in kept],
                "uplinks": [
                    self._uplink(index) | {"bytes": [self._loads[at][index] for at in kept]}
                    for index in range(len(self._uplinks))
                ],
            },
            "timelines": [self._described(timeline) for timeline in self._timelines],
        }

    def _uplink(self, index: int) -> dict[str, Any]:
        leaf, port, via = self._uplinks[index]
        rate = self._traffic.scenario.network.switches[leaf][port].link.rate
        return {"leaf": leaf, "port": port, "via": via, "rate_bps": rate}

    def _watch(self, flow: int) -> _Timeline:
        hosts, row = self._traffic.scenario.network.hosts, self._traffic.flows[flow]
        src, dst = hosts[row["src"]], hosts[row["dst"]]
        qp = int(self._traffic.connections.dst_qp[flow])
        self._fabric.switches[src.leaf].watch(dst.ipv4, qp)
        return _Timeline(flow, src, dst, qp)

    def _described(self, timeline: _Timeline) -> dict[str, Any]:
        src, dst = timeline.src, timeline.dst
        ports = self._traffic.scenario.network.switches[src.leaf]
        bursts = [
            {
                "start_ns": at.start,
                "end_ns": at.end,
                "via": ports[at.port].peer,
                "packets": at.packets,
            }
            for at in self._fabric.switches[src.leaf].bursts(dst.ipv4, timeline.qp)
        ]
        cuts = [{"time_ns": at.time, "gap_ns": at.gap, "psn": at.psn} for at in timeline.cuts]
        names = {"flow": timeline.flow, "src": src.name, "dst": dst.name, "qp": timeline.qp}
        return names | {"bursts": bursts, "cuts": cuts[:MAX_CUTS]}


def _largest_flows(traffic: Traffic) -> list[int]:
    """Each from another host, and first those that leave their leaf."""
    flows = traffic.flows
    leaf = np.unique([at.leaf for at in traffic.scenario.network.hosts], return_inverse=True)[1]
    sizes = np.where(traffic.backlogged, np.inf, flows["size"] * flows["messages"])
    ranked = np.lexsort([-sizes, leaf[flows["src"]] == leaf[flows["dst"]]])
    firsts = np.unique(flows["src"][ranked], return_index=True)[1]
    return [int(flow) for flow in ranked[np.sort(firsts)[:TIMELINES]]]
