"""A sweep: every combination of some settings' values, from a TOML file or from options.

Its axes are the scenarios, then each setting that varies, then the variants, which are named sets
of changes. Where two set the same key, the later wins.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from hostagent.removed_parameters import without_removed
from native.base.errors import BadInput, as_listed, blaming, suggestion
from native.base.files import at_home
from native.base.overrides import flattened
from native.base.settings import Settings, read_toml, validate
from testbed.scenario.cautions import warn_of
from testbed.scenario.scenario import FILE_KEYS, Scenario, built_ins, load_scenario, scenario_path
from testbed.scenario.shorthands import Overrides, expanded, option_keys
from testbed.scenario.unused_keys import keys_in, refuse_unused
from testbed.study.batch import Batch
from testbed.study.goals import groups_of, jobs_of
from testbed.study.measures import check_measures
from testbed.study.study import Configuration, Study, label_of

BUILT_IN_SWEEPS = {at.stem: at for at in sorted(Path(__file__).with_name("sweeps").glob("*.toml"))}
SCENARIO, VARIANT = "scenario", "variant"
_PATH_KEYS = {".".join(key) for key in FILE_KEYS}
# Unless the user names a baseline, it is the first of these that the sweep has.
_USUAL_BASELINES = {
    "policy": "off",
    "agent.policy": "off",
    "balancer": "ecmp",
    "switch.balancer": "ecmp",
}

Axis = dict[str, Overrides]  # what each value changes, by its label


class SweepFile(Settings):
    format: Literal[1] = 1
    """The version of the file format."""
    scenario: Annotated[list[str], Field(min_length=1)]
    """The scenario to run, or a list of scenarios. Each is a built-in name or a file."""
    seeds: Annotated[int, Field(strict=True)] = Batch.seeds
    """The number of seeds to run for each combination of settings."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Settings that apply to every run."""
    vary: dict[str, Any] = Field(default_factory=dict)
    """The settings to vary, each with a list of values. Every combination is run."""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Named sets of settings. Each variant is run with every combination from `vary`."""
    baseline: dict[str, Any] = Field(default_factory=dict)
    """The values that identify the row with which the other rows are compared."""
    measures: list[str] = Field(default_factory=list)
    """The measures that the table shows, in place of the usual ones."""

    @field_validator("scenario", mode="before")
    @classmethod
    def _listed(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names


@dataclass
class Sweep:
    name: str
    seeds: int
    fixed: Overrides
    axes: dict[str, Axis]  # the first is SCENARIO
    baseline: dict[str, str]  # a label for some of the axes
    measures: Sequence[str] = field(default_factory=list)  # to show, if not the usual ones
    # For each key that was read from a file, that file's name. Only messages use it.
    files: dict[str, str] = field(default_factory=dict, compare=False)

    def fix(self, overrides: Overrides) -> None:
        """A setting that is given one value no longer varies."""
        self.fixed |= overrides
        for name in list(self.axes):
            if name not in (SCENARIO, VARIANT) and overrides.keys() >= set(option_keys(name)):
                del self.axes[name]
                self.baseline.pop(name, None)

    def vary(self, name: str, values: Any, folder: Path = Path()) -> None:
        if not isinstance(values, list) or not values:
            raise BadInput(f'{name}: give the values to try, such as timeout = ["16us", "64us"]')
        if name == "seed":
            raise BadInput("seed: every sweep repeats its runs over seeds; give `seeds` instead")
        axis = {label_of(value): _changes({name: value}, folder) for value in values}
        if len(axis) < len(values):
            raise BadInput(f"{name}: a value is listed twice; list each once")
        self.axes[name] = axis
        if VARIANT in self.axes:
            self.axes[VARIANT] = self.axes.pop(VARIANT)

    def name_variants(self, variants: Mapping[str, Any], folder: Path = Path()) -> None:
        for label, changes in variants.items():
            if not isinstance(changes, Mapping):
                raise BadInput(f"{label}: give a variant's changes, such as {{'policy': 'off'}}")
        if variants:
            self.axes[VARIANT] = {label: _changes(at, folder) for label, at in variants.items()}

    def run(self, batch: Batch) -> Study:
        batch.check(math.prod(map(len, self.axes.values())))
        baseline = self._checked_baseline()
        points = [dict(zip(self.axes, at, strict=True)) for at in product(*self.axes.values())]
        uses = []
        for point in points:
            changes = dict(self.fixed)
            for name, label in point.items():
                changes |= self.axes[name][label]
            base = changes.pop(SCENARIO)
            loaded = isinstance(base, Scenario)
            load = base.changed if loaded else partial(load_scenario, base)
            uses.append((changes, load(changes, shared=True)))
        refuse_unused(uses, self.files)
        scenarios = [scenario for _, scenario in uses]
        workloads = [at.workload.model_dump() for at in scenarios if self.measures]
        groups, jobs = (
            {name for at in workloads for name in of(at)} for of in (groups_of, jobs_of)
        )
        check_measures(self.measures, groups, jobs)
        warn_of(scenarios)

        lone = len(self.axes) > 1 and len(self.axes[SCENARIO]) == 1
        found = {}
        for point, scenario, runs in zip(points, scenarios, batch.run(scenarios), strict=True):
            labels = {name: at for name, at in point.items() if not (lone and name == SCENARIO)}
            found[tuple(point.values())] = Configuration(labels, scenario.resolved(), runs)
        for point, each in zip(points, found.values(), strict=True):
            if point | baseline != point:
                each.baseline = found[tuple((point | baseline).values())]
        against = ", ".join(f"{name} {label}" for name, label in baseline.items())
        title = f"{self.name}, against {against}" if baseline else self.name
        return Study(
            "sweep", title, list(found.values()), shown=[*self.measures], folder=batch.folder
        )

    def _checked_baseline(self) -> dict[str, str]:
        checked = {}
        for name, label in self.baseline.items():
            if name not in self.axes:
                raise BadInput(f"baseline: '{name}' does not vary; {suggestion(name, self.axes)}")
            checked[name] = as_listed(label, self.axes[name])
            if checked[name] not in self.axes[name]:
                remedy = suggestion(label, self.axes[name])
                raise BadInput(f"baseline: {name} is never '{label}'; {remedy}")
        usual = (
            {name: label}
            for name, value in _USUAL_BASELINES.items()
            for label in self.axes.get(name, ())
            if label.lower() == value
        )
        return checked or next(usual, {})


def sweep_path(name: str) -> Path:
    """The file of a built-in sweep, or else of a scenario, or one of the user's."""
    path = BUILT_IN_SWEEPS.get(name if Path(name).exists() else name.lower())
    return path or scenario_path(name, also_known=BUILT_IN_SWEEPS)


