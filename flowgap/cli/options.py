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

from native.base.console import joined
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
    bool,
    typer.Option(
        "--live",
        help="Send real frames between network namespaces, with time slowed down. Needs root.",
    ),
]
Dilation = Annotated[
    float | None,
    typer.Option(
        metavar="N",
        help="With --live, slow time down N times. By default, as much as the scenario needs.",
    ),
]
Seeds = Annotated[
    int, typer.Option(metavar="N", help="How many seeds to run, counting up from --seed.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        "-j",
        metavar="N",
        help="How many simulations to run at once. By default, one per core.",
    ),
]
Dask = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Run the simulations on the Dask cluster with this scheduler."
    ),
]
Measures = Annotated[
    list[str] | None,
    typer.Option(
        "--measure",
        metavar="KEY",
        help="Show this measure, such as job_time_us, instead of the usual ones. May be repeated.",
    ),
]
Goal = Annotated[
    str | None,
    typer.Option(
        metavar="MEASURE",
        help="The measure to judge by, such as slowdown.p99 or groups.NAME.job_time_us. By "
        "default, the time of a job or collective, the goodput of flows that send without end, or "
        "else the mean flow completion time.",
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
    return joined([name for name in names(kind) if name != "pin"], "or")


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
        help="Load your own algorithm from a .c or .py file. Then choose it by its name, as you "
        "would a built-in one. May be repeated.",
    ),
]

RESEQUENCE_HELP = "Make the receiver's agent put packets back in order. stripe always does."
_POLICY_HELP = f"The agent's rule for holding and moving flows: {listed('policy')}."

# For each shorthand: its type, what stands for the value in the help, and the help.
_OPTIONS: dict[str, tuple[type, str, str]] = {
    "balancer": (
        str,
        "NAME",
        f"How switches choose a path: {listed('balancer')}. A plug-in adds its own.",
    ),
    "policy": (
        str,
        "NAME",
        f"{_POLICY_HELP} The policy pin uses no agent, and simulates `flowgap pin`.",
    ),
    "cc": (str, "NAME", f"The NICs' congestion control: {listed('cc')}."),
    "repath": (
        str,
        "NAME",
        "How the agent moves a flow: gap (pause it for a flowlet timeout), port (change its UDP "
        "source port) or none (never, as a control). By default, whichever suits the balancer.",
    ),
    "resequence": (bool, "", RESEQUENCE_HELP),
    "avoid": (
        str,
        "NAME,...",
        "What the policy pin avoids: a switch (spine2), all links between two switches "
        "(leaf0:spine1), or the cable in one port (leaf0:swp33).",
    ),
    "timeout": (str, "TIME", "The flowlet timeout of agents and switches, such as 16us."),
    "recovery": (
        str,
        "NAME",
        "pfc for a lossless fabric. For a lossy one, how the NICs resend: go-back-n, selective "
        "(selective repeat) or lightning (go-back-N with help from the switches).",
    ),
    "scheduler": (
        str,
        "NAME",
        "How a NIC shares its link among its QPs: round-robin, or palos (by weight, with small "
        "urgent messages first).",
    ),
    "max_delay": (str, "TIME", "The longest that the agent may hold a packet, such as 200us."),
    "qps": (int, "N", "QPs per connection in every job, like NCCL_IB_QPS_PER_CONNECTION."),
    "split_data": (bool, "", "Split each message over all QPs, like NCCL_IB_SPLIT_DATA_ON_QPS."),
    "host_order": (str, "NAME", "The order of a job's ranks: given, or leaf (sorted by leaf)."),
    "skew": (str, "TIME", "Start each rank of a job up to this much late, such as 200us."),
    "seed": (int, "N", "The seed for the workload, the hashes and every other random choice."),
    "topology": (
        Path,
        "FILE",
        "Read the network from a cable list, or a containerlab, SimAI, htsim or ns-3 file.",
    ),
    "flows": (Path, "FILE", "Read the traffic from a CSV, HPCC, ns-3, htsim or SimAI file."),
}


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

    `without` names those that do not apply, or that the command declares in its own way. It may
    also name "pin", for a lab's commands, which cannot run that policy.
    """
    options, example = _OPTIONS, "workload.load=0.6"
    if "pin" in without:
        options = options | {"policy": (str, "NAME", _POLICY_HELP)}
    if "flows" in without:  # it takes no workload, and so no jobs
        example = "agent.guard=5ms"
        without = [*without, "qps", "split_data", "host_order", "skew", "avoid"]
    annotations: dict[str, Any] = {
        name: Annotated[kind | None, typer.Option(metavar=metavar, help=text)]
        for name, (kind, metavar, text) in options.items()
        if name not in without
    }
    sets = f"Set any key of the scenario, such as {example}. May be repeated."
    annotations["assignments"] = Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=sets)
    ]
    if "plugin" not in without:
        annotations["plugin"] = Plugins
    return shared_options("overrides", annotations, _overrides)


def _overrides(
    assignments: list[str] | None, plugin: object = None, **options: object
) -> Overrides:
    keyed = {key: value for name, value in options.items() for key in option_keys(name)}
    return gather(keyed, assignments)
