"""Distributions of flow sizes: the published ones, and users' own CDF files."""

from dataclasses import dataclass
from itertools import pairwise
from math import isclose
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from native.base.columns import Row, expecting, is_number, lines_of, rows
from native.base.errors import BadInput
from native.base.files import read_text
from native.base.tables import Meaning, Table, find_table
from native.base.units import readable
from testbed.workload.config import MAX_FLOW_SIZE
from testbed.workload.quantities import SIZES, size_in, unit_of

MAX_BYTES = 16 * 2**20
_POINT = "a size in bytes and its cumulative share, such as '10000 15'"
_FORMATS = (
    "A file of sizes has lines of 'bytes cumulative', perhaps under a header or under Homa's mean, "
    "or else pFabric's three columns"
)
_MEANINGS = {
    "size": Meaning({*SIZES.names, "x", "value"}, SIZES.units),
    "cumulative": Meaning(
        {
            before + name
            for before in ("", "cumulative", "cum", "cdf")
            for name in ("", "share", "fraction", "probability", "prob", "p", "percentile", "y")
            if before + name
        },
        dict.fromkeys(("%", "percent", "percentage", "pct")),
    ),
}
_MEAN_TOLERANCE = 0.1  # allows a rounded mean, but not a count of lines mistaken for one
# The means of Homa's two DCTCP files. Unlike its others they count packets, and do not say so.
_MEANS_IN_PACKETS = "1622.94", "1744.68"

Point = tuple[Row, float, float]  # bytes, and the cumulative share

# Size in bytes: the percentage of flows that are no larger.
# fmt: off
PUBLISHED: dict[str, dict[float, float]] = {
    # DCTCP, SIGCOMM 2010
    "websearch": {
        10e3: 15, 20e3: 20, 30e3: 30, 50e3: 40, 80e3: 53, 200e3: 60, 1e6: 70, 2e6: 80, 5e6: 90,
        10e6: 97, 30e6: 100,
    },
    # Facebook, SIGCOMM 2015
    "hadoop": {
        100: 1, 200: 2, 300: 5, 350: 15, 400: 20, 500: 30, 600: 40, 700: 50, 1e3: 60, 2e3: 67,
        7e3: 70, 30e3: 72, 50e3: 82, 80e3: 87, 120e3: 90, 300e3: 95, 1e6: 97.5, 2e6: 99, 10e6: 100,
    },
    # Alibaba, released with HPCC, SIGCOMM 2019
    "storage": {
        4e3: 22.93, 8e3: 69.21, 16e3: 80.61, 32e3: 90.47, 64e3: 93.53, 128e3: 96.77, 256e3: 97.53,
        2e6: 100,
    },
}
# fmt: on


@dataclass(frozen=True)
class Distribution:
    """Linear between its points. The shares run from 0 to 1."""

    sizes: NDArray[np.float64]
    shares: NDArray[np.float64]

    @property
    def mean(self) -> float:
        return float(np.sum(np.diff(self.shares) * (self.sizes[1:] + self.sizes[:-1]) / 2))

    def sample(self, random: np.random.Generator, count: int) -> NDArray[np.int64]:
        sizes = np.interp(random.random(count), self.shares, self.sizes)
        return np.maximum(np.rint(sizes).astype(np.int64), 1)


def published(name: str) -> Distribution:
    points = {0.0: 0.0} | PUBLISHED[name]
    return Distribution(np.array(list(points)), np.array(list(points.values())) / 100)


def read_cdf(path: Path, unit: float | None = None) -> Distribution:
    """Shares end at 1 or 100. No flow is smaller than the first size. `unit` is in bytes."""
    with expecting(_FORMATS):
        text = read_text(path, MAX_BYTES)
        table = find_table(path, text, _MEANINGS, needed=_MEANINGS)
        listed = [] if table else list(rows(path, lines_of(path, text)))
        mean = listed.pop(0) if len(listed) > 1 and len(listed[0].fields) == 1 else None
        if listed and len(listed[0].fields) not in (2, 3):
            raise listed[0].expected(_POINT)
    if mean and not unit and (mean.fields[0] in _MEANS_IN_PACKETS or "dctcp" in path.name.lower()):
        raise mean.error(
            "this looks like one of Homa's DCTCP files, whose sizes are packets; set "
            "workload.size_unit to a packet's payload, such as 1460B, or to 1B if they are bytes"
        )
    points = _by_header(table, unit) if table else _by_position(listed, unit)
    for (_, *before), (row, size, share) in pairwise(points):
        # Shares do dip in one of Homa's own files. Its mean, checked below, bounds the harm.
        if size < before[0] or (share < before[1] and not mean):
            raise row.error("sizes and cumulative shares must never fall; sort the lines")
    last, _, total = points[-1]
    if not np.isclose(total, (1, 100), rtol=1e-4).any():
        raise last.error(f"the last cumulative share is {readable(total, 6)}; end at 1 or at 100")
    sizes, shares = np.array([(points[0][1], 0.0), *(point[1:] for point in points)]).T
    if mean:  # Homa's sizes are steps: each has all the share since the one before
        shares = np.minimum(np.maximum.accumulate(shares), total)
        sizes, shares = np.repeat(sizes[1:], 2), np.repeat(shares, 2)[1:-1]
    distribution = Distribution(sizes, shares / total)
    if distribution.mean < 1:
        raise BadInput(f"{path}: the mean size is under one byte; give sizes in bytes")
    if mean and not isclose(
        size_in(mean, mean.fields[0], unit), distribution.mean, rel_tol=_MEAN_TOLERANCE
    ):
        raise mean.error(
            f"a number alone is the mean, as in Homa's files, but these sizes have a mean of "
            f"{readable(distribution.mean / (unit or 1), 6)}; correct it, or remove the line"
        )
    return distribution


def _by_header(table: Table, unit: float | None) -> list[Point]:
    size, share = table.columns["size"], table.columns["cumulative"]
    unit = unit_of(table, size, SIZES, "size_unit", unit)
    points = [
        _point(row, row.fields[size.index], row.fields[share.index], unit) for row in table.rows()
    ]
    if not points:
        raise table.header.error("no size follows the header; list some")
    table.warn_of_unused()
    return points


def _by_position(listed: list[Row], unit: float | None) -> list[Point]:
    width = len(listed[0].fields)
    for row in listed:
        numbers = all(is_number(field.removesuffix("%")) for field in row.fields)
        if len(row.fields) != width or not numbers:
            raise row.expected(_POINT)
    if width == 3 and not unit:
        raise listed[0].error(
            "three columns are pFabric's 'size ignored cumulative', whose sizes may be packets or "
            "bytes; set workload.size_unit, to 1460B for pFabric's own files or to 1B"
        )
    return [_point(row, row.fields[0], row.fields[-1], unit) for row in listed]


def _point(row: Row, size: str, share: str, unit: float | None) -> Point:
    if not is_number(share := share.removesuffix("%")):
        raise row.expected(_POINT)
    point = row, size_in(row, size, unit), float(share)
    if not (0 <= point[1] <= MAX_FLOW_SIZE and 0 <= point[2] <= 100.01):
        raise row.error("give a size from 0 to 2 GiB, in bytes, and then a share from 0 to 100")
    return point
