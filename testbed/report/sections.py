"""What a report says: a section for the result files together, and one for each study's folder."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from native.base.errors import BadInput
from testbed.report import run_plots
from testbed.report.style import COLOURS
from testbed.report.sweep_plot import plot_sweep
from testbed.run.results import Result, Rows, load_result
from testbed.study.batch import Run
from testbed.study.measures import figures_of
from testbed.study.study import Configuration, Study, load_study
from testbed.study.tables import Table, table_of

MAX_RUNS = len(COLOURS)  # in one figure

_CAPTIONS = {
    "sweep": "Slowdown across the sweep. Bars are 95% confidence intervals over seeds.",
    "slowdown": "Completion time over that on an idle fabric. Each point covers the flows up to "
    "its size, from the point before.",
    "gaps": "Gaps between a flow's data packets as they reached the agent. Only those beyond the "
    "timeout let a switch move the flow.",
    "load": "The data that the busiest leaf sent on each of its paths, stacked.",
    "timeline": "One large flow at its leaf: when it sent, on which path, and where the agent cut "
    "it. A long flow is followed for its first 512 bursts.",
}


@dataclass(frozen=True)
class Plot:
    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Section:
    title: str
    findings: list[str]
    table: Table
    notes: list[str]
    plots: list[Plot]
    scenarios: dict[str, dict[str, Any]]  # of the plotted runs


def sections_of(paths: Sequence[Path]) -> list[Section]:
    files = list(dict.fromkeys(path for path in paths if not path.is_dir()))
    if len(files) > MAX_RUNS:
        raise BadInput(f"{len(files)} results are too many for one figure; give {MAX_RUNS} at most")
    sections = [_of_files(files)] if files else []
    return sections + [_of_study(path) for path in paths if path.is_dir()]


@contextmanager
def _blamed_on(*paths: Path) -> Iterator[None]:
    """Loading checks a file's outline. What is wrong deeper in it shows when it is drawn."""
    try:
        yield
    except BadInput:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        names = " or ".join(map(str, paths))
        raise BadInput(f"{names}: is damaged ({error!r}); run it again") from None


def _of_files(paths: list[Path]) -> Section:
    names = [path.name.removesuffix(".gz").removesuffix(".json") for path in paths]
    if len(set(names)) < len(names):
        names = list(map(str, paths))
    results = {name: load_result(path) for name, path in zip(names, paths, strict=True)}
    with _blamed_on(*paths):
        configurations = [
            Configuration({"result": name}, at.scenario, [Run(at.scenario["seed"], figures_of(at))])
            for name, at in results.items()
        ]
        title = ", ".join(dict.fromkeys(at.scenario["name"] for at in results.values()))
        figures = table_of(Study("comparison", title, configurations))
        rows = _setting_rows(list(results.values())) + figures.rows
        table = Table(figures.columns, rows, 1, "Single runs, with no confidence intervals.")
        plots = _run_plots(results, {name: at.flows for name, at in results.items()})
    notes = [
        f"{name} was saved without traces, so only its slowdown is plotted."
        for name, at in results.items()
        if not at.traces
    ]
    return Section(title, [], table, notes, plots, _scenarios(results))


def _setting_rows(results: list[Result]) -> list[list[str]]:
    keys = ("agent", "policy"), ("agent", "repath"), ("switch", "balancer"), ("switch", "timeout")
    return [
        ["Clock", *(at.mode for at in results)],
        ["Seed", *(str(at.scenario["seed"]) for at in results)],
        *([key.title(), *(at.scenario[table][key] for at in results)] for table, key in keys),
    ]


def _of_study(folder: Path) -> Section:
    study = load_study(folder)
    with _blamed_on(folder):
        results, flows = {}, {}
        for each in study.configurations[:MAX_RUNS]:
            if saved := [load_result(folder / run.file) for run in each.runs if run.file]:
                results[each.name] = saved[0]
                flows[each.name] = np.concatenate([at.flows for at in saved])
        plots = _plots({"sweep": plot_sweep(study)}) if study.kind == "sweep" else []
        plots += _run_plots(results, flows) if results else []
        notes = [f"Failed: {failure}" for failure in study.failures()]
        notes.append("Slowdown by size pools all seeds. Gaps, load and timeline are of the first.")
        if len(study.configurations) > MAX_RUNS:
            notes.append(
                f"These four figures show the first {MAX_RUNS} configurations. For others, give "
                "`flowgap report` their files, which runs.csv lists."
            )
        table = table_of(study)
    return Section(study.title, study.findings, table, notes, plots, _scenarios(results))


def _run_plots(results: Mapping[str, Result], flows: Mapping[str, Rows]) -> list[Plot]:
    return _plots(
        {
            "slowdown": run_plots.plot_slowdown(flows),
            "gaps": run_plots.plot_gaps(results),
            "load": run_plots.plot_load(results),
            "timeline": run_plots.plot_timeline(results),
        }
    )


def _plots(figures: Mapping[str, Figure | None]) -> list[Plot]:
    return [Plot(name, figure, _CAPTIONS[name]) for name, figure in figures.items() if figure]


def _scenarios(results: Mapping[str, Result]) -> dict[str, dict[str, Any]]:
    return {f"{name} (flowgap {at.version})": at.scenario for name, at in results.items()}
