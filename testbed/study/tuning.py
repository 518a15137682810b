"""Ranks what an operator can change in a scenario, and recommends one.

The best of many candidates is partly the luckiest. So the search only nominates, and its nominees
must win again on seeds that had no part in choosing them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import Any

from native.base.errors import BadInput, RunFailed
from native.binding.node import MAX_PORTS
from testbed.scenario.cautions import warn_of
from testbed.scenario.scenario import Scenario, scenario_from
from testbed.study.batch import MAX_SEEDS, Batch
from testbed.study.comparison import against_first, changes, describe, judge_of
from testbed.study.estimates import Estimate, ratio_of
from testbed.study.goals import goal_name, jobs_of, more_is_better
from testbed.study.race import LEAST_GAIN, TIME_ALLOWED, Race, is_timed, standing
from testbed.study.ranking import Entry, Values
from testbed.study.remedies import AGENT, Options, Remedies, Setting
from testbed.study.study import Configuration, Study
from testbed.study.tables import is_speed

_STEADY = 0.002  # the relative difference between seeds that counts as none


@dataclass(frozen=True)
class Advice:
    options: Options
    search: Study
    check: Study  # its findings give the advice in words
    goal: str
    tried: list[Entry]  # those of `search`, the best first
    ranking: list[Entry]  # those of `check`, likewise
    today: Entry  # the choice among those that need no agent

    def for_today(self) -> list[str]:
        """The advice for hardware as it is, with the lines to paste indented."""
        if not (baseline := self.today.configuration.baseline):
            return ["Without an agent, no change is clearly better than your present setup."]
        effect = _effect(self.today.configuration, baseline, self.goal)
        lines = [f"    {line}" for line in self.today.lines]
        return [f"In simulation, this change {effect}. It needs no agent:", "", *lines]

    def document(self) -> dict[str, Any]:
        return {
            "recommended": self.options,
            "today": {"options": self.today.options, "lines": self.today.lines},
            "goal": self.goal,
            "findings": self.check.findings,
            "ranking": [entry.document(self.goal) for entry in self.ranking],
            "tried": [entry.document(self.goal) for entry in self.tried],
            "search": self.search.document(),
            "check": self.check.document(),
        }


def tune(
    scenario: Scenario,
    policies: Sequence[str],
    timeouts: Sequence[int],
    batch: Batch,
    goal: str | None = None,
    modes: Sequence[str] = (),
    qps: Sequence[int] = (),
) -> Advice:
    if not 2 <= batch.seeds <= MAX_SEEDS // 2:
        raise BadInput(
            f"seeds: a recommendation needs a confidence interval; use 2 to {MAX_SEEDS // 2}"
        )
    if scenario.agent.repath == "none":
        raise BadInput("repath none is a control, not a setting to deploy; choose gap or port")
    judge = judge_of(scenario, goal)
    remedies = Remedies(scenario, policies, timeouts, modes, qps)
    warn_of([scenario])
    search, ranked = _search(remedies, batch, judge)
    ideal = _on_one_switch(search.configurations[0], batch, judge)
    tried = _entries(remedies, ranked, search, ideal)

    nominees = _nominees(remedies, [at.setting for at in tried if at.seeds == batch.seeds])
    later = {"seed": scenario.seed + batch.seeds}
    batch = replace(batch, seeds=2 * batch.seeds)
    scenarios = {remedies.name(at): remedies.applied(at).changed(later) for at in nominees}
    check = against_first(
        "Round 2: the best changes, run again on seeds that had no part in choosing them",
        scenarios,
        _staged(batch, "round 2"),
    )
    nominees.sort(key=lambda at: standing(check[remedies.name(at)], judge))
    # One switch has no paths to choose among, so for many workloads new seeds would add nothing.
    if ideal and _is_steady(ideal):
        ideal = [*ideal, *ideal]
    else:
        ideal = _on_one_switch(check.configurations[0], batch, judge)
    ranking = _entries(remedies, nominees, check, ideal)
    chosen = _choose(ranking, judge)
    check.findings = _findings(chosen, ranking, judge)
    today = chosen
    if AGENT in chosen.needs:
        today = _choose([entry for entry in ranking if AGENT not in entry.needs], judge)
    return Advice(chosen.options, search, check, judge, tried, ranking, today)


def _staged(batch: Batch, stage: str) -> Batch:
    """With the stage's name in its progress, since each stage counts its runs afresh."""
    return replace(batch, progress=lambda tally: batch.progress(replace(tally, stage=f"{stage}: ")))


