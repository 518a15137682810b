"""The algorithms' declarations as JSON, as tables, and as the manual's reference page."""

from collections.abc import Iterator, Sequence
from typing import Any

from native.base.declarations import TABLES, Algorithm, Parameter
from native.base.errors import known_name
from native.base.units import readable
from native.binding.algorithms import of_kind

_HEADINGS = {"policy": "Policies", "balancer": "Balancers", "cc": "Congestion controls"}
_PREFACE = """# Algorithms

This page lists the built-in algorithms with their settings and counters. A *policy* runs in the
host agent, a *balancer* in the switches and a *congestion control* in the NICs. You can add your
own as a [plug-in](../guides/plugins.md). [Sources](sources.md) gives each algorithm's paper.

- Set a key in a scenario file, with `--set KEY=VALUE`, or with `sweep --vary`.
- Find the counters under `summary.counters` in a result, and under `algorithm` in the status of a
  daemon.
- "Scaled to the fabric" means that a published default is
  [adjusted to your links' rate and RTT](../internals/endpoint.md#constants-follow-the-fabric).

`make docs` generates this page from the code, and `flowgap algorithms --markdown` prints it.
"""


def select(name: str | None) -> list[Algorithm]:
    known = [algorithm for kind in TABLES for algorithm in of_kind(kind)]
    wanted = None if name is None else known_name(name, [algorithm.name for algorithm in known])
    return [algorithm for algorithm in known if wanted in (None, algorithm.name)]


def document(algorithm: Algorithm) -> dict[str, Any]:
    return {
        "name": algorithm.name,
        "kind": algorithm.kind,
        "description": algorithm.about,
        "parameters": [
            {
                "name": at.name,
                "key": algorithm.key(at),
                "unit": at.unit,
                "default": at.shown(at.default),
                "min": at.shown(at.least),
                "max": at.shown(at.most),
                "description": at.about,
            }
            for at in algorithm.parameters
        ],
        "counters": [
            {
                "name": at.name,
                "unit": at.unit,
                "type": at.metric_type,
                "description": at.meaning,
            }
            for at in algorithm.counters
        ],
        "plugin": algorithm.identity() if algorithm.sha256 else None,
    }


def tables(algorithm: Algorithm) -> Iterator[tuple[list[str], list[list[str]]]]:
    """The columns and rows of its parameters, and of its counters."""
    if algorithm.parameters:
        rows = [
            [algorithm.key(at), _text(at, at.default) or "not set", _range(at), at.about]
            for at in algorithm.parameters
        ]
        yield ["Key", "Default", "Range", "Meaning"], rows
    if algorithm.counters:
        yield ["Counter", "Meaning"], [[at.name, at.meaning] for at in algorithm.counters]


def markdown(algorithms: Sequence[Algorithm]) -> str:
    parts = [_PREFACE]
    for kind, heading in _HEADINGS.items():
        parts.append(f"## {heading} (`--{kind}`, `{TABLES[kind]}.{kind}`)\n")
        sources = f"sources.md#{heading.lower().replace(' ', '-')}"
        parts.append(f"See also [their papers, and how closely flowgap follows each]({sources}).\n")
        for algorithm in (each for each in algorithms if each.kind == kind):
            parts.append(f"### `{algorithm.name}`\n\n{algorithm.about}\n")
            parts += [markdown_table(*table) for table in tables(algorithm)]
    return "\n".join(parts)


def markdown_table(columns: list[str], rows: list[list[str]]) -> str:
    """With its first column as code."""
    lines = [columns, ["---"] * len(columns), *([f"`{key}`", *rest] for key, *rest in rows)]
    escaped = ([cell.replace("|", "\\|") for cell in cells] for cells in lines)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in escaped)


def _text(parameter: Parameter, value: float | None) -> str:
    shown = parameter.shown(value)
    if isinstance(shown, float):
        return readable(shown, 6)
    return "" if shown is None else str(shown).lower() if isinstance(shown, bool) else str(shown)


def _range(parameter: Parameter) -> str:
    least, most = _text(parameter, parameter.least), _text(parameter, parameter.most)
    if parameter.unit == "flag" or not (least or most):
        return "true, false" if parameter.unit == "flag" else "any"
    return f"{least} to {most}" if least and most else f"from {least}" if least else f"up to {most}"
