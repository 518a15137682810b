"""The algorithms that this process knows: those built in, and the plug-ins that it has loaded."""

import ctypes
from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from native import _flowgap
from native.base.declarations import TABLES, Algorithm, Counter, Parameter
from native.base.errors import BadInput, known_name
from native.binding.extension import CData, enum_names, ffi, fields, lib

UNITS = enum_names("enum fg_unit", "FG_")
_COUNTER_TYPES = enum_names("enum fg_counter_type", "FG_")
MAX_PARAMETERS: int = lib.FG_MAX_PARAMETERS
LIBRARY = Path(_flowgap.__file__)  # which a plug-in in C is linked against


def _text(pointer: CData) -> str:
    return ffi.string(pointer).decode(errors="replace") if pointer else ""


COMPILER_FLAGS = _text(lib.built_with).split()
HEADERS_DIGEST = _text(lib.built_against)


def _parameter(declared: CData) -> Parameter:
    least, default = declared.least, declared.by_default
    name, unit, about = _text(declared.name), UNITS[declared.unit], _text(declared.about)
    return Parameter(name, unit, default if default >= least else None, least, declared.most, about)


def read_counters(entries: Iterable[CData]) -> tuple[Counter, ...]:
    """The counters of an algorithm or a node, from its fg_counter entries."""
    return tuple(
        Counter(_text(at.name), UNITS[at.unit], _COUNTER_TYPES[at.type], _text(at.about))
        for at in entries
    )


def _named(entries: CData) -> Iterator[CData]:
    listed = list(takewhile(lambda entry: entry.name, entries))
    if any(entry.name for entry in list(entries)[len(listed) :]):
        raise BadInput("its parameters or counters leave a gap; number them from 0 up")
    return iter(listed)


def traits_of(declared: CData) -> dict[str, Any]:
    """What follows from its hooks, as fields of an Algorithm."""
    traits = fields(lib.fg_algorithm_traits(declared))
    del traits["complete"]
    return traits


def _read(declared: CData) -> Algorithm:
    hooks = declared.policy, declared.balancer, declared.congestion_control
    kinds = [kind for kind, table in zip(TABLES, hooks, strict=True) if table]
    if len(kinds) != 1:
        raise BadInput("set exactly one of .policy, .balancer and .congestion_control")
    if not lib.fg_algorithm_traits(declared).complete:
        raise BadInput("a balancer needs the hook .choose")
    return Algorithm(
        name=_text(declared.name),
        kind=kinds[0],
        about=_text(declared.about),
        parameters=tuple(map(_parameter, _named(declared.parameters))),
        counters=read_counters(_named(declared.counters)),
        code=declared,
        top_level_keys=declared.top_level_keys,
        **traits_of(declared),
    )


def read_library(path: Path) -> Algorithm:
    """The declaration in a compiled plug-in, which stays loaded."""
    try:
        symbol = ctypes.c_char.in_dll(ctypes.CDLL(str(path)), "fg_plugin")
    except ValueError:
        raise BadInput("declares no algorithm; end it with FG_ALGORITHM(name) = {...};") from None
    return _read(ffi.cast("fg_algorithm *", ctypes.addressof(symbol)))


BUILT_IN = tuple(map(_read, takewhile(bool, map(lib.fg_built_in, count()))))
KNOWN = {(algorithm.kind, algorithm.name): algorithm for algorithm in BUILT_IN}


def of_kind(kind: str) -> tuple[Algorithm, ...]:
    return tuple(algorithm for algorithm in KNOWN.values() if algorithm.kind == kind)


def names(kind: str) -> tuple[str, ...]:
    return tuple(algorithm.name for algorithm in of_kind(kind))


def stripes(policy: str) -> bool:
    """False for a plug-in that is not loaded, such as a saved result may name."""
    return any(algorithm.stripes for algorithm in of_kind("policy") if algorithm.name == policy)


def find(kind: str, name: str) -> Algorithm:
    try:
        return KNOWN.get((kind, name)) or KNOWN[kind, known_name(name, names(kind))]
    except BadInput as error:
        raise BadInput(f"{error} (or add --plugin FILE)") from None
