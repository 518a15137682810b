"""What a comparison or a sweep found: configurations, each with its runs and its baseline."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from textwrap import shorten
from typing import Any

from native.base.errors import BadInput, as_listed, suggestion
from native.base.files import write_atomically
from testbed.run.results import Result, load_result, read_json, spreadsheet_text
from testbed.scenario.shorthands import option_keys
from testbed.study.batch import Run
from testbed.study.estimates import Estimate, mean_of, ratio_of
from testbed.study.folder import INDEX, TABLE, note_folder, prepare_folder
from testbed.study.goals import COLLECTIVES
from testbed.study.measures import ALL_MEASURES, check_measures, group_of, job_of, measure_of

FORMAT = 1
KINDS = ("comparison", "sweep")


@dataclass
class Configuration:
    labels: dict[str, str]  # what sets it apart from the others
    scenario: dict[str, Any]  # resolved, with the first seed
    runs: list[Run]
    baseline: "Configuration | None" = field(default=None, repr=False, compare=False)

    def __repr__(self) -> str:
        return f"<Configuration {self.name!r}, seeds: {len(self.runs)}>"

    @property
    def name(self) -> str:
        return ", ".join(self.labels.values())

    def values(self, measure: str) -> list[float | None]:
        """One for each seed. A failed run has None."""
        if measure not in ALL_MEASURES:
            measure_of(measure)  # refuses all but a group's
        return [run.figures.get(measure) for run in self.runs]

    def mean(self, measure: str) -> Estimate | None:
        return mean_of(self.values(measure))

    def ratio(self, measure: str) -> Estimate | None:
        """To the baseline's, on the same seeds."""
        if self.baseline is None:
            return None
        return ratio_of(self.values(measure), self.baseline.values(measure)[: len(self.runs)])

    @property
    def failures(self) -> int:
        return sum(run.error is not None for run in self.runs)

    @property
    def errors(self) -> list[str]:
        failed = [run for run in self.runs if run.error is not None]
        return [f"{self.name}, seed {run.seed}: {run.error}" for run in failed]

    @property
    def unfinished(self) -> int:
        """Flows, in all its runs."""
        return int(sum(filter(None, self.values("flows_unfinished"))))


