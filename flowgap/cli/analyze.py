"""`flowgap analyze`."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowgap.cli.capture_options import CAPTURE_HELP, listed_timeouts, positive, print_paragraphs
from flowgap.cli.options import Plugins, comma_separated, gather, text_option
from flowgap.cli.policy_trials import agent_configs, print_trials, try_policies
from native.base.console import JsonFlag, print_json, print_table, printable, warn
from native.base.errors import BadInput, RunFailed
from native.base.files import image_format_of, write_atomically
from native.base.guard import check_output
from native.base.progress import showing_progress
from native.base.units import DURATION, RATE, counted, readable
from native.binding.capture import open_capture
from testbed.capture import analysis, tcp_analysis
from testbed.capture.survey import Flow, Survey, TcpFlow

if TYPE_CHECKING:
    from hostagent.config import AgentConfig
    from testbed.capture.tradeoff import Tradeoff

app = typer.Typer()

MAX_ROWS = 50


@dataclass(frozen=True)
class _Analysed:
    survey: Survey
    trials: "Tradeoff | None"  # with --try-policy

    def document(self) -> dict[str, Any]:
        tried = {"policy_trials": self.trials.document()} if self.trials else {}
        return analysis.report(self.survey) | tried


@app.command()
def analyze(
    captures: Annotated[
        list[Path],
        typer.Argument(metavar="CAPTURE", help=f"{CAPTURE_HELP} Name several to compare them."),
    ],
    timeout: Annotated[
        str,
        typer.Option(
            metavar="TIME",
            help="The switch's flowlet timeout: a longer gap in a flow starts a new flowlet.",
        ),
    ] = "100us",
    check_icrc: Annotated[
        bool,
        typer.Option("--check-icrc", help="Check every packet's ICRC, and fail if one is wrong."),
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save a plot of the gaps, as .png, .svg or .pdf."),
    ] = None,
    try_policy: Annotated[
        str,
        text_option(
            "NAME,...",
            "Also show how many flowlets an agent with this policy, such as hf2t, would make at "
            "each of several flowlet timeouts, and how much delay it would add. This reads the "
            "capture again for each timeout.",
        ),
    ] = "",
    try_timeouts: Annotated[
        str,
        text_option(
            "TIME,...",
            "The flowlet timeouts for --try-policy. By default 8us to 512us, and up to 128ms if "
            "the capture has such long gaps.",
        ),
    ] = "",
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change an agent setting for --try-policy, such as max_delay=200us. May be "
            "repeated.",
        ),
    ] = None,
    plugin: Plugins = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the rates, gaps and retransmissions in a capture, and what an agent would change.

    It measures each RoCEv2 and TCP flow, and ends with findings, such as whether a switch that
    balances flowlets could move the flows to other paths.
    """
    limit = positive(DURATION, timeout, "--timeout")
    configs = agent_configs(comma_separated(try_policy), gather({}, assignments))
    timeouts = listed_timeouts(try_timeouts, "--try-timeouts")
    if (timeouts or assignments) and not configs:
        raise BadInput("--try-timeouts and --set need a policy to try; add --try-policy hf2t")
    if plot and len(captures) > analysis.MAX_PLOTTED:
        raise BadInput(f"--plot draws at most {analysis.MAX_PLOTTED} captures; name fewer")
    if plot:
        image_format = image_format_of(plot, "--plot")
        check_output(plot)
    analysed = [_analyse(path, limit, check_icrc, configs, timeouts) for path in captures]
    surveys = [each.survey for each in analysed]
    if len(analysed) == 1 and as_json:
        print_json(analysed[0].document())
    elif len(analysed) == 1:
        _print(analysed[0])
    elif as_json:
        print_json({"captures": [{"capture": at.survey.name, **at.document()} for at in analysed]})
    else:
        _print_several(analysed)
    if plot:
        from testbed.capture.gap_plot import plot_gaps

        with write_atomically(plot) as file:
            plot_gaps(surveys, file, image_format)
    for survey in surveys:
        if survey.totals.icrc_bad:
            raise RunFailed(
                f"{survey.name}: wrong ICRC in {survey.totals.icrc_bad:,} of the packets, "
                f"first in packet {survey.totals.first_bad_icrc}"
            )


