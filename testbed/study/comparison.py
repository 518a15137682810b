"""The agent off, a policy and its control on the same flows, and what their differences mean."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from native.base.errors import BadInput
from native.binding.algorithms import stripes
from testbed.run.setup_text import describe_setup
from testbed.scenario.cautions import cautions, warn_of
from testbed.scenario.scenario import Scenario
from testbed.study.batch import Batch
from testbed.study.estimates import Estimate, ratio_of
from testbed.study.goals import goal_name, judged_by, more_is_better, unit_of
from testbed.study.measures import measure_of
from testbed.study.score import score_of
from testbed.study.study import Configuration, Study

OFF, CONTROL = "off", "control"
SEEDS = 10  # unless the user or the scenario says otherwise
_KEYS_THAT_CHANGE_FLOWS = ("seed", "seeds", "topology", "workload")


def compare(
    scenario: Scenario, also: Mapping[str, Mapping[str, Any]], batch: Batch, goal: str | None = None
) -> Study:
    """`also` names further configurations, each as changes to the one with the policy."""
    if scenario.agent.repath == "none":
        raise BadInput("repath none is the control, which is always run; choose gap or port")
    if scenario.agent.policy == CONTROL:
        raise BadInput(f"the plug-in '{CONTROL}' has the name of the control; rename it")
    if scenario.agent.policy == "off":
        scenario = scenario.changed({"agent.policy": "drain"})
    scenarios = {
        OFF: scenario.changed({"agent.policy": "off"}),
        scenario.agent.policy: scenario,
        CONTROL: scenario.changed({"agent.repath": "none"}),
    }
    for name, own in also.items():
        if name in scenarios:
            raise BadInput(f"'{name}' is the name of another configuration; choose a new one")
        if any(key.partition(".")[0] in _KEYS_THAT_CHANGE_FLOWS for key in own):
            raise BadInput(
                f"'{name}' would change the flows; use `flowgap sweep` to vary the traffic"
            )
        scenarios[name] = scenario.changed(own)

    goal = judge_of(scenario, goal)
    warn_of(list(scenarios.values()))
    study = against_first(describe(scenario), scenarios, batch)
    off, policy, control, *_ = study.configurations
    study.findings = explain(off, policy, control, goal)
    for each in study.configurations:
        run = max(each.runs, key=lambda run: len(run.warnings))
        if each is not control:  # which would only repeat the policy's
            said = cautions([scenarios[each.name]])
            study.findings += [
                f"A note on one of the runs ({each.name}, seed {run.seed}): {text}."
                for text in run.warnings
                if text not in said
            ]
    if score := score_of(off.runs, policy.runs, goal_of(scenario)):
        study.score = score.worst.mean
    return study


def judge_of(scenario: Scenario, asked: str | None) -> str:
    """The measure that a verdict is about."""
    return judged_by(scenario.resolved()["workload"], asked, scenario.backlogged)


def seed_count(scenario: Scenario, asked: int | None) -> int:
    return (scenario.seeds or SEEDS) if asked is None else asked


def against_first(title: str, scenarios: Mapping[str, Scenario], batch: Batch) -> Study:
    runs = batch.run(list(scenarios.values()))
    configurations = [
        Configuration({"configuration": name}, scenario.resolved(), its_runs)
        for (name, scenario), its_runs in zip(scenarios.items(), runs, strict=True)
    ]
    for each in configurations[1:]:
        each.baseline = configurations[0]
    return Study("comparison", title, configurations, folder=batch.folder)


def describe(scenario: Scenario) -> str:
    return f"{scenario.name}: {describe_setup(scenario.resolved())}"


def goal_of(scenario: Scenario) -> str:
    """The measure that a score uses. A backlogged flow has a set duration, so its FCT is no use."""
    return "goodput_gbps" if scenario.backlogged else "fct_us.mean"


def explain(
    off: Configuration, policy: Configuration, control: Configuration, goal: str
) -> list[str]:
    """Splits the policy's effect into throttling and balancing, in sentences.

    The control pauses flows as the policy does but keeps their paths, so it shows the effect of
    throttling alone.
    """
    three = off, policy, control
    if any(each.failures for each in three):
        return ["Some runs failed, so no conclusion is drawn."]
    if not more_is_better(goal) and any(each.unfinished for each in three):
        counts = ", ".join(f"{each.unfinished:,} with {each.name}" for each in three)
        return [
            f"Flows did not finish ({counts}). Completion times cover only the flows that "
            "finished, so no conclusion is drawn."
        ]
    if not any(off.values(goal)):
        return [f"With the agent off there is no {goal_name(goal)}, so no conclusion is drawn."]
    if not any(policy.values("gaps_injected")) and policy.values(goal) == off.values(goal):
        return [
            f"{policy.name} made no gap in any flow here, and left {goal_name(goal)} as it was."
        ]

    def step(start: Configuration, end: Configuration) -> Estimate:
        pairs = zip(_zeroed(start, goal), _zeroed(end, goal), strict=True)
        steps = [after - before for before, after in pairs]
        return ratio_of(steps, off.values(goal)) or Estimate(0, None, len(steps))

    whole = step(off, policy)
    before, after = (measure_of(goal).write(fmean(_zeroed(each, goal))) for each in (off, policy))
    findings = [
        f"{_verdict(policy.name, whole, goal)} {changes(goal_name(goal), whole)}, "
        f"from {before}{unit_of(goal)} with the agent off to {after}{unit_of(goal)}."
    ]
    if whole.margin is None or not whole.low <= 0 <= whole.high:
        findings.append(
            "Holding packets back, as the control does, changes it by "
            f"{percent(step(off, control))}, and moving flows by {percent(step(control, policy))}."
        )
    if whole.low <= 0 <= whole.high:
        findings.append("Chance alone could explain the change; more --seeds will tell.")
    agent = policy.scenario["agent"]
    if (policy.scenario["switch"]["balancer"], agent["repath"]) == ("ecmp", "gap"):
        if not stripes(agent["policy"]):
            findings.append("A gap never moves a flow under ecmp; try --repath port.")
        elif any(policy.values("gaps_injected")):
            findings.append(
                f"Toward a host that does not resequence, {policy.name} moves a flow by a gap, "
                "which never works under ecmp; try --repath port."
            )
    return findings


def _zeroed(configuration: Configuration, measure: str) -> list[float]:
    return [value or 0 for value in configuration.values(measure)]


def _verdict(policy: str, change: Estimate, goal: str) -> str:
    """The start of a sentence, up to its verb."""
    if change.margin is None:
        return f"With this one seed, {policy}"
    if change.low <= 0 <= change.high:
        return f"{policy} makes no clear difference: it"
    return f"{policy} {'helps' if (change.mean > 0) == more_is_better(goal) else 'does harm'}: it"


def changes(name: str, change: Estimate) -> str:
    """Such as "lowers mean FCT by 18.3% ±13.5%". A change of unclear direction keeps its sign."""
    if change.low <= 0 <= change.high:
        return f"changes {name} by {percent(change)}"
    return f"{'raises' if change.mean > 0 else 'lowers'} {name} by {percent(change)[1:]}"


def percent(change: Estimate) -> str:
    margin = "" if change.margin is None else f" ±{change.margin:.1%}"
    return f"{change.mean:+.1%}{margin}"
