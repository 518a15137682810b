"""`flowgap sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from flowgap.cli.options import Jobs, Overrides, scenario_options
from native.base.console import JsonFlag, note, print_json
from native.base.errors import BadInput
from native.base.overrides import parse_assignment, parse_value
from testbed.scenario.shorthands import option_keys

app = typer.Typer()


@app.command()
@scenario_options()
def sweep(
    name: Annotated[
        str,
        typer.Argument(
            metavar="SWEEP", help="A scenario, a sweep's TOML file, or hf2t for the paper's."
        ),
    ],
    overrides: Overrides,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,...",
            help="Values to try, such as timeout=16us,64us or workload.load=0.3,0.6. "
            "May be repeated.",
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Show changes from this; by default policy=off."),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many seeds, counting up from --seed; by default 3."),
    ] = None,
    jobs: Jobs = None,
    dask: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on the cluster of this Dask scheduler."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FOLDER", help="Keeps the results; by default NAME-sweep."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a grid of settings and seeds. The same command resumes it."""
    from testbed.study.batch import Batch
    from testbed.study.sweep import label_of, load_sweep
    from testbed.study.tables import table_of
    from testbed.study.terminal import check_runs, print_study, run_counter

    if dask is not None and (jobs is not None or not dask):
        raise BadInput("give --jobs N for local cores or --dask tcp://HOST:8786, and not both")
    plan = load_sweep(name)
    plan.fix(overrides)
    for key, values in _axes(vary or [], overrides).items():
        plan.vary(key, values)
    if baseline:
        plan.baseline = {key: label_of(value) for key, value in map(parse_assignment, baseline)}
    folder = output or Path(f"{plan.name}-sweep")
    try:
        with run_counter(plan.name) as progress:
            batch = Batch(plan.seeds if seeds is None else seeds, jobs, dask, folder, progress)
            study = plan.run(batch)
    except KeyboardInterrupt:
        note(f"interrupted; {folder} keeps the finished runs, and the same command resumes")
        raise
    study.save(folder)
    if as_json:
        print_json(study.document())
    else:
        print_study(study, table_of(study))
    note(f"saved in {folder}; `flowgap report` plots it")
    check_runs(study)


def _axes(texts: list[str], fixed: Overrides) -> dict[str, list[Any]]:
    axes = {}
    for text in texts:
        key, _, listed = (part.strip() for part in text.partition("="))
        if not key or not listed.strip(", "):
            raise BadInput(f"--vary {text}: list a key's values, such as timeout=16us,64us")
        if key in axes or fixed.keys() & set(option_keys(key)):
            raise BadInput(f"--vary {text}: {key} is given twice; list its values in one --vary")
        values = parse_value(f"[{listed}]")  # as TOML, a value may have commas of its own
        if not isinstance(values, list):
            values = [parse_value(value) for value in listed.split(",") if value.strip()]
        axes[key] = values
    return axes
