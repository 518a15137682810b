"""`flowgap tune`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowgap.cli.capture_options import listed_timeouts
from flowgap.cli.options import Dask, Goal, Jobs, Seeds, comma_separated, scenario_options
from flowgap.cli.policy_trials import agent_configs, print_trials, try_policies
from native.base.console import JsonFlag, print_json, say, wrapped
from native.base.errors import BadInput
from native.base.progress import showing_progress
from testbed.scenario.shorthands import Overrides

if TYPE_CHECKING:
    from testbed.study.tuning import Advice

app = typer.Typer()


@app.command()
@scenario_options(without=("policy", "timeout", "qps"))
def tune(
    name: Annotated[
        str,
        typer.Argument(
            metavar="SCENARIO",
            help="Your fabric as it is today: a file ending in .toml, or a built-in scenario.",
        ),
    ],
    overrides: Overrides,
    policy: Annotated[
        str,
        typer.Option(
            metavar="NAME,...", help="The policies to try, such as pin,drain. By default, all."
        ),
    ] = "",
    timeout: Annotated[
        str,
        typer.Option(
            metavar="TIME,...",
            help="The flowlet timeouts to try, such as 16us,64us. By default, the scenario's "
            "own, a quarter of it and four times it; on ECMP, three from the longest RTT up.",
        ),
    ] = "",
    mode: Annotated[
        str,
        typer.Option(
            metavar="NAME,...",
            help="The switch balancers to try, beside the present one (--balancer). By default, "
            "ecmp, letflow (random flowlets) and quality (adaptive routing).",
        ),
    ] = "",
    qps: Annotated[
        str,
        typer.Option(
            metavar="N,...",
            help="The numbers of QPs per connection to try for jobs. By default, 1, 2, 4, 8 and "
            "16. With pin, the numbers that give every path equally many QPs.",
        ),
    ] = "",
    seeds: Seeds = 3,
    goal: Goal = None,
    jobs: Jobs = None,
    dask: Dask = None,
    everything: Annotated[
        bool,
        typer.Option("--all", help="Also show every change that was tried, and more measures."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Find the easiest change that speeds up a scenario.

    It simulates other switch balancers, flowlet timeouts, numbers of QPs, pinned source ports and
    agent policies, and prints the settings to use. To try policies on a packet capture, use
    `flowgap analyze --try-policy`.
    """
    from testbed.scenario.scenario import load_scenario, scenario_path
    from testbed.study import tuning
    from testbed.study.batch import Batch
    from testbed.study.terminal import check_runs, run_counter

    policies = comma_separated(policy)
    timeouts = listed_timeouts(timeout, "--timeout")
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
        advice = tuning.tune(
            scenario, policies, timeouts, batch, goal, comma_separated(mode), _counts(qps)
        )
    if as_json:
        print_json(advice.document())
    else:
        _print_advice(advice, everything)
    check_runs(advice.search)
    check_runs(advice.check)


def _print_advice(advice: "Advice", everything: bool) -> None:
    """The recommendation comes first. Round 1 only nominates, so it is shown on request."""
    from testbed.study.ranking import glossary_of, ranked_table
    from testbed.study.terminal import print_study

    effect, *lines = advice.for_today()
    print(wrapped(effect), *lines, sep="\n")
    print("\nRecommendation among everything that was tried, agents included:")
    print(*(wrapped(finding, "  ") for finding in advice.check.findings), "", sep="\n")
    if everything:
        search = replace(advice.search, title=f"Round 1: all changes to {advice.search.title}")
        print_study(search, ranked_table(search, advice.tried, advice.goal, everything))
        print()
    check = replace(advice.check, findings=[])
    print_study(check, ranked_table(check, advice.ranking, advice.goal, everything))
    words = glossary_of(advice.tried if everything else advice.ranking)
    width = max(map(len, words))
    say("", *(wrapped(about, f"{word:<{width}}  ") for word, about in words.items()))
    if not everything:
        print(f"\nRound 1 tried {len(advice.tried) - 1:,} changes. Add --all to see them.")


def _counts(text: str) -> list[int]:
    for count in comma_separated(text):
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", count):
            raise BadInput(f"--qps: '{count}' is not a number of QPs; list some, such as 2,4,8")
    return sorted(set(map(int, comma_separated(text))))


def _needs_a_scenario(key: str) -> bool:
    return key == "seed" or ("." in key and not key.startswith("agent."))


def _tune_capture(
    path: Path, overrides: Overrides, policies: list[str], timeouts: list[int], as_json: bool
) -> None:
    """The same as the table of `analyze --try-policy`, which is where the manual teaches it."""
    from native.binding.capture import open_capture

    if other := next((key for key in overrides if _needs_a_scenario(key)), None):
        raise BadInput(f"{other} applies only to a scenario, and {path} is read as a capture")
    configs = agent_configs(policies, overrides)
    with open_capture(path) as capture, showing_progress(capture.name):
        trials = try_policies(capture, configs, timeouts)
    if as_json:
        print_json(trials.document())
    else:
        print_trials(trials)
