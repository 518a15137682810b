"""What `import flowgap` offers. A change names an option, such as "timeout", or a key."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hostagent.pin.paths import PathMap as PathMap
from hostagent.pin.paths import find_paths as find_paths
from hostagent.python_policy import Answer as Answer
from hostagent.python_policy import Flow as Flow
from hostagent.python_policy import Policy as Policy
from native.algorithms.classes import Counter as Counter
from native.algorithms.classes import Parameter as Parameter
from native.algorithms.plugins import load_plugin as load_plugin
from native.base.errors import BadInput as BadInput
from native.base.errors import RunFailed as RunFailed
from native.binding.views import Packet as Packet
from softswitch.python_balancer import Balancer as Balancer
from softswitch.python_balancer import Port as Port
from testbed.explain import explanation
from testbed.explain.explanation import Explanation as Explanation
from testbed.nic.python_congestion import QP as QP
from testbed.nic.python_congestion import Ack as Ack
from testbed.nic.python_congestion import CongestionControl as CongestionControl
from testbed.nic.python_congestion import Hop as Hop
from testbed.run import results
from testbed.run.results import Result as Result
from testbed.run.results import slowdowns as slowdowns
from testbed.run.runner import Watch, run_virtual
from testbed.scenario import scenario
from testbed.scenario.scenario import Scenario as Scenario
from testbed.scenario.shorthands import expanded
from testbed.study import comparison, study
from testbed.study.batch import Batch
from testbed.study.study import Study as Study
from testbed.study.sweep import load_sweep
from testbed.study.terminal import check_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from testbed.report.figures import Figures

Changes = Mapping[str, Any]
Drawable = Study | Result | Mapping[str, Result]


def load_scenario(name: str | Path, changes: Changes | None = None) -> Scenario:
    """A built-in scenario or a TOML file, with changes such as {"workload.load": 0.6}."""
    return scenario.load_scenario(name, expanded(changes or {}))


def run(
    scenario: Scenario, changes: Changes | None = None, *, traces: bool = False, threads: int = 1
) -> Result:
    """Runs in virtual time. With `traces`, the result has all that a report plots."""
    changed = scenario.changed(expanded(changes)) if changes else scenario
    return run_virtual(changed, Watch(traces=traces), threads)


def compare(
    scenario: Scenario,
    also: Mapping[str, Changes] | None = None,
    *,
    seeds: int | None = None,
    jobs: int | None = None,
    goal: str | None = None,
    output: str | Path | None = None,
    dask: str | None = None,
) -> Study:
    """The agent off, the policy, its control, and each named set of changes in `also`.

    It runs as many seeds as `seeds` says, or else the scenario, or else 10. They run on `jobs`
    local cores, or on the cluster whose Dask scheduler has the address `dask`.
    """
    extras = {name: expanded(changes) for name, changes in (also or {}).items()}
    batch = Batch(comparison.seed_count(scenario, seeds), jobs, dask, _folder(output))
    return _kept(comparison.compare(scenario, extras, batch, goal))


def sweep(
    source: Scenario | str | Path,
    vary: Mapping[str, Iterable[Any]] | None = None,
    variants: Mapping[str, Changes] | None = None,
    *,
    changes: Changes | None = None,
    baseline: Changes | None = None,
    seeds: int | None = None,
    jobs: int | None = None,
    output: str | Path | None = None,
    dask: str | None = None,
) -> Study:
    """Every combination of the values in `vary` and the named sets of changes in `variants`.

    `source` is a scenario or a sweep's file. `output` keeps the results, for `plot` and to resume.
    `jobs` and `dask` are as in `compare`.
    """
    plan = load_sweep(source if isinstance(source, Scenario) else str(source))
    plan.fix(expanded(changes or {}))
    for key, values in (vary or {}).items():
        plan.vary(key, _values(values))
    plan.name_variants(variants or {})
    if baseline:
        plan.baseline = {key: study.label_of(value) for key, value in baseline.items()}
    batch = Batch(plan.seeds if seeds is None else seeds, jobs, dask, _folder(output))
    return _kept(plan.run(batch))


def explain(result: Result, flow: int | None = None, *, threads: int = 1) -> Explanation:
    """Makes the result's run again, and says where one flow's time went: by default the slowest's.

    It raises RunFailed if the run does not repeat the result. Load the run's plug-ins first.
    """
    return explanation.explain(result, flow, threads)


def plot(source: Drawable, name: str, **choices: Any) -> "Figure":
    """One of a report's figures, of a study, a result, or several results by name.

    The choices are those of `flowgap report`: only, measures, lines, along and size.
    """
    return _figures(source, **choices).plot(name).figure


def plots(source: Drawable, **choices: Any) -> dict[str, "Figure"]:
    """By name, each figure that has something to show. `plot` says why another has not."""
    return {each.name: each.figure for each in _figures(source, **choices).plots()[0]}


def _figures(
    source: Drawable, only: Changes | None = None, measures: Sequence[str] = (), **choices: Any
) -> "Figures":
    from testbed.report.figures import Figures  # matplotlib is slow to import
    from testbed.report.layout import Choices

    named = {source.scenario["name"]: source} if isinstance(source, Result) else source
    wanted = {key: _values(values) for key, values in (only or {}).items()}
    return Figures(named, Choices(wanted, _values(measures), **choices))


def _values(given: Any) -> list[Any]:
    """A list, made from one value or from any collection of values, numpy's included."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return [
        at.item() if isinstance(at, np.generic) else at for at in (given if several else [given])
    ]


def _folder(output: str | Path | None) -> Path | None:
    return None if output is None else Path(output)


def _kept(found: Study) -> Study:
    if found.folder:
        found.save(found.folder)
    check_runs(found)
    return found


def load_result(path: str | Path) -> Result:
    """What `Result.save` or `flowgap run --output` wrote."""
    return results.load_result(Path(path))


def load_study(folder: str | Path) -> Study:
    """What `flowgap sweep` or `flowgap compare --output` wrote."""
    return study.load_study(Path(folder))
