"""`flowgap run` and `flowgap scenarios`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowgap.cli.options import (
    Dilation,
    LiveFlag,
    ScenarioName,
    check_dilation,
    scenario_options,
)
from native.base.console import JsonFlag, print_json, print_table, unmarked, warn
from native.base.errors import BadInput, RunFailed, blaming
from native.base.files import at_home, kept_apart, read_text
from native.base.guard import check_output
from testbed.scenario.shorthands import Overrides

if TYPE_CHECKING:
    from testbed.run.results import Result
    from testbed.scenario.scenario import Scenario

app = typer.Typer()

_SAVED = (".json", ".gz")


@app.command()
@scenario_options()
def run(
    name: ScenarioName,
    overrides: Overrides,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the result in this .json or .json.gz file, for `report` and `explain`.",
        ),
    ] = None,
    csv: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save a CSV file with one row for each flow."),
    ] = None,
    pcap: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A:B=FILE",
            help="Capture both directions of a link in a pcap file, such as "
            "leaf0:spine1=up.pcap, or h0=h0.pcap for a host's link. May be repeated.",
        ),
    ] = None,
    trace: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FLOWS",
            help="With --output, record these flows' rates over time, for `report`. Give a flow's "
            "number, a group's name, a host such as h0, or a pair such as h0:h6. May be repeated.",
        ),
    ] = None,
    threads: Annotated[
        int,
        typer.Option(
            metavar="N", help="Simulate a large fabric on N cores. The result is the same."
        ),
    ] = 1,
    live: LiveFlag = False,
    dilation: Dilation = None,
    as_json: JsonFlag = False,
) -> None:
    """Simulate a scenario once, and say what slowed its traffic.

    SCENARIO may also be a result that --output saved, whose scenario is then run again. The run is
    in virtual time and needs no root, unless you give --live.
    """
    from native.algorithms.registry import plugins
    from testbed.run.display import progress_bar
    from testbed.run.runner import Watch, run_virtual

    check_dilation(dilation, live)
    if threads != 1 and live:
        raise BadInput("--threads speeds up virtual time; leave it out, or leave out --live")
    if trace and not output:
        raise BadInput("--trace records flows in the result's file; add --output FILE")
    if trace:
        overrides["trace"] = [int(at) if at.isdecimal() else at for at in trace]
    scenario = _load(name, overrides)
    if plugins() and not any(algorithm.sha256 for algorithm in scenario.algorithms):
        warn(f"the plug-in is loaded but not used; add --{plugins()[0].kind} {plugins()[0].name}")
    captures = [_capture(scenario, text) for text in pcap or ()]
    if len({frozenset(ends) for ends, _ in captures}) < len(captures):
        raise BadInput("--pcap names one link twice; a single file holds both directions")
    outputs = [path for path in (output, csv, *(path for _, path in captures)) if path]
    for path in outputs:
        check_output(path)

    with kept_apart(outputs):
        with progress_bar(scenario.name) as progress:
            watch = Watch(progress, dict(captures), traces=output is not None)
            if live:
                from testbed.lab.runner import run_live

                result = run_live(scenario, watch, dilation)
            else:
                result = run_virtual(scenario, watch, threads)
        if output:
            result.save(output)
        if csv:
            result.save_csv(csv)
        _show(result, as_json)
    _check_completed(result)


@app.command()
def scenarios(
    name: Annotated[str | None, typer.Argument(help="The one to print, to read or copy.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the built-in scenarios and sweeps, or print one of them.

    With --json, a printed scenario has every setting, including those left at their defaults.
    """
    from native.base.settings import MAX_TOML_BYTES
    from testbed.scenario.scenario import built_ins, load_scenario
    from testbed.study.sweep import BUILT_IN_SWEEPS, read_sweep_file, sweep_path

    def listed(paths: Mapping[str, Path]) -> list[dict[str, str]]:
        texts = {each: read_text(path, MAX_TOML_BYTES) for each, path in paths.items()}
        return [
            {"name": each, "about": unmarked(text.splitlines()[0].removeprefix("# "))}
            for each, text in texts.items()
        ]

    if name and not as_json:
        print(read_text(sweep_path(name), MAX_TOML_BYTES), end="")
    elif name and sweep_path(name).is_file() and (sweep := read_sweep_file(name)):
        print_json({"sweep": sweep.model_dump(mode="json")})
    elif name:
        print_json({"scenario": load_scenario(name).resolved()})
    elif as_json:
        print_json({"scenarios": listed(built_ins()), "sweeps": listed(BUILT_IN_SWEEPS)})
    else:
        print_table(["Scenario", "About"], [[*at.values()] for at in listed(built_ins())], labels=2)
        print()
        print_table(
            ["Sweep", "About"], [[*at.values()] for at in listed(BUILT_IN_SWEEPS)], labels=2
        )


def _show(result: "Result", as_json: bool) -> None:
    from testbed.run.display import print_result

    if as_json:
        print_json(result.overview())
    else:
        print_result(result)
        if result.mode == "live":
            from testbed.lab.runner import describe_live

            print(f"\n{describe_live(result.notes['live'])}")
    for warning in result.summary["warnings"]:
        warn(warning)


def _load(name: str, overrides: Overrides) -> "Scenario":
    from testbed.run.results import read_json
    from testbed.run.runner import digests
    from testbed.scenario.scenario import load_scenario, scenario_from

    if not name.lower().endswith(_SAVED):
        return load_scenario(name, overrides)
    document = read_json(Path(name))
    saved, inputs = document.get("scenario"), document.get("inputs", {})
    if not isinstance(saved, dict) or not isinstance(inputs, dict):
        raise BadInput(f"{name}: holds no scenario; give a TOML file or a result of `flowgap run`")
    if "topology.file" not in overrides:
        _stand_in_for_lost_file(saved.get("topology"), document.get("network"), name)
    scenario = scenario_from(saved, name, overrides)
    recorded = json.dumps(document.get("plugins"))
    for plugin in scenario.plugins:
        if json.dumps(plugin.name) in recorded and str(plugin.sha256) not in recorded:
            warn(f"the plug-in {plugin.name} has changed since {name} was saved")
    for path, digest in digests(scenario).items():
        if inputs.get(path, digest) != digest:
            warn(f"{path} has changed since {name} was saved")
    return scenario


def _stand_in_for_lost_file(topology: object, network: object, name: str) -> None:
    if not isinstance(topology, dict) or not isinstance(network, dict) or not network:
        return
    if not Path(file := str(topology.get("file"))).is_file():
        warn(f"{file} is gone, so the network is the one that {name} holds")
        topology |= {"file": None, "server_names": [], "hosts_per_server": 1} | network


def _capture(scenario: "Scenario", text: str) -> tuple[tuple[str, str], Path]:
    link, _, path = text.partition("=")
    a, _, b = link.partition(":")
    with blaming(f"--pcap {text}"):
        if not path:
            raise BadInput("name a link and a file, such as leaf0:spine1=up.pcap or h0=h0.pcap")
        if not b and len(leaves := scenario.network.host(a).leaves) > 1:
            raise BadInput(f"{a} has two links; name one, as {a}:{leaves[0]} or {a}:{leaves[1]}")
        ends = a, b or scenario.network.host(a).leaf
        scenario.network.between(*ends)
    return ends, at_home(path)


def _check_completed(result: "Result") -> None:
    from testbed.run.advice import describe_unfinished

    summary = result.summary
    if summary["flows_completed"] == summary["flows"]:
        return
    if summary["ended"] != "time_limit" or summary["flows_failed"]:
        raise RunFailed(describe_unfinished(summary))
    warn(describe_unfinished(summary))
