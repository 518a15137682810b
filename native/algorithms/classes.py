"""Algorithms as Python classes. Defining one makes it known under its name."""

import hashlib
import inspect
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from random import Random
from types import CodeType
from typing import TYPE_CHECKING, Any, ClassVar

from native.algorithms.class_checks import check_names, check_signature
from native.algorithms.registry import register
from native.base import declarations
from native.base.declarations import DIMENSIONS, Algorithm, Source
from native.base.errors import BadInput, blaming
from native.binding.algorithms import traits_of
from native.binding.python_hooks import Hook, HookTable, PythonHooks, users_classes

SOURCE = "__flowgap_source__"  # among the globals of a plug-in's file
_UNITS = {bool: "flag", int: "integer", float: "number"}


class Parameter:
    """A setting. The default gives its unit: a number, True, or a text such as "16us" or "4KiB".

    Hooks read it as an attribute, in nanoseconds, bytes or bits per second.
    """

    def __init__(
        self,
        default: float | str,
        about: str = "",
        *,
        least: float | str = -math.inf,
        most: float | str = math.inf,
    ) -> None:
        self.unit = _unit_of(default)
        self.values = [self._number(value) for value in (default, least, most)]
        self.about = about

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> Any: ...

    def _number(self, value: float | str) -> float:
        if self.unit not in DIMENSIONS:
            return float(value)
        return DIMENSIONS[self.unit].parse(value) if isinstance(value, str) else max(value, 0)


class Counter:
    """An attribute that starts at 0, and is shown in results and metrics.

    With `stood_aside`, it counts data packets that a policy left alone, and `about` says why.
    """

    def __init__(self, about: str = "", *, gauge: bool = False, stood_aside: bool = False) -> None:
        self.about = about
        self.type = "stood_aside" if stood_aside else "gauge" if gauge else "total"

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> int: ...
        def __set__(self, instance: object, value: int) -> None: ...


class Plugin:
    """What Policy, Balancer and CongestionControl share. Each node has an instance of its own."""

    _base: ClassVar[type["Plugin"]]  # which of those three it is
    _caller: ClassVar[type[PythonHooks]]
    _flowgap: PythonHooks

    kind: ClassVar[str]
    name: ClassVar[str]
    """What it is chosen by. By default it is the class's name in lower case."""
    random: Random
    """Seeded from the run's seed, so that runs repeat exactly."""

    @property
    def now(self) -> int:
        """The time, in nanoseconds."""
        return self._flowgap.now

    def note(self, text: str) -> None:
        """Adds a line to what `flowgap explain` lists about the flow that this hook is about."""
        self._flowgap.note(text)

    def __init_subclass__(cls) -> None:
        if Plugin in cls.__bases__:
            cls._base = cls
        else:
            declare(cls)


def hooks_of(base: type[Plugin]) -> list[Hook]:
    return [member.hook for member in vars(base).values() if hasattr(member, "hook")]


def flags_of(base: type[Plugin]) -> list[str]:
    return [name for name, member in vars(base).items() if isinstance(member, bool)]


def _defined_hooks(plugin: type[Plugin]) -> list[Hook]:
    defined = []
    for hook in hooks_of(plugin._base):
        given = [vars(at)[hook.name] for at in users_classes(plugin) if hook.name in vars(at)]
        if given and given[0] is not None:
            setattr(plugin, hook.name, given[0])  # a mixin may stand behind our class in the MRO
            check_signature(plugin, hook)
            defined.append(hook)
    return defined


def _check_members(plugin: type[Plugin], source: Source | None) -> None:
    base = plugin._base
    for name in {*dir(base), "name", "random"}:
        theirs, ours = getattr(plugin, name, None), getattr(base, name, None)
        hides_property = isinstance(ours, property) and theirs is not ours
        if hides_property or isinstance(theirs, Parameter | Counter):
            raise BadInput(f"flowgap sets '{name}' itself; rename it")
    for name in flags_of(base):
        if getattr(plugin, name) not in (False, True):
            raise BadInput(f"'{name}' must be True or False")
    usable = [*(hook.name for hook in hooks_of(base)), *flags_of(base)]
    check_names(plugin, usable, source.text if source else "")


def declare(plugin: type[Plugin]) -> None:
    source: Source | None = getattr(sys.modules.get(plugin.__module__), SOURCE, None)
    with blaming(f"class {plugin.__name__}"):
        _check_members(plugin, source)
        # Without a hook it is a base for others, or the empty shell that unpickling fills in later.
        if hooks := _defined_hooks(plugin):
            flags = {name: bool(getattr(plugin, name)) for name in flags_of(plugin._base)}
            register(_algorithm_of(HookTable(plugin, hooks, flags), source))


def _algorithm_of(table: HookTable, source: Source | None) -> Algorithm:
    plugin = table.plugin
    members = inspect.getmembers(plugin)
    parameters = [
        declarations.Parameter(name, at.unit, at.values[0], at.values[1], at.values[2], at.about)
        for name, at in members
        if isinstance(at, Parameter)
    ]
    counters = [
        declarations.Counter(name, "integer", at.type, at.about)
        for name, at in members
        if isinstance(at, Counter)
    ]
    text = "\n".join(_fingerprint(plugin))
    return Algorithm(
        name=str(vars(plugin).get("name", plugin.__name__.lower())),
        kind=plugin.kind,
        about=(plugin.__doc__ or "").strip().partition("\n")[0],
        parameters=tuple(parameters),
        counters=tuple(counters),
        code=table.declaration,
        python=table,
        sha256=source.sha256 if source else hashlib.sha256(text.encode()).hexdigest(),
        source=source,
        **traits_of(table.declaration),
    )


def _unit_of(default: object) -> str:
    if type(default) in _UNITS:
        return _UNITS[type(default)]
    for unit, dimension in DIMENSIONS.items():
        with suppress(BadInput):
            dimension.parse(str(default))
            return unit
    raise BadInput(
        f"{default!r} cannot be a parameter's default; "
        'give a number, True or False, or a time, size or rate such as "16us"'
    )


def _fingerprint(plugin: type) -> Iterator[str]:
    """Tells two versions of a class apart when its source text is not available."""
    for base in users_classes(plugin):
        for name, member in sorted(vars(base).items()):
            if inspect.isfunction(member):
                yield from (name, *_code(member.__code__))
            elif isinstance(member, Parameter):
                yield f"{name} {member.values}"
            elif isinstance(member, float | int | str | tuple) and not name.startswith("__"):
                yield f"{name} {member}"


def _code(code: CodeType) -> Iterator[str]:
    yield f"{code.co_code.hex()} {code.co_names}"
    for constant in code.co_consts:
        yield from _code(constant) if isinstance(constant, CodeType) else [repr(constant)]
