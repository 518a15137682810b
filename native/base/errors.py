"""The two ways in which a command fails. Each is shown as one message, with no traceback."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_LISTED = 64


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


def as_listed(word: str, known: Iterable[str]) -> str:
    """The known name that differs from the word at most in letter case, or else the word."""
    alike = [name for name in known if name.lower() == word.lower()]
    return alike[0] if len(alike) == 1 else word


def known_name(word: str, known: Collection[str]) -> str:
    """As it is listed, whatever the word's letter case."""
    if (name := as_listed(word, known)) not in known:
        raise BadInput(f"'{word}' is not known; {suggestion(word, known)}")
    return name


def suggestion(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, if any is near, and the list."""
    choices = list(dict.fromkeys(known))
    listed = ", ".join(choices[:_MOST_LISTED])
    if len(choices) > _MOST_LISTED:
        listed += f" and {len(choices) - _MOST_LISTED:,} more"
    lowered = {name.lower(): name for name in choices}
    if nearest := get_close_matches(word.lower(), lowered, n=1):
        return f"did you mean '{lowered[nearest[0]]}'? Use one of: {listed}"
    return f"use one of: {listed}"
