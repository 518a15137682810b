"""`flowgap report`."""

from pathlib import Path
from typing import Annotated

import typer

from flowgap.cli.options import Measures, listed_values
from native.base.console import JsonFlag, print_json
from native.base.errors import BadInput, blaming, known_name
from native.base.files import IMAGE_FORMATS, write_atomically, write_folder
from native.base.guard import check_ours, check_output
from native.base.progress import report_progress, showing_progress

app = typer.Typer()


@app.command()
def report(
    saved: Annotated[
        list[Path],
        typer.Argument(
            metavar="SAVED",
            help="Result files that `run` saved, or folders that `compare` or `sweep` saved.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The HTML file to write. By default, report.html.",
        ),
    ] = None,
    figures: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Also save each figure in this folder, with its data as CSV."
        ),
    ] = None,
    image_format: Annotated[
        str,
        typer.Option(
            "--format", metavar="NAME", help="The file format for --figures: pdf, svg or png."
        ),
    ] = "pdf",
    size: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="The figures' width, in a paper's columns: single or double."
        ),
    ] = "double",
    plot: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Draw only this figure, such as slowdown. May be repeated."
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,...",
            help="Show only these values of a setting that was varied. The end of its name will "
            "do, as in load=0.6 for workload.load. May be repeated.",
        ),
    ] = None,
    measures: Measures = None,
    lines: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", help="Give each value of this varied setting its own line and colour."
        ),
    ] = None,
    along: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", help="Put this varied setting on the x axis of the figure `sweep`."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn saved results into one HTML page, and into figures for a paper."""
    from testbed.report.layout import Choices
    from testbed.report.page import PAGE_START, page_of
    from testbed.report.sections import sections_of
    from testbed.report.style import rendered, settle

    with blaming("--format"):
        image_format = known_name(image_format, IMAGE_FORMATS)
    wanted = dict(listed_values(text, "--only") for text in only or ())
    if len(wanted) < len(only or ()):
        raise BadInput("--only names one key twice; list its values in one --only")
    choices = Choices(wanted, measures or (), lines, along, size)
    page = output or Path("report.html")
    check_output(page)
    if not output:
        check_ours(page, PAGE_START)
    with showing_progress(page.name):
        sections = sections_of(saved, choices, plot or ())
        images, data = {}, {}
        if figures:
            for number, section in enumerate(sections, 1):
                prefix = f"{number}-" if len(sections) > 1 else ""
                data[figures / f"{prefix}table.md"] = section.table.markdown().encode(
                    errors="replace"
                )
                for index, each in enumerate(section.plots):
                    report_progress(index / len(section.plots), f"saving {each.name}")
                    path = figures / f"{prefix}{each.name}.{image_format}"
                    images[path] = rendered(each.figure, image_format)
                    settle(each.figure)
                    data[path.with_suffix(".csv")] = each.data
            write_folder(figures, images | data)
        with write_atomically(page) as file:
            file.write(page_of(sections))
    if as_json:
        print_json({"page": str(page), "figures": [*map(str, images)], "data": [*map(str, data)]})
    else:
        beside = f", with their data and the table in the folder {figures}" if figures else ""
        print(f"Wrote {', '.join(map(str, [page, *images]))}{beside}")
