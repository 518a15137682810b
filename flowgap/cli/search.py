"""`flowgap search`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowgap.cli.options import Dask, Jobs, scenario_options
from native.base.console import JsonFlag, print_json, print_table, say
from testbed.scenario.shorthands import Overrides

if TYPE_CHECKING:
    from testbed.study.search import Case

app = typer.Typer()


@app.command()
@scenario_options(without=("seed", "topology", "flows"))
def search(
    overrides: Overrides,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Chooses the scenarios.")] = 1,
    count: Annotated[int, typer.Option(metavar="N", help="How many scenarios.")] = 300,
    seeds: Annotated[int, typer.Option(metavar="N", help="How many seeds for each.")] = 5,
    worst: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many of the worst to show and save.")
    ] = 10,
    jobs: Jobs = None,
    dask: Dask = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Keeps the worst scenarios.")
    ] = Path("worst-cases"),
    as_json: JsonFlag = False,
) -> None:
    """Look for ordinary scenarios in which a policy is worse than the agent off."""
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
        print(f"{policy} against off in {count:,} scenarios of seed {seed}, {seeds} seeds each.")
        print("A score is the worst ratio of three views: all flows, the job, and the flows of")
        print("hosts with an agent. Latency is the small messages' p99. Under 1 is a gain.\n")
        _print_summary(summary)
        if shown:
            print()
            labels = ["Worst cases", "Workload", "Balancer", "NIC", "View"]
            columns = [*labels, "Score", "Latency", "NAKs", "NAKs off"]
            lines = [[files[case.index], *_row(case)] for case in shown]
            print_table(columns, lines, labels=len(labels))
            say("\n`flowgap compare FILE` runs one again.")
    check_failures([f"{case.scenario['name']}, {line}" for case in cases for line in case.errors])


def _print_summary(summary: dict[str, Any]) -> None:
    if scored := summary["scenarios"]:
        print(f"Geometric mean  {summary['geometric_mean']:.3f}")
        print(f"Worst           {summary['worst']:.3f}")
        print(f"Over 1.10       {summary['share_over_1_10']:.1%} ({summary['over_1_10']:,})")
        print(f"More NAKs       {summary['more_naks']:,} of {scored:,} scenarios")
    if timed := summary["latency_scenarios"]:
        mean, worst = summary["latency_geometric_mean"], summary["latency_worst"]
        print(f"Latency         geometric mean {mean:.3f}, worst {worst:.3f}, in {timed:,} of them")


def _row(case: "Case") -> list[str]:
    from testbed.study.estimates import Estimate
    from testbed.study.measures import ratio_text

    table = case.scenario
    score = None if case.score is None else Estimate(case.score, case.margin, table["seeds"])
    return [
        table["workload"].get("kind", "flows"),
        ", ".join(filter(None, [table["switch"]["balancer"], table["agent"].get("repath")])),
        table["endpoint"].get("nic", "ideal"),
        case.view or "-",
        ratio_text(score),
        "-" if case.latency is None else f"{case.latency:.2f}",
        *(f"{side['naks'] or 0:,.0f}" for side in (case.on, case.off)),
    ]
