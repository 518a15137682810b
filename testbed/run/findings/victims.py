"""The jobs and flows that took much longer than their own NICs need."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from testbed.nic.connections import wire_bytes
from testbed.nic.tasks import NOTHING
from testbed.run.links import Links
from testbed.run.results import Rows
from testbed.run.traffic import Traffic

MAX_FLOWS = 32  # the slowest, which are examined one by one
TOLERANCE = 0.2  # of the time that is needed; to lose less is healthy


@dataclass(frozen=True)
class Victim:
    """One flow, or all those of a job, which wait for each other and so are slow together."""

    flows: Rows
    took: float
    needed: float
    job: str = ""

    @property
    def lost(self) -> float:
        return self.took - self.needed


def among(flows: Rows, ordered: Rows) -> Rows:
    """As np.isin, which is slow for short arrays."""
    return np.asarray(ordered.take(ordered.searchsorted(flows), mode="clip") == flows)


class Transfers:
    """Each flow's data: between which hosts it went, when, and how many bytes on the wire."""

    def __init__(self, traffic: Traffic, links: Links, rows: Rows, now: int) -> None:
        self.rows, self._traffic, self._now = rows, traffic, now
        self.sender = traffic.senders
        self.receiver = rows["src"] + rows["dst"] - self.sender
        self.start = np.minimum(rows["start_ns"], now)
        self.end = np.where(rows["fct_ns"] >= 0, self.start + rows["fct_ns"], now)
        self.bytes = wire_bytes(rows["acked_bytes"], traffic.scenario.endpoint.mtu).astype(float)
        self.usual_rate = links.usual_rate[links.of_hosts[:, 0]]  # by host
        # A flow's ideal time allows for a slow link at either host, which is to be found here.
        rate = np.array([host.link.rate for host in links.network.hosts])
        had, usual = (
            np.minimum(at[self.sender], at[self.receiver]) for at in (rate, self.usual_rate)
        )
        sending = np.minimum(rows["ideal_ns"], rows["size_bytes"] * 8e9 / had)
        done = rows["acked_bytes"] / np.maximum(rows["size_bytes"], 1)
        nic = traffic.scenario.endpoint  # the ideal does not wait for its last ACK to be sent
        self.alone = (
            rows["ideal_ns"] - sending * (1 - had / usual) + nic.ack_delay + nic.ack_jitter
        ) * done
        self._of_host: dict[tuple[int, bool], Rows] = {}

    def of_host(self, host: int, sent: bool) -> Rows:
        """The flows whose data a host sent, or else received."""
        if (host, sent) not in self._of_host:
            hosts = self.sender if sent else self.receiver
            self._of_host[host, sent] = np.flatnonzero(hosts == host)
        return self._of_host[host, sent]

    def bytes_during(self, flows: Rows, start: float, end: float) -> Rows:
        """What each flow would have sent between two times at an even pace."""
        starts, ends = self.start[flows], self.end[flows]
        overlap = np.maximum(np.minimum(ends, end) - np.maximum(starts, start), 0)
        return np.asarray(self.bytes[flows] * overlap / np.maximum(ends - starts, 1))

    def needed_by_step(self, job: Victim, flow: int) -> float:
        """A job's collectives take turns, so a flow needs only the time of its own collective.

        That is for its sender to send all the job's flows that have messages of the same size.
        """
        host, sizes = int(self.sender[flow]), self._traffic.flows["size"]
        own = self.of_host(host, sent=True)
        own = own[among(own, job.flows) & (sizes[own] == sizes[flow])]
        return float(self.bytes[own].sum() * 8e9 / self.usual_rate[host])

    def span(self, flows: Rows) -> tuple[int, int]:
        return int(self.start[flows].min()), int(self.end[flows].max())

    def victims(self) -> list[Victim]:
        together = list(self._jobs())
        single = np.ones(len(self.rows), bool)
        for job in together:
            single[job.flows] = False
        lost = np.where(single, self.end - self.start - self.alone, 0)
        slowest = np.flatnonzero(lost > TOLERANCE * self.alone)
        slowest = slowest[np.argsort(-lost[slowest], kind="stable")[:MAX_FLOWS]]
        found = [*together, *map(self._flow, slowest.tolist())]
        return [victim for victim in found if victim.lost > TOLERANCE * victim.needed]

    def _flow(self, flow: int) -> Victim:
        """A flow needs its time alone, and the turns of its sender's other flows."""
        host, start, end = int(self.sender[flow]), int(self.start[flow]), int(self.end[flow])
        beside = self.bytes_during(self.of_host(host, sent=True), start, end)
        others = np.minimum(beside, self.bytes[flow]).sum() - self.bytes[flow]
        needed = self.alone[flow] + max(others, 0) * 8e9 / self.usual_rate[host]
        return Victim(np.array([flow]), end - start, float(needed))

    def _jobs(self) -> Iterator[Victim]:
        times = self._traffic.communication_times(self._now)
        for (name, took), flows in zip(times, self._traffic.job_flows, strict=True):
            yield self._job(name, flows, took)
        if len(ring := np.flatnonzero(self._traffic.flows["after"] != NOTHING)):
            yield self._job(self._traffic.scenario.workload.kind, ring, None)

    def _job(self, name: str, flows: Rows, took: float | None) -> Victim:
        """A job needs the time that its busiest NIC takes to send or to receive its data."""
        start, end = self.span(flows)
        busy = [
            np.bincount(hosts[flows], self.bytes[flows], len(self.usual_rate)) / self.usual_rate
            for hosts in (self.sender, self.receiver)
        ]
        return Victim(flows, end - start if took is None else took, float(np.max(busy)) * 8e9, name)
