"""`flowgap vm`."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from flowgap.cli.options import scenario_options
from native.base.console import JsonFlag, note, print_json, warn
from native.base.errors import BadInput, RunFailed
from native.base.files import write_atomically
from native.base.guard import check_output
from native.base.units import DURATION
from testbed.scenario.shorthands import Overrides

if TYPE_CHECKING:
    from testbed.scenario.scenario import Scenario
    from testbed.vm.benchmark import Benchmark
    from testbed.vm.exchange import Exchange

app = typer.Typer()

# Timed, because a fixed count would take minutes on a fabric that reorders.
DEFAULT_COMMAND = ["ib_write_bw", "-m", "1024", "-t", "3", "-u", "16", "-D", "8"]
DEFAULT_SCENARIO = "softroce"
DEFAULT_TIME_LIMIT = 600 * 10**9


@app.command()
@scenario_options(without=("flows", "pin", "scheduler", "cc"))
def vm(
    overrides: Overrides,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND",
            help="The program to run on both guests. The client also gets the server's address "
            f"as its last argument. By default, {shlex.join(DEFAULT_COMMAND)}.",
        ),
    ] = None,
    own_server: Annotated[
        str | None,
        typer.Option(
            "--server",
            metavar="'COMMAND'",
            help="A different command for the server. Both commands then run exactly as you "
            "give them, with no address or options added.",
        ),
    ] = None,
    source: Annotated[
        str,
        typer.Option(
            "--scenario",
            metavar="SCENARIO",
            help="The network: a built-in scenario or a TOML file. Its first host is the "
            "client, and its last host is the server.",
        ),
    ] = DEFAULT_SCENARIO,
    ipv6: Annotated[bool, typer.Option("--ipv6", help="Send RoCEv2 over IPv6.")] = False,
    time_limit: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Stop the command after this long. By default, 10min."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run perftest or another RDMA program between two virtual machines. Needs root.

    The command starts a lab with two guests, which are virtual machines with Soft-RoCE. It runs a
    server and a client on them, prints what the agents, kernels and switches counted, and removes
    the lab. To see what the agent gains, run it with `--scenario slow-paths`, once with
    `--policy off` and once with `--policy stripe`.
    """
    from testbed.lab.lab import temporary_lab
    from testbed.vm.benchmark import GUEST_JSON_FILE, Benchmark
    from testbed.vm.exchange import exchange
    from testbed.vm.report import print_report, report

    benchmark = Benchmark.from_words(words or DEFAULT_COMMAND, ipv6, _split(own_server))
    scenario = _scenario(source, overrides | ({"time_limit": time_limit} if time_limit else {}))
    if benchmark.json_file:
        check_output(benchmark.json_file)
    benchmark.require_programs()
    limit = scenario.time_limit or DEFAULT_TIME_LIMIT
    hosts = scenario.network.hosts
    client, server = hosts[0].name, hosts[-1].name

    with temporary_lab(scenario, guests=[client, server]) as lab:
        note(f"Running {shlex.join(words or DEFAULT_COMMAND)} from {client} to {server}")
        done = exchange(lab, benchmark, client, server, limit / 1e9, echo=not as_json)
        if done.client.status is not None and (done.server.status is not None or own_server):
            document = report(lab, done, client, server)
            (print_json if as_json else print_report)(document)
            if benchmark.json_file and done.client.status == 0:
                with write_atomically(benchmark.json_file) as file:
                    file.write(lab.guests[client].run("cat", GUEST_JSON_FILE).encode())
    _check(done, benchmark, limit)
    if benchmark.ipv6 and not document["guests"][server]["received_ipv6"]:
        warn("RoCEv2 did not use IPv6; leave out -x, and -R, which connects over IPv4")


def _scenario(source: str, overrides: Overrides) -> "Scenario":
    from testbed.scenario.scenario import load_scenario

    if source == DEFAULT_SCENARIO and "topology.file" in overrides:
        overrides = {"topology.links": []} | overrides  # its unequal delays are for its own network
    return load_scenario(source, overrides)


def _split(command: str | None) -> list[str]:
    try:
        words = shlex.split(command or "")
    except ValueError as error:
        raise BadInput(f"--server: {str(error).lower()}") from None
    if command is not None and not words:
        raise BadInput("--server: give the server's command, in quotes")
    return words


def _check(exchange: "Exchange", benchmark: "Benchmark", limit: int) -> None:
    program = benchmark.program
    if exchange.client.status is None:
        raise RunFailed(
            f"{program} was still running after {DURATION.approximate(limit)}; "
            "ask for fewer iterations with -n, or raise --time-limit"
        )
    sides = {"client": exchange.client, "server": exchange.server}
    if benchmark.own_server and exchange.server.status is None:
        del sides["server"]  # it may be one that serves until it is stopped
    failures = [
        f"the {side} of {program} "
        + ("did not end" if outcome.status is None else f"ended with status {outcome.status}")
        + "".join(f"\n  {line}" for line in outcome.output.strip().splitlines()[-6:])
        for side, outcome in sides.items()
        if outcome.status != 0
    ]
    if failures:
        raise RunFailed("\n".join(failures))