def _search(remedies: Remedies, batch: Batch, goal: str) -> tuple[Study, list[Setting]]:
    """One change at a time, and then the best of them in pairs. The best setting comes first."""
    settings = {remedies.name(at): at for at in remedies.single()}

    def rivals(new: Iterable[Setting]) -> dict[str, tuple[int, Scenario]]:
        return {remedies.name(at): (remedies.effort(at), remedies.applied(at)) for at in new}

    present, *others = settings.values()
    singles = rivals(others)  # so that a bad one is refused before any run
    batch.check(len(settings))
    today = remedies.applied(present)
    race = Race(remedies.name(present), today, _staged(batch, "round 1"), goal)
    race.run(singles)
    combined = remedies.combined([settings[name] for name in race.ranked()])
    pairs = {name: at for at in combined if (name := remedies.name(at)) not in settings}
    settings |= pairs
    race.run(rivals(pairs.values()))
    search = Study("comparison", describe(today), list(race.entered.values()))
    if all(each.failures for each in search.configurations):
        raise RunFailed(f"every configuration had a run that failed: {search.failures()[0]}")
    if is_timed(goal) and any(each.unfinished for each in search.configurations[1:]):
        search.findings = [
            f"A row with unfinished flows was stopped at {TIME_ALLOWED} times the baseline's time."
        ]
    return search, [settings[name] for name in race.ranked()]


def _nominees(remedies: Remedies, ranked: list[Setting]) -> list[Setting]:
    """The best setting of each kind. A combined change counts only if it ranks above its parts."""
    best: dict[int, Setting] = {}
    for setting in ranked:
        kind = remedies.effort(setting)
        if not any(simpler and simpler & kind == simpler for simpler in best):
            best[kind] = setting
    agents = [at for at in ranked if at.has_agent]
    return list(dict.fromkeys([remedies.present, *best.values(), *agents[:1]]))


def _entries(remedies: Remedies, ranked: list[Setting], study: Study, ideal: Values) -> list[Entry]:
    return [
        Entry(
            at,
            study[remedies.name(at)],
            remedies.options(at),
            remedies.needs(at),
            remedies.lines(at),
            ideal,
        )
        for at in ranked
    ]


def _on_one_switch(present: Configuration, batch: Batch, goal: str) -> Values:
    """The goal's value for each seed, with all hosts on one big switch.

    There are none for a goal that is no speed, for more hosts than a switch has ports, and if flows
    are left unfinished.
    """
    scenario = scenario_from(present.scenario, present.scenario["name"])
    if not is_speed(goal) or len(scenario.network.hosts) > MAX_PORTS:
        return []
    batch = _staged(batch, "one big switch")
    [ideal] = against_first("", {"one switch": scenario.on_one_switch()}, batch).configurations
    return [] if ideal.unfinished else ideal.values(goal)


def _is_steady(values: Values) -> bool:
    """Whether the seed makes no difference that a table would show."""
    first = values[0] if values else None
    return all(first and at and isclose(at, first, rel_tol=_STEADY) for at in values)


def _choose(ranking: list[Entry], goal: str) -> Entry:
    """The easiest change that beats the present fabric and is not clearly worse than the best."""
    present = next(entry for entry in ranking if not entry.needs)
    winners = [at for at in ranking if _beats(at.configuration, present.configuration, goal)]
    enough = [at for at in winners if not _beats(winners[0].configuration, at.configuration, goal)]
    return min(enough, key=lambda entry: sum(entry.needs), default=present)


