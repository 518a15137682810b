"""`flowgap control`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from native.base.console import JsonFlag, print_json
from native.base.overrides import parse_assignment

app = typer.Typer()


@app.command()
def control(
    socket: Annotated[
        str, typer.Argument(help="The socket that the agent or switch was given with --control.")
    ],
    changes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUE",
            help="Settings to change first, such as policy=off or fabric_link.rate=1Gbps.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the status of a running agent or switch, or change its settings."""
    from native.daemon.control import Control
    from native.daemon.report import print_status

    daemon = Control(Path(socket))
    if changes:
        status = daemon.status()
        daemon.change(
            {_full_key(key, status): value for key, value in map(parse_assignment, changes)}
        )
    (print_json if as_json else print_status)(daemon.status())


def _full_key(key: str, status: dict[str, Any]) -> str:
    """A key of the node's own table needs no prefix: `policy` is `agent.policy`."""
    node, config, first = status["daemon"], status["config"], key.partition(".")[0]
    return f"{node}.{key}" if first not in config and first in config[node] else key
