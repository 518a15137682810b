"""The two ways in which a command fails. Each is shown as one message, with no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FlowgapError(Exception):
    exit_code = 1


class RunFailed(FlowgapError):
    """The input was good, but the job could not be done."""


class BadInput(FlowgapError, ValueError):
    """The message names the file, the field or line, and the remedy."""

    exit_code = 2


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Puts a file, a key or an option in front of the message of any bad input."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or else all of them."""
    choices = list(known)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"use one of: {', '.join(choices)}"
