"""`flowgap tune`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from flowgap.cli.capture_options import positive
from flowgap.cli.options import Dask, Goal, Jobs, Seeds, scenario_options
from native.base.console import JsonFlag, print_json, print_table, say, warn
from native.base.errors import BadInput
from native.base.progress import showing_progress
from native.base.units import DURATION
from testbed.scenario.shorthands import Overrides

app = typer.Typer()


@app.command()
@scenario_options(without=("policy", "timeout", "qps"))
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
    mode: Annotated[
        str,
        typer.Option(
            metavar="NAME,...", help="The balancers to try; by default ecmp, letflow and quality."
        ),
    ] = "",
    qps: Annotated[
        str,
        typer.Option(
            metavar="N,...",
            help="The QPs a connection to try; by default 1 to 16, and for pin one on each path.",
        ),
    ] = "",
    seeds: Seeds = 3,
    goal: Goal = None,
    jobs: Jobs = None,
    dask: Dask = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank switch modes, QPs and policies on a scenario, or weigh timeouts on a capture."""
    from testbed.scenario.scenario import load_scenario, scenario_path
    from testbed.study import tuning
    from testbed.study.batch import Batch
    from testbed.study.ranking import ranked_table
    from testbed.study.terminal import check_runs, print_study, run_counter

    policies = _listed(policy)
    timeouts = sorted({positive(DURATION, text, "--timeout") for text in _listed(timeout)})
    if name == "-" or scenario_path(name).suffix.lower() != ".toml":
        for flag, given in ("--goal", goal), ("--mode", mode), ("--qps", qps), ("--dask", dask):
            if given:
                raise BadInput(
                    f"{flag} applies only to a scenario, and {name} is read as a capture"
                )
        _tune_capture(Path(name), overrides, policies or ["hf2t"], timeouts, as_json)
        return
    scenario = load_scenario(name, overrides)
    with run_counter(scenario.name) as progress:
        batch = Batch(seeds, jobs, dask, progress=progress)
        advice = tuning.tune(scenario, policies, timeouts, batch, goal, _listed(mode), _counts(qps))
    if as_json:
        print_json(advice.document())
    else:
        print(*advice.for_today(), "", sep="\n")
        print_study(advice.search, ranked_table(advice.search, advice.tried, advice.goal))
        print()
        print_study(advice.check, ranked_table(advice.check, advice.ranking, advice.goal))
    check_runs(advice.search)
    check_runs(advice.check)


def _listed(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _counts(text: str) -> list[int]:
    for count in _listed(text):
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", count):
            raise BadInput(f"--qps: '{count}' is no number of QPs; list some, such as 2,4,8")
    return sorted(set(map(int, _listed(text))))


def _is_not_the_agents(key: str) -> bool:
    return key == "seed" or ("." in key and not key.startswith("agent."))


def _tune_capture(
    path: Path, overrides: Overrides, policies: list[str], timeouts: list[int], as_json: bool
) -> None:
    from hostagent.config import read_agent_config
    from native.binding.capture import open_capture
    from testbed.capture.tradeoff import weigh

    if other := next((key for key in overrides if _is_not_the_agents(key)), None):
        raise BadInput(f"{other} applies only to a scenario, and {path} is read as a capture")
    configs = [read_agent_config(overrides | {"agent.policy": at}) for at in policies]
    with open_capture(path) as capture, showing_progress(capture.name):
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
    say("", *found.findings)
