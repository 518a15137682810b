"""Adds a plug-in to the known algorithms, once its declaration has been found sound."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from native.base.declarations import Algorithm
from native.base.errors import BadInput
from native.binding.algorithms import BUILT_IN, KNOWN, MAX_PARAMETERS

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


def register(algorithm: Algorithm) -> None:
    """It replaces an earlier plug-in of its name, as when a notebook's cell is run again."""
    if not _NAME.fullmatch(algorithm.name):
        raise BadInput(
            f"{algorithm.name!r} is not a valid name; use a letter, then letters, digits, _ or -"
        )
    for name in algorithm.name, *(at.name for at in algorithm.parameters):
        if name.startswith("model_"):  # pydantic reserves this prefix
            raise BadInput(f"'{name}' begins with model_, which no setting may; rename it")
    taken = {at.name for at in BUILT_IN if at.kind == algorithm.kind}
    taken |= {key.name for at in BUILT_IN if at.top_level_keys for key in at.parameters}
    if algorithm.name in taken:
        raise BadInput(f"the name '{algorithm.name}' is taken by a built-in; choose another")
    if algorithm.top_level_keys:
        raise BadInput("only built-ins have top_level_keys; remove that line")
    if len(algorithm.parameters) > MAX_PARAMETERS:
        raise BadInput(f"has over {MAX_PARAMETERS} parameters; use fewer")
    _check_parameters_and_counters(algorithm)
    KNOWN[algorithm.kind, algorithm.name] = algorithm


def _check_parameters_and_counters(algorithm: Algorithm) -> None:
    for declared in algorithm.parameters, algorithm.counters:
        names = [each.name for each in declared]
        for name in names:
            if not _KEY.fullmatch(name) or names.count(name) > 1:
                raise BadInput(
                    f"the name {name!r} must be unique, and have only letters, digits and _"
                )
    for counter in algorithm.counters:
        if counter.type == "stood_aside" and not (algorithm.kind == "policy" and counter.about):
            raise BadInput(
                f"'{counter.name}': only a policy may have a stood_aside counter, "
                "and the counter's description must give the reason"
            )
    for at in algorithm.parameters:
        if not at.least <= (at.least if at.default is None else at.default) <= at.most:
            raise BadInput(f"the default of '{at.name}' is outside its own range")


@contextmanager
def all_or_none() -> Iterator[None]:
    """A file that fails half way through must leave none of its algorithms registered."""
    before = dict(KNOWN)
    try:
        yield
    except BaseException:
        KNOWN.clear()
        KNOWN.update(before)
        raise


def plugins() -> list[Algorithm]:
    return [algorithm for algorithm in KNOWN.values() if algorithm.sha256]
