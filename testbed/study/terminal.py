"""A study as people see it: its progress, and then its table."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from native.base.console import note, print_table, say
from native.base.errors import RunFailed
from native.base.progress import report_progress, showing_progress
from testbed.study.batch import Tally
from testbed.study.study import Study
from testbed.study.tables import Table

_MOST_FAILURES = 10


@contextmanager
def run_counter(title: str) -> Iterator[Callable[[Tally], None]]:
    with showing_progress(title):
        yield _show


def _show(tally: Tally) -> None:
    """A log also records the first and the last tally, however short the study."""
    if tally.done in (tally.reused, tally.runs) and not sys.stderr.isatty():
        note(_state(tally))
    else:
        report_progress(tally.done / tally.runs, _state(tally))


def _state(tally: Tally) -> str:
    extras = {"saved before": tally.reused, "failed": tally.failed}
    state = f"{tally.done:,} of {tally.runs:,} runs done"
    return state + "".join(f", {count:,} {what}" for what, count in extras.items() if count)


def print_study(study: Study, table: Table) -> None:
    print_table(table.columns, table.rows, f"{study.title}\n{table.legend}\n", table.labels)
    if study.findings:
        print("", *study.findings, sep="\n")
    if study.score is not None:
        say(f"The policy's score, as in `flowgap search`, is {study.score:.3f}; under 1 is a gain.")


def check_runs(study: Study) -> None:
    check_failures(study.failures())


def check_failures(failures: list[str]) -> None:
    if failures:
        split = [failure.partition("\n") for failure in failures[:_MOST_FAILURES]]
        lines = "".join(f"\n  {line}" for line, _, _ in split)
        more = "\n  and more, which --json lists" if len(failures) > _MOST_FAILURES else ""
        details = "".join(dict.fromkeys(f"\n{rest}" for _, _, rest in split if rest))  # tracebacks
        raise RunFailed(f"the figures leave out the runs that failed:{lines}{more}{details}")
