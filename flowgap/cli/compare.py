"""`flowgap compare`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowgap.cli.options import Dask, Goal, Jobs, ScenarioName, scenario_options
from native.base.console import JsonFlag, print_json
from native.base.overrides import parse_assignment
from testbed.scenario.shorthands import Overrides, expanded

if TYPE_CHECKING:
    from testbed.scenario.scenario import Scenario

app = typer.Typer()


@app.command()
@scenario_options()
def compare(
    name: ScenarioName,
    overrides: Overrides,
    also: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE,...",
            help="Add a configuration to the comparison, given as changes to the scenario, such as "
            "policy=hf2t,agent.alpha=false. May be repeated.",
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="How many seeds to run, counting up from --seed. By default, the scenario's "
            "`seeds` setting, or else 10.",
        ),
    ] = None,
    goal: Goal = None,
    jobs: Jobs = None,
    dask: Dask = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FOLDER",
            help="Save the results in this folder, for `flowgap report`.",
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every measure, not only the main ones.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Find out whether the agent helps in a scenario, and by how much.

    It runs the same traffic with the agent off, with the agent's policy, and as a control, over
    several seeds. The control holds packets back as the policy does, but never moves a flow to
    another path, so it shows how much of a gain comes from throttling alone. To compare switch
    balancers or congestion controls with each other, use `flowgap sweep`.
    """
    from testbed.scenario.scenario import load_scenario
    from testbed.study import comparison
    from testbed.study.batch import Batch
    from testbed.study.terminal import check_runs, print_comparison, run_counter

    scenario = load_scenario(name, overrides)
    extras = {text: _changes(text) for text in also or ()}
    with run_counter(scenario.name) as progress:
        batch = Batch(comparison.seed_count(scenario, seeds), jobs, dask, output, progress)
        study = comparison.compare(scenario, extras, batch, goal)
    if as_json:
        print_json(study.document())
    else:
        notes = _notes_on_what_is_judged(scenario, overrides)
        told = replace(study, findings=[*notes, *study.findings])
        print_comparison(told, comparison.judge_of(scenario, goal), everything)
    if output:
        study.save(output)
    check_runs(study)


def _notes_on_what_is_judged(scenario: "Scenario", overrides: Overrides) -> list[str]:
    """Someone who names a balancer and has no policy may expect a verdict on the balancer."""
    if scenario.agent.policy != "off":
        return []
    notes = ["The scenario's policy is off, so this tests drain. --policy chooses another."]
    if (balancer := scenario.switch.balancer) != "ecmp" and "switch.balancer" in overrides:
        notes.append(
            f"Every column uses the balancer {balancer}, so this is no verdict on {balancer}. "
            f"For that, use 'flowgap sweep' with --vary balancer=ecmp,{balancer}."
        )
    return notes


def _changes(text: str) -> Overrides:
    assignments = re.split(r"[,\s]+(?=[\w.\[\]-]+=)", text.strip())
    return expanded(dict(map(parse_assignment, assignments)))
