"""A table with a row for each cable, as SONiC keeps it or a spreadsheet saves it.

A cable has no direction, so the header need only show which two columns are devices, and which port
belongs to which. A title is made of known words, such as `Src Port`, `EndDevice` or `Speed (Gbps)`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

from native.base.columns import Row
from native.base.console import warn
from native.base.errors import BadInput, blaming
from native.base.tables import LONGEST_HEADER, RULE, SEPARATORS, split_rows, warn_of_columns
from native.base.units import RATE, readable
from testbed.topology.cabling import Cabling, End, Listed

_SIDES = "a b z 1 2 start end from to src source dst dest destination target local remote near far"
_DEVICES = "device dev node endpoint side peer neighbor neighbour system"
_KINDS = "host hostname server switch leaf spine tor"
_PORTS = "port interface intf iface int if nic hca"
_RATES = "rate speed bandwidth bw capacity"
_FILLERS = "name id number no gpu link line data cable in"
_UNITS = {
    prefix + unit: scale
    for prefix, scale in (("m", 10**6), ("g", 10**9))
    for unit in ("", "b", "be", "bs", "bps", "bit", "bits")
} | {"bps": 1}
_WORDS = [*f"{_SIDES} {_DEVICES} {_KINDS} {_PORTS} {_RATES} {_FILLERS}".split(), *_UNITS]
_WORD = re.compile("|".join(sorted(_WORDS, key=len, reverse=True)))
_SONIC = {"startdevice", "enddevice", "bandwidth"}  # whose rates are in Mb/s

MAX_ROWS = 100_000
_LINES_ABOVE_HEADER = 100  # at most
_COMMENT = re.compile(r"""[\s"]*(#(?!\d)|//|```)""")
_NUMBER = re.compile(r"\d{1,15}(\.\d{1,6})?([eE]\+?\d{1,2})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'’\s]000)+")  # noqa: RUF001
_ETHERNET_RATE = re.compile(r"([\d.]{1,9})\s*([MGT])(?:E|bE|b|bps|b/s|bit|bit/s)?", re.IGNORECASE)
_SLOWEST, _FASTEST = 10**9, 3200 * 10**9  # of a cable whose rate has no unit


@dataclass(frozen=True)
class Header:
    row: Row
    separator: str
    devices: list[int]  # columns, as are the next two
    ports: list[int]
    rates: list[int]

    @property
    def used(self) -> list[int]:
        return [*self.devices, *self.ports, *self.rates]

    @property
    def ends(self) -> list[tuple[int, int | None]]:
        """Each device's column with its port's, which is the one whose title is most alike."""
        words = {at: _words(self.row.fields[at]) for at in self.used}
        ports: list[int | None] = [*self.ports, None, None][:2]
        return max(
            (list(zip(self.devices, each, strict=True)) for each in permutations(ports)),
            key=lambda ends: sum(len(words[a] & words[b]) for a, b in ends if b is not None),
        )


def find_header(path: Path, text: str) -> Header | None:
    """The line that names most of the columns. It may be a comment, or stand under a title."""
    found = []
    for number, line in enumerate(text.split("\n", _LINES_ABOVE_HEADER)[:-1], start=1):
        line = re.sub(r"^(#|//)\s*(?=\w)", "", line[:LONGEST_HEADER])
        for separator in SEPARATORS:
            [(_, titles)] = split_rows(path, [line], separator)
            kinds = list(map(_kind, titles))
            columns = (
                [at for at, kind in enumerate(kinds) if kind == wanted]
                for wanted in ("device", "port", "rate")
            )
            found.append(Header(Row(path, number, titles), separator, *columns))
    found = [header for header in found if len(header.devices) >= 2 or len(header.used) > 2]
    if not found:
        return None
    best = max(found, key=lambda at: (len(at.devices) == 2, len(at.used)))
    if len(best.devices) < 2:
        raise best.row.error(
            "the header needs a column for the device at each end of a cable; call them From and To"
        )
    for what, own in ("device", best.devices), ("port", best.ports):
        if len(own) > 2:
            raise best.row.error(
                f"each of {', '.join(best.row.fields[at] for at in own)} may be the {what} at a "
                "cable's end; keep two of these columns, and rename the others"
            )
    return best


def read(header: Header, text: str) -> Cabling:
    path, titles, ends = header.row.path, header.row.fields, header.ends
    rows, cables, loose = [], [], []
    for row in _rows(header, text):
        with blaming(f"{path}: line {row.number}"):
            a, b = (_end(row, *columns) for columns in ends)
            if a and b:
                _check_whole(a, ends[0][1] is not None)
                _check_whole(b, ends[1][1] is not None)
        if a and b:
            rows.append(row)
            cables.append(Listed(a, b, f"line {row.number}"))
        elif a or b:
            loose.append(row)
    if not cables:
        raise header.row.error("no cable follows the header; add a row for each cable")
    if loose:
        warn(
            f"{path}: rows that name only one end of a cable are left out ({len(loose):,} in all, "
            f"the first on line {loose[0].number})"
        )
    unused = [at for at, title in enumerate(titles) if at not in header.used and title]
    if header.rates:
        rates = zip(*(_rates(header, at, rows) for at in header.rates), strict=True)
        cables = [
            replace(cable, given={"rate": min(own)})
            for cable, own in zip(cables, rates, strict=True)
        ]
    for at in () if header.rates else unused:
        if _ETHERNET_RATE.match(cell := rows[0].fields[at]) and "G" in cell:
            raise header.row.error(
                f"'{titles[at]}' seems to hold the rates; call that column Speed"
            )
    warn_of_columns(path, [titles[at] for at in unused])
    with blaming(str(path)):
        return Cabling(str(path), _once_each(cables))


