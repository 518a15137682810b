"""What a policy, a balancer or a congestion control says of itself, in C or in Python."""

import math
from dataclasses import dataclass
from typing import Any

from native.base.units import DURATION, RATE, SIZE

# Each kind is named as the key that chooses it, in this table of the settings.
TABLES = {"policy": "agent", "balancer": "switch", "cc": "endpoint"}
DIMENSIONS = {"time": DURATION, "rate": RATE, "size": SIZE}


@dataclass(frozen=True)
class Parameter:
    """Values are in nanoseconds, bits per second or bytes. A default of None is "not set"."""

    name: str
    unit: str  # number, integer, flag, time, rate or size
    default: float | None
    least: float
    most: float
    about: str

    def typed(self, value: float) -> float:
        return {"number": float, "flag": bool}.get(self.unit, int)(value)

    def shown(self, value: float | None) -> float | str | None:
        """As it is written in a file of settings."""
        if value is None or math.isinf(value):
            return None
        dimension = DIMENSIONS.get(self.unit)
        return dimension.format(int(value)) if dimension else self.typed(value)


@dataclass(frozen=True)
class Counter:
    name: str
    unit: str
    gauge: bool  # or else it only grows
    about: str


@dataclass(frozen=True)
class Source:
    """A plug-in's file, whole, so that other processes and machines can load the same."""

    path: str
    text: str
    sha256: str  # of its bytes


@dataclass(frozen=True, eq=False)
class Algorithm:
    name: str
    kind: str
    about: str
    parameters: tuple[Parameter, ...]
    counters: tuple[Counter, ...]
    code: Any  # its declaration in C, or its Python class
    per_flowlet: bool = False  # a balancer that a gap lets choose again
    closed_loop: bool = False  # a policy that acts on ACKs
    top_level_keys: bool = False  # agent.period, not agent.periodic.period
    sha256: str | None = None  # of a plug-in
    source: Source | None = None  # of a plug-in that has a file
    leaf_to_leaf: bool = False  # a balancer by which a flow's last leaf reports to its first
    stripes: bool = False  # a policy that counts on the far agent to resequence

    def key(self, parameter: Parameter) -> str:
        table = TABLES[self.kind] if self.top_level_keys else f"{TABLES[self.kind]}.{self.name}"
        return f"{table}.{parameter.name}"

    def identity(self) -> dict[str, str | None]:
        """What a result records of a plug-in."""
        file = self.source.path if self.source else None
        return {"name": self.name, "kind": self.kind, "file": file, "sha256": self.sha256}

    def combined(self, counts: list[dict[str, int]]) -> dict[str, int]:
        """The counters of several nodes as one."""
        return {
            counter.name: (max if counter.gauge else sum)([0, *(at[counter.name] for at in counts)])
            for counter in self.counters
        }
