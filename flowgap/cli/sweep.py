"""`flowgap sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowgap.cli.options import Dask, Jobs, Measures, listed_values, scenario_options
from native.base.console import JsonFlag, note, print_json
from native.base.errors import BadInput
from native.base.files import image_format_of, kept_apart, write_atomically
from native.base.guard import check_output
from native.base.overrides import parse_assignment
from testbed.scenario.shorthands import Overrides, option_keys

if TYPE_CHECKING:
    from testbed.study.study import Study

app = typer.Typer()


@app.command()
@scenario_options()
def sweep(
    name: Annotated[
        str,
        typer.Argument(
            metavar="SWEEP",
            help="A scenario, a TOML file that describes a sweep, or a built-in sweep such as "
            "hf2t.",
        ),
    ],
    overrides: Overrides,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,...",
            help="A setting and the values to try, such as timeout=16us,64us or "
            "workload.load=0.3,0.6. May be repeated.",
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Compare each row with the row that has this value. By default, policy=off, "
            "or else balancer=ecmp.",
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many seeds to run, counting up from --seed. By default, 3."
        ),
    ] = None,
    jobs: Jobs = None,
    dask: Dask = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FOLDER",
            help="Save the results here. By default, in NAME-sweep, after the sweep's name.",
        ),
    ] = None,
    measures: Measures = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the table, as Markdown.")
    ] = None,
    figure: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also plot the table, as .png, .pdf or .svg."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run every combination of some settings, and show the results in one table.

    Each finished run is saved. Give the same command again to resume a sweep, or to extend it with
    more values or seeds.
    """
    from testbed.study.batch import Batch
    from testbed.study.folder import INDEX, TABLE
    from testbed.study.study import label_of
    from testbed.study.sweep import load_sweep
    from testbed.study.tables import table_of
    from testbed.study.terminal import check_runs, print_study, run_counter

    plan = load_sweep(name)
    plan.fix(overrides)
    for key, values in _axes(vary or [], overrides).items():
        plan.vary(key, values)
    if baseline:
        plan.baseline = {key: label_of(value) for key, value in map(parse_assignment, baseline)}
    folder = output or Path(f"{plan.name}-sweep")
    plan.measures = measures or plan.measures
    for path in filter(None, (markdown, figure)):
        check_output(path)
    image_format = image_format_of(figure, "--figure") if figure else ""
    try:
        with run_counter(plan.name) as progress:
            batch = Batch(plan.seeds if seeds is None else seeds, jobs, dask, folder, progress)
            study = plan.run(batch)
    except KeyboardInterrupt:
        note(f"interrupted; {folder} keeps the finished runs, and the same command resumes")
        raise
    with kept_apart([folder / INDEX, folder / TABLE, markdown, figure]):
        study.save(folder)
        if as_json:
            print_json(study.document())
        else:
            print_study(study, table_of(study))
        if markdown:
            with write_atomically(markdown) as file:
                file.write(table_of(study).markdown().encode(errors="replace"))
        if figure:
            _save_figure(study, figure, image_format)
    if len(study.configurations) > 1 and not any(at.baseline for at in study.configurations):
        note("To see each row's change from one of the rows, add --baseline KEY=VALUE.")
    note(f"The results are saved in {folder}. To plot them, give that folder to `flowgap report`.")
    check_runs(study)


def _save_figure(study: "Study", path: Path, image_format: str) -> None:
    from testbed.report.figures import SWEEP, Figures
    from testbed.report.layout import Choices
    from testbed.report.style import rendered

    image = rendered(Figures(study, Choices()).plot(SWEEP).figure, image_format)
    with write_atomically(path) as file:
        file.write(image)


def _axes(texts: list[str], fixed: Overrides) -> dict[str, list[Any]]:
    axes = {}
    for text in texts:
        key, values = listed_values(text, "--vary")
        if key in axes or fixed.keys() & set(option_keys(key)):
            raise BadInput(f"--vary {text}: {key} is given twice; list its values in one --vary")
        axes[key] = values
    return axes
