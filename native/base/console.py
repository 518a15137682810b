"""What commands print: results on standard output, everything else on standard error.

Our messages mark a command or a setting with backticks, as Markdown does: "run `flowgap doctor`".
A terminal shows that in quotes, and the HTML report as <code>. So that no backtick reaches a user:

- Help, errors, `warn` and `note` need nothing more.
- Print a sentence on standard output with `say`. Pass a table's cell through `unmarked`.
- `print` and `print_table` change no backtick, so they are for users' names and for data.
- Within a message, put a user's text in single quotes. That keeps it as it is.

`units.readable` writes a number without an exponent, where `:g` would give 2.476e+04, and
`settings.matching` checks a name against a pattern and refuses it in words.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import TextWrapper
from typing import Annotated, Any

import typer

from native.base.errors import FlowgapError

JSON_FORMAT = 1
TEXT_WIDTH = 100

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

# What a terminal obeys: control codes, but for tabs and ends of lines, and overrides of direction.
_CONTROLS = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")

# Whole words in backticks. Text in single quotes is matched too, in order to pass over it.
_MARKED = re.compile(r"(?<!\w)'[^'\n]*'|(?<![^\s(])`([^`]+)`(?=(?:'s)?[.,;:?)]*(?:\s|$))")

warned: set[str] = set()


def printable(text: str) -> str:
    """With control codes spelt out, so that a name from a user's file stays text."""
    return _CONTROLS.sub(lambda code: ascii(code[0])[1:-1], text)


def split_code(message: str) -> list[str]:
    """A message's prose and its code in turn. What was typed on the command line is not ours."""
    parts, start = [], 0
    for found in _MARKED.finditer(message):
        if found[1] and not any(found[0] in word for word in sys.argv):
            parts += [message[start : found.start()], found[1]]
            start = found.end()
    return [*parts, message[start:]]


def unmarked(message: str) -> str:
    """With its code in quotes, for wherever Markdown is not rendered."""
    parts = split_code(message)
    parts[1::2] = [f'"{code}"' if "'" in code else f"'{code}'" for code in parts[1::2]]
    return "".join(parts)


def say(*lines: str) -> None:
    """Prints sentences of ours on standard output."""
    print(*map(unmarked, lines), sep="\n")


def wrapped(text: str, lead: str = "") -> str:
    """A paragraph. Its lines do not break in a name, a link, a margin or after an option."""
    lines = TextWrapper(
        TEXT_WIDTH, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False
    )
    joined = printable(text).replace(" → ", "\0→\0").replace(" ±", "\0±")
    joined = re.sub(r"(--[a-z-]+) (?!-)", "\\1\0", joined)
    return lines.fill(joined).replace("\0", " ")


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps({"format": JSON_FORMAT, **document}, indent=2, allow_nan=False))


def print_json_line(document: Mapping[str, Any]) -> None:
    """One of a series."""
    print(json.dumps({"format": JSON_FORMAT, **document}, allow_nan=False), flush=True)


def note(message: str) -> None:
    print(printable(unmarked(message)), file=sys.stderr, flush=True)


def warn(message: str, again: bool = False) -> None:
    """A process gives each warning once, unless it is of an event that has happened `again`."""
    if again or message not in warned:
        note(f"warning: {message}")
    if not again:
        warned.add(message)


def describe_error(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; make the job smaller"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Ends a process that fails with one message and its exit code, not a traceback."""
    try:
        yield
    except (FlowgapError, OSError, MemoryError) as error:
        note(f"error: {describe_error(error)}")
        sys.exit(error.exit_code if isinstance(error, FlowgapError) else 1)
    except KeyboardInterrupt:  # while the commands load; after that Typer does the same
        sys.exit(130)


def describe_counts(counts: Mapping[str, int]) -> str:
    """Such as "1,200 queue full, 3 link loss"."""
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def describe_shares(paths: Iterable[Mapping[str, Any]]) -> str:
    """Such as "spine0 75%, spine1 25%"."""
    return ", ".join(f"{path['via']} {path['share']:.0%}" for path in paths)


def joined(words: Sequence[str], conjunction: str = "and") -> str:
    """Such as "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", labels: int = 1
) -> None:
    """The first `labels` columns are set left and the rest right. No cell is cut or wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, name in enumerate(columns):
        table.add_column(_cell(name), justify="left" if index < labels else "right")
    for row in rows:
        table.add_row(*map(_cell, row))
    if title:
        print(title)
    Console(markup=False, emoji=False, color_system=None, width=1000).print(table)


def _cell(value: object) -> str:
    return printable(str(value).replace("\n", r"\n"))