def _sign(goal: str) -> int:
    """1 where less is better."""
    return -1 if more_is_better(goal) else 1


def _change(new: Configuration, old: Configuration, measure: str) -> Estimate:
    ratio = ratio_of(new.values(measure), old.values(measure)) or Estimate(1, None, 0)
    return replace(ratio, mean=ratio.mean - 1)


def _beats(new: Configuration, old: Configuration, goal: str) -> bool:
    """Whether `new` is clearly better than `old`.

    Times cover only finished flows and so favour a run that left some. Such a run never wins.
    """
    if new.failures or new.unfinished or old.failures:
        return False
    if old.unfinished:
        return True
    change = _change(new, old, goal)
    return -_sign(goal) * change.mean >= LEAST_GAIN and not change.low <= 0 <= change.high


def _effect(new: Configuration, old: Configuration, goal: str) -> str:
    if new.failures or old.failures:
        return "cannot be judged, as runs failed"
    if new.unfinished or old.unfinished:
        return f"leaves {new.unfinished:,} flows unfinished instead of {old.unfinished:,}"
    effect = changes(goal_name(goal), _change(new, old, goal))
    if jobs_of(workload := new.scenario["workload"]) or workload.get("training"):
        return effect
    return f"{effect} and {changes('p99 slowdown', _change(new, old, 'slowdown.p99'))}"


def _findings(chosen: Entry, ranking: list[Entry], goal: str) -> list[str]:
    ours = chosen.configuration
    findings = ["Keep your present setup."]
    if ours.baseline:
        findings = [
            f"Choose: {chosen.described}.",
            f"This needs {chosen.needs_text}.",
            f"Compared with your present setup, it {_effect(ours, ours.baseline, goal)}.",
            f"To simulate it, give 'flowgap run' the options {chosen.flags}",
        ]
    if AGENT in chosen.needs:
        findings.append(
            "An agent must stand in the cable, between a NIC and its switch, and carry all its "
            "traffic. No setting of a hardware NIC does the same."
        )
    if share := chosen.share(goal):
        findings.append(
            f"The traffic then has {share.mean:.0%} of the speed that it would have if all hosts "
            "were on one big switch."
        )
    return findings + _on_rivals(chosen, ranking, goal)


def _on_rivals(chosen: Entry, ranking: list[Entry], goal: str) -> list[str]:
    """The rivals that a reader will ask about: the best, the other side's best, and easier ones."""
    ours, findings = chosen.configuration, []
    across = [at for at in ranking if (AGENT in at.needs) != (AGENT in chosen.needs)]
    side = "without an agent" if AGENT in chosen.needs else "with an agent"
    named = {ranking[0]: "overall"} | dict.fromkeys(across[:1], side)
    for entry, title in named.items():
        rival = entry.configuration
        if entry is chosen or not rival.baseline:
            continue
        findings.append(
            f"The best choice {title} is: {entry.described}. Compared with this recommendation, "
            f"it {_effect(rival, ours, goal)}."
        )
        if _may_beat(rival, ours, goal):
            findings.append("Chance alone could explain that gain; more seeds will tell.")
    for entry in ranking:
        rival, present = entry.configuration, entry.configuration.baseline
        easier = entry not in named and sum(entry.needs) < sum(chosen.needs)
        if easier and present and _may_beat(rival, present, goal) and not _beats(ours, rival, goal):
            findings.append(
                f"An easier change may help too: {entry.described}. It "
                f"{_effect(rival, present, goal)}. More seeds will tell."
            )
            break
    return findings


def _may_beat(new: Configuration, old: Configuration, goal: str) -> bool:
    """Whether `new` gains on average, but within the confidence interval."""
    change = _change(new, old, goal)
    return -_sign(goal) * change.mean >= LEAST_GAIN and change.low <= 0 <= change.high