def read_sweep_file(name: str) -> SweepFile | None:
    """None if it is a scenario."""
    table = read_toml(sweep_path(name))
    if not table.keys() & {SCENARIO, "vary", "variants"}:
        return None
    return validate(SweepFile, without_removed(table, name), name)


def load_sweep(name: str | Scenario) -> Sweep:
    """A built-in sweep or a sweep's file; or else a scenario, with nothing varied yet."""
    if isinstance(name, Scenario):
        return Sweep(name.name, Batch.seeds, {}, {SCENARIO: {name.name: {SCENARIO: name}}}, {})
    path, file = sweep_path(name), read_sweep_file(name)
    if not file:
        return Sweep(path.stem, Batch.seeds, {}, {SCENARIO: {name: {SCENARIO: name}}}, {})
    folder = path.parent
    baseline = {key: label_of(value) for key, value in flattened(file.baseline)}
    with blaming(name):
        sweep = Sweep(
            path.stem, file.seeds, _changes(file.set, folder), {}, baseline, file.measures
        )
        for key, values in (SCENARIO, file.scenario), *flattened(file.vary):
            sweep.vary(key, values, folder)
        sweep.name_variants(file.variants, folder)
    varied = [changes for axis in sweep.axes.values() for changes in axis.values()]
    sweep.files = dict.fromkeys(keys_in([sweep.fixed, *varied]), name)
    return sweep


def _changes(table: Mapping[str, Any], folder: Path) -> Overrides:
    """Files are named from `folder`. `topology` alone is the option, and so names a file."""
    given = dict(flattened(table))
    changes = {SCENARIO: given.pop(SCENARIO)} if SCENARIO in given else {}
    changes |= expanded(given)
    for key, value in changes.items():
        if key == SCENARIO and label_of(value) not in built_ins():
            path = folder / at_home(label_of(value))
            named = label_of(value).lower() in built_ins() and not path.exists()
            changes[key] = label_of(value).lower() if named else path
        elif key in _PATH_KEYS and isinstance(value, str):
            changes[key] = folder / at_home(value)
    return changes
