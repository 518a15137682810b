"""Text files of columns, as researchers keep their topologies, flows and size distributions."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from native.base.console import warn
from native.base.errors import BadInput

COMMENT = re.compile(r"(#(?![A-Z/0]+[!?,;])|//|```).*")  # but not a spreadsheet's #N/A or #REF!
_STARTS_WITH_NUMBER = re.compile(r"""[\s"+.-]*\d""")
_ENDS_WITH_NUMBER = re.compile(r"""[\s,;]"?\d[\d.]*"?\s*$""")
_SPACED = re.compile(r"\d[ \t]+\d")


class Row(NamedTuple):
    path: Path
    number: int
    fields: list[str]

    def error(self, problem: str) -> BadInput:
        shown = "".join(at if at.isprintable() else repr(at)[1:-1] for at in problem)
        return BadInput(f"{self.path}: line {self.number}: {shown}")

    def expected(self, form: str) -> BadInput:
        found = " ".join(self.fields)[:80]
        commas = "; write 1234.5, not 1,234.5 or 1234,5" if re.search(r"\d,\d", found) else ""
        return self.error(f"expected {form}, not '{found}'{commas}")

    def integers(self, form: str) -> list[int]:
        if not all(field.isdecimal() and len(field) < 19 for field in self.fields):
            raise self.expected(form)
        return [int(field) for field in self.fields]


@contextmanager
def expecting(formats: str) -> Iterator[None]:
    """Around the reading of a file's first lines: says which formats it could have had."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{error}. {formats}") from None


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _starts_with_number(line: str) -> bool:
    return bool(_STARTS_WITH_NUMBER.match(line))


def lines_of(path: Path, text: str) -> list[str]:
    """Each line with only spaces between its fields. Comments, titles and headers become empty."""
    lines = COMMENT.sub("", text).split("\n")
    skipped = next((at for at, line in enumerate(lines) if _starts_with_number(line)), None)
    if skipped is None:
        raise BadInput(f"{path}: no line starts with a number; check that this is the right file")
    if skipped and _ENDS_WITH_NUMBER.search(lines[skipped - 1]):
        skipped -= 1  # not a header but a damaged first row, which must not vanish
    lines[:skipped] = [""] * skipped
    # A comma beside another separator is inside a number, and is left there to be refused.
    sample = "\n".join(lines[skipped : skipped + 10])
    if ";" not in sample and _SPACED.search(sample):
        return lines
    try:
        return [" ".join(row) for row in csv.reader(lines, delimiter=";" if ";" in sample else ",")]
    except csv.Error as error:
        raise BadInput(f"{path}: {error}; separate the columns with spaces") from None


def rows(path: Path, lines: list[str]) -> Iterator[Row]:
    """The lines that are not empty."""
    for number, line in enumerate(lines, start=1):
        if fields := line.split():
            yield Row(path, number, fields)


def keep_counted(lines: list[str], after: Row, count: int, what: str) -> None:
    """Empties all but `count` lines after a row.

    The simulators stop reading there too, and HPCC's own files go on with spare lines and notes.
    """
    listed = [at for at in range(after.number, len(lines)) if lines[at].strip()]
    if not 0 < count <= len(listed):
        raise BadInput(
            f"{after.path}: counts {count:,} {what}, but lists {len(listed):,}; correct the count"
        )
    if spare := sum(_starts_with_number(lines[at]) for at in listed[count:]):
        warn(f"{after.path}: counts {count:,} {what}, so the {spare:,} after them are left out")
    for at in (*range(after.number), *listed[count:]):
        lines[at] = ""
