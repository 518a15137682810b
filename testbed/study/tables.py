"""A study as rows of text, for the terminal and the report alike."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from native.base.console import printable
from testbed.study.goals import groups_of, judged_by
from testbed.study.measures import (
    FABRIC_MEASURES,
    MEASURES,
    SIDE_MEASURES,
    SIZE_MEASURES,
    TRAINING_MEASURES,
    change_text,
    group_key,
    group_of,
    job_key,
    job_of,
    measure_of,
    ratio_text,
    without_group,
)
from testbed.study.study import Configuration, Study

_SWEPT = ("fct_us.mean", "slowdown.p50", "slowdown.p99", "flowlets", "naks", "pfc_pauses")
_ITERATIONS = ("jobs.time_us", "training.time_us")
_HARMS = ("flows_unfinished", "timeouts", "drops", "pfc_pauses")
# A legend explains each of these words that its table's measures have.
_TERMS = {
    "FCT": "FCT is flow completion time.",
    "slowdown": "Slowdown is a flow's completion time divided by its time on an idle fabric.",
    "Job time": "Job time runs from the first flow's start to the last flow's end.",
    "Gaps injected": "A gap is a pause that the agent makes so that a flow can change path.",
    "added delay": "Added delay is the time for which the agent held a packet.",
    "imbalance": "Imbalance is the load of a leaf's busiest uplink minus that of its idlest, "
    "divided by their mean load; 0 is even.",
}
_TIMES = ("job_time", "fct_us", "slowdown", "goodput", "latency", "jobs.", "training.")


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[str]]
    labels: int  # how many columns name a row
    legend: str

    def markdown(self) -> str:
        head, *body = ([_escaped(cell) for cell in row] for row in (self.columns, *self.rows))
        rule = ["---" if index < self.labels else "---:" for index in range(len(head))]
        lines = "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))
        return f"{lines}\n{_escaped(self.legend)}\n"


def _escaped(text: str) -> str:
    """What a user named must not become markup."""
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", printable(" ".join(text.split())))


def is_speed(key: str) -> bool:
    """Whether a measure is a time or a rate, and not a count."""
    return any(at in without_group(key) for at in _TIMES)


def table_of(study: Study) -> Table:
    if study.kind == "comparison":
        return _by_measure(study)
    return by_configuration(study, study.shown or _usual_measures(study))


def brief_table(study: Study, goal: str | None = None) -> Table:
    """A comparison's main measures, beginning with its goal, and each harm that some run had."""
    usual = [key for key in _usual_measures(study) if key not in ("slowdown.p50", "flowlets")]
    wanted = [*filter(None, [goal]), *usual, "gaps_injected", "added_delay_us.mean", *_HARMS]
    occurred = {key for key in wanted if any(any(at.values(key)) for at in study.configurations)}
    keys = [key for key in dict.fromkeys(wanted) if key in {wanted[0], "naks", *occurred}]
    return _by_measure(replace(study, shown=study.shown or keys))


def _usual_measures(study: Study) -> list[str]:
    workloads = [each.scenario["workload"] for each in study.configurations]
    goals = list(dict.fromkeys(map(judged_by, workloads)))
    # Where flows keep arriving, the job's time is only the workload's duration.
    jobs = any(
        at["kind"] != "poisson" and judged_by(at) not in ("goodput_gbps", *_ITERATIONS)
        for at in workloads
    )
    sided = _known(study, (key for key in SIDE_MEASURES if key.endswith("fct_us.mean")))
    # A job's flows last as long as it does, so their own times add nothing.
    only_jobs = all(goal in _ITERATIONS for goal in goals)
    swept = [key for key in _SWEPT if not (only_jobs and key.startswith(_TIMES))]
    return [
        *goals,
        *of_jobs(study),
        *_known(study, ["job_time_us"] * jobs),
        *swept,
        *sided,
        *of_groups(study),
    ]


