"""Means over seeds, with 95% confidence intervals from Student's t."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from native.base.units import readable

CONFIDENCE = 0.95
_NOISE = 1e-9  # a margin under this share of the mean is only rounding error


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # half the interval's width; one seed gives none
    seeds: int

    def __post_init__(self) -> None:
        if self.margin and self.margin < _NOISE * abs(self.mean):
            object.__setattr__(self, "margin", 0.0)

    def __str__(self) -> str:
        margin = f" ±{readable(float(f'{self.margin:.2g}'))}" if self.margin else ""
        return readable(self.mean) + margin

    def __repr__(self) -> str:
        return f"<Estimate {self}, seeds: {self.seeds}>"

    @property
    def low(self) -> float:
        return -math.inf if self.margin is None else self.mean - self.margin

    @property
    def high(self) -> float:
        return math.inf if self.margin is None else self.mean + self.margin


@cache
def t_quantile(freedom: int) -> float:
    """Student's t for a two-sided interval at CONFIDENCE, by numerical integration.

    With t = sqrt(freedom) tan(a), the density of the angle a is a power of its cosine.
    """
    edges = np.linspace(0, math.pi / 2, 2**14 + 1)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))


def mean_of(values: Sequence[float | None]) -> Estimate | None:
    """The mean and its confidence interval, over the seeds that have a value."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return Estimate(float(known[0]), None, 1) if known else None
    error = float(np.std(known, ddof=1)) / math.sqrt(len(known))
    return Estimate(float(np.mean(known)), t_quantile(len(known) - 1) * error, len(known))


def ratio_of(values: Sequence[float | None], bases: Sequence[float | None]) -> Estimate | None:
    """The ratio of two means, paired by seed so that what a seed does to both cancels out.

    The interval is the ratio estimator's: that of value - ratio * base, over the mean base. A seed
    that gives 0 on both sides agrees with any ratio, so it is no evidence and is left out.
    """
    pairs = [(a, b) for a, b in zip(values, bases, strict=True) if a is not None and b is not None]
    pairs = [pair for pair in pairs if any(pair)]
    total = sum(base for _, base in pairs)
    if not total:
        return None
    ratio = sum(value for value, _ in pairs) / total
    residual = mean_of([(value - ratio * base) * len(pairs) / total for value, base in pairs])
    return residual and Estimate(ratio, residual.margin, len(pairs))
