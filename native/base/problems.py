"""Says what is wrong with a setting in the words of a TOML file, in place of pydantic's."""

from contextlib import suppress

from pydantic_core import ErrorDetails

from native.base.errors import BadInput
from native.base.units import DURATION, RATE, SIZE, readable

# What the value must be, by pydantic's type of error. A name in braces is from the error's context.
_EXPECTED = {
    kind: text
    for text, kinds in {
        "a whole number": "int_type int_parsing int_from_float",
        "a number": "float_type float_parsing finite_number",
        "true or false": "bool_type bool_parsing",
        "text in quotes": "string_type",
        "a file's name in quotes": "path_type",
        "a list in square brackets": "list_type tuple_type",
        "a table of keys, as in { key = value }": "dict_type model_type",
        "{expected}": "literal_error",
        "more than {gt}": "greater_than",
        "at least {ge}": "greater_than_equal",
        "less than {lt}": "less_than",
        "at most {le}": "less_than_equal",
        "a multiple of {multiple_of}": "multiple_of",
        "a list with a length of at least {min_length}": "too_short",
        "a list with a length of at most {max_length}": "too_long",
        "text with a length of at least {min_length}": "string_too_short",
        "text with a length of at most {max_length}": "string_too_long",
    }.items()
    for kind in kinds.split()
}
# The steps of an error's place that name no key: the members of a union, and a table's own keys.
_NOT_KEYS = {"int", "str", "[key]"}
_LONGEST_QUOTED = 60


def place_of(error: ErrorDetails) -> str:
    """Such as workload.flows[0].size."""
    steps = [at for at in error["loc"] if at not in _NOT_KEYS]
    return "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in steps).lstrip(".")


def problem_of(error: ErrorDetails) -> str:
    if error["type"] == "missing":
        return "is missing, and has no default"
    if not (expected := _EXPECTED.get(error["type"])):
        return error["msg"].removeprefix("Value error, ")
    given = error["input"]
    bounds = {name: _bound(value, given) for name, value in error.get("ctx", {}).items()}
    for name, text in bounds.items():
        expected = expected.replace(f"{{{name}}}", text)
    quotable = type(given) in (str, int, float) and len(repr(given)) <= _LONGEST_QUOTED
    return f"must be {expected}" + (f", not {given!r}" if quotable else "")


def _bound(value: object, given: object) -> str:
    """A bound on a time, a rate or a size gets a unit of the kind that the user gave."""
    if not isinstance(value, int | float):
        return str(value)
    for dimension in DURATION, RATE, SIZE:
        with suppress(BadInput):
            if value and isinstance(given, str) and given.strip()[-1:].isalpha():
                dimension.parse(given)
                return dimension.format(int(value))
    return readable(value, 6)
