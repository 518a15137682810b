"""Which of a study's axes become lines, which runs along the bottom, and which become panels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from native.base.errors import blaming, known_name
from native.base.units import DURATION, RATE, SIZE
from testbed.report.style import WIDTH, WIDTHS
from testbed.run.results import Result, Rows
from testbed.scenario.shorthands import option_keys
from testbed.study.study import Study
from testbed.study.sweep import SCENARIO, VARIANT

_SCHEMES = ("policy", "balancer", "cc", "repath", "recovery", "scheduler")
_WORDS = {
    "workload.load": "Load, share of the hosts' rate",
    "agent.timeout": "Flowlet timeout",
    "switch.timeout": "Flowlet timeout",
    "agent.hosts": "Share of hosts with an agent",
}


@dataclass(frozen=True)
class Choices:
    """What a user may ask of a report. Each has a default that suits most."""

    only: Mapping[str, Sequence[object]] = field(default_factory=dict)
    measures: Sequence[str] = ()
    lines: str | None = None  # the axis whose values are the schemes
    along: str | None = None  # the axis along the bottom of a sweep's figure
    size: str = "double"

    def __post_init__(self) -> None:
        with blaming("size"):
            object.__setattr__(self, "size", known_name(self.size, WIDTHS))


@dataclass(frozen=True)
class Shown:
    """A configuration's saved runs."""

    labels: dict[str, str]
    result: Result  # of the first seed
    flows: Rows  # of all seeds

    @property
    def name(self) -> str:
        return ", ".join(self.labels.values())


@dataclass(frozen=True)
class Layout:
    lines: str
    schemes: list[str]  # each has the colour of its place here
    along: str | None = None
    width: float = WIDTH

    def scheme(self, labels: Mapping[str, str]) -> str:
        return labels[self.lines]

    def panel(self, labels: Mapping[str, str], *without: str | None) -> str:
        """The title of a configuration's panel."""
        others = [axis for axis in labels if axis not in (self.lines, *without)]
        return ", ".join(_named(axis, labels[axis]) for axis in others)

    def title(self, labels: Mapping[str, str]) -> str:
        """The title of a panel that shows only this configuration."""
        return ", ".join(
            filter(None, [_named(self.lines, self.scheme(labels)), self.panel(labels)])
        )

    def after(self, schemes: Sequence[str]) -> "Layout":
        """This layout, in which the given schemes keep their colours from earlier figures."""
        return replace(self, schemes=list(dict.fromkeys([*schemes, *self.schemes])))


def layout_of(study: Study, choices: Choices) -> Layout:
    """Assigns the axes. Pass the unfiltered study, so that a filter changes no scheme's colour."""
    axes, left = study.axes, study.only(choices.only).axes
    varied = [axis for axis in axes if len(left[axis]) > 1]
    lines = study.axis(choices.lines) if choices.lines else None
    along = study.axis(choices.along) if choices.along else None
    numeric = {axis for axis in axes if numbers_of(axes[axis])}

    def fitness(axis: str) -> tuple[object, ...]:
        kinds = axis == VARIANT, axis.rpartition(".")[2] in _SCHEMES, axis != SCENARIO
        return axis != along, len(axes[axis]) > 1, *kinds, axis not in numeric, -len(axes[axis])

    lines = lines or max(axes, key=fitness)
    if not along:
        free = [axis for axis in varied if axis in numeric]
        along = max(free, key=lambda axis: (axis != lines, len(left[axis])), default=None)
    return Layout(lines, axes[lines], along, WIDTHS[choices.size])


def shown_of(study: Study) -> list[Shown]:
    """The saved runs of each configuration, leaving out those whose runs all failed."""
    return [
        Shown(each.labels, results[0], np.concatenate([at.flows for at in results]))
        for each in study.configurations
        if (results := study.results(each))
    ]


def numbers_of(labels: Sequence[str]) -> list[float] | None:
    """The labels' values, if all are numbers or quantities of one kind."""
    for parse in float, DURATION.parse, SIZE.parse, RATE.parse:
        with suppress(ValueError):
            values = [float(parse(label)) for label in labels]
            return values if np.isfinite(values).all() else None
    return None


def words_for(axis: str) -> str:
    plain = axis.replace(".", " ").replace("_", " ")
    return _WORDS.get(option_keys(axis)[0], plain[:1].upper() + plain[1:])


def _named(axis: str, value: str) -> str:
    """Labels a value. A name is clear by itself, but a number needs its key in front."""
    self_explanatory = axis in (SCENARIO, VARIANT, "configuration", "result") or (
        value[:1].isalpha() and value not in ("true", "false")
    )
    return value if self_explanatory else f"{axis.rpartition('.')[2]} {value}"
