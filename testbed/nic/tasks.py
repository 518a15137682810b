"""What messages wait for, for a whole run at once: the tasks and counters of testbed/nic/api.h.

A *task* runs `count` times on one host, and each run takes `duration`. A run first waits for
*counters* of that host, which count a task's runs, or a flow's messages that have arrived or been
acknowledged. A task can be a flow's *gate*: then each of its runs lets one message be posted.
"""

from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from native.base.errors import BadInput
from native.binding.arrays import struct_dtype
from native.binding.node import NEVER

Rows = NDArray[Any]
NOTHING = -1
MAX_WAITS = 20_000_000

# A counter's number is _KINDS times that of its task or flow, plus one of these.
_RUNS, _ARRIVED, _ACKED = range(_KINDS := 3)


TASK_RESULT = struct_dtype("fg_task_result")
_C_TASK, _TIMING = struct_dtype("fg_task"), struct_dtype("fg_task_timing")
_C_WAIT, _THRESHOLD = struct_dtype("fg_wait"), struct_dtype("fg_threshold")
_TASK = np.dtype(
    [(name, np.int64) for name in ("count", "start", "duration")]
    + [(name, np.int32) for name in ("host", "gates", "joins", "overlap")]
)
_WAIT = np.dtype([(name, np.int32) for name in ("task", "counter", "threshold")])


def runs(task: ArrayLike) -> Rows:
    return np.asarray(task, np.int64) * _KINDS + _RUNS


def arrived(flow: ArrayLike) -> Rows:
    """The counter of a flow's messages at its destination. A READ counts once it is answered."""
    return np.asarray(flow, np.int64) * _KINDS + _ARRIVED


def acked(flow: ArrayLike) -> Rows:
    return np.asarray(flow, np.int64) * _KINDS + _ACKED


class Table:
    """Rows that are added in batches. The columns of a batch are broadcast to one shape."""

    def __init__(self, dtype: np.dtype[np.void], **defaults: ArrayLike) -> None:
        self._batches, self._defaults, self._count = [np.zeros(0, dtype)], defaults, 0

    def __len__(self) -> int:
        return self._count

    def add(self, **columns: ArrayLike) -> Rows:
        """Returns the rows' numbers, in that shape."""
        batch = np.zeros(np.broadcast(*columns.values()).shape, self._batches[0].dtype)
        for name, values in (self._defaults | columns).items():
            batch[name] = values
        return self.extend(batch.ravel()).reshape(batch.shape)

    def extend(self, batch: Rows) -> Rows:
        self._batches.append(np.ascontiguousarray(batch, self._batches[0].dtype))
        self._count += batch.size
        return np.arange(self._count - batch.size, self._count)

    def keep(self, wanted: Rows) -> None:
        self._batches = [self.rows.compress(wanted)]
        self._count = len(self.rows)

    @property
    def rows(self) -> Rows:
        """All rows as one array, which the caller may change in place."""
        if len(self._batches) > 1:
            # As bytes, since numpy would copy rows one field at a time.
            joined = np.concatenate([batch.view(np.uint8) for batch in self._batches])
            self._batches = [joined.view(self._batches[0].dtype)]
        return self._batches[0]


