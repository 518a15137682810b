"""`flowgap control`."""

from pathlib import Path
from typing import Annotated

import typer

from native.base.console import JsonFlag, print_json
from native.base.overrides import parse_assignment

app = typer.Typer()


@app.command()
def control(
    socket: Annotated[str, typer.Argument(help="The path that the daemon got as --control.")],
    changes: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Settings, such as agent.policy=off."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a running agent's or switch's status, after changing any of its settings."""
    from native.daemon.control import Control
    from native.daemon.report import print_status

    daemon = Control(Path(socket))
    if changes:
        daemon.change(dict(map(parse_assignment, changes)))
    (print_json if as_json else print_status)(daemon.status())
