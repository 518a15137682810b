"""An algorithm as one node runs it: its parameters, its counters and what went wrong in it."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from native.base.declarations import Algorithm
from native.binding.extension import CData, address_text, ffi
from native.binding.python_hooks import PythonHooks

_NOUNS = {"policy": "policy", "balancer": "balancer", "cc": "congestion control"}


@cache
def _members(struct: str) -> set[str]:
    return {name for name, _ in ffi.typeof(struct).fields}


class Choice:
    """`settings` are a node's, with the algorithm and its parameters' values under `kind`.

    An algorithm in Python keeps its state if it is the same as that of the choice `before`.
    """

    def __init__(
        self, kind: str, settings: Mapping[str, Any], seed: int = 0, before: "Choice | None" = None
    ) -> None:
        algorithm, values = settings[kind]
        self.algorithm: Algorithm = algorithm
        self._python: PythonHooks | None = None
        if algorithm.python:
            kept = before._python if before and before.algorithm is algorithm else None
            self._python = kept or algorithm.python.caller(algorithm, seed)
            self._python.set_parameters(values)
            self._c = {"algorithm": algorithm.code, "python": self._python.handle}
        else:
            numbers = [
                declared.by_default if value is None else value
                for declared, value in zip(algorithm.code.parameters, values.values(), strict=False)
            ]
            self._c = {"algorithm": algorithm.code, "parameters": numbers}

    def into(self, struct: str, settings: Mapping[str, Any]) -> CData:
        """A node's C settings. The keys must be exactly the struct's members, so none is lost."""
        if odd := _members(struct) ^ settings.keys():
            raise TypeError(f"only one of {struct} and its settings has {', '.join(sorted(odd))}")
        return ffi.new(f"{struct} *", {**settings, self.algorithm.kind: self._c})

    def counters(self, node: CData) -> dict[str, int]:
        if self._python:
            return self._python.counters()
        names = [counter.name for counter in self.algorithm.counters]
        return dict(zip(names, node.algorithm_counters, strict=False))

    def activity(self, flow: CData) -> str | None:
        """What a policy has said that it is doing to the flow of this fg_flow_report."""
        if self._python:
            return self._python.activity(address_text(flow.src), address_text(flow.dst), flow.qp)
        return ffi.string(flow.activity).decode(errors="replace") if flow.activity else None

    def fault(self, node: CData) -> str | None:
        fault = self._python.fault() if self._python else None
        if not fault and node.fault:
            fault = ffi.string(node.fault).decode().format(node.fault_value)
        return fault and f"the {_NOUNS[self.algorithm.kind]} '{self.algorithm.name}' {fault}"


Chooser = Callable[[int], tuple[Choice, CData]]


def chooser(kind: str, struct: str, settings: Mapping[str, Any]) -> Chooser:
    """Gives a node with some seed its choice and C settings.

    All the nodes share them, unless the algorithm is written in Python and so has state there.
    """

    def choose(seed: int) -> tuple[Choice, CData]:
        choice = Choice(kind, settings, seed)
        return choice, choice.into(struct, settings)

    if settings[kind][0].python:
        return choose
    shared = choose(0)
    return lambda _: shared
