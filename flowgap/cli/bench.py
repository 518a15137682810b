"""`flowgap bench`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from native.base.console import JsonFlag

app = typer.Typer()
bench = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(
    bench, name="bench", help="Measure flowgap's own speed, and compare it with other tools."
)

Rounds = Annotated[
    int,
    typer.Option(min=1, max=1000, metavar="N", help="How many times to repeat each measurement."),
]
Packets = Annotated[
    int,
    typer.Option(
        min=1000, max=10**8, metavar="N", help="The number of packets in the test capture."
    ),
]


class Medium(StrEnum):
    veth = "veth"
    memif = "memif"


@bench.command()
def virtual(
    rounds: Rounds = 3,
    topology: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Simulate the network in this file.")
    ] = None,
    flows: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Simulate the flows in this file.")
    ] = None,
    size: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The size of the run: one-flow, or a fabric of 32, 128 or 1024 hosts.",
        ),
    ] = "32",
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="PROGRAM", help="The flowgap command of another release, to compare with."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time a simulation, and measure its memory.

    The command that is measured is `flowgap run reference`.
    """
    from testbed.bench.virtual import measure

    measure(rounds, topology, flows, size, against).show(as_json)


@bench.command()
def analyze(rounds: Rounds = 3, packets: Packets = 1_000_000, as_json: JsonFlag = False) -> None:
    """Compare the speed of reading a capture with tshark's.

    `flowgap analyze` makes its whole report, and tshark prints each packet's time and QP.
    """
    from testbed.bench.analyze import measure

    measure(rounds, packets).show(as_json)


@bench.command()
def forward(
    rounds: Rounds = 5,
    only: Annotated[
        Medium | None, typer.Option(help="Measure only on veths, or only in shared memory (memif).")
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="PROGRAM",
            help="The flowgap command of another release, to compare with in place of "
            "dpdk-testpmd. Only memif is then measured.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the agent's packet rate. Needs root.

    The agent is compared with dpdk-testpmd, on veths and in shared memory.
    """
    from testbed.bench.forward import measure_agent

    measure_agent(rounds, only, against).show(as_json)


@bench.command()
def switch(rounds: Rounds = 5, as_json: JsonFlag = False) -> None:
    """Measure the switch's packet rate. Needs root.

    The switch is compared with dpdk-testpmd, on veths.
    """
    from testbed.bench.forward import measure_switch

    measure_switch(rounds).show(as_json)


@bench.command()
def release(rounds: Rounds = 5, as_json: JsonFlag = False) -> None:
    """Measure how late the agent sends a held packet. Needs root."""
    from testbed.bench.release import measure

    measure(rounds).show(as_json)


@bench.command()
def idle(rounds: Rounds = 3, as_json: JsonFlag = False) -> None:
    """Measure the CPU use of an idle agent and switch. Needs root."""
    from testbed.bench.idle import measure

    measure(rounds).show(as_json)
