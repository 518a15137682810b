"""What the commands of the two daemons share: their options, and how they start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowgap.cli.options import Plugins, shared_options
from native.base.overrides import parse_assignment

if TYPE_CHECKING:
    from native.daemon.daemon import Daemon


def text_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


ConfigFile = Annotated[
    Path | None, text_option("FILE", "Settings in TOML. Options win; SIGHUP reads it again.")
]
PortKind = Annotated[
    str | None,
    text_option("KIND", "af_xdp, scapy, dpdk, or auto (the default): af_xdp, or else scapy."),
]
Timeout = Annotated[str | None, text_option("TIME", "The flowlet timeout, such as 100us.")]
Seed = Annotated[int | None, text_option("N", "Seeds every random choice.")]
ControlSocket = Annotated[
    Path | None, text_option("SOCKET", "Answer `flowgap control` on a socket at this path.")
]
Metrics = Annotated[
    str | None,
    text_option("[ADDRESS:]PORT", "Serve Prometheus metrics, on loopback unless told where."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set any key of the file. May be repeated."),
]


def gather(options: Mapping[str, Any], assignments: Sequence[str] | None) -> dict[str, Any]:
    """The options that were given, by the key of the file that each one sets."""
    given = {key: value for key, value in options.items() if value is not None}
    return given | dict(map(parse_assignment, assignments or ()))


@dataclass(frozen=True)
class DaemonOptions:
    port: PortKind
    seed: Seed
    config: ConfigFile
    assignments: Assignments
    control: ControlSocket
    metrics: Metrics
    plugin: Plugins

    def serve(self, kind: "type[Daemon[Any, Any]]", own: Mapping[str, Any], as_json: bool) -> None:
        """`own` has the command's other options, by the key of the file that each one sets."""
        from native.daemon.config import load_config
        from native.daemon.service import serve

        overrides = gather({**own, "port": self.port, "seed": self.seed}, self.assignments)
        serve(
            kind,
            partial(load_config, kind.settings, self.config, overrides),
            reloadable=bool(self.config),
            control=self.control,
            metrics=self.metrics,
            as_json=as_json,
        )


daemon_options = shared_options("options", DaemonOptions.__annotations__, DaemonOptions)
