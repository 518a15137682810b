"""A scenario's flows as connections between endpoints, and what became of them."""

import numpy as np
from numpy.typing import NDArray

from native.binding.connections import ENDLESS, MAX_DEPTH, Connections, Host
from native.binding.endpoint import RESULT
from native.binding.node import NEVER
from testbed.run.fabric import Fabric
from testbed.run.ideal import bytes_in_series, last_message_bytes
from testbed.run.results import FLOW_ROW, Rows
from testbed.scenario.scenario import Scenario
from testbed.workload.flows import BACKLOGGED, NOTHING

# Posted ahead on a QP: enough to fill a long path, and little to drain when a backlog stops.
_AHEAD_BYTES = 2**20
_TIMED_FLOWS, _TIMED_MESSAGES = 2**12, 2**20


class Traffic:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.flows = flows = scenario.flows()
        self.backlogged = flows["messages"] == BACKLOGGED
        urgent = flows["latency_sensitive"]
        self._timed = urgent & (np.cumsum(urgent) <= _TIMED_FLOWS)
        count = np.where(self.backlogged, ENDLESS, flows["messages"])
        self.connections = Connections(
            [Host(host.ipv4, host.mac) for host in scenario.network.hosts],
            flows["src"],
            flows["dst"],
            scenario.seed,
            **scenario.endpoint.set_up,
            size=flows["size"],
            operation=flows["operation"],
            turns=flows["turns"],
            count=count,
            depth=np.clip(_AHEAD_BYTES // flows["size"], 2, MAX_DEPTH),
            start=flows["start"],
            stop=np.where(self.backlogged, scenario.workload.duration, NEVER),
            interval=flows["interval"],
            group=flows["group"],
            weight=flows["weight"],
            priority=urgent,
            trigger=flows["after"],
            lead=flows["after"] != NOTHING,
            log=self._timed * np.minimum(count, _TIMED_MESSAGES // max(self._timed.sum(), 1)),
        )

    @property
    def last_posting(self) -> int:
        """From then on, no message waits for the clock."""
        flows = self.flows
        paced = flows["start"] + (flows["messages"] - 1.0) * flows["interval"]
        return int(np.where(self.backlogged, self.scenario.workload.duration, paced).max())

    def outcomes(self, fabric: Fabric) -> Rows:
        """A row of the endpoints' RESULT for each flow."""
        outcomes = np.zeros(len(self.flows), RESULT)
        for endpoint in fabric.endpoints.values():
            outcomes[endpoint.flows] = endpoint.results()
        return outcomes

    def rows(self, fabric: Fabric, outcomes: Rows) -> Rows:
        flows = self.flows
        rows = np.zeros(len(flows), FLOW_ROW)
        for name in "src", "dst", "group":
            rows[name] = flows[name]
        for name in "failed", "naks", "timeouts", "cnps", "retransmitted_bytes":
            rows[name] = outcomes[name]
        messages = np.where(self.backlogged, outcomes["messages"].astype(int), flows["messages"])
        completed = (outcomes["finish"] >= 0) & ~outcomes["failed"]
        rows["qp"] = self.connections.dst_qp
        rows["start_ns"] = flows["start"]
        rows["size_bytes"] = flows["size"] * messages
        rows["acked_bytes"] = outcomes["bytes"]
        rows["fct_ns"] = np.where(completed, outcomes["finish"] - flows["start"], -1)
        rows["ideal_ns"] = np.rint(np.minimum(self._ideal_times(fabric, messages), NEVER // 2))
        return rows

    def latencies(self, fabric: Fabric, group: int) -> NDArray[np.int64]:
        """From posting to completion, of a group's latency-sensitive messages."""
        endpoints = list(fabric.endpoints.values())
        found = [np.zeros(0, np.int64)]
        for flow in np.flatnonzero(self._timed & (self.flows["group"] == group)):
            posted, completed = endpoints[self.flows["src"][flow]].message_times(int(flow))
            found.append((completed - posted)[completed >= 0])
        return np.concatenate(found)

    def _ideal_times(self, fabric: Fabric, messages: Rows) -> NDArray[np.float64]:
        flows, paths = self.flows, fabric.idle_paths
        mtu = self.scenario.endpoint.mtu
        last_posted = np.maximum(messages - 1.0, 0) * flows["interval"]
        ideal: NDArray[np.float64] = np.maximum(
            paths.times(flows, bytes_in_series(flows, messages, mtu)),
            last_posted + paths.times(flows, last_message_bytes(flows, messages, mtu)),
        )
        return ideal
