"""Distributions of flow sizes: the published ones, and users' own CDF files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from native.base.columns import Row, read_lines, rows
from native.base.errors import BadInput
from testbed.workload.config import MAX_FLOW_SIZE

MAX_BYTES = 16 * 2**20
_POINT = "a size in bytes and its cumulative share, such as '10000 15'"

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


def read_cdf(path: Path) -> Distribution:
    """Lines of `bytes cumulative`, ending at 1 or 100. No flow is smaller than the first size."""
    points: list[tuple[float, float]] = []
    for row in rows(path, read_lines(path, MAX_BYTES)):
        size, share = _point(row)
        if points and (size < points[-1][0] or share < points[-1][1]):
            raise row.error("sizes and cumulative shares must never fall; sort the lines")
        points.append((size, share))
    sizes, shares = np.array([(points[0][0], 0.0), *points]).T
    if not np.isclose(shares[-1], (1, 100), rtol=1e-4).any():
        raise row.error(f"the last cumulative share is {shares[-1]:g}; end at 1 or at 100")
    distribution = Distribution(sizes, shares / shares[-1])
    if distribution.mean < 1:
        raise BadInput(f"{path}: the mean size is under one byte; give sizes in bytes")
    return distribution


def _point(row: Row) -> tuple[float, float]:
    try:
        size, share = row.fields
        point = float(size), float(share.removesuffix("%"))
    except ValueError:
        raise row.expected(_POINT) from None
    if not (0 <= point[0] <= MAX_FLOW_SIZE and 0 <= point[1] <= 100.01):
        raise row.error("give a size from 0 to 2 GiB, in bytes, and then a share from 0 to 100")
    return point
