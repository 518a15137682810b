"""A run's flows together with what they wait for."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from testbed.nic.connections import MAX_DEPTH
from testbed.nic.tasks import NOTHING, Rows, Table, Tasks, acked, arrived
from testbed.workload.flows import DEFAULTS, FLOW, Flows, check_count
from testbed.workload.job_config import JobConfig

if TYPE_CHECKING:
    from testbed.workload.training import Training

NOTICE_BYTES = 64  # the size of NCCL's clear-to-send message


@dataclass(frozen=True)
class Job:
    config: JobConfig
    ranks: int
    ends: Rows  # for each rank, the task that runs when its iteration is over
    warmed: Rows | None  # for each rank, the task that ends with its warm-up


class Schedule:
    """A *notice* is a flow that only tells another host of something. It is not reported, but its
    NAKs and the like count for the flow that it `serves`.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed  # of what a job draws at random
        self._flows = Table(FLOW, **DEFAULTS)
        self.tasks = Tasks()
        self.jobs: list[Job] = []
        self.training: Training | None = None
        self._job_starts: list[int] = []

    @property
    def all_flows(self) -> Flows:
        return self._flows.rows

    @property
    def next_flow(self) -> int:
        """The number that the next flow will get."""
        return len(self._flows)

    @property
    def flows(self) -> Flows:
        """The flows without the notices. This is valid only after `close`."""
        return self.all_flows[: np.count_nonzero(self.all_flows["serves"] == NOTHING)]

    @property
    def job_flows(self) -> list[Rows]:
        """The numbers of each job's flows. This too is valid only after `close`."""
        return np.split(np.arange(len(self.flows)), self._job_starts)[1:]

    def begin_job(self) -> None:
        """The flows that are added from now on are one job's."""
        self._job_starts.append(len(self._flows))

    def add(self, **columns: ArrayLike) -> Rows:
        """Returns the flows' numbers, in the shape to which the columns are broadcast."""
        self.expect(np.broadcast(*columns.values()).size)
        return self._flows.add(**columns)

    def extend(self, flows: Flows) -> Rows:
        self.expect(len(flows))
        return self._flows.extend(flows)

    def expect(self, flows: int) -> None:
        """Raises if this many more flows would exceed the limit."""
        check_count(len(self._flows) + flows)

    def add_gated(self, **columns: ArrayLike) -> tuple[Rows, Rows]:
        """Adds flows, each with a gate task that releases its messages. Returns both."""
        flows = self.add(**columns)
        count, start = columns.get("messages", 1), columns.get("start", 0)
        return flows, self.tasks.add(columns["src"], count=count, start=start, gates=flows)

    def hold(self, flows: Rows, counters: Rows, needed: ArrayLike = 1) -> None:
        """Each flow starts when its counter, which is at its source, has reached `needed`."""
        rows = self.all_flows[flows]
        gates = self.tasks.add(
            rows["src"], count=rows["messages"], start=rows["start"], gates=flows
        )
        self.tasks.wait(gates, counters, per=0, shift=needed)
        # keeps a gate from running far ahead
        self.tasks.wait(gates, acked(flows), shift=1 - MAX_DEPTH)

    def heard(
        self, counters: Rows, needed: Rows, src: Rows, dst: Rows, serves: Rows
    ) -> tuple[Rows, Rows]:
        """Lets hosts `dst` wait for counters at hosts `src` to reach `needed`.

        Where the hosts differ, a notice carries the news. Returns the counters at `dst` to wait
        for, and the values that they must reach.
        """
        counters, needed, far = counters.copy(), needed.copy(), src != dst
        group = self.all_flows["group"][serves[far]]
        notices, gates = self.add_gated(
            src=src[far], dst=dst[far], size=NOTICE_BYTES, serves=serves[far], group=group
        )
        self.tasks.wait(gates, counters[far], shift=needed[far])
        counters[far], needed[far] = arrived(notices), 1
        return counters, needed

    def close(self) -> None:
        """Call it once everything has been added."""
        self.tasks.drop_needless_waits()
        self._move_notices_last()

    def _move_notices_last(self) -> None:
        """So that a flow's number is that of its row in a result."""
        flows = self.all_flows
        if len(self.flows) == len(flows):
            return
        reported = np.flatnonzero(flows["serves"] == NOTHING)
        self._job_starts = reported.searchsorted(self._job_starts).tolist()
        order = np.argsort(flows["serves"] != NOTHING, kind="stable")
        numbers = np.argsort(order)
        flows[:] = flows.take(order)
        for name in "after", "serves":
            flows[name] = np.where(flows[name] == NOTHING, NOTHING, numbers[flows[name]])
        self.tasks.renumber_flows(numbers)
