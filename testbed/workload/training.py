"""A training job as tasks and flows, and the split of its time once it has run.

Each distinct collective has one set of connections, however often it runs. Each stint of a stage
(see stages.py) becomes one task on each of the stage's GPUs.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import ceil
from typing import Any

import numpy as np

from native.base.errors import BadInput
from native.base.units import DURATION
from testbed.nic.tasks import NOTHING, Rows, TasksByHost, runs
from testbed.topology.network import Topology
from testbed.workload.iteration import PARTS, Call, Iteration, Layout
from testbed.workload.jobs import Collective, lateness
from testbed.workload.schedule import Schedule
from testbed.workload.stages import Operation, Stage, Stint
from testbed.workload.training_config import TrainingConfig

MAX_STEPS = 2_000_000  # over all the stages and iterations
MAX_STINTS = 5_000_000  # over all the GPUs
_SHORTEN = "use fewer iterations, microbatches or layers"


@dataclass(frozen=True)
class Training:
    config: TrainingConfig
    layout: Layout
    stages: Sequence[Stage]
    tasks: Sequence[Rows]  # of each stage, with a row for each stint and a column for each GPU

    def figures(self, run: TasksByHost) -> dict[str, Any]:
        """From the results of a run's tasks. A job that did not finish has no times."""
        config = self.config
        ends = np.hstack(
            [own[at.iteration_ends] for at, own in zip(self.stages, self.tasks, strict=True)]
        )
        results = run.results(ends)
        completed = int(results["runs"].all(axis=1).sum())
        figures: dict[str, Any] = {"gpus": self.layout.gpus, **asdict(self.layout)}
        figures |= {"scale": config.scale, "iterations": config.iterations}
        figures |= {"iterations_completed": completed, "time_us": None, "parts_us": None}
        if completed < config.iterations:
            return figures
        whole = int(results["ended"].max()) - config.start
        parts = self.parts(run, config.start + whole)
        parts["idle"] = whole * self.layout.gpus - sum(parts.values())
        each = 1e3 * config.iterations
        means = {part: time / self.layout.gpus / each for part, time in parts.items()}
        return figures | {"time_us": whole / each, "parts_us": means}

    def parts(self, run: TasksByHost, now: int) -> dict[str, int]:
        """The time so far in each part but `idle`, summed over the GPUs."""

        def ends(tasks: Rows) -> Rows:
            results = run.results(tasks)
            return np.where(results["runs"], results["ended"], now)

        parts = dict.fromkeys(PARTS, 0)
        for number, (stage, tasks) in enumerate(zip(self.stages, self.tasks, strict=True)):
            ended, done = ends(tasks), np.count_nonzero(run.results(tasks)["runs"], axis=1).tolist()
            free = ended[:-1]
            waited = np.zeros(tasks.shape, np.int64)
            waited[1:] = np.maximum(ended[1:] - run.durations(tasks[1:]) - free, 0)
            # Until the neighbour is ready too, the wait is the pipeline's bubble and no transfer.
            for neighbour, own in stage.meetings.items():
                theirs = np.array(self.stages[neighbour].meetings[number])
                ready = ends(self.tasks[neighbour][theirs - 1])
                early = ready - free[np.array(own) - 1]
                waited[own] -= np.clip(early, 0, waited[own])
            for stint, time, gpus in zip(
                stage.stints, waited.sum(axis=1).tolist(), done, strict=True
            ):
                parts[stint.waits_for] += time
                for part, busy in stint.busy.items():
                    parts[part] += busy * gpus
        return parts | {"idle": 0}


def add_training(
    schedule: Schedule, config: TrainingConfig, iteration: Iteration, network: Topology, group: int
) -> None:
    layout, ranks = iteration.layout, config.ranks(network)
    if len(ranks) < layout.gpus:
        raise BadInput(
            f"the job has {layout.gpus:,} GPUs, but there are only {len(ranks):,} hosts for it; "
            "give it a larger topology"
        )
    hosts = np.reshape(ranks[: layout.gpus], (layout.pp, -1))
    groups, server_of = _groups(hosts, layout), np.array(network.server_of)

    def crosses(members: Rows) -> bool:
        return bool(np.ptp(server_of[members], axis=-1).any())

    inside = {kind for kind, own in groups.items() if not crosses(own)}
    stages = _stages(config, iteration, network, inside)
    traffic: list[tuple[Operation, Rows, int]] = []  # each with its groups, and how often it runs
    for number, stage in enumerate(stages):
        for at, count in stage.runs.items():
            if isinstance(at, Call):
                traffic.append((at, groups[at.group][number], count))
            elif at and at.src == number:
                traffic.append((at, hosts[[at.src, at.dst]].T, count))
    # A notice counts for a flow of the job, so an operation that has flows comes first.
    traffic.sort(key=lambda each: not crosses(each[1]))
    if not traffic or not crosses(traffic[0][1]):
        raise BadInput(
            "every collective stays inside a server, so nothing would cross the network; give it "
            "data parallelism or a pipeline between servers"
        )
    counters = _Counters(schedule, config, network, group)
    for at, members, count in traffic:
        if isinstance(at, Call):
            counters.add(at, members, count, at.collective, at.size)
        else:
            size = max(ceil(iteration.pp_bytes * config.scale), 1)
            counters.add(at, members, count, "send", size)
    late = lateness(schedule, config, network)
    tasks = [counters.add_stage(at, own, late[own]) for at, own in zip(stages, hosts, strict=True)]
    schedule.training = Training(config, layout, stages, tasks)


