"""`flowgap perf`. Its options are spelt as perftest spells them."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.main import get_command

from flowgap.cli.help import PlainCommand
from flowgap.cli.options import Dilation, LiveFlag, check_dilation, scenario_options
from flowgap.cli.perf_collectives import TESTS, collective_of, collectives, size_of
from flowgap.cli.perftest_options import FLAGS, OPTIONS, screened
from native.base.console import JsonFlag, note, print_json
from native.base.errors import BadInput, blaming
from native.base.files import write_atomically
from native.base.guard import check_output
from native.base.units import DURATION
from testbed.scenario.shorthands import Overrides

app = typer.Typer()

_LAB_PERIOD, _PEERS_PERIOD = "10ms", "5s"  # of --run_infinitely; the second is perftest's


class _Perf(PlainCommand):
    """nccl-tests and perftest give the same letters other meanings, so each has its own parser."""

    def make_context(self, info_name: str | None, args: list[str], *more: Any, **named: Any) -> Any:
        if args and collective_of(args[0]):
            return get_command(collectives).make_context(info_name, args, *more, **named)
        known = {name for each in self.params for name in each.opts} | {"--help"}
        return super().make_context(info_name, screened(args, known), *more, **named)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"Version: flowgap {version('flowgap')}")
        raise typer.Exit


@app.command(cls=_Perf, context_settings={"help_option_names": ["-h", "--help"]})
@scenario_options(without=("flows",))
def perf(
    test: Annotated[
        str,
        typer.Argument(
            help="A test of perftest: write_bw, send_bw, read_bw, write_lat, send_lat or "
            f"read_lat. Or a test of nccl-tests: {', '.join(TESTS)}. Those have other options, "
            "which `flowgap perf all_reduce --help` lists."
        ),
    ],
    host: Annotated[
        str | None,
        typer.Argument(
            help="The address of a machine that runs `flowgap perf --server`, to test against."
        ),
    ] = None,
    *,
    size: Annotated[
        str | None,
        Option(
            "-s",
            "--size",
            metavar="BYTES",
            help="The message size. By default 65536, or 2 in a latency test.",
        ),
    ] = None,
    every_size: Annotated[
        bool, Option("-a", "--all", help="Test each power of two from 2 bytes to 8 MiB.")
    ] = False,
    iters: Annotated[
        int | None,
        Option(
            "-n",
            "--iters",
            metavar="N",
            help="The number of messages for each QP. By default 1000, or 5000 in write_bw.",
        ),
    ] = None,
    duration: Annotated[
        str | None,
        Option(
            "-D",
            "--duration",
            metavar="TIME",
            help="Run for this long: a number of seconds, or a time such as 10ms.",
        ),
    ] = None,
    endless: Annotated[
        bool,
        Option(
            "--run_infinitely", help="Run until Ctrl-C, and print a row after each period of -D."
        ),
    ] = False,
    qp: Annotated[int, Option("-q", "--qp", metavar="N", help="The number of QPs.")] = 1,
    tx_depth: Annotated[
        int,
        Option(
            "-t", "--tx-depth", metavar="N", help="The most messages that a QP has outstanding."
        ),
    ] = 128,
    outs: Annotated[
        int | None,
        Option(
            "-o", "--outs", metavar="N", help="The most READs that a QP has outstanding, up to 16."
        ),
    ] = None,
    mtu: Annotated[
        int | None, Option("-m", "--mtu", metavar="BYTES", help="The RoCE MTU, from 256 to 4096.")
    ] = None,
    qp_timeout: Annotated[
        int | None,
        Option(
            "-u",
            "--qp-timeout",
            metavar="N",
            min=1,
            max=31,
            help="Set the ACK timeout to 4.096us * 2^N.",
        ),
    ] = None,
    retries: Annotated[
        int | None,
        Option(
            "--retry_count",
            metavar="N",
            help="The most times that a QP retransmits before it fails.",
        ),
    ] = None,
    bidirectional: Annotated[
        bool, Option("-b", "--bidirectional", help="Send in both directions at once.")
    ] = False,
    reverse: Annotated[
        bool, Option("--reversed", help="Send from the server to the client.")
    ] = False,
    no_peak: Annotated[
        bool, Option("-N", "--noPeak", help="Do not measure the peak bandwidth.")
    ] = False,
    connection: Annotated[
        str,
        Option("-c", "--connection", metavar="TYPE", help="The transport. Only RC is supported."),
    ] = "RC",
    ipv6: Annotated[bool, Option("--ipv6", help="Send RoCEv2 over IPv6.")] = False,
    gbits: Annotated[
        bool, Option("--report_gbits", help="Report bandwidth in Gb/s, not in MiB/s.")
    ] = False,
    only: Annotated[
        str | None,
        Option(
            "--output",
            metavar="NAME",
            help="Print only one figure: bandwidth, message_rate or latency.",
        ),
    ] = None,
    limit_bw: Annotated[
        float,
        Option(
            "-w",
            "--limit_bw",
            metavar="N",
            help="Fail if the average bandwidth is under N MiB/s, or N Gb/s with --report_gbits.",
        ),
    ] = 0,
    limit_msgrate: Annotated[
        float,
        Option(
            "-y",
            "--limit_msgrate",
            metavar="MPPS",
            help="Fail if the rate is under this many million messages a second.",
        ),
    ] = 0,
    out_json: Annotated[
        bool, Option("--out_json", help="Also save the results in perftest_out.json.")
    ] = False,
    out_json_file: Annotated[
        Path | None,
        Option(
            "--out_json_file", metavar="FILE", help="Also save the results as JSON in this file."
        ),
    ] = None,
    server: Annotated[
        bool,
        Option(
            "-Z",
            "--server",
            help="Be the server: wait for one client on the interface that -d names. Needs root.",
        ),
    ] = False,
    device: Annotated[
        str | None,
        Option(
            "-d",
            "--ib-dev",
            metavar="INTERFACE",
            help="The network interface for a server or client to use, such as eth0.",
        ),
    ] = None,
    port: Annotated[
        int, Option("-p", "--port", metavar="N", min=1, max=65535, help="The server's TCP port.")
    ] = 18515,
    scenario: Annotated[
        str | None,
        Option(metavar="NAME", help="The network to simulate: a built-in scenario or a TOML file."),
    ] = None,
    live: LiveFlag = False,
    dilation: Dilation = None,
    overrides: Overrides,
    as_json: JsonFlag = False,
    version: Annotated[
        bool, Option("-V", "--version", is_eager=True, callback=_print_version, hidden=True)
    ] = False,
    ignored_flags: Annotated[int, Option(*FLAGS, count=True, hidden=True)] = 0,
    ignored_options: Annotated[list[str] | None, Option(*OPTIONS, hidden=True)] = None,
) -> None:
    """Run the tests of perftest or nccl-tests on flowgap's software NIC.

    The options and columns are those of the real tools. By default the test is simulated in a
    scenario's network, and needs no root. With --server or a server's address, it sends real frames
    between two machines or two hosts of a lab.
    """
    from native.base.settings import validate
    from testbed.perf.report import Report, known_figure
    from testbed.perf.request import Request, known_test

    if collective_of(test):
        raise BadInput(f"{test} has options of its own; put it first, as in `perf {test} -b 8M`")
    if connection.upper() != "RC":
        raise BadInput(
            f"-c {connection}: flowgap's NIC has only RC; use `flowgap vm` for the others"
        )
    _check_mode(bool(host), server, bool(scenario) or dilation is not None)
    check_dilation(dilation, live)
    if endless and not duration:
        duration = _PEERS_PERIOD if host or server else _LAB_PERIOD
    asked = {
        "test": known_test(test),
        "size": size and size_of("-s", size),
        "all": every_size,
        "iters": None if duration else iters,  # as in perftest
        "duration": duration and _duration(duration),
        "qp": qp,
        "tx_depth": tx_depth,
        "bidirectional": bidirectional,
        "reversed": reverse,
        "no_peak": no_peak,
        "outs": outs,
        "run_infinitely": endless,
    }
    request = validate(Request, asked, "options")
    timeout = qp_timeout and f"{4096 << qp_timeout}ns"
    endpoint = {"mtu": mtu, "retransmit_timeout": timeout, "retries": retries}
    overrides |= {f"endpoint.{key}": value for key, value in endpoint.items() if value is not None}
    output = out_json_file or (Path("perftest_out.json") if out_json else None)
    if output:
        check_output(output)
    report = Report(gbits, as_json, only and known_figure(only, request))

    if host or server:
        from testbed.perf.peers import Side, connect, serve

        side = Side(request, _lone_endpoint(overrides), device, port, ipv6)
        about = connect(side, host, report) if host else serve(side, report)
    else:
        from testbed.perf.across import Lab, run_across
        from testbed.scenario.scenario import load_scenario

        loaded = load_scenario(scenario or "perf", overrides)
        if device:
            note(
                f"Running both ends in a scenario. To wait for a client on {device}, add --server."
            )
        about = run_across(request, Lab(loaded, ipv6, live, dilation), report)

    document = report.end() | about
    if "live" in about and not as_json:
        from testbed.lab.runner import describe_live

        note(describe_live(about["live"]))
    if as_json:
        print_json(document)
    if output:
        with write_atomically(output) as file:
            file.write(json.dumps(document, indent=2).encode() + b"\n")
    report.check_limits({"BW_average": limit_bw, "MsgRate": limit_msgrate})


def _check_mode(client: bool, server: bool, lab: bool) -> None:
    if client + server + lab > 1:
        raise BadInput(
            "an address (for a client), --server, and --scenario or --dilation (for a "
            "simulated network) exclude each other; keep one"
        )


def _duration(text: str) -> int:
    """perftest's is a bare number of seconds."""
    with blaming("-D"):
        return DURATION.parse(re.sub(r"(?<=\d)$", "s", text))


def _lone_endpoint(overrides: Overrides) -> Overrides:
    """--recovery also sets the switches', which a lone server or client does not have."""
    kept = {key: value for key, value in overrides.items() if key != "switch.recovery"}
    for key in kept:
        if not key.startswith("endpoint."):
            raise BadInput(f"{key} applies only in a scenario; a server or client cannot take it")
    return kept
