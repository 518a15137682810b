"""Writes the reference pages that are made from the code's declarations. `make docs` runs it.

A setting is described by the docstring under its field, and a counter by its declaration.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import AfterValidator, PlainSerializer
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from typer.main import get_command

from flowgap.cli import build_app
from flowgap.cli.help import GROUPS, examples_of
from flowgap.cli.perf_collectives import collectives
from hostagent.config import AgentConfig
from hostagent.daemon import AgentDaemon, AgentDaemonConfig
from native.algorithms import reference
from native.algorithms.reference import markdown_table as table
from native.base.headers import ROOT, c_files
from native.base.settings import Settings
from native.binding.algorithms import BUILT_IN
from native.daemon import daemon
from softswitch.daemon import SwitchDaemon
from softswitch.daemon_config import SwitchDaemonConfig
from testbed.nic import endpoint
from testbed.scenario.endpoint import EndpointConfig
from testbed.scenario.nics import NICS, NVIDIA_NAMES
from testbed.scenario.scenario import Scenario
from testbed.scenario.shorthands import SHORTHANDS
from testbed.study.sweep import SweepFile

FOLDER = Path(__file__).with_name("reference")
_BOUNDS = {"gt": "over", "ge": "from", "lt": "under", "le": "up to"}
# Each heading's counters, and where they are shown.
_COUNTERS = {
    "Every node": (daemon.PACKETS, "These are under `counters`."),
    "The agent": (AgentDaemon.stats, "These are under `stats`."),
    "An agent's flow": (AgentDaemon.flow_counters, "These are under `flows[]`."),
    "The switch": (SwitchDaemon.stats, "These are under `stats`."),
    "Every port": (daemon.PORT + daemon.DEVICE, "These are under `ports[]`."),
    "A switch's port": (SwitchDaemon.port_stats, "These are under `ports[]`."),
    "The packet loop": (daemon.TIMING, "These are under `timing`, and use the wall clock."),
    "The endpoint": (endpoint.STATS, "The software NIC's counters, which feed a result's summary."),
}
_CAUSES = {
    "Drops": (
        "fg_drop",
        "See `counters.drops` in a status, or a result's `summary.drops_by_reason`.",
    ),
    "Losses": ("fg_loss", "Frames that were lost outside the node, under `ports[].losses`."),
}
_COUNTER_TYPES = """A size is in bytes. A time is in nanoseconds in a status, and in seconds in a
Prometheus metric. Each counter has one of these types:

