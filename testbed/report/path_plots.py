"""The figures in which each configuration has a panel to itself: its paths and single flows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from softswitch.binding import MAX_BURSTS
from testbed.report.chart import Chart, NotDrawn, inches
from testbed.report.layout import Shown
from testbed.report.scheme_plots import having
from testbed.report.style import COLOURS, label
from testbed.run.followed import MAX_CUTS
from testbed.run.traces import MAX_UPLINKS

_BINS = 80
_PATH_COLOURS = (*COLOURS[1:], "#999999")
_MAX_NAMED_PATHS = 16
_MAX_MOVES_PER_INCH = 50  # more lines than this would hide the packets


def _panels(chart: Chart, runs: Sequence[Shown], height: float = 1.5) -> list[tuple[Axes, Shown]]:
    """A row for each scheme, where the other axes have several values."""
    layout = chart.layout
    ordered = sorted(runs, key=lambda run: layout.schemes.index(layout.scheme(run.labels)))
    titles = [layout.title(run.labels) for run in ordered]
    (part,) = chart.grid(titles, height=height)
    return [(part[title], run) for title, run in zip(titles, ordered, strict=True)]


def _rate(times: Sequence[int], sent: Sequence[int], edges: Any) -> Any:
    """The rate in each bin between two edges, in Gb/s."""
    return 8 * np.diff(np.interp(edges, times, sent)) / np.diff(edges)


def _scale_rates(chart: Chart, shown: Sequence[tuple[Axes, Shown]], title: str) -> None:
    chart.scale((axes for axes, _ in shown), f"{title}, Gb/s")
    chart.over_time(shown)


def load(chart: Chart, runs: Sequence[Shown]) -> None:
    runs = having(chart, runs, "load")
    loads = [run.result.traces["load"] for run in runs]
    # A leaf must have been traced in every run, unless none was.
    traced = Counter(leaf for at in loads for leaf in {uplink["leaf"] for uplink in at["uplinks"]})
    used = [uplink for at in loads for uplink in at["uplinks"] if uplink["bytes"][-1]]
    if not used:
        raise NotDrawn("no leaf sent data into the fabric")
    if any(at["uplink_count"] != len(at["uplinks"]) for at in loads):
        chart.notes.append(f"Only {MAX_UPLINKS} of the fabric's uplinks were traced.")
    leaf = max(used, key=lambda at: (traced[at["leaf"]], at["bytes"][-1] / at["rate_bps"]))["leaf"]
    edges = np.linspace(0, max(at["time_ns"][-1] for at in loads), _BINS + 1)
    shown = _panels(chart, runs)
    for axes, run in shown:
        found, below = run.result.traces["load"], np.zeros(_BINS)
        axes.update_datalim([(edges[-1], 0)])
        for number, uplink in enumerate(at for at in found["uplinks"] if at["leaf"] == leaf):
            rate = _rate(found["time_ns"], uplink["bytes"], edges)
            style: dict[str, Any] = {
                "color": _PATH_COLOURS[number % len(_PATH_COLOURS)],
                "linewidth": 0,
            }
            band = axes.stairs(below + rate, edges, baseline=below, fill=True, **style)
            chart.handles[label(uplink["via"])], below = band, below + rate
            chart.record(run.labels, leaf=leaf, via=uplink["via"], time_ns=edges[:-1], gbps=rate)
    if len(chart.handles) > len(_PATH_COLOURS):
        chart.notes.append("There are more paths than colours, so only the CSV file names them.")
        chart.handles = {}
    _scale_rates(chart, shown, f"Sent by {leaf}")


def rates(chart: Chart, runs: Sequence[Shown]) -> None:
    shown = _panels(chart, having(chart, runs, "rates"))
    traced = [run.result.traces["rates"] for _, run in shown]
    names = [
        [f"{at['src']} → {at['dst']}, flow {at['flow']}" for at in of["flows"]] for of in traced
    ]
    # Where panels follow different flows, a colour can only stand for a flow's rank.
    alike = all(own == names[0] for own in names)
    end = max(flow["time_ns"][-1] for at in traced for flow in at["flows"])
    for (axes, run), found, own in zip(shown, traced, names, strict=True):
        for number, (flow, name) in enumerate(zip(found["flows"], own, strict=True)):
            times = flow["time_ns"]
            bins = round(35 * inches(axes) * (times[-1] - times[0]) / max(end, 1))
            edges = np.linspace(times[0], times[-1] + (len(times) == 1), max(bins, 1) + 1)
            rate = _rate(times, flow["acked_bytes"], edges)
            step = axes.stairs(rate, edges, color=_PATH_COLOURS[number], linewidth=0.8)
            chart.handles[name if alike else f"traced flow {number + 1}"] = step
            ends = {key: flow[key] for key in ("flow", "src", "dst")}
            chart.record(run.labels, **ends, time_ns=edges[:-1], gbps=rate)
        if found["asked"] > len(own):
            axes.set_title(f"{axes.get_title()}\n({len(own)} of {found['asked']:,} chosen flows)")
    _scale_rates(chart, shown, "Goodput")


def timeline(chart: Chart, runs: Sequence[Shown]) -> None:
    layout = chart.layout
    runs = having(chart, runs, "timelines")
    followed = _slowest_timelines(chart, runs)
    if not followed:
        raise NotDrawn("no traced flow reached its leaf")
    if silent := [run.name for run in runs if run.name not in followed]:
        chart.notes.append(f"No traced flow reached its leaf in: {'; '.join(silent)}.")
    bursts = [burst for at in followed.values() for burst in at["bursts"]]
    paths = sorted({at["via"] for at in bursts}, key=lambda name: (len(name), name))
    height = 0.9 + 0.13 * min(len(paths), _MAX_NAMED_PATHS)
    shown = _panels(chart, [run for run in runs if run.name in followed], height)
    for axes, run in shown:
        _draw_timeline(chart, axes, run, followed[run.name], paths)
    # Schemes with the same flows share a span of time. A trace that was cut off could be a sliver
    # of that, so it has its own.
    cut_off = {name for name, at in followed.items() if len(at["bursts"]) >= MAX_BURSTS}
    sharing = defaultdict(list)
    for axes, run in shown:
        sharing[layout.panel(run.labels), run.name in cut_off and run.name].append((axes, run))
    for own in sharing.values():
        bursts = [burst for _, run in own for burst in followed[run.name]["bursts"]]
        start, end = min(at["start_ns"] for at in bursts), max(at["end_ns"] for at in bursts)
        chart.over_time(own, (start, end))
    chart.label_once([axes for axes, _ in shown])
    for axes, run in shown:
        found = followed[run.name]
        if run.name in cut_off:
            chart.mark(axes, found["bursts"][-1]["end_ns"], "trace of packets cut off", "X")
        if len(found["cuts"]) >= MAX_CUTS:
            chart.mark(axes, found["cuts"][-1]["time_ns"], "trace of gaps cut off", "P")


def _slowest_timelines(chart: Chart, runs: Sequence[Shown]) -> dict[str, dict[str, Any]]:
    """Each run's timeline of its slowest flow, or of one that more schemes with its flows have."""
    traced = [[at for at in run.result.traces["timelines"] if at["bursts"]] for run in runs]
    panels = [chart.layout.panel(run.labels) for run in runs]
    ranks = defaultdict(list)
    for panel, own in zip(panels, traced, strict=True):
        for rank, at in enumerate(own):
            ranks[panel, at["flow"]].append(rank)
    order = {key: (-len(own), sum(own), key) for key, own in ranks.items()}
    return {
        run.name: min(own, key=lambda at: order[panel, at["flow"]])
        for run, panel, own in zip(runs, panels, traced, strict=True)
        if own
    }


