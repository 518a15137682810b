"""The plot of `analyze`: the share of gaps that outlast any given timeout."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from native.base.console import printable
from native.base.units import DURATION, readable
from testbed.capture import tcp_analysis
from testbed.capture.analysis import MAX_PLOTTED, busiest, by_transport
from testbed.capture.survey import Flow, Survey, TcpFlow

# For each line: its name, and the flows whose gaps it pools.
_Lines = list[tuple[str, Survey, Sequence[Flow | TcpFlow]]]
_STYLES = ("-", "-.")


@rc_context({"text.parse_math": False})  # a file's name with $ in it is no formula
def plot_gaps(surveys: Sequence[Survey], file: BinaryIO, image_format: str) -> None:
    """One capture has a line for each flow, and several have one for each capture's transport."""
    title, lines = _each_flow(surveys[0]) if len(surveys) == 1 else _each_capture(surveys)
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    handles: list[Line2D] = []
    names, most_gaps = [], 10
    for name, survey, flows in lines:
        pooled: Counter[int] = Counter()
        for flow in flows:
            pooled.update(survey.gap_histogram(flow))
        if pooled:
            resolution = max(survey.contents.resolution, survey.tcp_totals.resolution)
            style = _STYLES[len(handles) // MAX_PLOTTED]
            handles.append(draw_gaps(axes, dict(sorted(pooled.items())), resolution, ls=style))
            names.append(printable(name))
            most_gaps = max(most_gaps, pooled.total())
    timeout = surveys[0].timeout
    handles.append(axes.axvline(timeout, color="black", linestyle="--", linewidth=1))
    names.append(f"timeout, {DURATION.format(timeout)}")

    label_gap_axes(axes, most_gaps)
    axes.grid(alpha=0.3)
    # Set afterwards, as older matplotlibs leave out a name that begins with an underscore.
    legend = axes.legend(handles, ["-"] * len(handles), fontsize="small", loc="lower left")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    axes.set_title(printable(title))
    figure.savefig(file, format=image_format, dpi=150)


def _each_flow(survey: Survey) -> tuple[str, _Lines]:
    flows: list[Flow | TcpFlow] = [*survey.flows, *tcp_analysis.listed(survey)]
    title = f"Gaps in {Path(survey.name).name}"
    if len(flows) > MAX_PLOTTED:
        title += f": the {MAX_PLOTTED} busiest of {len(flows):,} flows"
    return title, [(_name(flow), survey, [flow]) for flow in busiest(flows, MAX_PLOTTED)]


def _name(flow: Flow | TcpFlow) -> str:
    if isinstance(flow, TcpFlow):
        return f"{' → '.join(tcp_analysis.endpoints(flow))}, TCP"
    return f"{flow.src} → {flow.dst}, QP {flow.qp}"


def _each_capture(surveys: Sequence[Survey]) -> tuple[str, _Lines]:
    names = [Path(survey.name).name for survey in surveys]
    if len(set(names)) < len(names):
        names = [survey.name for survey in surveys]
    return f"Gaps in {len(surveys)} captures", [
        (f"{name}, {transport}", survey, flows)
        for name, survey in zip(names, surveys, strict=True)
        for transport, flows in by_transport(survey).items()
    ]


def draw_gaps(axes: Axes, histogram: dict[int, int], resolution: int, **style: Any) -> Line2D:
    gaps = sum(histogram.values())
    longer = [1 - count / gaps for count in accumulate(histogram.values(), initial=0)]
    edges = [max(edge, resolution) for edge in (min(histogram), *histogram)]
    return axes.step(edges, longer, where="post", **style)[0]


def label_gap_axes(axes: Axes, most_gaps: int) -> None:
    axes.set(xscale="log", yscale="log", ylim=(0.5 / most_gaps, 1.3))
    axes.set(xlabel="Gap between data packets", ylabel="Share of gaps that are longer")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda gap, _: DURATION.approximate(gap)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{readable(100 * share, 6)}%"))
    axes.tick_params(which="minor", labelbottom=False, labelleft=False)
