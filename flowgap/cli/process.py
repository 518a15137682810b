"""What holds for every command: what may reach the terminal, and how it ends."""

import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile

from native.base.console import describe_error, print_json, printable, unmarked

_INTERRUPTED = 130


class GuardedOutput:
    """Makes standard output spell out control codes, whoever prints them."""

    def __init__(self) -> None:
        self.used = False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
            self._pass_on = sys.stdout.write
            vars(sys.stdout)["write"] = self._write  # a second wrapper would buffer on its own

    def _write(self, text: str) -> int:
        self.used |= bool(text)
        self._pass_on(printable(text))
        return len(text)


@contextmanager
def failing_in_json(words: Sequence[str], output: GuardedOutput) -> Iterator[None]:
    """With --json, a command that fails before it has printed its document prints the error."""
    try:
        yield
    except SystemExit as ending:
        wanted = "--json" in takewhile(lambda word: word != "--", words)
        if ending.code and wanted and not output.used:
            error = {"message": unmarked(_reason(ending)), "exit_code": ending.code}
            with suppress(OSError):  # the reader may have closed the pipe
                print_json({"error": error})
        raise


def _reason(ending: SystemExit) -> str:
    """Both Typer and `exit_on_error` exit while they handle the cause."""
    cause = ending.__context__
    if cause and hasattr(cause, "format_message"):
        return str(cause.format_message())
    described = describe_error(cause) if cause else ""
    return "interrupted" if ending.code == _INTERRUPTED else described or "failed"


@contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind as Ctrl-C does, and only then end the process."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` sends two, and the second must not spoil the clean-up
            raise KeyboardInterrupt

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP; keep that
            signal.signal(number, interrupt)
            os.register_at_fork(after_in_child=partial(signal.signal, number, signal.SIG_DFL))
    try:
        yield
    except SystemExit as ending:
        if received and ending.code == _INTERRUPTED:
            with suppress(OSError):
                sys.stdout.flush()
            signal.signal(received[0], signal.SIG_DFL)
            signal.raise_signal(received[0])
        raise