def of_jobs(study: Study) -> list[str]:
    """Each job's time and bus bandwidth. A lone job's are those of the whole."""
    training = _known(study, ["training.time_us"])
    names = list(dict.fromkeys(filter(None, map(job_of, study.measures))))
    keys = "time_us", "busbw_gbytes_s"
    if len(names) == 1:
        return training + [f"jobs.{key}" for key in keys]
    return training + [job_key(name, key) for name in names for key in keys]


def of_groups(study: Study) -> list[str]:
    """For each group, the measure that suits its flows. A lone group only repeats the whole."""
    keys = []
    for each in study.configurations:
        workload = each.scenario["workload"]
        several = len(_known(study, (group_key(at, "naks") for at in groups_of(workload)))) > 1
        for name in groups_of(workload) if several else ():
            named = name if name != groups_of(workload)[-1] else None
            flows = [flow for flow in workload["flows"] if flow["group"] == named]
            own = workload | {"flows": flows} | ({"kind": "flows"} if named else {})
            urgent = any(flow["latency_sensitive"] for flow in flows)
            keys.append(group_key(name, "message_latency_us.p99" if urgent else judged_by(own)))
    return _known(study, dict.fromkeys(keys))


def _known(study: Study, keys: Iterable[str]) -> list[str]:
    """The keys for which some run has a figure."""
    return [key for key in keys if any(at.mean(key) for at in study.configurations)]


def _by_measure(study: Study) -> Table:
    configurations = study.configurations
    sized = [key for key in SIZE_MEASURES if any(any(at.values(key)) for at in configurations)]
    if sum(key.endswith("mean") for key in sized) < 2:
        # The slowdown of one class of size would only repeat that of the whole.
        sized = [key for key in sized if "slowdown" not in key]
    columns = ["Measure"]
    paired = any(each.baseline for each in configurations)
    for each in configurations:
        columns += [each.name, f"Ratio to {each.baseline.name}"] if each.baseline else [each.name]
    further = _known(study, [*FABRIC_MEASURES, *SIDE_MEASURES])
    grouped = [
        key
        for key in filter(group_of, study.measures)
        if any(any(at.values(key)) for at in configurations)
    ]
    rows = []
    jobs = dict.fromkeys([*_known(study, TRAINING_MEASURES), *of_jobs(study)])
    keys = study.shown or [*jobs, *MEASURES, *sized, *further, *grouped]
    for key in keys:
        row = [measure_of(key).title]
        for each in configurations:
            row.append(measure_of(key).text(each.mean(key)))
            if each.baseline:
                row.append(ratio_text(each.ratio(key)) if is_speed(key) else "")
        rows.append(row)
    legend = [_means(study), "Ratios compare runs that had the same seed."] if paired else []
    return Table(columns, rows, 1, " ".join([*legend, *_terms(keys)]))


def by_configuration(study: Study, measures: Sequence[str]) -> Table:
    configurations = study.configurations
    axes, measures = list(configurations[0].labels), list(dict.fromkeys(measures))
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
        legend += " Brackets give the change from the baseline, comparing runs with the same seed."
    if "Unfinished flows" in troubles:
        legend += " Times cover only the flows that finished."
    legend = " ".join([legend, *_terms(measures)])
    titles = [measure_of(key).title for key in measures]
    return Table([*axes, *titles, *troubles], rows, len(axes), legend)


def _cell(configuration: Configuration, key: str) -> str:
    measure, mean, ratio = measure_of(key), configuration.mean(key), configuration.ratio(key)
    if mean and ratio:
        return f"{measure.write(mean.mean)} ({change_text(ratio)})"
    return measure.text(mean)


def _terms(keys: Iterable[str]) -> list[str]:
    titles = " ".join(measure_of(key).title for key in keys)
    return [meaning for term, meaning in _TERMS.items() if term in titles]


def _means(study: Study) -> str:
    counts = {len(each.runs) for each in study.configurations}
    seeds, up_to = max(counts), "up to " * (len(counts) > 1)
    if seeds == 1:
        return "There is only one seed, so there are no confidence intervals."
    return (
        f"Each figure is a mean over {up_to}{seeds} seeds, and ± gives its 95% confidence interval."
    )