@dataclass
class Study:
    kind: str  # one of KINDS
    title: str
    configurations: list[Configuration]
    findings: list[str] = field(default_factory=list)  # sentences
    score: float | None = None  # of a comparison's policy, as in a search
    shown: list[str] = field(default_factory=list)  # the measures, if not the usual ones
    folder: Path | None = field(default=None, compare=False)  # that has its runs' results

    def __repr__(self) -> str:
        title = shorten(self.title, 80, placeholder=" ...")
        return f"<Study {title!r}, a {self.kind}, configurations: {len(self.configurations)}>"

    def __getitem__(self, name: str) -> Configuration:
        return {each.name: each for each in self.configurations}[name]

    @property
    def axes(self) -> dict[str, list[str]]:
        """The labels that each has."""
        return {
            axis: list(dict.fromkeys(each.labels[axis] for each in self.configurations))
            for axis in self.configurations[0].labels
        }

    @property
    def measures(self) -> list[str]:
        """Those that every study has, and then its groups'."""
        found = (key for each in self.configurations for run in each.runs for key in run.figures)
        return list(dict.fromkeys([*ALL_MEASURES, *found]))

    def axis(self, name: str) -> str:
        """The axis of this name, or else the one that sets the same keys or ends in it."""
        axes = list(self.configurations[0].labels)
        keys = set(option_keys(name))
        alike = [at for at in axes if keys & set(option_keys(at)) or at.endswith(f".{name}")]
        if name not in axes and len(alike) != 1:
            raise BadInput(f"'{name}' does not vary in {self.title}; {suggestion(name, axes)}")
        return name if name in axes else alike[0]

    def only(self, wanted: Mapping[str, Iterable[object]]) -> "Study":
        """With the configurations that have one of these values on each of these axes."""
        kept, axes = self.configurations, self.axes
        for name, values in wanted.items():
            axis = self.axis(name)
            labels = {_among(axes[axis], label_of(value), axis) for value in values}
            kept = [each for each in kept if each.labels[axis] in labels]
        if not kept:
            raise BadInput(f"no configuration of {self.title} has those values; allow more")
        return replace(self, configurations=kept)

    def showing(self, measures: Iterable[str] | None) -> "Study":
        """With these measures in its table and its figure, if any are given."""
        shown = list(dict.fromkeys(measures or ()))
        groups, jobs = (filter(None, map(of, self.measures)) for of in (group_of, job_of))
        check_measures(shown, groups, jobs)
        return replace(self, shown=shown or self.shown)

    def results(self, configuration: Configuration) -> list[Result]:
        """One for each of its runs that did not fail."""
        if self.folder is None:
            raise BadInput(f"{self.title}: its results were not kept; run it with output=FOLDER")
        return [load_result(self.folder / run.file) for run in configuration.runs if run.file]

    def failures(self) -> list[str]:
        return [error for each in self.configurations for error in each.errors]

    def document(self) -> dict[str, Any]:
        """What `--json` prints."""
        places = {id(each): index for index, each in enumerate(self.configurations)}
        measures = self.measures
        configurations = [
            {
                "name": each.name,
                "labels": each.labels,
                "baseline": places.get(id(each.baseline)),
                "means": {key: _plain(each.mean(key)) for key in measures},
                "ratios": {key: _plain(each.ratio(key)) for key in measures},
                "runs": [asdict(run) for run in each.runs],
                "scenario": each.scenario,
            }
            for each in self.configurations
        ]
        head = {key: value for key, value in vars(self).items() if key != "folder"}
        return {"format": FORMAT} | head | {"configurations": configurations}

    def save(self, folder: Path) -> None:
        prepare_folder(folder)
        with write_atomically(folder / INDEX, kind=INDEX) as file:
            file.write(json.dumps(self.document(), allow_nan=False).encode())
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        axes = map(spreadsheet_text, self.configurations[0].labels)
        measures = self.measures
        writer.writerow([*axes, "seed", *map(spreadsheet_text, measures), "error", "file"])
        for each in self.configurations:
            labels = [spreadsheet_text(label) for label in each.labels.values()]
            for run in each.runs:
                error = run.error and spreadsheet_text(run.error)
                figures = map(run.figures.get, measures)
                writer.writerow([*labels, run.seed, *figures, error, run.file])
        with write_atomically(folder / TABLE, kind=TABLE) as file:
            file.write(text.getvalue().encode(errors="replace"))


def load_study(folder: Path) -> Study:
    path = folder / INDEX
    if not path.is_file():
        raise BadInput(f"{folder}: has no {INDEX}; finish the sweep or comparison that writes it")
    note_folder(folder)
    document = read_json(path, kind=INDEX)
    if document.get("format") != FORMAT or document.get("kind") not in KINDS:
        raise BadInput(f"{path}: not a sweep or a comparison of format {FORMAT}; make it again")
    try:
        _upgrade(document, folder)
        listed = document["configurations"]
        found = [
            Configuration(at["labels"], at["scenario"], [Run(**run) for run in at["runs"]])
            for at in listed
        ]
        for each, at in zip(found, listed, strict=True):
            each.baseline = None if at["baseline"] is None else found[at["baseline"]]
        head = {key: document[key] for key in ("kind", "title", "findings", "score", "shown")}
        return Study(**head, configurations=found, folder=folder)
    except (AttributeError, LookupError, TypeError) as error:
        raise BadInput(f"{path}: is damaged ({error!r}); run its command again") from None


def _upgrade(document: dict[str, Any], folder: Path) -> None:
    """Adds what readers need and the first release's studies lacked."""
    document.setdefault("score", None)
    document.setdefault("shown", [])
    for configuration in document["configurations"]:
        workload = configuration["scenario"]["workload"]
        workload.setdefault("jobs", [])
        # A collective is judged by its job time, which only the runs' own results held.
        for run in configuration["runs"] if workload["kind"] in COLLECTIVES else ():
            if run["file"] and "job_time_us" not in run["figures"]:
                with suppress(BadInput):  # the user may have deleted it
                    summary = load_result(folder / run["file"]).summary
                    run["figures"]["job_time_us"] = summary["job_time_us"]


def label_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _among(labels: list[str], wanted: str, axis: str) -> str:
    if (wanted := as_listed(wanted, labels)) not in labels:
        raise BadInput(f"{axis} is never '{wanted}'; {suggestion(wanted, labels)}")
    return wanted


def _plain(estimate: Estimate | None) -> dict[str, Any] | None:
    return None if estimate is None else asdict(estimate)
