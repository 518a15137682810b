"""A study as rows of text, for the terminal and the report alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from testbed.study.measures import (
    ALL_MEASURES,
    MEASURES,
    SIDE_MEASURES,
    SIZE_MEASURES,
    change_text,
    ratio_text,
)
from testbed.study.study import Configuration, Study

_SWEPT = ("fct_us.mean", "slowdown.p50", "slowdown.p99", "flowlets", "naks", "pfc_pauses")
_TIMES = ("fct_us", "slowdown", "goodput")


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[str]]
    labels: int  # how many columns name a row
    legend: str


def table_of(study: Study) -> Table:
    if study.kind == "comparison":
        return _by_measure(study)
    sided = [key for key in _sided(study) if key.endswith("fct_us.mean")]
    return by_configuration(study, (*_SWEPT, *sided))


def _sided(study: Study) -> list[str]:
    """The measures of hosts with and without an agent, if some have none."""
    return [key for key in SIDE_MEASURES if any(at.mean(key) for at in study.configurations)]


def _by_measure(study: Study) -> Table:
    configurations = study.configurations
    sized = [key for key in SIZE_MEASURES if any(any(at.values(key)) for at in configurations)]
    if sum(key.endswith("mean") for key in sized) < 2:
        # The slowdown of one class of size would only repeat that of the whole.
        sized = [key for key in sized if "slowdown" not in key]
    columns = [""]
    for each in configurations:
        columns += [each.name, "ratio"] if each.baseline else [each.name]
    rows = []
    for key in (*MEASURES, *sized, *_sided(study)):
        row = [ALL_MEASURES[key].title]
        for each in configurations:
            row.append(ALL_MEASURES[key].text(each.mean(key)))
            if each.baseline:
                row.append(ratio_text(each.ratio(key)) if any(at in key for at in _TIMES) else "")
        rows.append(row)
    legend = f"{_means(study)} Ratios are to {configurations[0].name}, paired by seed."
    return Table(columns, rows, 1, legend)


def by_configuration(study: Study, measures: Sequence[str]) -> Table:
    configurations = study.configurations
    axes = list(configurations[0].labels)
    troubles = {
        "Unfinished flows": [each.unfinished for each in configurations],
        "Failed runs": [each.failures for each in configurations],
    }
    troubles = {title: counts for title, counts in troubles.items() if any(counts)}
    rows = [
        [
            *each.labels.values(),
            *(_cell(each, key) for key in measures),
            *(f"{counts[index]:,}" for counts in troubles.values()),
        ]
        for index, each in enumerate(configurations)
    ]
    legend = _means(study)
    if any(each.baseline for each in configurations):
        legend += " In brackets is the change from the baseline, paired by seed."
    if "Unfinished flows" in troubles:
        legend += " Times cover only the flows that finished."
    titles = [ALL_MEASURES[key].title for key in measures]
    return Table([*axes, *titles, *troubles], rows, len(axes), legend)


def _cell(configuration: Configuration, key: str) -> str:
    measure, mean, ratio = ALL_MEASURES[key], configuration.mean(key), configuration.ratio(key)
    if mean and ratio:
        return f"{measure.write(mean.mean)} ({change_text(ratio)})"
    return measure.text(mean)


def _means(study: Study) -> str:
    seeds = len(study.configurations[0].runs)
    if seeds == 1:
        return "One seed, so there are no confidence intervals."
    return f"Means over {seeds} seeds, ± their 95% confidence intervals."
