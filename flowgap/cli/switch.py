"""`flowgap switch`."""

from typing import Annotated, Any

import typer

from flowgap.cli.daemon_options import DaemonOptions, Timeout, daemon_options
from flowgap.cli.options import gather, listed, text_option
from native.base.console import JsonFlag
from native.base.errors import BadInput

app = typer.Typer()

_ROUTE = "ADDRESS[@MAC]=INTERFACE,..."


def _parse_route(text: str) -> dict[str, Any]:
    host, equals, via = text.partition("=")
    if not equals:
        raise BadInput(f"--route {text}: write {_ROUTE}, such as 192.0.2.1=eth1,eth2")
    address, _, mac = host.partition("@")
    return {"to": address, "mac": mac, "via": [name.strip() for name in via.split(",")]}


@app.command()
@daemon_options
def switch(
    interfaces: Annotated[
        list[str] | None, typer.Argument(help="The interfaces to use as the switch's ports.")
    ] = None,
    route: Annotated[
        list[str] | None,
        text_option(
            _ROUTE,
            "A host's address, and the interfaces that lead to it. If you add the host's "
            "MAC address, the switch answers ARP for that host. May be repeated.",
        ),
    ] = None,
    balancer: Annotated[
        str | None,
        text_option(
            "NAME", f"How the switch chooses among a route's interfaces: {listed('balancer')}."
        ),
    ] = None,
    timeout: Timeout = None,
    recovery: Annotated[
        str | None,
        text_option(
            "NAME", "How the network deals with loss: pfc, go-back-n, lightning or selective."
        ),
    ] = None,
    rate: Annotated[
        str | None, text_option("RATE", "Limit each port to this rate, such as 100Mbps.")
    ] = None,
    delay: Annotated[
        str | None, text_option("TIME", "Add this delay on each port, such as 1ms.")
    ] = None,
    loss: Annotated[
        float | None,
        text_option("SHARE", "Lose this share of the frames on each port, from 0 to 1."),
    ] = None,
    *,
    options: DaemonOptions,
    as_json: JsonFlag = False,
) -> None:
    """Run flowgap's software switch on this machine's interfaces. Needs root.

    On Ctrl-C or SIGTERM it restores the interfaces' settings and prints its counters.
    """
    link = gather({"rate": rate, "delay": delay, "loss": loss}, None)
    if not (options.config or interfaces):
        raise BadInput("name interfaces, as in `flowgap switch eth1 eth2`, or a --config file")
    if link and not interfaces:
        raise BadInput(
            "--rate, --delay and --loss apply to interfaces named on the command line; "
            "for those in a --config file, use --set ports[0].link.rate=..."
        )
    from softswitch.daemon import SwitchDaemon

    own = {
        "ports": [{"interface": name, "link": dict(link)} for name in interfaces or ()] or None,
        "routes": [_parse_route(text) for text in route or ()] or None,
        "switch.balancer": balancer,
        "switch.timeout": timeout,
        "switch.recovery": recovery,
    }
    options.serve(SwitchDaemon, own, as_json)
