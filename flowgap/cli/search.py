"""`flowgap search`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowgap.cli.options import Dask, Jobs, scenario_options
from native.base.console import JsonFlag, print_json, print_table, say, wrapped
from testbed.scenario.shorthands import Overrides

if TYPE_CHECKING:
    from testbed.study.search import Case

app = typer.Typer()

_VIEWS = {"all": "all flows", "job": "job time", "with_agent": "hosts with an agent"}
_SCORES = (
    "A score is the time with the policy divided by the time with the agent off, so under 1 is a "
    "gain. Each scenario is scored on the worst of three measures: all flows, the job time, and "
    "the flows of hosts with an agent. The latency ratio compares small messages' p99 latency in "
    "the same way."
)


@app.command()
@scenario_options(without=("seed", "topology", "flows"))
def search(
    overrides: Overrides,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="The seed from which the scenarios are drawn.")
    ] = 1,
    count: Annotated[int, typer.Option(metavar="N", help="How many scenarios to draw.")] = 300,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="How many seeds to run for each scenario.")
    ] = 5,
    worst: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="How many of the worst scenarios to show and save."),
    ] = 10,
    jobs: Jobs = None,
    dask: Dask = None,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FOLDER", help="Save the worst scenarios here, as TOML files."
        ),
    ] = Path("worst-cases"),
    as_json: JsonFlag = False,
) -> None:
    """Look for scenarios in which a policy does harm.

    It draws ordinary fabrics and workloads at random, and runs each with the policy and with the
    agent off. It saves the worst scenarios, so that `flowgap compare` can run them again.
    """
    from testbed.study import search as searching
    from testbed.study.batch import Batch
    from testbed.study.terminal import check_failures, run_counter

    if worst:
        searching.prepare_folder(output, seed, count)
    with run_counter("search") as progress:
        batch = Batch(seeds, jobs, dask, progress=progress)
        cases = searching.search(seed, count, overrides, batch)
    shown = searching.worst_first(cases)[:worst]
    files = {case.index: str(case.save(output)) for case in shown}
    policy, summary = cases[0].scenario["agent"]["policy"], searching.overall(cases)
    if as_json:
        rows = [asdict(case) | {"file": files.get(case.index)} for case in cases]
        head = {"policy": policy, "seed": seed, "seeds": seeds}
        print_json(head | {"summary": summary, "scenarios": rows})
    else:
        print(
            f"{policy} against the agent off, in {count:,} random scenarios (--seed {seed}, "
            f"--seeds {seeds})\n\n{wrapped(_SCORES)}\n"
        )
        _print_summary(summary)
        if shown:
            print()
            labels = ["Worst cases", "Workload", "Balancer", "NIC", "Scored on"]
            columns = [*labels, "Score", "Latency ratio", "NAKs", "NAKs, agent off"]
            lines = [[files[case.index], *_row(case)] for case in shown]
            print_table(columns, lines, labels=len(labels))
            say("\nTo look at one of these scenarios, run `flowgap compare FILE`.")
    check_failures([f"{case.scenario['name']}, {line}" for case in cases for line in case.errors])


def _print_summary(summary: dict[str, Any]) -> None:
    if scored := summary["scenarios"]:
        harmed = f"{summary['over_1_10']:,} of {scored:,} scenarios"
        print(f"Mean score (geometric)  {summary['geometric_mean']:.3f}")
        print(f"Worst score             {summary['worst']:.3f}")
        print(f"Over 10% slower         {harmed} ({summary['share_over_1_10']:.1%})")
        print(f"More NAKs               {summary['more_naks']:,} of {scored:,} scenarios")
    if timed := summary["latency_scenarios"]:
        mean, worst = summary["latency_geometric_mean"], summary["latency_worst"]
        print(
            f"Latency ratio           mean {mean:.3f}, worst {worst:.3f} (small messages ran in "
            f"{timed:,} of the scenarios)"
        )


def _row(case: "Case") -> list[str]:
    from testbed.study.estimates import Estimate
    from testbed.study.measures import ratio_text

    table = case.scenario
    score = None if case.score is None else Estimate(case.score, case.margin, table["seeds"])
    return [
        table["workload"].get("kind", "flows"),
        ", ".join(filter(None, [table["switch"]["balancer"], table["agent"].get("repath")])),
        table["endpoint"].get("nic", "ideal"),
        _VIEWS.get(case.view or "", "-"),
        ratio_text(score),
        "-" if case.latency is None else f"{case.latency:.2f}",
        *(f"{side['naks'] or 0:,.0f}" for side in (case.on, case.off)),
    ]
