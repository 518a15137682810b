"""Puts the methods of a Python class into the table of hooks that a C algorithm would fill in.

So a node calls both languages from the same places, and knows no difference between them. A method
has the arguments of its C twin, without the node at the front and the time at the end.
"""

import inspect
import random
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, ClassVar, TypeVar

from native.base.declarations import Algorithm
from native.base.tracebacks import describe
from native.binding.extension import CData, ffi
from native.binding.views import Check, View

Method = TypeVar("Method", bound=Callable[..., Any])

_NODE = ffi.typeof("fg_node *")


class Hook:
    """A hook as a base class declares it. Each annotation says how to show that C argument."""

    def __init__(self, method: Callable[..., Any], check: Check) -> None:
        self.name, self.check = method.__name__, check
        _, *arguments = inspect.signature(method).parameters.values()
        self.arguments = [each.name for each in arguments]
        self.shows = [getattr(each.annotation, "of", lambda _, value: value) for each in arguments]


def hook(returns: Check) -> Callable[[Method], Method]:
    """Declares a method of a base class to be the C hook of the same name."""

    def declare(method: Method) -> Method:
        vars(method)["hook"] = Hook(method, returns)
        return method

    return declare


class HookError(Exception):
    """A hook returned something that makes no sense."""


class PythonHooks:
    """One node's instance of a user's class. After an error it is not called again.

    Each kind of algorithm has a subclass. A method of that with a hook's name takes the place of
    `call`, for a hook whose C arguments need more than to be shown one by one.
    """

    table: ClassVar[str]  # the member of fg_algorithm, whose type is the struct of this name
    always: ClassVar[tuple[str, ...]] = ()  # the table's flags that are set for every class
    is_watched: ClassVar[Callable[[CData, CData], bool]]  # of a node and a hook's subject

    def __init__(self, algorithm: Algorithm, seed: int) -> None:
        self.handle = ffi.new_handle(self)  # which the node keeps in its fg_choice
        self.views: dict[CData, View] = {}
        self.now = 0
        self.view: View | None = None  # this and the next two are set only while a hook runs
        self._owner: CData = None
        self._subject: CData = None
        self._error: BaseException | None = None
        self._counts = {counter.name: 0 for counter in algorithm.counters}
        self._class: Any = algorithm.python.plugin
        self._instance = self._class.__new__(self._class)
        vars(self._instance).update(self._counts, _flowgap=self, random=random.Random(seed))
        self._begun = False

    @property
    def owner(self) -> CData:
        """The agent, switch or endpoint that is calling a hook."""
        if self._owner is None:
            raise RuntimeError("this is known only inside a hook")
        return self._owner

    def set_parameters(self, values: Mapping[str, Any]) -> None:
        vars(self._instance).update(values)
        if not self._begun:  # only now, so that __init__ can read the parameters
            self._begun = True
            try:
                self._instance.__init__()
            except Exception as error:  # noqa: BLE001  (whatever the user's code raises)
                self._error = error

    def call(self, hook: Hook, *arguments: Any) -> Any:
        """`arguments` are the C hook's, from the second on."""
        if len(arguments) > len(hook.shows):
            self.now = arguments[-1]
        shown = [show(self, each) for show, each in zip(hook.shows, arguments, strict=False)]
        return self.call_with(hook, hook.check, shown)

    def call_with(self, hook: Hook, check: Check, shown: list[Any]) -> Any:
        result = getattr(self._instance, hook.name)(*shown)
        try:
            return check(result)
        except ValueError as right:
            code = getattr(inspect.unwrap(getattr(self._class, hook.name)), "__code__", None)
            place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
            said = f"returned {result!r:.60} from {hook.name}{place}, which must return {right}"
            raise HookError(said) from None

    def note(self, text: str) -> None:
        node = ffi.cast(_NODE, self.owner)
        if node.journal and self._subject and type(self).is_watched(node, self._subject):
            node.journal.write(node.journal, str(text).encode(errors="replace"))

    def activity(self, src: str, dst: str, qp: int) -> str | None:
        """What a policy has said that it is doing to a flow."""
        return None

    def counters(self) -> dict[str, int]:
        """Reads the counters. One that is not a number is an error, and keeps its last value."""
        for name in self._counts:
            value = getattr(self._instance, name)
            try:
                self._counts[name] = int(value)
            except (TypeError, ValueError, OverflowError):
                said = f"set its counter '{name}' to {value!r:.60}, which is not a number"
                self._error = self._error or HookError(said)
        return dict(self._counts)

    def fault(self) -> str | None:
        self.counters()
        if isinstance(self._error, KeyboardInterrupt):
            raise self._error
        if self._error is None:
            return None
        if isinstance(self._error, HookError):
            return str(self._error)
        modules = {base.__module__ for base in users_classes(self._class)}
        return describe(self._error, modules)


def users_classes(plugin: Any) -> list[type]:
    """The class and its bases, without flowgap's own."""
    return [base for base in plugin.__mro__ if base not in plugin._base.__mro__]


class HookTable:
    """A class's declaration in C, and all that this points to."""

    def __init__(self, plugin: Any, hooks: list[Hook], flags: Mapping[str, bool]) -> None:
        self.plugin = plugin
        self.caller: type[PythonHooks] = plugin._caller
        self._table = ffi.new(
            f"fg_{self.caller.table} *", dict.fromkeys(self.caller.always, True) | dict(flags)
        )
        self._callbacks = {each.name: self._callback(each) for each in hooks}
        for name, callback in self._callbacks.items():
            setattr(self._table, name, callback)
        self.declaration = ffi.new("fg_algorithm *", {self.caller.table: self._table})

    def _callback(self, hook: Hook) -> CData:
        call = getattr(self.caller, hook.name, self.caller.call)
        signature = ffi.typeof(getattr(self._table, hook.name))
        after_error = None if signature.result.kind == "void" else 0

        def enter(owner: CData, *arguments: Any) -> Any:
            hooks = _hooks_of(owner)
            if hooks._error is not None:
                return after_error
            hooks._owner, hooks._subject = owner, arguments[0] if arguments else None
            try:
                return call(hooks, hook, *arguments)
            finally:
                hooks._owner = hooks._subject = hooks.view = None

        return ffi.callback(signature, enter, onerror=_keep)


def members(caller: type[PythonHooks]) -> list[str]:
    """The names of all the hooks and flags that C has."""
    fields = ffi.typeof(f"fg_{caller.table}").fields
    return [name for name, at in fields if at.type.kind == "function" or at.type.cname == "_Bool"]


def _hooks_of(owner: CData) -> PythonHooks:
    hooks: PythonHooks = ffi.from_handle(ffi.cast(_NODE, owner).choice.python)
    return hooks


def _keep(_: type, error: BaseException, trace: TracebackType) -> None:
    """cffi calls this for whatever `enter` raises, even a Ctrl-C before its first line."""
    _hooks_of(trace.tb_frame.f_locals["owner"])._error = error.with_traceback(trace)