def _words(title: str) -> set[str]:
    """Those that a title is made of, or none if it has an unknown one."""
    joined = re.sub(r"[\W_]+", "", title.lower())
    words = _WORD.findall(joined)
    return set(words) if "".join(words) == joined else set()


def _kind(title: str) -> str | None:
    words = _words(title) - set(_FILLERS.split())
    if words & set(_RATES.split()) or (words and words <= _UNITS.keys() - {"m", "g"}):
        return "rate"
    # `leaf1` is a device and no title, although `Device 1` is one.
    if words & _UNITS.keys() or (words & {"1", "2"} and words & set(_KINDS.split())):
        return None
    if words & set(_PORTS.split()):
        return "port"
    return "device" if words - {"1", "2"} else None


def _rows(header: Header, text: str) -> Iterator[Row]:
    path, titles = header.row.path, header.row.fields
    lines = ["" if _COMMENT.match(at) or RULE.fullmatch(at) else at for at in text.split("\n")]
    lines[: header.row.number] = [""] * header.row.number
    if (count := sum(map(bool, lines))) > MAX_ROWS:
        raise BadInput(f"{path}: has {count:,} rows, over the limit of {MAX_ROWS:,}")
    for number, cells in split_rows(path, lines, header.separator):
        # Files that were joined repeat the header, and a lone cell is a heading or a note.
        if sum(map(bool, cells)) < 2 or cells == titles:
            continue
        needed = len(titles) if header.separator == " " else max(header.used) + 1
        if len(cells) < needed or any(cells[len(titles) :]):
            form = f"the {len(titles)} columns that line {header.row.number} names"
            raise Row(path, number, cells).expected(form)
        yield Row(path, number, cells + [""] * (len(titles) - len(cells)))


def _end(row: Row, device: int, port: int | None) -> End | None:
    """None if the row leaves this end empty, as for a port with nothing plugged in."""
    cells = [row.fields[at] for at in (device, port) if at is not None]
    if wrong := next((cell for cell in cells if re.fullmatch(r"#[A-Z/0]+[!?]?", cell)), None):
        raise BadInput(f"{wrong} is a spreadsheet's error value; write the name in that cell")
    end = End.of(*cells)
    return end if end.device or end.port else None


def _check_whole(end: End, has_port: bool) -> None:
    if not end.device or (has_port and not end.port):
        raise BadInput(f"'{end}' lacks its {'port' if end.device else 'device'}; fill in each cell")


def _rates(header: Header, column: int, rows: Sequence[Row]) -> list[int]:
    title = header.row.fields[column]
    if re.search("[MG]B/s", title):
        raise header.row.error(f"'{title}' may count bytes; give the rates in Gb/s")
    cells = [row.fields[column] for row in rows]
    cells = [re.sub(r"\D", "", at) if _GROUPED.fullmatch(at) else at for at in cells]
    unit = next((_UNITS[word] for word in _words(title) if word in _UNITS), None)
    if {each.lower() for each in header.row.fields} >= _SONIC:
        unit = _UNITS["m"]
    bare = {cell: float(cell) for cell in cells if _NUMBER.fullmatch(cell)}
    if bare and not unit:
        # RoCE runs at 10 Gb/s or more, so at most one unit makes sense of the highest number.
        fitting = (at for at in _UNITS.values() if 10**10 <= max(bare.values()) * at <= _FASTEST)
        unit = next(fitting, None) if max(bare.values()) != 1000 else None
        if not unit or min(bare.values()) * unit < _SLOWEST:
            raise header.row.error(
                f"'{title}' has rates from {readable(min(bare.values()), 6)} to "
                f"{readable(max(bare.values()), 6)}, whose "
                "unit is unclear; give it in the title, as in 'Speed (Gbps)', or write 400G"
            )
    rates: dict[str, int] = {}
    for row, cell in zip(rows, cells, strict=True):
        if cell not in rates:
            rates[cell] = _rate(row, cell, unit if cell in bare else None)
    return [rates[cell] for cell in cells]


def _rate(row: Row, cell: str, unit: int | None) -> int:
    named = None if "B/" in cell else _ETHERNET_RATE.fullmatch(cell)
    text = f"{float(cell) * unit}bps" if unit else named and f"{named[1]}{named[2].upper()}bps"
    try:
        if text and (rate := RATE.parse(text)):
            return rate
    except BadInput as error:
        raise row.error(str(error)) from None
    raise row.error(f"'{cell[:40]}' is not a cable's rate; write one such as 400G")


def _once_each(cables: Sequence[Listed]) -> list[Listed]:
    """A cable may be listed from both its ends.

    Without its ports, a row from a to b and one from b to a are taken for the same cable.
    """
    by_ports: dict[frozenset[tuple[str, str]], Listed] = {}
    one_way: dict[tuple[str, str], list[Listed]] = defaultdict(list)
    for cable in cables:
        if not (cable.a.port and cable.b.port):
            one_way[cable.a.key[0], cable.b.key[0]].append(cable)
            continue
        first = by_ports.setdefault(frozenset((cable.a.key, cable.b.key)), cable)
        if first.given != cable.given:
            raise BadInput(
                f"{cable.place}: {first.place} gives this cable another rate; correct one"
            )
    kept = list(by_ports.values())
    for (a, b), own in one_way.items():
        if (len(own), a) >= (len(one_way.get((b, a), ())), b):
            kept += own
    return kept
