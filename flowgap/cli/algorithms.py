"""`flowgap algorithms`."""

from typing import Annotated

import typer

from flowgap.cli.options import Plugins
from native.base.console import JsonFlag, print_json, print_table, say, unmarked

app = typer.Typer()


@app.command()
def algorithms(
    name: Annotated[
        str | None,
        typer.Argument(help="An algorithm whose parameters and counters you want to see."),
    ] = None,
    plugin: Plugins = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the manual's reference page, in Markdown.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the agent's policies, the switches' balancers and the NICs' congestion controls."""
    from native.algorithms import reference

    chosen = reference.select(name)
    if as_json:
        print_json({"algorithms": list(map(reference.document, chosen))})
    elif markdown:
        print(reference.markdown(chosen), end="")
    elif name:
        for algorithm in chosen:
            say(f"--{algorithm.kind} {algorithm.name}: {algorithm.about}")
            for columns, rows in reference.tables(algorithm):
                print()
                print_table(columns, ([*map(unmarked, row)] for row in rows), labels=len(columns))
    else:
        rows = [[f"--{each.kind}", each.name, unmarked(each.about)] for each in chosen]
        print_table(["Option", "Name", "What it does"], rows, labels=3)
        say("\n`flowgap algorithms NAME` shows an algorithm's parameters and counters.")
