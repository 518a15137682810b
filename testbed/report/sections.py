"""What a report says: a section for the result files together, and one for each study's folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from native.base.console import warn
from native.base.errors import BadInput
from testbed.report.chart import TooLarge
from testbed.report.figures import Figures, Plot, known_figure
from testbed.report.layout import Choices, Shown
from testbed.report.style import COLOURS
from testbed.run.display import LINK_COLUMNS, link_rows
from testbed.run.results import Result, load_result
from testbed.run.training_display import TRAINING_COLUMNS, describe_training, training_rows
from testbed.study.study import load_study
from testbed.study.tables import Table, brief_table, table_of

MAX_RUNS = len(COLOURS)  # files, in one figure


@dataclass(frozen=True)
class Diagnosis:
    """What one run found."""

    name: str
    findings: list[tuple[str, str]]  # what happened, and what to try
    links: Table
    training: Table | None  # where an iteration's time went


@dataclass(frozen=True)
class Section:
    title: str
    findings: list[str]
    table: Table
    brief: Table | None  # a comparison's main measures, which are shown before the whole table
    notes: list[str]
    plots: list[Plot]
    scenarios: dict[str, dict[str, Any]]  # of its configurations
    diagnoses: list[Diagnosis]  # of single runs


def sections_of(
    paths: Sequence[Path], choices: Choices | None = None, names: Sequence[str] = ()
) -> list[Section]:
    """The report's sections, with the named figures, or with all if none is named."""
    names = list(map(known_figure, names))
    choices = choices or Choices()
    files = list(dict.fromkeys(path for path in paths if not path.is_dir()))
    if len(files) > MAX_RUNS:
        raise BadInput(f"{len(files)} results are too many for one figure; give {MAX_RUNS} at most")
    sections: list[Section] = []
    schemes: list[str] = []
    for own in filter(None, [files, *([path] for path in paths if path.is_dir())]):
        with _blamed_on(*own):
            source = _results(files) if own is files else load_study(own[0])
            figures = Figures(source, choices, schemes)
            schemes = figures.layout.schemes
            sections.append(_section(figures, names, single_runs=own is files))
    return sections


@contextmanager
def _blamed_on(*paths: Path) -> Iterator[None]:
    """Reports an error while drawing as a damaged file, since loading checks only the outline."""
    try:
        yield
    except BadInput:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        names = " or ".join(map(str, paths))
        raise BadInput(f"{names}: is damaged ({error!r}); run it again") from None


def _results(paths: list[Path]) -> dict[str, Result]:
    names = [path.name.removesuffix(".gz").removesuffix(".json") for path in paths]
    if len(set(names)) < len(names):
        names = list(map(str, paths))
    return {name: load_result(path) for name, path in zip(names, paths, strict=True)}


def _section(figures: Figures, names: Sequence[str], single_runs: bool) -> Section:
    study = figures.study
    table, notes = table_of(study), [f"Failed: {failure}" for failure in study.failures()]
    brief = brief_table(study) if study.kind == "comparison" and not study.shown else None
    diagnoses = []
    if single_runs:
        diagnoses = [_diagnosis(run) for run in figures.runs if run.result.summary["findings"]]
        if older := [run.name for run in figures.runs if not run.result.summary["findings"]]:
            notes.append(
                f"Saved by an earlier release, without findings: {'; '.join(older)}. "
                "To get findings, run the result again with `flowgap run OLD --output NEW`."
            )
        settings = _setting_rows([run.result for run in figures.runs])
        table = replace(table, rows=settings + table.rows)
        brief = brief and replace(brief, rows=settings + brief.rows)
    else:
        notes.append(
            "The table and the figures `sweep`, `slowdown` and `fct-cdf` cover all seeds. The "
            "other figures show the first seed."
        )
    plots, left_out = figures.plots(names)
    for name, reason in left_out.items():
        notes.append(f"There is no figure `{name}`: {reason}.")
        if names or isinstance(reason, TooLarge):
            warn(f"{study.title}: there is no figure `{name}`: {reason}")
    scenarios = {each.name: each.scenario for each in study.configurations}
    return Section(study.title, study.findings, table, brief, notes, plots, scenarios, diagnoses)


def _diagnosis(run: Shown) -> Diagnosis:
    summary = run.result.summary
    findings = [(at["text"], at["advice"]) for at in summary["findings"]]
    legend = (
        "The links that the findings name come first, and then the busiest others. Mean load is "
        "the share of a link's capacity that was used during the run."
    )
    links, training = Table(list(LINK_COLUMNS), link_rows(summary), 1, legend), None
    if job := summary.get("training"):
        training = Table(
            list(TRAINING_COLUMNS), training_rows(job), 1, f"{describe_training(job)}."
        )
    return Diagnosis(run.name, findings, links, training)


def _setting_rows(results: list[Result]) -> list[list[str]]:
    keys = {
        "Agent's policy": ("agent", "policy"),
        "Flows are moved by (repath)": ("agent", "repath"),
        "Switches' balancer": ("switch", "balancer"),
        "Flowlet timeout": ("switch", "timeout"),
    }
    return [
        ["Run", *("live" if at.mode == "live" else "simulated" for at in results)],
        ["Seed", *(str(at.scenario["seed"]) for at in results)],
        *([title, *(at.scenario[a][b] for at in results)] for title, (a, b) in keys.items()),
    ]
