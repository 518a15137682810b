"""What a comparison or a sweep found: configurations, each with its runs and its baseline."""

import csv
import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from native.base.errors import BadInput
from native.base.files import write_atomically
from testbed.run.results import read_json, spreadsheet_text
from testbed.study.batch import Run
from testbed.study.estimates import Estimate, mean_of, ratio_of
from testbed.study.measures import ALL_MEASURES

FORMAT = 1
INDEX = "study.json"
TABLE = "runs.csv"
KINDS = ("comparison", "sweep")


@dataclass
class Configuration:
    labels: dict[str, str]  # what sets it apart from the others
    scenario: dict[str, Any]  # resolved, with the first seed
    runs: list[Run]
    baseline: "Configuration | None" = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        return ", ".join(self.labels.values())

    def values(self, measure: str) -> list[float | None]:
        """One for each seed. A failed run has None."""
        if measure not in ALL_MEASURES:
            raise KeyError(f"{measure} is not one of {', '.join(ALL_MEASURES)}")
        return [run.figures.get(measure) for run in self.runs]

    def mean(self, measure: str) -> Estimate | None:
        return mean_of(self.values(measure))

    def ratio(self, measure: str) -> Estimate | None:
        """To the baseline's."""
        if self.baseline is None:
            return None
        return ratio_of(self.values(measure), self.baseline.values(measure))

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

    def __getitem__(self, name: str) -> Configuration:
        return {each.name: each for each in self.configurations}[name]

    def failures(self) -> list[str]:
        return [error for each in self.configurations for error in each.errors]

    def document(self) -> dict[str, Any]:
        """What `--json` prints."""
        places = {id(each): index for index, each in enumerate(self.configurations)}
        configurations = [
            {
                "name": each.name,
                "labels": each.labels,
                "baseline": places.get(id(each.baseline)),
                "means": {key: _plain(each.mean(key)) for key in ALL_MEASURES},
                "ratios": {key: _plain(each.ratio(key)) for key in ALL_MEASURES},
                "runs": [asdict(run) for run in each.runs],
                "scenario": each.scenario,
            }
            for each in self.configurations
        ]
        return {"format": FORMAT} | vars(self) | {"configurations": configurations}

    def save(self, folder: Path) -> None:
        with write_atomically(folder / INDEX) as file:
            file.write(json.dumps(self.document(), allow_nan=False).encode())
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        axes = map(spreadsheet_text, self.configurations[0].labels)
        writer.writerow([*axes, "seed", *ALL_MEASURES, "error", "file"])
        for each in self.configurations:
            labels = [spreadsheet_text(label) for label in each.labels.values()]
            for run in each.runs:
                error = run.error and spreadsheet_text(run.error)
                figures = map(run.figures.get, ALL_MEASURES)
                writer.writerow([*labels, run.seed, *figures, error, run.file])
        with write_atomically(folder / TABLE) as file:
            file.write(text.getvalue().encode())


def load_study(folder: Path) -> Study:
    path = folder / INDEX
    if not path.is_file():
        raise BadInput(f"{folder}: has no {INDEX}; finish the sweep or comparison that writes it")
    document = read_json(path)
    if document.get("format") != FORMAT or document.get("kind") not in KINDS:
        raise BadInput(f"{path}: not a sweep or a comparison of format {FORMAT}; make it again")
    try:
        listed = document["configurations"]
        found = [
            Configuration(at["labels"], at["scenario"], [Run(**run) for run in at["runs"]])
            for at in listed
        ]
        for each, at in zip(found, listed, strict=True):
            each.baseline = None if at["baseline"] is None else found[at["baseline"]]
        kind, title, findings = (document[key] for key in ("kind", "title", "findings"))
        return Study(kind, title, found, findings, document.get("score"))
    except (LookupError, TypeError) as error:
        raise BadInput(f"{path}: is damaged ({error!r}); run its command again") from None


def _plain(estimate: Estimate | None) -> dict[str, Any] | None:
    return None if estimate is None else asdict(estimate)
