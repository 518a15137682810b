"""`flowgap analyze`."""

import signal
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from flowgap.cli.capture_options import CAPTURE_HELP, positive
from native.base.console import JsonFlag, print_json, print_table, printable, say, warn
from native.base.errors import BadInput, RunFailed
from native.base.files import IMAGE_FORMATS, write_atomically
from native.base.guard import check_output
from native.base.progress import showing_progress
from native.base.units import DURATION, RATE, readable
from native.binding.capture import open_capture
from testbed.capture import analysis, tcp_analysis
from testbed.capture.survey import Flow, Survey, TcpFlow

app = typer.Typer()

MAX_ROWS = 50


@app.command()
def analyze(
    captures: Annotated[
        list[Path],
        typer.Argument(metavar="CAPTURE", help=f"{CAPTURE_HELP} Several are set side by side."),
    ],
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="A longer gap starts a new flowlet.")
    ] = "100us",
    check_icrc: Annotated[
        bool, typer.Option("--check-icrc", help="Check every ICRC, and fail if one is wrong.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the gaps, as PNG, SVG or PDF.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Show the rate, gaps and retransmissions of a capture's RoCEv2 and TCP flows."""
    limit = positive(DURATION, timeout, "--timeout")
    if plot and len(captures) > analysis.MAX_PLOTTED:
        raise BadInput(f"--plot draws at most {analysis.MAX_PLOTTED} captures; name fewer")
    if plot:
        _image_format(plot)
        check_output(plot)
    surveys = []
    for path in captures:
        with (
            open_capture(path, once=True) as opened,
            _following() if opened.is_pipe else showing_progress(opened.name) as follow,
        ):
            surveys.append(Survey(opened, limit, check_icrc, follow))
        for doubt in analysis.doubts(surveys[-1], with_tcp=True):
            warn(doubt)
    if len(surveys) == 1 and json:
        print_json(analysis.report(surveys[0]))
    elif len(surveys) == 1:
        _print(surveys[0])
    elif json:
        print_json({"captures": [{"capture": at.name, **analysis.report(at)} for at in surveys]})
    else:
        _print_several(surveys)
    if plot:
        from testbed.capture.gap_plot import plot_gaps

        with write_atomically(plot) as file:
            plot_gaps(surveys, file, _image_format(plot))
    for survey in surveys:
        if survey.totals.icrc_bad:
            raise RunFailed(
                f"{survey.name}: wrong ICRC in {survey.totals.icrc_bad:,} of the packets, "
                f"first in packet {survey.totals.first_bad_icrc}"
            )


@contextmanager
def _following() -> Iterator[Callable[[int], None]]:
    """Ctrl-C reaches the pipe's writer too, so that gets a second to finish."""
    from rich.console import Console
    from rich.live import Live

    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: signal.alarm(1)),
        signal.SIGALRM: signal.signal(signal.SIGALRM, signal.default_int_handler),
    }
    try:
        with Live(
            console=Console(stderr=True, quiet=not sys.stderr.isatty()), transient=True
        ) as line:
            yield lambda packets: line.update(f"{packets:,} packets; Ctrl-C shows the result")
    finally:
        signal.alarm(0)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _image_format(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in IMAGE_FORMATS:
        raise BadInput(f"--plot {path}: end the name in .png, .svg or .pdf")
    return suffix


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{readable(100 * share)}%"


def _common_columns(survey: Survey) -> list[str]:
    over = f">{DURATION.format(survey.timeout)}"
    return ["Packets", "Rate", "Gap p50", "p90", "p99", "max", over, "Flowlets", "Resent", "Late"]


def _common_cells(survey: Survey, flow: Flow | TcpFlow) -> list[str]:
    gaps = [survey.gap_percentile(flow, percent) for percent in (50, 90, 99)]
    gaps.append(flow.longest_gap if flow.gaps else None)
    return [
        *(f"{flow.data_packets:,}", RATE.approximate(flow.rate) if flow.rate else "-"),
        *("-" if gap is None else DURATION.approximate(gap) for gap in gaps),
        _percent(analysis.share_over_timeout(flow)),
        *(f"{n:,}" for n in (flow.flowlets, flow.retransmissions, flow.out_of_order)),
    ]


def _print_several(surveys: Sequence[Survey]) -> None:
    rows = []
    for survey in surveys:
        print(f"{printable(survey.name)}:")
        _print(survey)
        print()
        for transport, flows in analysis.by_transport(survey).items():
            gaps, long = sum(at.gaps for at in flows), sum(at.long_gaps for at in flows)
            longest = DURATION.approximate(max(flow.longest_gap for flow in flows))
            counts = [f"{count:,}" for count in (len(flows), gaps, long)]
            figures = [_percent(long / gaps), longest] if gaps else ["-", "-"]
            rows.append([survey.name, transport, *counts, *figures])
    over = f">{DURATION.format(surveys[0].timeout)}"
    columns = ["Capture", "Transport", "Flows", "Gaps", over, "Share", "Longest"]
    print_table(columns, rows, labels=2)


def _print(survey: Survey) -> None:
    roce, tcp = survey.contents.seen.get("rocev2", 0), tcp_analysis.listed(survey)
    of_tcp = f", TCP: {survey.tcp_totals.packets:,}" if tcp else ""
    print(f"Packets: {survey.contents.packets:,}, of which RoCEv2: {roce:,}{of_tcp}")
    if roce:
        _print_roce(survey, roce)
    if tcp:
        _print_tcp(survey, tcp)
    for finding in analysis.conclusions(survey):
        say(f"\n{textwrap.fill(finding, 100)}")


def _print_tcp(survey: Survey, flows: list[TcpFlow]) -> None:
    rows = [
        [
            *tcp_analysis.endpoints(flow),
            *_common_cells(survey, flow),
            DURATION.approximate(flow.round_trip) if flow.round_trip else "-",
            _percent(tcp_analysis.share_over_two_rtts(survey, flow)),
        ]
        for flow in analysis.busiest(flows, MAX_ROWS)
    ]
    print()
    columns = ["TCP source", "Destination", *_common_columns(survey), "RTT", ">=2 RTTs"]
    print_table(columns, rows, labels=2)
    if len(flows) > MAX_ROWS:
        print(f"These are the {MAX_ROWS} busiest TCP flows; --json lists all.")


def _roce_row(survey: Survey, flow: Flow) -> list[object]:
    port = f"{flow.source_port}{'*' * bool(flow.port_changes)}"
    return [flow.src, flow.dst, flow.qp, port, *_common_cells(survey, flow), f"{flow.naks:,}"]


def _print_roce(survey: Survey, roce: int) -> None:
    totals = survey.totals
    lasted = DURATION.approximate(totals.latest - totals.earliest)
    print(
        f"In {lasted}: flows {len(survey.flows):,}, NAKs {totals.naks:,}, "
        f"RNR NAKs {totals.rnr_naks:,}, CNPs {totals.cnps:,}"
    )
    if survey.check_icrc:
        print(
            f"ICRCs: {totals.icrc_checked - totals.icrc_bad:,} right, {totals.icrc_bad:,} wrong, "
            f"{roce - totals.icrc_checked:,} not captured"
        )
    if survey.flows:
        print()
        columns = ["Source", "Destination", "QP", "Port", *_common_columns(survey), "NAKs"]
        shown = analysis.busiest(survey.flows, MAX_ROWS)
        print_table(columns, [_roce_row(survey, flow) for flow in shown], labels=2)
        if any(flow.port_changes for flow in shown):
            print("* The last of several source ports.")
    if len(survey.flows) > MAX_ROWS:
        print(f"These are the {MAX_ROWS} busiest flows; --json lists all.")