def _stages(
    config: TrainingConfig, iteration: Iteration, network: Topology, inside: set[str]
) -> list[Stage]:
    """Refuses a job past the limits, before anything is made for each GPU."""
    layout = iteration.layout
    if (steps := iteration.steps * layout.pp * config.iterations) > MAX_STEPS:
        raise BadInput(f"the job has {steps:,} steps, over the limit of {MAX_STEPS:,}; {_SHORTEN}")
    stages, stints = [], 0
    for number in range(layout.pp):
        stages.append(stage := Stage(number, iteration, config, network.servers, inside))
        stints += (len(stage.stints) + len(stage.background)) * layout.tp * layout.dp
        if stints > MAX_STINTS:
            raise BadInput(
                f"the job's GPUs start over {MAX_STINTS:,} collectives in all; {_SHORTEN}"
            )
    busy = sum(stint.busy.total() for stint in stages[0].stints)
    if busy + config.iterations * config.skew > DURATION.parse(DURATION.limit):
        raise BadInput(f"the job lasts over {DURATION.limit}; {_SHORTEN}")
    return stages


def _groups(hosts: Rows, layout: Layout) -> dict[str, Rows]:
    """By kind, the hosts of each group in each stage."""
    grid = hosts.reshape(layout.pp, layout.dp // layout.ep, layout.ep, layout.tp)
    last = {
        "tp": grid,
        "ep": grid.transpose(0, 1, 3, 2),
        "expert_dp": grid.transpose(0, 2, 3, 1),
        "dp": grid.transpose(0, 3, 1, 2),
    }
    return {kind: own.reshape(layout.pp, -1, layout.group_size(kind)) for kind, own in last.items()}


class _Counters:
    """For each operation, the tasks whose runs count its starts and its ends on each GPU."""

    def __init__(
        self, schedule: Schedule, config: TrainingConfig, network: Topology, group: int
    ) -> None:
        self._schedule, self._config, self._network, self._group = schedule, config, network, group
        self._tasks, self._first_flow = schedule.tasks, schedule.next_flow
        # The arrays are indexed by host.
        self._started: dict[Operation | None, Rows] = defaultdict(self._no_tasks)
        self._finished: dict[Operation, Rows] = defaultdict(self._no_tasks)

    def add(self, at: Operation, groups: Rows, count: int, collective: str, size: int) -> None:
        tasks, hosts = self._tasks, groups.ravel()
        started, finished = self._started[at], self._finished[at]
        started[hosts] = tasks.add(hosts, count=0)  # stints join it
        finished[hosts] = tasks.add(hosts, count=count)
        traffic = Collective(
            self._schedule, self._config, self._network, self._group, groups, count, started
        )
        traffic.add(collective, size)
        traffic.keep_servers_in_step(finished, count, self._first_flow)
        tasks.wait(traffic.ends[hosts], runs(started[hosts]))
        tasks.wait(finished[hosts], runs(traffic.ends[hosts]))

    def add_stage(self, stage: Stage, hosts: Rows, late: Rows) -> Rows:
        """Returns the tasks of its stints."""
        self._started[None][hosts] = self._tasks.add(hosts, count=0)
        if stage.background:
            self._add_stints(stage.background, hosts, late)
        return self._add_stints(stage.stints, hosts, late)

    def _add_stints(self, stints: Sequence[Stint], hosts: Rows, late: Rows) -> Rows:
        busy = np.array([[stint.busy.total()] for stint in stints])
        added = self._tasks.add(
            hosts,
            start=self._config.start,
            duration=busy + np.outer([stint.late for stint in stints], late),
            joins=np.array([self._started[stint.starts][hosts] for stint in stints]),
        )
        for kind, counting in ("started", self._started), ("finished", self._finished):
            waits = [
                (row, counting[at][hosts], run)
                for row, stint in enumerate(stints)
                for at, run in getattr(stint, kind).items()
            ]
            if waits:
                rows, awaited, needed = map(np.array, zip(*waits, strict=True))
                self._tasks.wait(added[rows], runs(awaited), shift=needed[:, None])
        return added

    def _no_tasks(self) -> Rows:
        return np.full(len(self._network.hosts), NOTHING)
