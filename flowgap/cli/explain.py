"""`flowgap explain`."""

from pathlib import Path
from typing import Annotated

import typer

from flowgap.cli.options import Plugins
from native.base.console import JsonFlag, note, print_json
from native.base.errors import BadInput, blaming
from native.base.files import image_format_of, kept_apart, write_atomically
from native.base.guard import check_output

app = typer.Typer()


@app.command()
def explain(
    saved: Annotated[
        Path,
        typer.Argument(
            metavar="RESULT",
            help="A result that `flowgap run --output` saved, or one from a sweep's folder "
            "(see the column `file` of its runs.csv).",
        ),
    ],
    flow: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The flow's number, counted from 0 as in `run --csv`. By default, a flow that did "
            "not complete, or else the flow with the greatest slowdown.",
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every link, path and decision.")
    ] = False,
    perfetto: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save a trace for Perfetto, as .json or .json.gz."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a figure, as .png, .svg or .pdf.")
    ] = None,
    plugin: Plugins = None,
    threads: Annotated[
        int, typer.Option(metavar="N", help="Simulate a large fabric on N cores.")
    ] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Show why one flow of a saved result took as long as it did.

    It splits the flow's completion time into causes, and lists what the agent, the switches and
    the NICs decided about the flow. To do so it repeats the run, which takes about as long as the
    run did.
    """
    from testbed.explain import explanation
    from testbed.explain.display import print_explanation
    from testbed.run.display import progress_bar
    from testbed.run.results import load_result

    if not saved.is_file() and (saved.is_dir() or not saved.suffix):
        raise BadInput(f"{saved}: not a result; save one with `flowgap run SCENARIO --output FILE`")
    image_format = image_format_of(plot, "--plot") if plot else ""
    outputs = [path for path in (perfetto, plot) if path]
    for path in outputs:
        check_output(path)
    result = load_result(saved)
    with blaming(str(saved)), progress_bar(saved.name) as progress:
        found = explanation.explain(result, flow, threads, progress)

    with kept_apart(outputs):
        if perfetto:
            found.save_perfetto(perfetto)
        if plot:
            from testbed.report.style import rendered

            with write_atomically(plot) as file:
                file.write(rendered(found.figure(), image_format))
        if as_json:
            print_json(found.overview())
        else:
            print_explanation(found, everything)
    longest = int(result.flows["fct_ns"].argmax())
    if flow is None and not as_json and result.flows["fct_ns"][longest] > found.time_ns:
        note(
            "\nThis flow has the greatest slowdown. The flow with the longest completion time is "
            f"another: add --flow {longest} to see it."
        )
