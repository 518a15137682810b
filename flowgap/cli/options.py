"""The options that commands share. Those that change a scenario are added as one:

@app.command()
@scenario_options(without=("flows",))
def up(scenario: ScenarioName, overrides: Overrides) -> None:
    load_scenario(scenario, overrides)
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from native.base.errors import BadInput
from native.base.overrides import parse_assignment, parse_value
from native.binding.algorithms import names
from testbed.scenario.shorthands import Overrides, option_keys

Command = Callable[..., None]

ScenarioName = Annotated[
    str,
    typer.Argument(metavar="SCENARIO", help="A TOML file, or a name from `flowgap scenarios`."),
]
LiveFlag = Annotated[
    bool, typer.Option("--live", help="Send real frames between namespaces, slowly. Needs root.")
]
Dilation = Annotated[
    float | None,
    typer.Option(metavar="N", help="With --live, run N times slower. By default, as needed."),
]
Seeds = Annotated[int, typer.Option(metavar="N", help="How many seeds, counting up from --seed.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", metavar="N", help="Runs at a time; by default one for each core."),
]
Dask = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
]
Measures = Annotated[
    list[str] | None,
    typer.Option(
        "--measure",
        metavar="KEY",
        help="Show this measure, such as job_time_us, and not the usual ones. May be repeated.",
    ),
]
Goal = Annotated[
    str | None,
    typer.Option(
        metavar="MEASURE",
        help="Judge by this, such as slowdown.p99 or groups.NAME.job_time_us. By default, mean "
        "FCT; a collective's job time; or a backlog's goodput.",
    ),
]


def text_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


def gather(options: Mapping[str, Any], assignments: Sequence[str] | None) -> dict[str, Any]:
    """The options that were given, by the key that each one sets."""
    given = {key: value for key, value in options.items() if value is not None}
    return given | dict(map(parse_assignment, assignments or ()))


def check_dilation(dilation: float | None, live: bool) -> None:
    if dilation is not None and not live:
        raise BadInput("--dilation slows a live run; add --live, or leave it out")


def comma_separated(text: str) -> list[str]:
    """The items of an option such as hf2t,drain, each once."""
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def listed_values(text: str, option: str) -> tuple[str, list[Any]]:
    """Reads KEY=A,B,..."""
    key, _, given = (part.strip() for part in text.partition("="))
    if not key or not given.strip(", "):
        raise BadInput(f"{option} {text}: list a key's values, such as timeout=16us,64us")
    values = parse_value(f"[{given}]")  # as TOML, a value may have commas of its own
    if not isinstance(values, list):
        values = [parse_value(value) for value in given.split(",") if value.strip()]
    return key, values


def listed(kind: str) -> str:
    """The built-in algorithms of a kind, for help. `pin` is left out, as no agent runs it."""
    *others, last = (name for name in names(kind) if name != "pin")
    return f"{', '.join(others)} or {last}"


def _load_plugins(paths: list[str] | None) -> list[str] | None:
    for path in paths or ():
        from native.algorithms.plugins import load_plugin

        load_plugin(path)
    return paths


Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        metavar="FILE",
        callback=_load_plugins,
        help="Load your own algorithm from a .c or .py file, to choose by name. May be repeated.",
    ),
]

RESEQUENCE_HELP = "Put packets from the fabric back in order. Policy stripe always does."

# For each shorthand: its type, what stands for the value in the help, and the help.
_OPTIONS: dict[str, tuple[type, str, str]] = {
    "balancer": (str, "NAME", f"How switches choose a path: {listed('balancer')}."),
    "policy": (
        str,
        "NAME",
        f"When the agent cuts a flow: {listed('policy')}. Or pin, to simulate `flowgap pin`.",
    ),
    "cc": (str, "NAME", f"The NICs' congestion control: {listed('cc')}."),
    "repath": (
        str,
        "NAME",
        "How a cut changes the path: gap, port, or none as the control. Unset, by the balancer.",
    ),
    "resequence": (bool, "", RESEQUENCE_HELP),
    "avoid": (str, "NAME,...", "Switches and links that policy pin leaves out: leaf0:spine1."),
    "timeout": (str, "TIME", "The flowlet timeout of agents and switches, such as 16us."),
    "recovery": (str, "NAME", "Loss recovery: pfc, go-back-n, lightning or selective."),
    "scheduler": (str, "NAME", "How a host serves its QPs: round-robin or palos."),
    "max_delay": (str, "TIME", "The most that the agent delays a packet."),
    "qps": (int, "N", "The QPs of each connection of every job, as NCCL_IB_QPS_PER_CONNECTION."),
    "split_data": (bool, "", "Split each slice over all its QPs, as NCCL_IB_SPLIT_DATA_ON_QPS."),
    "skew": (str, "TIME", "The most by which a rank of any job starts late, such as 200us."),
    "seed": (int, "N", "Seeds the workload, the hashes and every random choice."),
    "topology": (Path, "FILE", "A cable list, or a file of containerlab, SimAI, htsim or ns-3."),
    "flows": (Path, "FILE", "Flows as CSV, or a file of HPCC, ns-3, htsim or SimAI."),
}

_Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Set any key of the scenario, such as workload.load=0.6. May be repeated.",
    ),
]


def shared_options(
    place: str, annotations: Mapping[str, Any], combine: Callable[..., object]
) -> Callable[[Command], Command]:
    """Replaces one parameter by several options. It receives `combine` of their values."""
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(**arguments: Any) -> None:
            gathered = combine(**{name: arguments.pop(name) for name in annotations})
            command(**arguments, **{place: gathered})

        parameters = []
        for own in inspect.signature(command).parameters.values():
            parameters += added if own.name == place else [own.replace(kind=own.KEYWORD_ONLY)]
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return decorate


def scenario_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gathers the options in a command's parameter `overrides`.

    `without` names those that do not apply, or that the command declares in its own way.
    """
    if "flows" in without:  # it takes no workload, and so no jobs
        without = [*without, "qps", "split_data", "skew", "avoid"]
    annotations: dict[str, Any] = {
        name: Annotated[kind | None, typer.Option(metavar=metavar, help=text)]
        for name, (kind, metavar, text) in _OPTIONS.items()
        if name not in without
    }
    annotations["assignments"] = _Assignments
    if "plugin" not in without:
        annotations["plugin"] = Plugins
    return shared_options("overrides", annotations, _overrides)


def _overrides(
    assignments: list[str] | None, plugin: object = None, **options: object
) -> Overrides:
    keyed = {key: value for name, value in options.items() for key in option_keys(name)}
    return gather(keyed, assignments)
