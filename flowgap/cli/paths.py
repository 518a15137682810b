"""`flowgap paths`."""

from dataclasses import asdict
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

import typer

from flowgap.cli.options import text_option
from native.base.console import JsonFlag, print_json, print_table, printable, say

if TYPE_CHECKING:
    from hostagent.pin.paths import PathMap

app = typer.Typer()

_PORTS_SHOWN = 4
_WIDTH = 100


@app.command()
def paths(
    address: Annotated[
        str, typer.Argument(metavar="ADDRESS", help="The far host's RoCE address, GID or name.")
    ],
    device: Annotated[
        str | None, text_option("NAME[:PORT]", "Probe from this RDMA device's address and netdev.")
    ] = None,
    gid_index: Annotated[
        int | None, text_option("N", "With --device; by default its first RoCEv2 GID that fits.")
    ] = None,
    source: Annotated[
        str | None, text_option("ADDRESS", "Probe from this address, and the interface with it.")
    ] = None,
    interface: Annotated[str | None, text_option("NAME", "Probe from this interface.")] = None,
    ports: Annotated[
        int, typer.Option(metavar="N", help="Try at least this many source ports, up to 2,048.")
    ] = 512,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="Stop after this long.")] = "5s",
    tclass: Annotated[int, typer.Option(metavar="N", help="The probes' traffic class.")] = 0,
    qp: Annotated[
        int, typer.Option(metavar="N", help="The destination QP, for switches that hash it.")
    ] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Show the paths to a host, and the UDP source ports that take each."""
    from hostagent.pin.paths import find_paths

    found = find_paths(
        address,
        source=source,
        interface=interface,
        device=device,
        gid_index=gid_index,
        ports=ports,
        timeout=timeout,
        tclass=tclass,
        qp=qp,
    )
    if as_json:
        print_json(asdict(found))
    else:
        _print(found)


def _print(found: "PathMap") -> None:
    count, on = len(found.paths), f" on {found.interface}" if found.interface else ""
    print(
        printable(
            f"{count or 'No'} path{'s' * (count != 1)} found from {found.source}{on} to "
            f"{found.destination}, with {found.probes:,} probes and {found.answers:,} answers\n"
        )
    )
    if found.paths and (hops := len(found.paths[0].hops)):
        rows = (
            [
                *(hop or "*" for hop in path.hops),
                " ".join(map(str, path.source_ports[:_PORTS_SHOWN])),
                len(path.source_ports),
            ]
            for path in found.paths
        )
        titles = [f"Hop {hop + 1}" for hop in range(hops)]
        print_table([*titles, "First source ports", "Ports"], rows, labels=hops + 1)
        print()
    for finding in found.findings:
        say(fill(finding.text, _WIDTH, initial_indent="- ", subsequent_indent="  "))
    if not found.findings:
        print("The probes show no uneven hashing and no loss.")
    if found.nccl:
        settings = " ".join(f"{name}={value}" for name, value in found.nccl.items())
        print(f"\nTo give each of the {found.uplinks} uplinks one QP of every NCCL connection:")
        print(f"  {settings} flowgap pin -- COMMAND")
