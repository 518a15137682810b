"""`flowgap tune`."""

from pathlib import Path
from typing import Annotated

import typer

from flowgap.cli.capture_options import positive
from flowgap.cli.options import Goal, Jobs, Overrides, Seeds, scenario_options
from native.base.console import JsonFlag, print_json, print_table, warn
from native.base.errors import BadInput
from native.base.units import DURATION

app = typer.Typer()


@app.command()
@scenario_options(without=("policy", "timeout"))
def tune(
    name: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A capture, a scenario's name, or its file ending in .toml."
        ),
    ],
    overrides: Overrides,
    policy: Annotated[
        str,
        typer.Option(
            metavar="NAME,...", help="The policies to try; by default all, or hf2t on a capture."
        ),
    ] = "",
    timeout: Annotated[
        str, typer.Option(metavar="TIME,...", help="The flowlet timeouts to try: 16us,64us.")
    ] = "",
    seeds: Seeds = 3,
    goal: Goal = None,
    jobs: Jobs = None,
    as_json: JsonFlag = False,
) -> None:
    """Find which timeout and policy to set, from a capture or a scenario."""
    from testbed.scenario.scenario import load_scenario, scenario_path
    from testbed.study import tuning
    from testbed.study.batch import Batch
    from testbed.study.tables import by_configuration, of_groups
    from testbed.study.terminal import check_runs, print_study, run_counter

    policies = _listed(policy)
    timeouts = sorted({positive(DURATION, text, "--timeout") for text in _listed(timeout)})
    if name == "-" or scenario_path(name).suffix.lower() != ".toml":
        if goal:
            raise BadInput(f"--goal applies only to a scenario, and {name} is read as a capture")
        _tune_capture(Path(name), overrides, policies or ["hf2t"], timeouts, as_json)
        return
    scenario = load_scenario(name, overrides)
    with run_counter(scenario.name) as progress:
        advice = tuning.tune(
            scenario, policies, timeouts, Batch(seeds, jobs, progress=progress), goal
        )
    if as_json:
        print_json(advice.document())
    else:
        usual = "slowdown.p99", "naks", "pfc_pauses", "added_delay_us.mean"
        shown = advice.goal, *usual, *of_groups(advice.search)
        print_study(advice.search, by_configuration(advice.search, shown))
        print()
        print_study(advice.check, by_configuration(advice.check, shown))
    check_runs(advice.search)
    check_runs(advice.check)


def _listed(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _is_not_the_agents(key: str) -> bool:
    return key == "seed" or ("." in key and not key.startswith("agent."))


def _tune_capture(
    path: Path, overrides: Overrides, policies: list[str], timeouts: list[int], as_json: bool
) -> None:
    from hostagent.capture.tradeoff import weigh
    from hostagent.config import AgentConfig
    from native.base.overrides import overridden
    from native.base.settings import validate
    from native.binding.capture import open_capture

    table = overridden({}, {key.removeprefix("agent."): at for key, at in overrides.items()})
    if other := next((key for key in overrides if _is_not_the_agents(key)), None):
        raise BadInput(f"{other} applies only to a scenario, and {path} is read as a capture")
    configs = [validate(AgentConfig, table | {"policy": at}, "options") for at in policies]
    with open_capture(path) as capture:
        found = weigh(capture, configs, timeouts)
    for warning in found.warnings:
        warn(warning)
    if as_json:
        print_json({"timeouts": found.rows, "findings": found.findings, "warnings": found.warnings})
        return
    columns = ["Policy", "Timeout", "Flowlets, agent off", "Flowlets", "Gained"]
    rows = [
        [
            row["policy"],
            DURATION.approximate(row["timeout_us"] * 1000),
            f"{row['flowlets_before']:,}",
            f"{row['flowlets']:,}",
            f"{row['flowlets'] - row['flowlets_before']:+,}",
            *(DURATION.approximate(delay * 1000) for delay in row["added_delay_us"].values()),
            f"{row['gaps_given_up']:,}",
        ]
        for row in found.rows
    ]
    print_table([*columns, "Mean delay", "Most delay", "Gaps given up"], rows)
    print("", *found.findings, sep="\n")
