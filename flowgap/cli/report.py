"""`flowgap report`."""

from pathlib import Path
from typing import Annotated

import typer

from native.base.console import JsonFlag, print_json
from native.base.errors import BadInput, suggestion
from native.base.files import check_output, make_folder, write_atomically

app = typer.Typer()

_FORMATS = ("pdf", "svg", "png")


@app.command()
def report(
    saved: Annotated[
        list[Path],
        typer.Argument(
            metavar="SAVED", help="Results of `run`, or folders of `compare` or `sweep`."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    figures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also save each figure here.")
    ] = None,
    image_format: Annotated[
        str, typer.Option("--format", metavar="NAME", help="Of those figures: pdf, svg or png.")
    ] = "pdf",
    as_json: JsonFlag = False,
) -> None:
    """Turn saved results into one HTML page, and figures for a paper."""
    from testbed.report.page import page_of
    from testbed.report.sections import sections_of
    from testbed.report.style import paper_style, rendered

    if image_format not in _FORMATS:
        raise BadInput(f"--format {image_format}: {suggestion(image_format, _FORMATS)}")
    inputs = [*saved, *(file for path in saved if path.is_dir() for file in _study_files(path))]
    check_output(output, inputs)
    with paper_style():
        sections = sections_of(saved)
        files = {output: page_of(sections)}
        if figures:
            make_folder(figures)
            for number, section in enumerate(sections, 1):
                prefix = f"{number}-" if len(sections) > 1 else ""
                for plot in section.plots:
                    path = figures / f"{prefix}{plot.name}.{image_format}"
                    files[path] = rendered(plot.figure, image_format)
    for path, content in files.items():
        with write_atomically(path, inputs) as file:
            file.write(content)
    if as_json:
        print_json({"page": str(output), "figures": [str(at) for at in files if at != output]})
    else:
        print(f"Wrote {', '.join(map(str, files))}")


def _study_files(folder: Path) -> list[Path]:
    from testbed.study.study import INDEX, TABLE

    return [folder / INDEX, folder / TABLE, *folder.glob("runs/*")]
