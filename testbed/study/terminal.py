"""A study as people see it: its progress, and then its table."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from native.base.console import note, print_table, say, wrapped
from native.base.errors import RunFailed
from native.base.progress import report_progress, showing_progress
from testbed.study.batch import Tally
from testbed.study.study import Study
from testbed.study.tables import Table, brief_table, table_of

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
    state = f"{tally.stage}{tally.done:,} of {tally.runs:,} runs done"
    return state + "".join(f", {count:,} {what}" for what, count in extras.items() if count)


def print_study(study: Study, table: Table) -> None:
    """The conclusions come first, and then the figures behind them."""
    print(f"{wrapped(study.title)}\n")
    if study.findings:
        print(*map(wrapped, study.findings), "", sep="\n")
    print_table(table.columns, table.rows, labels=table.labels)
    print(f"\n{wrapped(table.legend)}")


def print_comparison(study: Study, goal: str, everything: bool) -> None:
    table = table_of(study) if everything else brief_table(study, goal)
    control = "The control runs the same policy, but no flow may change its path."
    print_study(study, replace(table, legend=f"{control} {table.legend}"))
    if not everything:
        print("\nAdd --all to see every measure.")
    elif study.score is not None:
        policy = study.configurations[1].name
        say(f"\n`flowgap search` would score {policy} at {study.score:.3f}; under 1 is a gain.")


def check_runs(study: Study) -> None:
    check_failures(study.failures())


def check_failures(failures: list[str]) -> None:
    if failures:
        split = [failure.partition("\n") for failure in failures[:_MOST_FAILURES]]
        lines = "".join(f"\n  {line}" for line, _, _ in split)
        more = "\n  and more, which --json lists" if len(failures) > _MOST_FAILURES else ""
        details = "".join(dict.fromkeys(f"\n{rest}" for _, _, rest in split if rest))  # tracebacks
        raise RunFailed(f"the figures leave out the runs that failed:{lines}{more}{details}")
