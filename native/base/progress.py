"""Shows on standard error how far a long job has come.

A command does its work within `showing_progress`, and the work calls `report_progress`, which
does nothing elsewhere. A terminal gets a bar, which is wiped at the end. Anything else, such as a
log, gets a plain line now and then. No thread draws either, because studies and labs fork.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar

from native.base.console import note, printable
from native.base.errors import BadInput

INTERVAL_VARIABLE = "FLOWGAP_PROGRESS_SECONDS"
_LOG_SECONDS = 10
_DRAW_SECONDS = 0.1

_Show = Callable[[float, str], None]

_show: ContextVar[_Show | None] = ContextVar("show", default=None)
_logged_at = time.monotonic()  # shared by all jobs, so that a series of short ones gets lines too


def report_progress(fraction: float, state: str) -> None:
    """The fraction that is done, and a few words. It is cheap enough to call every millisecond."""
    if show := _show.get():
        show(fraction, state)


@contextmanager
def showing_progress(title: str) -> Iterator[None]:
    with _bar(title) if sys.stderr.isatty() else nullcontext(_log(title)) as show:
        token = _show.set(show)
        try:
            yield
        finally:
            _show.reset(token)


@contextmanager
def _bar(title: str) -> Iterator[_Show]:
    from rich import progress as rich
    from rich.console import Console

    bar = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TextColumn("{task.fields[state]}", markup=False),
        rich.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=sys.stdout.isatty(),  # a plug-in's prints must still reach a pipe
    )
    drawn_at = -math.inf

    def draw(fraction: float, state: str) -> None:
        nonlocal drawn_at
        if (now := time.monotonic()) >= drawn_at + _DRAW_SECONDS:
            drawn_at = now
            # Rich would take 1 as the end, and stop estimating for any later stage.
            bar.update(task, completed=min(fraction, 0.999), state=printable(state), refresh=True)

    with bar:
        task = bar.add_task(printable(title), total=1.0, state="setting up")
        yield draw


def _log(title: str) -> _Show:
    interval = _log_interval()

    def log(fraction: float, state: str) -> None:
        global _logged_at
        if (now := time.monotonic()) >= _logged_at + interval:
            _logged_at = now
            with suppress(OSError):  # a full disk under the log must not cost the job
                note(f"{title}: {fraction:.0%} done, {state}")

    return log


def _log_interval() -> float:
    text = os.environ.get(INTERVAL_VARIABLE) or str(_LOG_SECONDS)
    with suppress(ValueError):
        if (seconds := float(text)) >= 0:
            return seconds or math.inf
    raise BadInput(f"{INTERVAL_VARIABLE}={text}: give a number of seconds, or 0 for no lines")
