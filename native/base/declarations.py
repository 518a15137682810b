"""What algorithms and nodes say of themselves, in C or in Python: parameters and counters."""

import math
from collections.abc import Iterable, Mapping, Sequence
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
    type: str  # total, gauge, level, common_total or stood_aside: see algorithm.h
    about: str

    @property
    def meaning(self) -> str:
        """What it counts. The `about` of a stood_aside counter gives only the reason."""
        lead = "Data packets for which the policy stood aside. " * (self.type == "stood_aside")
        return lead + self.about

    @property
    def metric_type(self) -> str:
        """As Prometheus calls it."""
        return "gauge" if self.type in ("gauge", "level") else "counter"


def counters_of(record: type) -> tuple[Counter, ...]:
    """A dataclass declares a counter as a field of type `Annotated[int, unit, type, about]`."""
    return tuple(
        Counter(name, *hint.__metadata__)
        for name, hint in record.__annotations__.items()
        if hasattr(hint, "__metadata__")
    )


def combined(counters: Iterable[Counter], counts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The counts of several nodes or threads as one."""
    return {
        at.name: (sum if at.type in ("total", "level", "stood_aside") else max)(
            [count[at.name] for count in counts] or [0]
        )
        for at in counters
    }


@dataclass(frozen=True)
class Source:
    """A plug-in's file, whole, so that other processes and machines can load the same."""

    path: str
    text: str
    sha256: str  # of its bytes

    @property
    def is_python(self) -> bool:
        return not self.path.lower().endswith(".c")


@dataclass(frozen=True, eq=False)
class Algorithm:
    name: str
    kind: str
    about: str
    parameters: tuple[Parameter, ...]
    counters: tuple[Counter, ...]
    code: Any  # its declaration in C
    python: Any = None  # the HookTable of one that is written in Python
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

    def stood_aside(self, counts: Mapping[str, int]) -> dict[str, int]:
        """The data packets for which it stood aside, by reason. `counts` are its counters."""
        reasons: dict[str, int] = {}
        for at in self.counters:
            if at.type == "stood_aside":
                reasons[at.about] = reasons.get(at.about, 0) + counts[at.name]
        return reasons

    def identity(self) -> dict[str, str | None]:
        """What a result records of a plug-in."""
        file = self.source.path if self.source else None
        return {"name": self.name, "kind": self.kind, "file": file, "sha256": self.sha256}
