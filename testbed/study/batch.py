"""Runs each of several scenarios with each of several seeds.

A run is known by a digest of all that decides its result: the settings, the files that they name
and the code. Equal runs happen once, and one that is found in the folder is not made again.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from native.algorithms.plugins import portable, version_of
from native.base.errors import BadInput
from native.base.headers import PACKAGES, ROOT
from native.binding.algorithms import LIBRARY
from testbed.run.results import Result, load_result
from testbed.run.runner import digests, own_version
from testbed.scenario.scenario import Scenario
from testbed.study.cluster import run_on_dask
from testbed.study.executors import Job, Outcome, run_locally
from testbed.study.folder import RUNS, prepare_folder
from testbed.study.measures import Figures, figures_of

MAX_SEEDS = 1000
MAX_RUNS = 100_000


@dataclass(frozen=True)
class Run:
    seed: int
    figures: Figures  # empty if it failed
    error: str | None = None
    file: str | None = None  # its result, within the folder
    warnings: list[str] = field(default_factory=list)
    ended_us: float | None = None


@dataclass(frozen=True)
class Tally:
    runs: int
    done: int  # includes the reused and the failed
    reused: int
    failed: int
    stage: str = ""  # such as "round 1: ", in a study that has several


@dataclass(frozen=True)
class Batch:
    """How to run: on `jobs` local cores (by default all), or on the Dask `cluster`."""

    seeds: int = 3  # counted up from a scenario's own
    jobs: int | None = None
    cluster: str | None = None
    folder: Path | None = None  # keeps every result
    progress: Callable[[Tally], None] = lambda _: None

    def __post_init__(self) -> None:
        if self.cluster is not None and (self.jobs is not None or not self.cluster):
            raise BadInput("give --jobs N for local cores or --dask tcp://HOST:8786, and not both")

    def check(self, scenarios: int) -> None:
        if not 1 <= self.seeds <= MAX_SEEDS:
            raise BadInput(f"seeds: {self.seeds} is no number of seeds; use 1 to {MAX_SEEDS:,}")
        if self.jobs is not None and self.jobs < 1:
            raise BadInput("jobs: at least one run must go at a time; use 1 or more")
        if (runs := scenarios * self.seeds) > MAX_RUNS:
            raise BadInput(f"{runs:,} runs are over the limit of {MAX_RUNS:,}; use fewer values")

    def run(self, scenarios: Sequence[Scenario]) -> list[list[Run]]:
        """For each scenario, its runs in the order of their seeds."""
        self.check(len(scenarios))
        grid = [self._jobs(scenario) for scenario in scenarios]
        scenarios[0].flows()  # a bad workload gets one message, not one for each run
        jobs = {name: job for row in grid for name, job in row.items()}
        # One scenario's first seed, which needs traces, may be a later seed of another.
        jobs |= {name: job for row in grid for name, job in row.items() if job.traces}
        runs = self._saved(jobs)
        reused, failed = len(runs), 0
        self.progress(Tally(len(jobs), reused, reused, failed))
        if names := [name for name in jobs if name not in runs]:
            left = [jobs[name] for name in names]
            made = run_on_dask(left, self.cluster) if self.cluster else run_locally(left, self.jobs)
            with closing(made):
                for index, outcome in made:
                    runs[names[index]] = self._keep(names[index], left[index], outcome)
                    failed += isinstance(outcome, str)
                    self.progress(Tally(len(jobs), len(runs), reused, failed))
        return [[runs[name] for name in row] for row in grid]

    def _jobs(self, scenario: Scenario) -> dict[str, Job]:
        for path in scenario.files:
            if not path.is_file():
                problem = "each run reads it, so save it" if path.exists() else "check the path"
                raise BadInput(f"{path}: is not a file; {problem}")
        resolved, inputs, code = scenario.resolved(), digests(scenario), _code_identity()
        versions, plugins = list(map(version_of, scenario.plugins)), portable(scenario.plugins)
        jobs = {}
        for seed in range(scenario.seed, scenario.seed + self.seeds):
            settings = resolved | {"seed": seed}
            recipe = json.dumps([settings, inputs, code, versions], sort_keys=True)
            digest = hashlib.sha256(recipe.encode()).hexdigest()
            kept = self.folder is not None  # or else only the figures are read
            traces = kept and seed == scenario.seed  # a report plots one seed
            jobs[f"{RUNS}/{digest[:16]}.json.gz"] = Job(
                settings, inputs, code[0], traces, kept, plugins, reusable=None not in versions
            )
        return jobs

    def _saved(self, jobs: dict[str, Job]) -> dict[str, Run]:
        if self.folder is None:
            return {}
        prepare_folder(self.folder, jobs)
        runs = {}
        for name, job in jobs.items():
            if not job.reusable:
                continue
            with suppress(BadInput, KeyError, TypeError):  # missing or damaged, so it runs again
                result = load_result(self.folder / name)
                if result.traces or not job.traces:  # it may have been saved without traces
                    runs[name] = _run_of(job, result, name)
        return runs

    def _keep(self, name: str, job: Job, outcome: Outcome) -> Run:
        if isinstance(outcome, str):
            return Run(job.scenario["seed"], {}, error=outcome)
        if self.folder:
            outcome.save(self.folder / name)
        return _run_of(job, outcome, name if self.folder else None)


def _run_of(job: Job, result: Result, file: str | None) -> Run:
    warnings, ended = result.summary["warnings"], result.summary["ended_us"]
    return Run(job.scenario["seed"], figures_of(result), None, file, warnings, ended)


@cache
def _code_identity() -> tuple[str, str]:
    """The version and a digest of the code, since editing the code leaves the version alone."""
    sources = sorted(path for name in PACKAGES for path in (ROOT / name).rglob("*.py"))
    code = b"".join(path.read_bytes() for path in (LIBRARY, *sources))
    return own_version(), hashlib.sha256(code).hexdigest()
