"""How every benchmark measures: us and the peer in turn, and the median of the rounds' ratios."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Self

from native.base.console import note
from native.base.errors import RunFailed


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float
    rounds: tuple[float, ...]

    @classmethod
    def of(cls, rounds: Sequence[float]) -> Self:
        return cls(median(rounds), min(rounds), max(rounds), tuple(rounds))


@dataclass(frozen=True)
class Row:
    case: str
    unit: str
    ours: Spread
    peer: Spread | None = None
    ratio: Spread | None = None  # how many times faster we are


def alternate(
    case: str,
    unit: str,
    ours: Callable[[], float],
    peer: Callable[[], float],
    rounds: int,
    lower_is_better: bool = False,
) -> Row:
    """Each call measures one round. Who goes first alternates, so that a drift favours neither."""
    note(f"{case}: {rounds} rounds")
    our_rounds: list[float] = []
    peer_rounds: list[float] = []
    turns = [(ours, our_rounds), (peer, peer_rounds)]
    for _ in range(rounds):
        for measure, results in turns:
            results.append(measure())
        turns.reverse()
    pairs = zip(our_rounds, peer_rounds, strict=True)
    ratios = [their / our if lower_is_better else our / their for our, their in pairs]
    return Row(case, unit, Spread.of(our_rounds), Spread.of(peer_rounds), Spread.of(ratios))


def alone(case: str, unit: str, ours: Callable[[], float], rounds: int) -> Row:
    note(f"{case}: {rounds} rounds")
    return Row(case, unit, Spread.of([ours() for _ in range(rounds)]))


def find_peer(program: str, package: str) -> str:
    if path := shutil.which(program):
        return path
    raise RunFailed(f"this benchmark's peer, {program}, is not on PATH; install {package}")