class Tasks:
    def __init__(self) -> None:
        self._tasks = Table(_TASK, count=1, gates=NOTHING, joins=NOTHING)
        self._waits = Table(_WAIT)
        self._thresholds = Table(_THRESHOLD)

    @property
    def rows(self) -> Rows:
        return self._tasks.rows

    def add(self, host: ArrayLike, **columns: ArrayLike) -> Rows:
        """`gates` names a flow from that host. `joins` names a task whose counter it adds to.

        A run begins once no more than `overlap` earlier runs are still in progress.
        """
        return self._tasks.add(host=host, **columns)

    def wait(
        self,
        task: ArrayLike,
        counter: ArrayLike,
        per: ArrayLike = 1,
        shift: ArrayLike = 1,
        every: ArrayLike = 1,
    ) -> None:
        """Run i waits until the counter has reached (i * per + shift) // every."""
        self.expect_waits(np.broadcast(task, counter, shift).size)
        threshold = self._thresholds.add(per=per, shift=shift, every=every)
        self._waits.add(task=task, counter=counter, threshold=threshold)

    def expect_waits(self, waits: int) -> None:
        """Raises if this many more waits would exceed the limit."""
        if len(self._waits) + waits > MAX_WAITS:
            raise BadInput(
                f"that is over {MAX_WAITS:,} dependencies; use fewer hosts, channels or QPs"
            )

    def drop_needless_waits(self) -> None:
        """Drops each wait that asks for no more than 0 in all the runs of its task."""
        waits, thresholds = self._waits.rows, self._thresholds.rows
        per, lacking = thresholds["per"], thresholds["every"] - thresholds["shift"]
        free_runs = np.where(per, -(-lacking // np.maximum(per, 1)), NEVER * (lacking > 0))
        self._waits.keep(self.rows["count"][waits["task"]] > free_runs.clip(0)[waits["threshold"]])

    def renumber_flows(self, numbers: Rows) -> None:
        """Flow i becomes numbers[i]."""
        gates, counters = self.rows["gates"], self._waits.rows["counter"]
        gates[gates != NOTHING] = numbers[gates[gates != NOTHING]]
        renumbered = np.arange(max(len(self.rows), len(numbers)) * _KINDS, dtype=np.int32)
        for counter_of in arrived, acked:
            renumbered[counter_of(np.arange(len(numbers)))] = counter_of(numbers)
        counters[:] = renumbered[counters]


class HostTasks(NamedTuple):
    """One endpoint's tasks, laid out for C. The endpoint fills in `results`."""

    tasks: Rows
    timings: Rows
    waits: Rows
    thresholds: Rows
    results: Rows
    counter_count: int  # of those that are waited for


def _starts(sizes: Rows) -> Rows:
    """Where each of some things begins if they lie end to end, and then where the last ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


class ByHost:
    """Things in order of their hosts. Within a host they are in order of `then`, or as given."""

    def __init__(self, hosts: Rows, host_count: int, then: Rows | None = None) -> None:
        hosts = hosts.astype(np.min_scalar_type(host_count))  # numpy sorts 16 bits by radix
        self.order = np.lexsort([hosts] if then is None else [then, hosts]).astype(np.int32)
        self.counts = np.bincount(hosts, minlength=host_count)
        self.bounds = _starts(self.counts)

    def parts(self, sizes: Rows | None = None) -> list[slice]:
        """Each host's part of `order`, or of an array in which the things have these sizes."""
        bounds = self.bounds if sizes is None else _starts(sizes)[self.bounds]
        return list(starmap(slice, pairwise(bounds.tolist())))

    def positions(self) -> Rows:
        """Where each thing is in `order`."""
        positions = np.empty_like(self.order)
        positions[self.order] = np.arange(len(positions), dtype=np.int32)
        return positions

    def places(self) -> Rows:
        """Each thing's number among those of its host."""
        places = np.empty_like(self.order)
        places[self.order] = self.offsets(np.ones_like(self.order))
        return places

    def offsets(self, sizes: Rows) -> Rows:
        """For things in `order` that have these sizes, the sum of their host's earlier ones."""
        starts = _starts(sizes)
        offsets: Rows = starts[:-1] - np.repeat(starts[self.bounds[:-1]], self.counts)
        return offsets


class Counters:
    """Numbers the counters that are waited for from 1 on each host, as its endpoint knows them.

    `src` and `dst` are each flow's hosts.
    """

    def __init__(self, given: Tasks, host_count: int, src: Rows, dst: Rows) -> None:
        hosts, waits = given.rows["host"], given._waits.rows
        # Each counter's host, in a row for each task or flow and a last one for NOTHING.
        homes = np.full((max(len(hosts), len(src)) + 1, _KINDS), NOTHING, np.int32)
        for kind, places in (_RUNS, hosts), (_ARRIVED, dst), (_ACKED, src):
            homes[: len(places), kind] = places
        if (homes.take(waits["counter"]) != hosts[waits["task"]]).any():
            raise BadInput("a flow can wait only for what happens at its own source")
        awaited = np.zeros(homes.size, bool)
        awaited[waits["counter"]] = True
        by_host = ByHost(homes.ravel()[awaited], host_count)
        self.counts: list[int] = by_host.counts.tolist()
        self._local = np.zeros(homes.size, np.uint32)
        self._local[awaited] = by_host.places() + 1

    def local(self, counters: Rows) -> Rows:
        """Maps the run's counter numbers to their endpoints', or to 0 where nothing waits."""
        return self._local.take(counters)


def _shared_timings(tasks: Rows) -> tuple[Rows, Rows]:
    """Timings, and each task's place among them. Consecutive tasks mostly share one."""
    names = _TIMING.names or ()
    differs = np.ones(len(tasks), bool)
    differs[1:] = np.any([tasks[name][1:] != tasks[name][:-1] for name in names], axis=0)
    timings = np.zeros(np.count_nonzero(differs), _TIMING)
    for name in names:
        timings[name] = tasks[name][differs]
    return timings, np.cumsum(differs, dtype=np.int32) - 1


class TasksByHost:
    """A run's tasks and their results, in order of host. `qps` has each flow's QP at its source."""

    def __init__(self, given: Tasks, counters: Counters, qps: Rows) -> None:
        rows, waits = given.rows, given._waits.rows
        by_host = ByHost(rows["host"], len(counters.counts))
        numbers, self._positions = by_host.order, by_host.positions()
        self._parts, self._counter_counts = by_host.parts(), counters.counts
        gates = np.flatnonzero(rows["gates"] != NOTHING)
        self.gate_of = np.full(len(qps), NOTHING, np.int32)  # each flow's gate task
        self.gate_of[rows["gates"][gates]] = gates
        self._bounds = by_host.bounds

        self._tasks = tasks = np.zeros(len(rows), _C_TASK)
        self._timings, timing_of = _shared_timings(rows)
        tasks["timing"] = timing_of[numbers]
        tasks["qp"], joins = np.append(qps, NOTHING)[rows["gates"][numbers]], rows["joins"][numbers]
        tasks["counter"] = counters.local(runs(np.where(joins == NOTHING, numbers, joins)))
        waiting = self._positions[waits["task"]]
        tasks["wait_count"] = np.bincount(waiting, minlength=len(rows))
        tasks["first_wait"] = by_host.offsets(tasks["wait_count"])
        self._results = np.zeros(len(rows), TASK_RESULT)

        order = np.argsort(waiting, kind="stable")
        self._waits, self._thresholds = np.zeros(len(waits), _C_WAIT), given._thresholds.rows
        self._waits["counter"] = counters.local(waits["counter"][order])
        self._waits["threshold"] = waits["threshold"][order]
        self._wait_parts = by_host.parts(tasks["wait_count"])

    def results(self, tasks: Rows) -> Rows:
        """A row of TASK_RESULT for each of these tasks, as of now."""
        return self._results.take(self._positions[tasks])

    def durations(self, tasks: Rows) -> Rows:
        return self._timings["duration"].take(self._tasks["timing"][self._positions[tasks]])

    @property
    def longest_duration(self) -> int:
        return int(self._timings["duration"].max(initial=0))

    def local_gates(self, flows: Rows, hosts: Rows) -> Rows:
        """The place of each flow's gate among the tasks of its source, or else NOTHING."""
        gates = self.gate_of[flows]
        gated = gates != NOTHING
        gates[gated] = self._positions[gates[gated]] - self._bounds[hosts[gated]]
        return gates

    def of(self, host: int) -> HostTasks:
        own, waits = self._parts[host], self._waits[self._wait_parts[host]]
        results, counters = self._results[own], self._counter_counts[host]
        return HostTasks(
            self._tasks[own], self._timings, waits, self._thresholds, results, counters
        )
