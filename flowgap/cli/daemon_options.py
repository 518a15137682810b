"""What the commands of the two daemons share: their options, and how they start."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowgap.cli.options import Plugins, gather, shared_options, text_option

if TYPE_CHECKING:
    from native.daemon.daemon import Daemon


ConfigFile = Annotated[
    Path | None,
    text_option(
        "FILE", "A TOML file of settings. Options override the file, and SIGHUP reloads it."
    ),
]
PortKind = Annotated[
    str | None,
    text_option(
        "KIND",
        "How to send and receive frames: af_xdp, dpdk, scapy (far slower) or auto. "
        "The default is auto, which takes af_xdp if it works, and otherwise scapy.",
    ),
]
Timeout = Annotated[
    str | None,
    text_option(
        "TIME",
        "The flowlet timeout: how long a flow must be idle before a switch may move "
        "it, such as 5ms.",
    ),
]
Seed = Annotated[int | None, text_option("N", "The seed for all random choices.")]
ControlSocket = Annotated[
    Path | None,
    text_option("SOCKET", "Make a Unix socket at this path, for `flowgap control` to use."),
]
Metrics = Annotated[
    str | None,
    text_option(
        "[ADDRESS:]PORT",
        "Serve Prometheus metrics on this TCP port. Without an address, only on loopback.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Set any key that the --config file can have. May be repeated.",
    ),
]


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
