"""`flowgap paths`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from flowgap.cli.options import text_option
from native.base.console import JsonFlag, print_json, print_table, printable, say, wrapped
from native.base.units import counted

if TYPE_CHECKING:
    from hostagent.pin.paths import PathMap

app = typer.Typer()

_PORTS_SHOWN = 4


@app.command()
def paths(
    address: Annotated[
        str, typer.Argument(metavar="ADDRESS", help="The far host's RoCE address, GID or name.")
    ],
    device: Annotated[
        str | None,
        text_option("NAME[:PORT]", "Probe from the address and the interface of this RDMA device."),
    ] = None,
    gid_index: Annotated[
        int | None,
        text_option(
            "N",
            "The GID index of --device. By default, its first RoCEv2 GID of the same IP "
            "version as ADDRESS.",
        ),
    ] = None,
    source: Annotated[
        str | None,
        text_option("ADDRESS", "Probe from this address, and from the interface that has it."),
    ] = None,
    interface: Annotated[str | None, text_option("NAME", "Probe from this interface.")] = None,
    ports: Annotated[
        int, typer.Option(metavar="N", help="Try at least this many source ports, up to 2,048.")
    ] = 512,
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="The time limit: stop probing after this long.")
    ] = "5s",
    tclass: Annotated[
        int,
        typer.Option(
            metavar="N", help="The probes' IP traffic class, like NCCL_IB_TC, from 0 to 255."
        ),
    ] = 0,
    qp: Annotated[
        int,
        typer.Option(
            metavar="N", help="The probes' destination QP number, for switches that hash it."
        ),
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
            f"{found.destination}, with {counted(found.probes, 'probe')} and "
            f"{counted(found.answers, 'answer')}\n"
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
        print_table([*titles, "Example source ports", "Ports on this path"], rows, labels=hops + 1)
        print()
    for finding in found.findings:
        say(wrapped(finding.text, "- "))
    if not found.findings:
        print("The probes show no uneven hashing and no loss.")
    if found.nccl:
        settings = " ".join(f"{name}={value}" for name, value in found.nccl.items())
        print(f"\nTo put a QP of each NCCL connection on each of the {found.uplinks} uplinks, run:")
        print(f"  {settings} flowgap pin -- COMMAND")
