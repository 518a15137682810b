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
