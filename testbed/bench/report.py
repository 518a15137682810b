"""What a benchmark found, as a table or as JSON."""

import os
import platform
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from native.base.console import print_json, print_table, say
from native.base.units import readable
from testbed.bench.contest import Row, Spread


@dataclass(frozen=True)
class Report:
    benchmark: str
    method: str  # exactly what is timed
    rows: Sequence[Row]
    peer: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)  # more keys for the JSON

    def show(self, as_json: bool) -> None:
        machine = {"cpus": len(os.sched_getaffinity(0)), "kernel": platform.release()}
        if as_json:
            document = asdict(self)
            extra = document.pop("extra")
            print_json(document | extra | {"machine": machine})
            return
        columns = ["Case", "Unit", "flowgap"]
        cells = [[row.case, row.unit, _cell(row.ours)] for row in self.rows]
        if self.peer:
            columns += [self.peer, "Times faster"]
            for line, row in zip(cells, self.rows, strict=True):
                line += [_cell(row.peer), _cell(row.ratio)]
        print_table(columns, cells, labels=2)
        footer = (
            "Each figure is the median of the rounds, with the lowest and highest in brackets. "
            "This machine has {cpus} CPUs and Linux {kernel}."
        )
        say(f"\n{textwrap.fill(f'{self.method} {footer.format_map(machine)}', 100)}")


def _cell(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    return f"{readable(spread.median)} ({readable(spread.low)} to {readable(spread.high)})"