def _analyse(
    path: Path, limit: int, check_icrc: bool, configs: list["AgentConfig"], timeouts: list[int]
) -> _Analysed:
    with open_capture(path, once=not configs) as opened:
        with _following() if opened.is_pipe else showing_progress(opened.name) as follow:
            survey = Survey(opened, limit, check_icrc, follow)
        for doubt in analysis.doubts(survey, with_tcp=True):
            warn(doubt)
        if configs and survey.flows:
            with showing_progress(opened.name):
                return _Analysed(survey, try_policies(opened, configs, timeouts))
    if configs:
        warn(f"{survey.name}: no policy was tried, because it has no RoCEv2 data packets")
    return _Analysed(survey, None)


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
            yield lambda packets: line.update(
                f"{packets:,} packets read. Press Ctrl-C to stop and see the result."
            )
    finally:
        signal.alarm(0)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{readable(100 * share)}%"


def _common_columns(survey: Survey) -> list[str]:
    gaps = ["Gap p50", "p90", "p99", "max", f"Gaps >{DURATION.format(survey.timeout)}"]
    return ["Packets", "Rate", *gaps, "Flowlets", "Resent", "Late"]


def _common_cells(survey: Survey, flow: Flow | TcpFlow) -> list[str]:
    gaps = [survey.gap_percentile(flow, percent) for percent in (50, 90, 99)]
    gaps.append(flow.longest_gap if flow.gaps else None)
    return [
        *(f"{flow.data_packets:,}", RATE.approximate(flow.rate) if flow.rate else "-"),
        *("-" if gap is None else DURATION.approximate(gap) for gap in gaps),
        _percent(analysis.share_over_timeout(flow)),
        *(f"{n:,}" for n in (flow.flowlets, flow.retransmissions, flow.out_of_order)),
    ]


def _print_several(analysed: Sequence[_Analysed]) -> None:
    rows = []
    for each in analysed:
        survey = each.survey
        print(f"{printable(survey.name)}:")
        _print(each)
        print()
        for transport, flows in analysis.by_transport(survey).items():
            gaps, long = sum(at.gaps for at in flows), sum(at.long_gaps for at in flows)
            longest = DURATION.approximate(max(flow.longest_gap for flow in flows))
            counts = [f"{count:,}" for count in (len(flows), gaps, long)]
            figures = [_percent(long / gaps), longest] if gaps else ["-", "-"]
            rows.append([survey.name, transport, *counts, *figures])
    over = f"Gaps >{DURATION.format(analysed[0].survey.timeout)}"
    columns = ["Capture", "Transport", "Flows", "Gaps", over, "Share of gaps", "Longest gap"]
    print_table(columns, rows, labels=2)


def _print(analysed: _Analysed) -> None:
    survey = analysed.survey
    roce, tcp = survey.contents.seen.get("rocev2", 0), tcp_analysis.listed(survey)
    of_tcp = f", TCP: {survey.tcp_totals.packets:,}" if tcp else ""
    print(f"Packets: {survey.contents.packets:,}, of which RoCEv2: {roce:,}{of_tcp}")
    if roce:
        _print_roce(survey, roce)
    if tcp:
        _print_tcp(survey, tcp)
    print_paragraphs(analysis.conclusions(survey))
    if analysed.trials:
        print()
        print_trials(analysed.trials)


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
    columns = ["TCP source", "Destination", *_common_columns(survey), "RTT", "Gaps >=2 RTTs"]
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
        f"The RoCEv2 traffic lasts {lasted} and has {counted(len(survey.flows), 'flow')}, "
        f"{counted(totals.naks, 'NAK')}, {counted(totals.rnr_naks, 'RNR NAK')} and "
        f"{counted(totals.cnps, 'CNP')}."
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
            print("* The flow changed its UDP source port. This is the last one that it used.")
    if len(survey.flows) > MAX_ROWS:
        print(f"These are the {MAX_ROWS} busiest flows; --json lists all.")
