"""What commands print: results on standard output, everything else on standard error."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from native.base.errors import FlowgapError

JSON_FORMAT = 1

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps({"format": JSON_FORMAT, **document}, indent=2, allow_nan=False))


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Ends a process that fails with one message and its exit code, not a traceback."""
    try:
        yield
    except FlowgapError as error:
        note(f"error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        note(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:  # while the commands load; after that Typer does the same
        sys.exit(130)
    except MemoryError:
        note("error: out of memory; make the job smaller")
        sys.exit(1)


def describe_counts(counts: Mapping[str, int]) -> str:
    """Such as "1,200 queue full, 3 link loss"."""
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", labels: int = 1
) -> None:
    """The first `labels` columns are set left and the rest right. No cell is cut or wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, name in enumerate(columns):
        table.add_column(name, justify="left" if index < labels else "right")
    for row in rows:
        table.add_row(*map(str, row))
    if title:
        print(title)
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
