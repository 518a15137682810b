"""The figures of a few runs side by side. Each function gives None if they lack what it shows."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from hostagent.capture.gap_plot import draw_gaps, label_gap_axes
from native.base.units import DURATION, SIZE
from testbed.report.style import COLOURS, add_legend, label, line_style, panels, scale_slowdown
from testbed.run.results import Result, Rows, slowdowns
from testbed.run.summary import spread

Results = Mapping[str, Result]

_SIZE_BINS = 12
_LOAD_BINS = 80
_PATH_COLOURS = (*COLOURS[1:], "#999999")
_MOST_NAMED_PATHS = 16


def plot_slowdown(flows: Mapping[str, Rows]) -> Figure | None:
    sizes = np.concatenate([rows["size_bytes"][rows["fct_ns"] >= 0] for rows in flows.values()])
    if not len(sizes):
        return None
    shares = np.linspace(0, 1, _SIZE_BINS + 1)[1:]
    tops = np.unique(np.quantile(sizes, shares, method="inverted_cdf"))
    figure, (median, tail) = panels(2, 2, 2.1, sharex=True)
    handles = {}
    for index, (name, rows) in enumerate(flows.items()):
        done = rows[rows["fct_ns"] >= 0]
        bins = np.searchsorted(tops, done["size_bytes"])
        found = [spread(slowdowns(done[bins == at])) for at in range(len(tops))]
        for axes, part in (median, "p50"), (tail, "p99"):
            values = np.array([each[part] for each in found], dtype=float)
            (line,) = axes.plot(np.maximum(tops, 1), values, clip_on=False, **line_style(index))
        missing = len(rows) - len(done)
        handles[label(name) + (f" ({missing:,} unfinished)" if missing else "")] = line
    for axes, title in (median, "Median slowdown"), (tail, "p99 slowdown"):
        axes.set(xscale="log", xlabel="Flow size", ylabel=title)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: _decimal_size(size)))
        axes.tick_params(which="minor", labelbottom=False)
        axes.set_xlim(max(tops[0], 1) / 1.5, max(tops[-1], 1) * 1.5)
        if tops[-1] < 100 * tops[0]:
            axes.set_xticks(np.unique(tops[[0, -1]]))
        scale_slowdown(axes)
    add_legend(figure, handles)
    return figure


def _decimal_size(size: float) -> str:
    unit = next(at for at in ("GB", "MB", "KB", "B") if SIZE.units[at] <= max(size, 1))
    return f"{size / SIZE.units[unit]:.3g}{unit}"


def plot_gaps(results: Results) -> Figure | None:
    figure, (axes,) = panels(1, 1, 2.1)
    handles, most = {}, 0
    for index, (name, result) in enumerate(results.items()):
        if (gaps := result.traces.get("gaps")) and gaps["count"]:
            histogram = dict(zip(gaps["floor_ns"], gaps["count"], strict=True))
            style = line_style(index) | {"marker": ""}
            handles[label(name)] = draw_gaps(axes, histogram, 1, **style)
            most = max(most, sum(gaps["count"]))
    if not handles:
        return None
    timeouts = {DURATION.parse(at.scenario["switch"]["timeout"]) for at in results.values()}
    for timeout in sorted(timeouts - {0}):
        handles["flowlet timeout"] = axes.axvline(timeout, color="black", linewidth=0.8)
    label_gap_axes(axes, most)
    add_legend(figure, handles)
    return figure


def plot_load(results: Results) -> Figure | None:
    loads = {name: at.traces["load"] for name, at in results.items() if at.traces}
    sent: Counter[str] = Counter()
    for load in loads.values():
        for uplink in load["uplinks"]:
            sent[uplink["leaf"]] += uplink["bytes"][-1]
    if not sent.total():
        return None
    leaf = max(sent, key=sent.__getitem__)
    across = 2 if len(loads) == 4 else 3
    figure, grid = panels(len(loads), across, 1.7, sharex=True, sharey=True)
    end = max(load["time_ns"][-1] for load in loads.values())
    handles = {}
    for index, (axes, (name, load)) in enumerate(zip(grid, loads.items(), strict=True)):
        edges = np.linspace(0, end, _LOAD_BINS + 1)
        below = np.zeros(_LOAD_BINS)
        for number, uplink in enumerate(at for at in load["uplinks"] if at["leaf"] == leaf):
            carried = np.diff(np.interp(edges, load["time_ns"], uplink["bytes"]))
            above = below + 8 * carried / np.diff(edges)
            colour = _PATH_COLOURS[number % len(_PATH_COLOURS)]
            band = axes.stairs(above, edges, baseline=below, fill=True, color=colour, linewidth=0)
            handles[label(uplink["via"])], below = band, above
        axes.set_title(label(name, 30))
        axes.set_ylabel("" if index % across else f"Gb/s from {label(leaf)}")
        _label_time(axes, 0, end)
    grid[0].set_ylim(0, 1.05 * max(axes.dataLim.ymax for axes in grid))
    if len(handles) <= len(_PATH_COLOURS):
        add_legend(figure, handles)
    return figure


def plot_timeline(results: Results) -> Figure | None:
    """Follows one flow through all the runs: of the traced flows, the one that moved most."""
    traced = {name: at.traces.get("timelines", []) for name, at in results.items()}
    changes: Counter[int] = Counter()
    for timelines in traced.values():
        changes.update({at["flow"]: len(at["bursts"]) + len(at["cuts"]) for at in timelines})
    flow = max(changes, key=changes.__getitem__, default=None)
    shown = {
        name: at
        for name, timelines in traced.items()
        for at in timelines
        if at["flow"] == flow and at["bursts"]
    }
    if not shown:
        return None
    bursts = [burst for at in shown.values() for burst in at["bursts"]]
    paths = sorted({at["via"] for at in bursts}, key=lambda name: (len(name), name))
    height = 0.55 + 0.13 * min(len(paths), _MOST_NAMED_PATHS)
    figure, grid = panels(len(shown), 1, height, sharex=True)
    handles: dict[str, Any] = {}
    for axes, (name, timeline) in zip(grid, shown.items(), strict=True):
        handles |= _draw_timeline(axes, timeline, paths)
        ends = f"{timeline['src']} → {timeline['dst']}, QP {timeline['qp']}"
        axes.set_title(f"{label(name)}: {label(ends)}", loc="left")
    start, end = min(at["start_ns"] for at in bursts), max(at["end_ns"] for at in bursts)
    _label_time(grid[-1], start, end)
    add_legend(figure, handles)
    return figure


def _draw_timeline(axes: Axes, timeline: dict[str, Any], paths: list[str]) -> dict[str, Any]:
    bursts = timeline["bursts"]
    starts, ends = (np.array([at[key] for at in bursts]) for key in ("start_ns", "end_ns"))
    levels = np.array([paths.index(at["via"]) for at in bursts])
    handles: dict[str, Any] = {}
    # The edge keeps a burst visible that is shorter than a pixel.
    handles["packets"] = axes.barh(
        levels, ends - starts, 0.55, starts, color=COLOURS[1], edgecolor=COLOURS[1], linewidth=0.4
    )
    if len(moved := np.flatnonzero(np.diff(levels))):
        handles["change of path"] = axes.vlines(
            starts[moved + 1], levels[moved], levels[moved + 1], color=COLOURS[0], linewidth=0.6
        )
    if spans := [(at["time_ns"] - at["gap_ns"], at["gap_ns"]) for at in timeline["cuts"]]:
        handles["gap that the agent opened"] = axes.broken_barh(
            spans, (-0.6, len(paths) + 0.2), color=COLOURS[2], alpha=0.35, linewidth=0.3, zorder=0
        )
    named = len(paths) <= _MOST_NAMED_PATHS
    axes.set_yticks(range(len(paths)), [label(path) if named else "" for path in paths])
    axes.set_ylim(-0.6, len(paths) - 0.4)
    return handles


def _label_time(axes: Axes, start: int, end: int) -> None:
    unit, scale = [at for at in DURATION.units.items() if at[1] <= max(end, 1)][-1]
    axes.set(xlim=(start, max(end, start + 1)), xlabel=f"Time, {unit.replace('u', 'µ')}")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: f"{time / scale:g}"))
    axes.tick_params(labelbottom=True)
