"""A scenario's flows as connections between endpoints, and what became of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from native.binding.node import NEVER
from testbed.nic.connections import ENDLESS, MAX_DEPTH, READ, Connections, Host, count_of
from testbed.nic.tasks import NOTHING
from testbed.run.fabric import Fabric
from testbed.run.ideal import bytes_in_series, last_message_bytes
from testbed.run.results import FLOW_ROW, Rows
from testbed.scenario.scenario import Scenario
from testbed.workload.flows import BACKLOGGED

# Posted ahead on a QP: enough to fill a long path, and little to drain when a backlog stops.
_AHEAD_BYTES = 2**20
_TIMED_FLOWS, _TIMED_MESSAGES = 2**12, 2**20
_RECOVERY_COUNTS = "naks", "timeouts", "cnps", "retransmitted_bytes"


class Traffic:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        # Only a little of the schedule is kept, because a large job's fills much memory.
        schedule = scenario.schedule()
        flows, self.flows, self.job_flows = schedule.all_flows, schedule.flows, schedule.job_flows
        self._jobs, self._training = schedule.jobs, schedule.training
        self._served = flows["serves"][len(self.flows) :].copy()  # by each notice
        if len(self._served):
            self.flows = self.flows.copy()
        self.backlogged = self.flows["messages"] == BACKLOGGED
        endless = flows["messages"] == BACKLOGGED
        urgent = flows["latency_sensitive"]
        self._timed = urgent & (np.cumsum(urgent) <= _TIMED_FLOWS)
        count = np.where(endless, ENDLESS, flows["messages"])
        self.connections = Connections(
            [Host(host.ipv4, host.mac) for host in scenario.network.hosts],
            flows["src"],
            flows["dst"],
            scenario.seed,
            **scenario.endpoint.connection_options,
            tasks=schedule.tasks,
            against=np.where(flows["goes_back"], flows["serves"], NOTHING),
            size=flows["size"],
            operation=flows["operation"],
            turns=flows["turns"],
            count=count,
            depth=np.maximum(np.clip(_AHEAD_BYTES // flows["size"], 2, MAX_DEPTH), flows["depth"]),
            start=flows["start"],
            stop=np.where(endless, scenario.workload.duration, NEVER),
            interval=flows["interval"],
            group=flows["group"],
            weight=flows["weight"],
            priority=urgent,
            trigger=flows["after"],
            lead=flows["after"] != NOTHING,
            log=self._timed * np.minimum(count, _TIMED_MESSAGES // max(self._timed.sum(), 1)),
        )

    @property
    def stream_count(self) -> int:
        """The flows and their notices."""
        return len(self.flows) + len(self._served)

    @property
    def senders(self) -> Rows:
        """The host that sends each flow's data: its requester, unless it only READs."""
        flows = self.flows
        reads = count_of(READ, flows["operation"], flows["turns"], flows["turns"])
        return np.where(reads == flows["turns"], flows["dst"], flows["src"])

    @property
    def last_posting(self) -> int:
        """The time of the last message that is posted by the clock, rather than by a dependency."""
        flows = self.flows
        paced = flows["start"] + (flows["messages"] - 1.0) * flows["interval"]
        return int(np.where(self.backlogged, self.scenario.workload.duration, paced).max())

    @property
    def longest_silence(self) -> int:
        """For how long a host can be busy with no message under way."""
        return self.connections.tasks.longest_duration * self.scenario.network.servers.gpus

    def flows_at(self, hosts: Rows, qps: Rows) -> Rows:
        """The flow of each of these hosts' QPs. A notice counts for the flow that it serves."""
        flows = self.connections.flows_at(hosts, qps)
        notices = flows >= len(self.flows)
        flows[notices] = self._served[flows[notices] - len(self.flows)]
        return flows

    def outcomes(self) -> Rows:
        """An fg_stream_result for each flow, as of now."""
        own, others = slice(len(self.flows)), slice(len(self.flows), None)
        outcomes, notices = self.connections.results(own), self.connections.results(others)
        for name in _RECOVERY_COUNTS:
            np.add.at(outcomes[name], self._served, notices[name])
        return outcomes

    def gates(self) -> tuple[Rows, Rows]:
        """The flows that have a gate, and a row of TASK_RESULT for each."""
        tasks = self.connections.tasks
        gated = np.flatnonzero(tasks.gate_of[: len(self.flows)] != NOTHING)
        return gated, tasks.results(tasks.gate_of[gated])

    def jobs(self) -> list[dict[str, Any]]:
        """An iteration's time is the mean, as nccl-tests takes it. An unfinished job has none."""
        results, figures = self.connections.tasks.results, []
        for job in self._jobs:
            config, ends = job.config, results(job.ends)
            done = int(ends["runs"].min())
            began, timed = config.start, done - (config.warmup or 0)
            if job.warmed is not None:
                began = int(results(job.warmed)["ended"].max()) + config.compute
            busy = int(ends["ended"].max()) - began - (timed - 1) * config.compute
            time = busy / timed if done == config.iterations else None
            figures.append(
                {
                    "name": config.name,
                    "collective": config.collective,
                    "ranks": job.ranks,
                    "size_bytes": config.size,
                    "iterations": config.iterations,
                    "iterations_completed": done,
                    "time_us": time and time / 1e3,
                    "algbw_gbytes_s": time and config.size / time,
                    "busbw_gbytes_s": time and config.size / time * config.bus_factor(job.ranks),
                }
            )
        return figures

    def training(self) -> dict[str, Any]:
        """The summary's `training` entry, or nothing without a training job."""
        if not self._training:
            return {}
        return {"training": self._training.figures(self.connections.tasks)}

    def communication_times(self, now: int) -> Iterator[tuple[str, float]]:
        """Each job's name, and for how long it has waited for the network, finished or not."""
        for job, figures in zip(self._jobs, self.jobs(), strict=True):
            config, ends = job.config, self.connections.tasks.results(job.ends)
            if figures["time_us"] is not None:
                yield config.name, figures["time_us"] * 1e3 * config.iterations
                continue
            # A rank computes after each iteration but the last, and may be doing so now.
            runs = ends["runs"].astype(int)
            latest = np.minimum(now - ends["ended"], config.compute) * (runs < config.iterations)
            computed = np.where(runs, (runs - 1) * config.compute + latest, 0)
            yield config.name, max(now - config.start - int(computed.max()), 0)
        if training := self._training:
            parts, layout = training.parts(self.connections.tasks, now), training.layout
            crossing = ["ep", "pp", "dp"] + ["tp"] * (
                layout.tp > self.scenario.network.servers.gpus
            )
            yield "training", sum(parts[part] for part in crossing) / layout.gpus

    def rows(self, fabric: Fabric, outcomes: Rows) -> Rows:
        flows = self.flows
        rows = np.zeros(len(flows), FLOW_ROW)
        for name in "src", "dst", "group":
            rows[name] = flows[name]
        for name in "failed", *_RECOVERY_COUNTS:
            rows[name] = outcomes[name]
        messages = np.where(self.backlogged, outcomes["messages"].astype(int), flows["messages"])
        completed = (outcomes["finish"] >= 0) & ~outcomes["failed"]
        rows["qp"] = self.connections.dst_qp[: len(flows)]
        rows["start_ns"] = flows["start"]
        gated, gates = self.gates()
        rows["start_ns"][gated] = np.maximum(flows["start"][gated], gates["ended"])
        rows["size_bytes"] = flows["size"] * messages
        rows["acked_bytes"] = outcomes["bytes"]
        rows["fct_ns"] = np.where(completed, outcomes["finish"] - rows["start_ns"], -1)
        rows["ideal_ns"] = np.rint(np.minimum(self._ideal_times(fabric, messages), NEVER // 2))
        return rows

    def latencies(self, fabric: Fabric, group: int) -> NDArray[np.int64]:
        """From posting to completion, of a group's latency-sensitive messages."""
        endpoints = list(fabric.endpoints.values())
        found = [np.zeros(0, np.int64)]
        for flow in np.flatnonzero(self._timed[: len(self.flows)] & (self.flows["group"] == group)):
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