| Type | Meaning | Prometheus type | How a daemon combines its threads |
| --- | --- | --- | --- |
| total | A count that only grows | counter | The sum |
| stood aside | A total of the data packets for which a policy stood aside | counter | The sum |
| common total | A total of events that every thread sees | counter | The largest |
| level | An amount that rises and falls | gauge | The sum |
| gauge | A peak or an estimate | gauge | The largest |
"""


def _command(name: str, command: Any) -> Iterator[str]:
    shown = [at for at in command.params if not at.hidden]
    rows = [[_spelling(at), _default(at), at.help or ""] for at in shown]
    yield f"### `flowgap {name}`\n\n{inspect.cleandoc(command.help)}\n"
    if rows:
        yield table(["Argument or option", "Default", "Meaning"], rows)
    if examples := [f"    flowgap {at}\n" for at in examples_of(name)]:
        yield "".join(examples)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", inner)
    if name == "perf":
        yield from _command("perf all_reduce", get_command(collectives))


def _spelling(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return str(value)
    names = ", ".join(sorted(parameter.opts, key=len) + parameter.secondary_opts)
    return names if parameter.is_flag or parameter.count else f"{names} {value}"


def _default(parameter: Any) -> str:
    given = f"`{parameter.default}`" if parameter.default and parameter.show_default else ""
    return "required" if parameter.required else given


def commands() -> Iterator[str]:
    yield "`--help` says the same. [Compatibility](compatibility.md) has the exit codes.\n"
    known = get_command(build_app()).commands
    for title, names in GROUPS.items():
        yield f"## {title}\n"
        for name in names:
            yield from _command(name, known[name])


def _parts(annotation: Any) -> Iterator[Any]:
    """A type, with all that it is made of and annotated with."""
    yield annotation
    inner = annotation.metadata if isinstance(annotation, FieldInfo) else get_args(annotation)
    for part in inner:
        yield from _parts(part)


def _values(parts: list[Any]) -> str:
    words, show = [], "{:,}".format
    for part in parts:
        if get_origin(part) is Literal:
            words += [f"`{name}`" for name in get_args(part)]
        elif isinstance(part, AfterValidator) and hasattr(part.func, "keywords"):  # one_of
            words += [f"`{name}`" for name in part.func.keywords["known"]]
        elif isinstance(part, PlainSerializer) and hasattr(part.func, "__self__"):  # a Dimension
            words, show = [f"a {part.func.__self__.name}"], part.func
    for key, text in _BOUNDS.items():
        words += [f"{text} {show(getattr(at, key))}" for at in parts if hasattr(at, key)]
    return "" if dict in map(get_origin, parts) else ", ".join(words)


def _descriptions(model: type[Settings]) -> dict[str, str]:
    return {
        field.target.id: " ".join(text.value.value.split())
        for base in reversed(model.__mro__)
        if issubclass(base, Settings)
        for field, text in pairwise(ast.parse(inspect.getsource(base)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _settings(model: type[Settings], key: str, seen: set[type]) -> Iterator[str]:
    """Its table, and then those of its own tables that are not yet shown."""
    rows, inner, about = [], {}, _descriptions(model)
    seen.add(model)
    for name, field in model.model_fields.items():
        parts = [*_parts(field.annotation), *_parts(field)]
        default = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
        for part in parts:
            if isinstance(part, PlainSerializer) and isinstance(default, int):
                default = part.func(default)
            elif inspect.isclass(part) and issubclass(part, Settings):
                inner[name + "[]" * (tuple in map(get_origin, parts))] = part
                default = None
        text = "" if default in (None, "", [], {}) else f"`{json.dumps(default)}`"
        rows.append(
            [name, "required" if field.is_required() else text, _values(parts), about[name]]
        )
    yield table(["Key", "Default", "Values", "Meaning"], rows)
    for name, part in inner.items():
        if part not in seen:
            twins = " and ".join(f"`{key}{at}`" for at in inner if inner[at] is part)
            yield f"### {twins}\n"
            yield from _settings(part, f"{key}{name}.", seen)


def _nic_values(nic: str) -> dict[str, Any]:
    values = EndpointConfig(nic=nic).model_dump(mode="json", exclude={"nic"})
    return {f"dcqcn.{key}": value for key, value in values.pop("dcqcn").items()} | values


def settings() -> Iterator[str]:
    yield "It lists the keys of scenario files, sweep files and the daemons' settings files."
    yield "[Files](files.md) says how to write them, with their units. [Algorithms](algorithms.md)"
    yield "lists the keys of each policy, balancer and congestion control. Where the column Default"
    yield "is empty, the key is optional, and the last column says what happens without it.\n"
    seen: set[type] = {AgentConfig}  # a scenario's [agent] has all of its keys
    for title, model in {
        "A scenario": Scenario,
        "The agent daemon": AgentDaemonConfig,
        "The switch daemon": SwitchDaemonConfig,
        "A sweep": SweepFile,
    }.items():
        yield f"## {title}\n"
        yield from _settings(model, "", seen)
    yield "## Short names\n\nA short name sets one or more keys. You can use it as a command's"
    yield "option, as a key in a sweep, and in the changes that you give in Python.\n"
    rows = [[name, ", ".join(f"`{key}`" for key in keys)] for name, keys in SHORTHANDS.items()]
    yield table(["Name", "Sets"], rows)
    yield "## NICs\n\nEach value of `endpoint.nic` sets the keys below."
    yield "[Some values](../internals/endpoint.md#nics) are assumptions.\n"
    nics = [_nic_values(nic) for nic in NICS]
    rows = [[key, *(f"`{json.dumps(nic[key])}`" for nic in nics)] for key in nics[0]]
    yield table(["Key", *NICS], [row for row in rows if len(set(row[1:])) > 1]).replace(
        "`null`", ""
    )
    yield "The table `[endpoint.dcqcn]` also accepts NVIDIA's names for its keys. They may be in"
    yield "upper or lower case, with or without the suffix `_P1`.\n"
    rows = [[name, f"`{ours}`", unit] for name, (ours, unit, _) in NVIDIA_NAMES.items()]
    yield table(["NVIDIA's name", "flowgap's key", "A number n without a unit means"], rows)


def _causes(enum: str) -> Iterator[list[str]]:
    """An enum's constants with their comments, but for the last, which counts them."""
    text = "".join((ROOT / path).read_text() for path in c_files(".h"))
    for line in re.search(rf"enum {enum} {{([^}}]*)\n.*\n}}", text)[1].strip().splitlines():
        constant, about = re.fullmatch(r"\s*(\w+), +/\* (.*) \*/", line).groups()
        yield [constant.lower().removeprefix(f"{enum}_"), about]


def counters() -> Iterator[str]:
    yield "It lists the counters in a daemon's status (`flowgap control SOCKET --json`) and in its"
    yield "Prometheus metrics. Each [algorithm](algorithms.md) has more counters of its own, and a"
    yield "simulated run has [a summary](files.md#the-summary).\n"
    yield _COUNTER_TYPES
    for title, (declared, place) in _COUNTERS.items():
        yield f"## {title}\n\n{place}\n"
        rows = [[at.name, at.unit, at.type.replace("_", " "), at.about] for at in declared]
        yield table(["Counter", "Unit", "Type", "Meaning"], rows)
    for title, (enum, place) in _CAUSES.items():
        yield f"## {title}\n\n{place}\n"
        yield table(["Counter", "Meaning"], list(_causes(enum)))


def pages() -> dict[Path, str]:
    head = "# {}\n\n`make docs` generates this page from the code."
    return {FOLDER / "algorithms.md": reference.markdown(BUILT_IN)} | {
        FOLDER / f"{page.__name__}.md": "\n".join([head.format(page.__name__.title()), *page()])
        for page in (commands, settings, counters)
    }


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page, encoding="utf-8")
