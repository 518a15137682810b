"""Settings as users write them, in TOML or on the command line, checked into frozen models."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from native.base.errors import BadInput, known_name, suggestion
from native.base.files import read_text
from native.base.problems import place_of, problem_of
from native.base.units import DURATION, RATE, SIZE, Dimension

MAX_TOML_BYTES = 16 * 2**20
_FROM_USER = "from user"


def _reader(dimension: Dimension) -> BeforeValidator:
    def read(value: object, info: ValidationInfo) -> int:
        # Code may pass the base unit as a number; users must name theirs.
        if isinstance(value, int) and info.context != _FROM_USER:
            return value
        return dimension.parse(str(value))

    return BeforeValidator(read)


Duration = Annotated[int, _reader(DURATION), PlainSerializer(DURATION.format, when_used="json")]
Rate = Annotated[int, _reader(RATE), PlainSerializer(RATE.format, when_used="json")]
Size = Annotated[int, _reader(SIZE), PlainSerializer(SIZE.format, when_used="json")]
Probability = Annotated[float, Field(ge=0, le=1)]


def one_of(known: tuple[str, ...]) -> AfterValidator:
    """For `Annotated[str, one_of(NAMES)]`. It takes any letter case."""
    return AfterValidator(partial(known_name, known=known))


def matching(pattern: str, rule: str) -> AfterValidator:
    """For `Annotated[str, matching(...)]`. A refusal gives the rule in words, not the pattern."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise BadInput(f"'{text[:80]}' is not allowed; {rule}")
        return text

    return AfterValidator(check)


class Settings(BaseModel):
    """A table of settings. `model_dump(mode="json")` gives what `validate` reads back.

    The docstring under each field is its entry in docs/reference/settings.md.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def known_keys(cls) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = cls.known_keys()
        for key in table if isinstance(table, Mapping) else ():
            if key not in known:
                raise BadInput(f"unknown key '{key}'; {suggestion(str(key), known)}")
        return table


Model = TypeVar("Model", bound=Settings)


def validate(model: type[Model], table: Mapping[str, Any], source: str) -> Model:
    """Checks what a user wrote. `source` names it in the message: a file, or "options"."""
    try:
        return model.model_validate(table, context=_FROM_USER)
    except ValidationError as error:
        first = error.errors()[0]
        parts = source, place_of(first), problem_of(first)
        raise BadInput(": ".join(filter(None, parts))) from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise BadInput(f"{path}: not valid TOML: {error}{_remedy(text, str(error))}") from None
    except RecursionError:
        raise BadInput(f"{path}: nested too deeply; settings need only a few levels") from None


def _remedy(text: str, problem: str) -> str:
    """Advice for the line that tomllib's message names, such as a pasted ``` or a curly quote."""
    place = re.search(r"line (\d+), column (\d+)", problem)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if line.startswith("```"):
        return ". Remove the ``` lines around it"
    odd = line[int(place[2]) - 1 :][:1] if place else ""
    if not odd.isascii() and not odd.isalpha():
        return f". Retype the {unicodedata.name(odd, ascii(odd)).lower()} there as plain ASCII"
    return '. Text and values with units need quotes: "16us"'
