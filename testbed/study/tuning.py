"""Recommends a policy and a timeout for a scenario.

The best of many candidates is partly the luckiest. So the search only nominates, and its nominees
must win again on seeds that had no part in choosing them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from native.base.errors import BadInput, RunFailed
from native.base.units import DURATION
from native.binding import algorithms
from testbed.scenario.cautions import warn_of
from testbed.scenario.scenario import Scenario
from testbed.scenario.shorthands import expanded
from testbed.study.batch import MAX_SEEDS, Batch
from testbed.study.comparison import OFF, against_first, describe, percent
from testbed.study.estimates import Estimate, ratio_of
from testbed.study.goals import goal_name, judged_by, more_is_better
from testbed.study.study import Configuration, Study

LEAST_GAIN = 0.03  # to be worth a change

Options = dict[str, str]  # as the command line names them


@dataclass(frozen=True)
class Advice:
    options: Options
    search: Study
    check: Study  # its findings give the advice in words
    goal: str = "fct_us.mean"

    def document(self) -> dict[str, Any]:
        return {
            "recommended": self.options,
            "goal": self.goal,
            "findings": self.check.findings,
            "search": self.search.document(),
            "check": self.check.document(),
        }


def tune(
    scenario: Scenario,
    policies: Sequence[str],
    timeouts: Sequence[int],
    batch: Batch,
    goal: str | None = None,
) -> Advice:
    if not 2 <= batch.seeds <= MAX_SEEDS // 2:
        raise BadInput(f"seeds: advice needs a confidence interval; use 2 to {MAX_SEEDS // 2}")
    if scenario.agent.repath == "none":
        raise BadInput("repath none is a control, not a setting to deploy; choose gap or port")
    judge = judged_by(scenario.resolved()["workload"], goal)
    candidates = _candidates(scenario, policies or algorithms.names("policy"), timeouts)
    warn_of([scenario])

    def trial(title: str, names: Sequence[str], seed: int, seeds: int) -> Study:
        scenarios = {
            name: scenario.changed(expanded(candidates[name]) | {"seed": seed}) for name in names
        }
        return against_first(title, scenarios, replace(batch, seeds=seeds))

    def best(names: Sequence[str]) -> str:
        return min(names, key=lambda name: _rank(search[name], judge))

    search = trial(describe(scenario), list(candidates), scenario.seed, batch.seeds)
    if all(each.failures for each in search.configurations):
        raise RunFailed(f"every configuration had a run that failed: {search.failures()[0]}")
    without = [name for name, options in candidates.items() if options["policy"] == OFF]
    nominees = [without[0], best(without), best([at for at in candidates if at not in without])]
    check = trial(
        "The best with and without the agent, on new seeds",
        nominees,
        scenario.seed + batch.seeds,
        2 * batch.seeds,
    )
    present, off, agent = (check[name] for name in nominees)
    chosen = off if _beats(off, present, judge) else present
    chosen = agent if _beats(agent, off, judge) and _beats(agent, chosen, judge) else chosen
    check.findings = _findings(chosen, present, agent, candidates[chosen.name], judge)
    return Advice(candidates[chosen.name], search, check, judge)


def _candidates(
    scenario: Scenario, policies: Sequence[str], timeouts: Sequence[int]
) -> dict[str, Options]:
    """By name. The first is the fabric as it stands, with the agent off."""
    if not set(policies) - {OFF}:
        raise BadInput("there is no policy to try; name one, such as --policy drain")
    own, flowlets = scenario.switch.timeout, scenario.switch.algorithm.per_flowlet
    timeouts = timeouts or ([max(own // 4, 1), own, 4 * own] if flowlets else [own])
    candidates = {}
    for policy, timeout in (OFF, own), *product((OFF, *policies), timeouts):
        options = {"policy": policy, "timeout": DURATION.format(timeout)}
        if policy != OFF:
            ecmp = scenario.switch.balancer == "ecmp"  # where no gap moves a flow
            options["repath"] = "port" if ecmp else scenario.agent.repath
        candidates[f"{policy} at {options['timeout']}"] = options
    return candidates


def _rank(configuration: Configuration, goal: str) -> tuple[int, int, float]:
    mean = configuration.mean(goal)
    cost = _sign(goal) * mean.mean if mean else math.inf
    return configuration.failures, configuration.unfinished, cost


def _sign(goal: str) -> int:
    """1 where less is better."""
    return -1 if more_is_better(goal) else 1


def _change(new: Configuration, old: Configuration, measure: str) -> Estimate:
    ratio = ratio_of(new.values(measure), old.values(measure)) or Estimate(1, None, 0)
    return replace(ratio, mean=ratio.mean - 1)


def _beats(new: Configuration, old: Configuration, goal: str) -> bool:
    """With flows unfinished, times flatter whichever left more, so they decide nothing."""
    if new.failures or new.unfinished or old.failures:
        return False
    if old.unfinished:
        return True
    change = _change(new, old, goal)
    return -_sign(goal) * change.mean >= LEAST_GAIN and not change.low <= 0 <= change.high


def _findings(
    chosen: Configuration, present: Configuration, agent: Configuration, options: Options, goal: str
) -> list[str]:
    def effect(new: Configuration, old: Configuration) -> str:
        if new.failures or old.failures:
            return "cannot be judged, as runs failed"
        if new.unfinished or old.unfinished:
            return f"leaves {new.unfinished:,} flows unfinished, against {old.unfinished:,}"
        return (
            f"changes {goal_name(goal)} by {percent(_change(new, old, goal))} and p99 slowdown "
            f"by {percent(_change(new, old, 'slowdown.p99'))}"
        )

    if chosen is agent:
        flags = " ".join(f"--{name} {value}" for name, value in options.items())
        return [f"Use {flags}.", f"Against {present.name}, it {effect(agent, present)}."]
    findings = ["Leave the agent off."]
    if chosen is not present:
        findings.append(f"Set the timeout to {options['timeout']}: that {effect(chosen, present)}.")
    findings.append(f"The best with the agent, {agent.name}, {effect(agent, chosen)}.")
    change = _change(agent, chosen, goal)
    if -_sign(goal) * change.mean >= LEAST_GAIN and change.low <= 0 <= change.high:
        findings.append("Chance alone could explain that gain; more seeds will tell.")
    return findings