def _draw_timeline(
    chart: Chart, axes: Axes, run: Shown, found: dict[str, Any], paths: list[str]
) -> None:
    bursts, handles = found["bursts"], chart.handles
    starts, ends = (np.array([at[key] for at in bursts]) for key in ("start_ns", "end_ns"))
    levels = np.array([paths.index(at["via"]) for at in bursts])
    # The edge keeps a burst visible that is shorter than a pixel.
    for level in np.unique(levels):
        spans = list(zip(starts[levels == level], (ends - starts)[levels == level], strict=True))
        band = level - 0.275, 0.55
        handles["packets"] = axes.broken_barh(spans, band, color=COLOURS[1], linewidth=0.4)
    if 0 < len(moved := np.flatnonzero(np.diff(levels))) <= _MAX_MOVES_PER_INCH * inches(axes):
        handles["change of path"] = axes.vlines(
            starts[moved + 1], levels[moved], levels[moved + 1], color=COLOURS[0], linewidth=0.4
        )
    if spans := [(at["time_ns"] - at["gap_ns"], at["gap_ns"]) for at in found["cuts"]]:
        handles["gap that the agent opened"] = axes.broken_barh(
            spans, (-0.6, len(paths) + 0.2), color=COLOURS[2], alpha=0.35, linewidth=0.3, zorder=0
        )
    named = len(paths) <= _MAX_NAMED_PATHS
    axes.set_yticks(range(len(paths)), [label(path) if named else "" for path in paths])
    axes.set(ylim=(-0.6, len(paths) - 0.4), ylabel="Path")
    axes.set_title(f"{axes.get_title()}\n{label(found['src'])} → {label(found['dst'])}")
    flow, vias = found["flow"], [at["via"] for at in bursts]
    chart.record(run.labels, flow=flow, what="packets", start_ns=starts, end_ns=ends, via=vias)
    for start, gap in spans:
        chart.record(run.labels, flow=flow, what="gap", start_ns=start, end_ns=start + gap)
