"""Runs rivals seed by seed, and stops those that have clearly lost."""

import math
from collections.abc import Mapping
from dataclasses import replace

from native.base.units import DURATION
from testbed.scenario.scenario import Scenario
from testbed.study.batch import Batch, Run, Tally
from testbed.study.goals import more_is_better
from testbed.study.study import Configuration

# A candidate is dropped when its cost exceeds the best of its kind by this fraction, divided by the
# number of seeds so far. The margin is wide because one lucky ECMP hash can halve a job's time. It
# is halved for a candidate that has gained nothing over the baseline.
CLEAR_LOSS = 1.0
LEAST_GAIN = 0.03  # the smallest relative gain that is worth a change
TIME_ALLOWED = 3  # a run is stopped at this multiple of the baseline's time

Standing = tuple[int, int, float]  # failed runs, unfinished flows and cost; less is better


def standing(configuration: Configuration, goal: str, seeds: int | None = None) -> Standing:
    """A configuration's sort key, over its first `seeds` runs."""
    part = replace(configuration, runs=configuration.runs[:seeds])
    mean = part.mean(goal)
    cost = (-mean.mean if more_is_better(goal) else mean.mean) if mean else math.inf
    return part.failures, part.unfinished, cost


class Race:
    """Rivals compete within their kind, and with the kinds that need only a part of what they need.

    A kind has a bit for each thing that a change needs of the operator, such as a switch setting
    or agents, with higher bits for the harder things. The best of each simple kind runs every seed.
    """

    def __init__(self, name: str, baseline: Scenario, batch: Batch, goal: str) -> None:
        self._batch, self._goal = batch, goal
        self._baseline = _configuration(name, baseline, None)
        self._baseline.runs = batch.run([baseline])[0]
        self._kinds: dict[int, list[Configuration]] = {}
        self.entered = {name: self._baseline}

    def run(self, rivals: Mapping[str, tuple[int, Scenario]]) -> None:
        """Runs the rivals, which map a name to its kind and its scenario."""
        for name, (kind, scenario) in rivals.items():
            self.entered[name] = _configuration(name, scenario, self._baseline)
            self._kinds.setdefault(kind, []).append(self.entered[name])
        running, done = list(rivals), 0
        for index in range(self._batch.seeds):
            scenarios = [self._of_seed(rivals[name][1], index) for name in running]
            made = self._run_once(scenarios, done, len(running) * (self._batch.seeds - index))
            for name, runs in zip(running, made, strict=True):
                self.entered[name].runs += runs
            done += len(running)
            running = [at for at in running if not self._has_lost(self.entered[at], rivals[at][0])]

    def ranked(self) -> list[str]:
        """The names, best first. Each is compared with the baseline on the seeds that it ran."""

        def place(name: str) -> Standing:
            failures, unfinished, cost = standing(self.entered[name], self._goal)
            *_, base = standing(self._baseline, self._goal, len(self.entered[name].runs))
            return failures, unfinished, cost / abs(base) if 0 < abs(base) < math.inf else cost

        return sorted(self.entered, key=place)

    def _of_seed(self, scenario: Scenario, index: int) -> Scenario:
        """The scenario for one seed, with a time limit so that a clear loser stops early."""
        base = self._baseline.runs[index]
        changes: dict[str, object] = {"seed": scenario.seed + index}
        if is_timed(self._goal) and base.ended_us and not base.figures["flows_unfinished"]:
            allowed = min(TIME_ALLOWED * base.ended_us * 1000, scenario.time_limit or math.inf)
            changes["time_limit"] = DURATION.format(math.ceil(allowed))
        return scenario.changed(changes)

    def _has_lost(self, rival: Configuration, kind: int) -> bool:
        seeds, goal = len(rival.runs), self._goal
        ours = standing(rival, goal)
        best = self._best([kind], seeds)
        if ours > best:  # and if its kind is far behind an easier one, its leader is enough
            best = self._best([other for other in self._kinds if other <= kind], seeds)
        *_, base = standing(self._baseline, goal, seeds)
        margin = CLEAR_LOSS if base - ours[2] >= LEAST_GAIN * abs(base) else CLEAR_LOSS / 2
        if ours[:2] > best[:2] or ours[2] - best[2] > abs(best[2]) * margin / seeds:
            return True
        return any(
            self._cannot_catch_up(rival, leader, 0 if other == kind else LEAST_GAIN)
            for other, leaders in self._kinds.items()
            if other & kind == other
            for leader in leaders
        )

    def _best(self, kinds: list[int], seeds: int) -> Standing:
        entered = (at for kind in kinds for at in self._kinds[kind] if len(at.runs) >= seeds)
        return min(standing(at, self._goal, seeds) for at in entered)

    def _cannot_catch_up(self, rival: Configuration, leader: Configuration, gain: float) -> bool:
        """Whether the remaining seeds are too few for the rival to beat the leader by this share.

        Each of those seeds may move either one by as much as its runs have differed so far.
        """
        seeds = len(rival.runs)
        ours, theirs = (_costs(at, self._goal) for at in (rival, leader))
        if not 2 <= seeds == len(ours) <= len(theirs) == len(leader.runs) or leader.unfinished:
            return False
        behind = sum(ours) - sum(cost - gain * abs(cost) for cost in theirs[:seeds])
        swing = max(ours) - min(ours) + max(theirs) - min(theirs)
        return behind > swing * (self._batch.seeds - seeds)

    def _run_once(self, scenarios: list[Scenario], done: int, left: int) -> list[list[Run]]:
        def progress(tally: Tally) -> None:
            if tally.done or not done:
                self._batch.progress(replace(tally, runs=done + left, done=done + tally.done))

        return replace(self._batch, seeds=1, progress=progress).run(scenarios) if scenarios else []


def _costs(configuration: Configuration, goal: str) -> list[float]:
    """Of each run that has one. Less is better."""
    sign = -1 if more_is_better(goal) else 1
    return [sign * value for value in configuration.values(goal) if value is not None]


def is_timed(goal: str) -> bool:
    return goal.endswith("time_us")


def _configuration(name: str, scenario: Scenario, baseline: Configuration | None) -> Configuration:
    return Configuration({"configuration": name}, scenario.resolved(), [], baseline)
