"""What the commands that read a capture have in common."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from flowgap.cli.options import comma_separated
from native.base.console import unmarked, wrapped
from native.base.errors import BadInput, blaming
from native.base.units import DURATION, Dimension

CAPTURE_HELP = "A pcap, pcapng or ERF file, which may be gzipped. Give - for standard input."
CaptureArgument = Annotated[Path, typer.Argument(metavar="CAPTURE", help=CAPTURE_HELP)]
TrainFlag = Annotated[
    bool,
    typer.Option(
        "--train",
        help="Let the policy learn its gap threshold from the first gaps only, as a deployed agent "
        "does. By default it learns from the whole capture.",
    ),
]


def positive(dimension: Dimension, text: str, option: str) -> int:
    with blaming(option):
        value = dimension.parse(text)
    if not value:
        raise BadInput(f"{option}: must be more than 0, such as {dimension.example}")
    return value


def listed_timeouts(text: str, option: str) -> list[int]:
    return sorted({positive(DURATION, each, option) for each in comma_separated(text)})


def print_paragraphs(paragraphs: Iterable[str]) -> None:
    for paragraph in paragraphs:
        print(f"\n{wrapped(unmarked(paragraph))}")
