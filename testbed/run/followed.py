"""The flows that a run follows one by one: which they are, their rates and their timelines.

Which flows are slowest is known only at the end, so many are followed and a few are kept.
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from hostagent.binding import Cut
from native.base.errors import BadInput
from testbed.run.fabric import Fabric
from testbed.run.results import Rows
from testbed.run.traffic import Traffic

MAX_FLOWS = 16
_DEFAULT_KEPT = 4  # in a run with over MAX_FLOWS flows, as more would clutter a plot
_MAX_CANDIDATES = 2048
_MAX_WATCHED = 16  # of one host, since its leaf compares each of its packets with them all
MAX_CUTS = 512
TIMELINES = 4


def _candidates(traffic: Traffic) -> tuple[Rows, int]:
    """The flows to follow, and how many of them are asked for.

    First come the largest flows of different hosts, and among them those that leave their leaf.
    """
    flows, scenario = traffic.flows, traffic.scenario
    leaf = np.unique([at.leaf for at in scenario.network.hosts], return_inverse=True)[1]
    sizes = np.where(traffic.backlogged, np.inf, flows["size"] * flows["messages"])
    ranked = np.lexsort([leaf[flows["src"]] == leaf[flows["dst"]], -sizes])
    if scenario.trace:
        ranked = ranked[np.any([_named(traffic, at) for at in scenario.trace], axis=0)[ranked]]
    later = np.ones(len(ranked), bool)
    later[np.unique(flows["src"][ranked], return_index=True)[1]] = False
    asked = len(ranked) if scenario.trace or len(ranked) <= MAX_FLOWS else _DEFAULT_KEPT
    return ranked[np.argsort(later, kind="stable")][:_MAX_CANDIDATES], asked


def _named(traffic: Traffic, name: int | str) -> Rows:
    flows, scenario = traffic.flows, traffic.scenario
    groups = [group.name for group in scenario.workload.all_groups]
    if isinstance(name, int):
        found: Rows = np.arange(len(flows)) == name
    elif name in groups:
        found = flows["group"] == groups.index(name)
    else:
        ends = zip(("src", "dst"), scenario.traced_ends(name), strict=False)
        found = np.all([flows[end] == host.index for end, host in ends], axis=0)
    if not found.any():
        raise BadInput(
            f"trace: {name!r} names none of the {len(flows):,} flows; `flowgap run --csv FILE` "
            "lists them, and they are numbered from 0"
        )
    return found


class Followed:
    def __init__(self, traffic: Traffic, fabric: Fabric) -> None:
        self._traffic, self._fabric = traffic, fabric
        self._hosts = traffic.scenario.network.hosts
        candidates, self.asked = _candidates(traffic)
        by_host = defaultdict(list)
        for flow in candidates.tolist():
            by_host[self._hosts[traffic.flows["src"][flow]]].append(flow)
        self._flows = [flow for own in by_host.values() for flow in own]
        self._numbers = np.array(self._flows)
        self._cuts: dict[int, list[Cut]] = {}  # of each watched flow
        self._watched = []  # each host's agents, with its watched flows by QP and destination
        for host, own in by_host.items():
            watched = {self._destination(flow): flow for flow in own[:_MAX_WATCHED]}
            for (dst, qp), flow in watched.items():
                self._cuts[flow] = []
                for port in host.ports:
                    fabric.switches[port.peer].watch(port.peer_port, dst, qp)
            self._watched.append((fabric.agents_of(host), {qp for _, qp in watched}, watched))
        self._times: list[int] = []
        self._acked: list[Rows] = []

    def sample(self, now: int) -> None:
        self._times.append(now)
        self._acked.append(self._traffic.connections.results(self._numbers)["bytes"].copy())
        for agents, qps, watched in self._watched:
            for cut in (cut for agent in agents for cut in agent.take_cuts(qps)):
                flow = watched.get((cut.dst, cut.qp))
                if flow is not None and len(self._cuts[flow]) < MAX_CUTS:
                    self._cuts[flow].append(cut)

    def slowest(self, rows: Rows, named: Sequence[int]) -> list[int]:
        """The flows to keep: those that findings have `named`, then those that lost most time."""
        own = rows[self._flows]
        took = np.where(own["fct_ns"] >= 0, own["fct_ns"], self._times[-1] - own["start_ns"])
        lost = took - own["ideal_ns"] * (own["acked_bytes"] / np.maximum(own["size_bytes"], 1))
        ranked = [self._flows[at] for at in np.argsort(-lost, kind="stable").tolist()]
        first = [flow for flow in named if flow in self._flows]
        return list(dict.fromkeys([*first, *ranked]))[: min(self.asked, MAX_FLOWS)]

    def progress(self, flow: int, row: np.void) -> tuple[Rows, Rows]:
        """Times from the flow's start to its end, and the bytes that were acknowledged by each."""
        start, times = int(row["start_ns"]), np.array(self._times)
        end = start + max(int(row["fct_ns"]), 1) if row["fct_ns"] >= 0 else times[-1]
        if end <= start:
            return np.array([start]), np.array([0])
        column, during = self._flows.index(flow), (start < times) & (times < end)
        acked = np.array([at[column] for at in self._acked], np.int64)
        return np.r_[start, times[during], end], np.r_[0, acked[during], row["acked_bytes"]]

    def names(self, flow: int) -> dict[str, Any]:
        src, dst = (self._hosts[self._traffic.flows[end][flow]].name for end in ("src", "dst"))
        return {"flow": flow, "src": src, "dst": dst, "qp": self._destination(flow)[1]}

    def timelines(self, kept: Sequence[int]) -> list[dict[str, Any]]:
        return [
            self._timeline(flow) for flow in [at for at in kept if at in self._cuts][:TIMELINES]
        ]

    def _timeline(self, flow: int) -> dict[str, Any]:
        ports = self._fabric.scenario.network.switches
        bursts = [
            {
                "start_ns": at.start,
                "end_ns": at.end,
                "via": ports[leaf][at.port].peer,
                "packets": at.packets,
            }
            for leaf in self._hosts[self._traffic.flows["src"][flow]].leaves
            for at in self._fabric.switches[leaf].bursts(*self._destination(flow))
        ]
        bursts.sort(key=itemgetter("start_ns"))
        cuts = [{"time_ns": at.time, "gap_ns": at.gap, "psn": at.psn} for at in self._cuts[flow]]
        return self.names(flow) | {"bursts": bursts, "cuts": cuts}

    def _destination(self, flow: int) -> tuple[str, int]:
        traffic = self._traffic
        return self._hosts[traffic.flows["dst"][flow]].ipv4, int(traffic.connections.dst_qp[flow])
