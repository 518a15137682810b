"""What `import flowgap` offers. A change names an option, such as "timeout", or a key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from native.algorithms.classes import Balancer as Balancer
from native.algorithms.classes import Counter as Counter
from native.algorithms.classes import Parameter as Parameter
from native.algorithms.classes import Policy as Policy
from native.algorithms.plugins import load_plugin as load_plugin
from native.base.errors import BadInput as BadInput
from native.base.errors import RunFailed as RunFailed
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
from testbed.study.terminal import check_runs

Changes = Mapping[str, Any]


def load_scenario(name: str | Path, changes: Changes | None = None) -> Scenario:
    """A built-in scenario or a TOML file, with changes such as {"workload.load": 0.6}."""
    return scenario.load_scenario(name, expanded(changes or {}))


def run(scenario: Scenario, changes: Changes | None = None, *, traces: bool = False) -> Result:
    """Runs in virtual time. With `traces`, the result has all that a report plots."""
    changed = scenario.changed(expanded(changes)) if changes else scenario
    return run_virtual(changed, Watch(traces=traces))


def compare(
    scenario: Scenario,
    also: Mapping[str, Changes] | None = None,
    *,
    seeds: int | None = None,
    jobs: int | None = None,
) -> Study:
    """The agent off, the policy, its control, and each named set of changes in `also`.

    It runs as many seeds as `seeds` says, or else the scenario, or else 10.
    """
    extras = {name: expanded(changes) for name, changes in (also or {}).items()}
    found = comparison.compare(
        scenario, extras, Batch(comparison.seed_count(scenario, seeds), jobs)
    )
    check_runs(found)
    return found


def load_result(path: str | Path) -> Result:
    """What `Result.save` or `flowgap run --output` wrote."""
    return results.load_result(Path(path))


def load_study(folder: str | Path) -> Study:
    """What `flowgap sweep` or `flowgap compare --output` wrote."""
    return study.load_study(Path(folder))
