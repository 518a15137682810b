"""`flowgap link` and `capture`."""

import gzip
import math
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowgap.cli.capture_options import positive
from flowgap.cli.lab import LabName
from flowgap.cli.options import text_option
from native.base.console import JsonFlag, note, print_json, warn
from native.base.errors import BadInput, RunFailed
from native.base.guard import check_output
from native.base.units import DURATION

if TYPE_CHECKING:
    from testbed.lab.daemons import Daemons

app = typer.Typer()

_STANDARD_OUTPUT = Path("-")
_Link = Annotated[
    list[str],
    typer.Argument(
        metavar="LINK",
        help="The two ends of the link, as in leaf0 spine1 or leaf0:spine1. A host's name "
        "alone means the link from that host to its leaf.",
    ),
]


@app.command()
def link(
    ends: _Link,
    down: Annotated[
        bool, typer.Option("--down", help="Take the link down. The switches route around it.")
    ] = False,
    up: Annotated[bool, typer.Option("--up", help="Bring the link back up.")] = False,
    rate: Annotated[
        str | None,
        typer.Option("--rate", metavar="RATE", help="The link's new rate, such as 10Mbps."),
    ] = None,
    delay: Annotated[
        str | None, text_option("TIME", "The link's new one-way delay, such as 5ms.")
    ] = None,
    loss: Annotated[
        str | None,
        text_option("SHARE", "The share of frames to lose in each direction, as in 0.01 or 1%."),
    ] = None,
    name: LabName = None,
    as_json: JsonFlag = False,
) -> None:
    """Take a lab's link down or up, or change its rate, delay or loss.

    A change applies to both directions. With no option, the command shows the link as it is.
    """
    from testbed.lab.limits import HIGHEST_RATE, rate_doubt
    from testbed.lab.links import Links, describe_link

    if down and up:
        raise BadInput("give either --down or --up")
    links = Links(_daemons(name))
    cables = links.change(
        *links.ends(":".join(ends)),
        down=down if down or up else None,
        rate=rate,
        delay=delay,
        loss=None if loss is None else _share(loss),
    )
    if up and any(cable["down"] for cable in cables):
        warn("the wire from the host to its agent is down; set its ends up with `ip link`")
    if rate and cables[0]["rate_bps"] > HIGHEST_RATE:
        warn(rate_doubt(cables[0]["rate_bps"]))
    if as_json:
        print_json({"name": links.daemons.record.name, "links": cables})
    else:
        print(*map(describe_link, cables), sep="\n")


def _share(text: str) -> float:
    number, percent, rest = text.partition("%")
    with suppress(ValueError):
        if 0 <= (share := float(number) / (100 if percent else 1)) <= 1 and not rest.strip():
            return share
    raise BadInput(f"--loss {text}: give a share from 0 to 1, such as 0.01, or write 1%")


@app.command()
def capture(
    ends: _Link,
    output: Annotated[
        Path,
        typer.Option(
            "--write",
            "-w",
            metavar="FILE",
            help="The pcap file to write, or - for standard output.",
        ),
    ],
    duration: Annotated[
        str | None, text_option("TIME", "Stop after this time, such as 10s.")
    ] = None,
    count: Annotated[
        int | None,
        typer.Option("--count", "-c", metavar="N", min=1, help="Stop after this many frames."),
    ] = None,
    name: LabName = None,
    as_json: JsonFlag = False,
) -> None:
    """Record the frames on a lab's link to a pcap file.

    Use this in place of tcpdump, which cannot see frames that XDP has taken. It records both
    directions, until Ctrl-C, --duration or --count stops it.
    """
    from testbed.lab.capture import LinkCapture

    seconds = positive(DURATION, duration, "--duration") / 1e9 if duration else math.inf
    if output != _STANDARD_OUTPUT:
        check_output(output)
    elif as_json:
        raise BadInput("-w - and --json both need standard output; name a file for the capture")
    elif sys.stdout.isatty():
        raise BadInput("-w -: a terminal cannot show a capture; pipe it to `flowgap analyze -`")
    taken = LinkCapture.of(_daemons(name), ":".join(ends))

    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)  # a second ends it even if nothing reads the pipe

    end = time.monotonic() + seconds
    chunks = taken.chunks(lambda: bool(signals) or time.monotonic() >= end, count)
    header = next(chunks)  # an earlier file stays if the capture cannot start
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    note(f"Capturing {taken.link} at {taken.node}; press Ctrl-C to stop")
    if taken.node not in taken.daemons.record.switches:
        note(
            "On AF_XDP an agent sees only RoCEv2 and PFC. For other traffic, capture the "
            "link from the host to its leaf."
        )
    try:
        _write(output, chain([header], chunks))
    finally:
        note(f"{taken.frames:,} frames captured, {sum(taken.missed.values()):,} missed")
        for warning in taken.warnings():
            warn(warning)
    if as_json:
        keys = "link", "node", "frames", "missed", "cut_short"
        print_json({"file": str(output)} | {key: getattr(taken, key) for key in keys})


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    """In place, so that the file can be read as it grows, and keeps its frames after a failure."""
    opener = partial(gzip.open, compresslevel=1) if path.suffix.lower() == ".gz" else open
    target = sys.stdout.fileno() if path == _STANDARD_OUTPUT else path
    try:
        with suppress(BrokenPipeError), opener(target, "wb") as file:  # its reader has had enough
            for chunk in filter(None, chunks):
                file.write(chunk)
                file.flush()
    except OSError as error:
        raise RunFailed(
            f"{path}: {error.strerror}; the file keeps the frames written so far"
        ) from None


def _daemons(name: str | None) -> "Daemons":
    from testbed.lab.daemons import Daemons
    from testbed.lab.state import choose_record

    record = choose_record(name)
    if not record.daemons:
        raise RunFailed(f"the lab '{record.name}' is still starting; try again when it is up")
    return Daemons(record)
