"""The figures that set schemes side by side: a line for each, and a panel for each other value."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from native.base.units import DURATION
from testbed.capture.gap_plot import draw_gaps, label_gap_axes
from testbed.report.chart import SIZES, TIMES, Chart, NotDrawn, inches
from testbed.report.layout import Shown
from testbed.report.style import label
from testbed.run.results import Rows, slowdowns
from testbed.run.summary import spread
from testbed.study.measures import OF_IDEAL, OF_MEAN_LOAD

_FEW_BINS, _MANY_BINS = 10, 20
_FLOWS_FOR_MANY = 4000  # so that a bin's p99 is not simply its worst flow
_MAX_LEAVES_AS_BARS = 8  # more leaves than this are drawn as points
_CDF_POINTS = 256
_QUEUES = {"to_switches": "Queue to a switch", "to_hosts": "Queue to a host"}


def having(chart: Chart, runs: Sequence[Shown], trace: str) -> list[Shown]:
    """The runs that have this trace. A note under the figure names the others."""
    found = [run for run in runs if trace in run.result.traces]
    remedy = "run again with --output, or with traces=True"
    if not found:
        raise NotDrawn(f"the results were saved without the data for it; {remedy}")
    if lacking := [run.name for run in runs if trace not in run.result.traces]:
        chart.notes.append(
            f"These runs were saved without the data for this figure: {'; '.join(lacking)}."
        )
    return found


def _refuse_jobs_alone(runs: Sequence[Shown]) -> None:
    if all(at.get("job_flows") == at["flows"] for at in (run.result.summary for run in runs)):
        raise NotDrawn("all flows belong to jobs, and their times include the jobs' computing")


def slowdown(chart: Chart, runs: Sequence[Shown]) -> None:
    _refuse_jobs_alone(runs)
    layout = chart.layout
    done = [run.flows[run.flows["fct_ns"] >= 0] for run in runs]
    if not any(map(len, done)):
        raise NotDrawn("no flow completed")
    means, tails = chart.by_panel(runs, 2)
    missing: Counter[str] = Counter()
    for panel in means:
        own = [at for at in zip(runs, done, strict=True) if layout.panel(at[0].labels) == panel]
        tops = _size_bins([flows["size_bytes"] for _, flows in own])
        for run, flows in own:
            bins = np.searchsorted(tops, flows["size_bytes"])
            found = [spread(slowdowns(flows[bins == at])) for at in range(len(tops))]
            mean, p99 = (np.array([at[key] for at in found], float) for key in ("mean", "p99"))
            for part, values in (means, mean), (tails, p99):
                chart.line(part, run, tops, values, **chart.style(run.labels), markersize=2.5)
            counts = np.bincount(bins, minlength=len(tops))
            chart.record(
                run.labels, up_to_bytes=tops, flows=counts, mean_slowdown=mean, p99_slowdown=p99
            )
            missing[label(layout.scheme(run.labels))] += len(run.flows) - len(flows)
        for part in means, tails:
            _space_evenly(part[panel], tops)
    chart.handles = {
        name + (f" ({missing[name]:,} unfinished)" if missing[name] else ""): line
        for name, line in chart.handles.items()
    }
    chart.scale(means.values(), "Mean slowdown", {OF_IDEAL: 1}, least=1)
    chart.scale(tails.values(), "p99 slowdown", {OF_IDEAL: 1}, least=1)


def fct_cdf(chart: Chart, runs: Sequence[Shown]) -> None:
    """A line stays below 1 by the share of flows that did not complete."""
    _refuse_jobs_alone(runs)
    times = [np.sort(run.flows["fct_ns"][run.flows["fct_ns"] >= 0]).clip(1) for run in runs]
    if not any(map(len, times)):
        raise NotDrawn("no flow completed")
    (part,) = chart.by_panel(runs)
    for run, own in zip(runs, times, strict=True):
        # The ranks crowd toward the end, where a few flows cover a long stretch of time.
        count, points = len(own), min(len(own), _CDF_POINTS)
        tail = count + 1 - np.geomspace(1, max(count, 1), points)
        ranks = np.unique(np.rint([*np.linspace(1, count, points), *tail]).astype(int))
        fcts, shares = own[ranks - 1], ranks / len(run.flows)
        chart.line(
            part,
            run,
            [*fcts[:1], *fcts],
            [0, *shares][: len(fcts) and None],
            drawstyle="steps-post",
        )
        chart.record(run.labels, fct_ns=fcts, share_of_flows=shares)
    pooled = np.concatenate(times)
    low, high = pooled.min() / 1.2, pooled.max() * 1.2
    for axes in part.values():
        axes.set(xscale="log" if high > 10 * low else "linear", xlim=(low, high), ylim=(0, 1.03))
        axes.set(xlabel="Flow completion time", ylabel="CDF, share of flows")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: DURATION.approximate(time)))
        axes.tick_params(which="minor", labelbottom=False)
    chart.label_once(list(part.values()))


def _size_bins(sizes: Sequence[Rows]) -> Rows:
    """The upper size of each bin. Flows of one size share a bin, so there may be fewer bins."""
    pooled = np.concatenate(sizes)
    count = _MANY_BINS if len(pooled) >= _FLOWS_FOR_MANY * len(sizes) else _FEW_BINS
    shares = np.arange(1, count + 1) / count
    return np.unique(np.quantile(pooled if len(pooled) else [0], shares, method="inverted_cdf"))


def _space_evenly(axes: Axes, tops: Rows) -> None:
    """Each bin gets as much room as the next."""
    sizes = np.array([tops[0] - 1, *tops, tops[-1] + 1], float)
    places = np.array([-0.5, *range(len(tops)), len(tops) - 0.5])
    scale = lambda at: np.interp(at, sizes, places), lambda at: np.interp(at, places, sizes)
    axes.set_xscale("function", functions=scale)
    axes.set(xlim=sizes[[0, -1]], xlabel="Flow size, up to (bytes)")
    ticks = tops[:: -math.ceil(len(tops) / (9 * inches(axes)))][::-1]
    upright = len(ticks) > 3 * inches(axes)
    axes.set_xticks(ticks, [_short_size(at) for at in ticks], rotation=90 * upright)


def _short_size(size: float) -> str:
    unit, scale = [at for at in SIZES.items() if at[1] <= max(size, 1)][-1]
    return f"{size / scale:.{int(size < 10 * scale)}f}".removesuffix(".0") + unit[:-1]


def queues(chart: Chart, runs: Sequence[Shown]) -> None:
    _levels(chart, runs, "longest_queue_bytes", "Longest queue", SIZES, "no queue was seen")


def pauses(chart: Chart, runs: Sequence[Shown]) -> None:
    _levels(chart, runs, "paused_ns", "PFC pause time", TIMES, "PFC paused no switch port")


def held(chart: Chart, runs: Sequence[Shown]) -> None:
    _levels(chart, runs, "held_bytes", "Held in all agents", SIZES, "no agent held a packet")


def _levels(
    chart: Chart, runs: Sequence[Shown], key: str, title: str, units: Mapping[str, float], none: str
) -> None:
    runs = having(chart, runs, "levels")
    if not any(any(run.result.traces["levels"][key]) for run in runs):
        raise NotDrawn(none)
    (part,) = chart.by_panel(runs)
    end = max(run.result.traces["levels"]["time_ns"][-1] for run in runs) + 1
    for run in runs:
        times, values = (run.result.traces["levels"][at] for at in ("time_ns", key))
        style: dict[str, Any] = {}
        if key != "paused_ns":  # the others move too fast to show every sample, or dashes
            bins = np.array(times) * int(35 * inches(next(iter(part.values())))) // end
            bins[-1] += 1  # so that a line ends where its run did
            firsts = np.unique(bins, return_index=True)[1]
            times, values = np.array(times)[firsts], np.maximum.reduceat(values, firsts)
            style = {"linestyle": "-", "linewidth": 0.9}
        chart.line(part, run, times, values, **style)
        chart.record(run.labels, time_ns=times, **{key: values})
    _label_idle_schemes(chart, runs, [any(run.result.traces["levels"][key]) for run in runs])
    chart.scale(part.values(), title, units)
    chart.over_time((part[chart.layout.panel(run.labels)], run) for run in runs)


def _label_idle_schemes(chart: Chart, runs: Sequence[Shown], active: Sequence[bool]) -> None:
    """Marks a scheme with nothing to draw as "(none)" in the legend, so it is not missed."""
    schemes = [label(chart.layout.scheme(run.labels)) for run in runs]
    busy = {scheme for scheme, shows in zip(schemes, active, strict=True) if shows}
    chart.handles = {at if at in busy else f"{at} (none)": to for at, to in chart.handles.items()}


def queue_cdf(chart: Chart, runs: Sequence[Shown]) -> None:
    runs = having(chart, runs, "queues")
    sides = [
        at for at in _QUEUES if any(run.result.traces["queues"][at]["time_ns"] for run in runs)
    ]
    if not sides:
        raise NotDrawn("no switch sent data")
    for side, part in zip(sides, chart.by_panel(runs, len(sides)), strict=True):
        found = [run.result.traces["queues"][side] for run in runs]
        longest = max(10_000, *(size for at in found for size in at["floor_bytes"]))
        lowest = 0.99
        for run, times in zip(runs, found, strict=True):
            sizes, shares = times["floor_bytes"], np.cumsum(times["time_ns"], dtype=float)
            shares /= shares.max(initial=1)
            chart.line(part, run, sizes, shares, drawstyle="steps-post")
            chart.record(run.labels, ports=side, queue_bytes=sizes, share_of_time=shares)
            lowest = min(lowest, shares[np.array(sizes) <= 1000].max(initial=0) if sizes else 1)
        for axes in part.values():
            # The limits come first, or the scale would be fitted to queues that may all be empty.
            axes.set(xlim=(1000, 1.3 * longest), xscale="log", xlabel=f"{_QUEUES[side]}, bytes")
            axes.set(ylim=(max(1.05 * lowest - 0.05, 0), 1.03 - 0.03 * lowest))
            axes.set_ylabel("CDF, share of time")
            axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: _short_size(size)))
            axes.tick_params(which="minor", labelbottom=False)
        chart.label_once(list(part.values()))


def reordering(chart: Chart, runs: Sequence[Shown]) -> None:
    runs = having(chart, runs, "reordering")
    found = [run.result.traces["reordering"] for run in runs]
    if not (most := max(sum(at["count"]) for at in found)):
        raise NotDrawn("no packet arrived out of order")
    (part,) = chart.by_panel(runs)
    for run, counts in zip(runs, found, strict=True):
        distances, beyond = counts["distance"], np.cumsum(counts["count"][::-1], dtype=int)[::-1]
        style: dict[str, Any] = {"markevery": [-1] if distances else None, "drawstyle": "steps-pre"}
        chart.line(part, run, distances, beyond, **chart.style(run.labels), **style)
        chart.record(run.labels, distance_packets=distances, packets_at_least_so_far=beyond)
    _label_idle_schemes(chart, runs, [bool(at["count"]) for at in found])
    furthest = max(distance for at in found for distance in at["distance"])
    for axes in part.values():
        axes.set(
            xscale="log", xlim=(0.8, max(1.5 * furthest, 10)), xlabel="Reordering distance, packets"
        )
        axes.set(
            yscale="log",
            ylim=(0.7, max(2 * most, 10)),
            ylabel="Packets at least this\nfar out of order",
        )
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(FuncFormatter(lambda count, _: _short_size(count)))
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
    chart.label_once(list(part.values()))


def imbalance(chart: Chart, runs: Sequence[Shown]) -> None:
    found = [run.result.summary["uplink_imbalance"]["leaves"] for run in runs]
    if not any(found):
        raise NotDrawn("no leaf sent data into the fabric, or the results are too old to say")
    (part,) = chart.by_panel(runs)
    names = sorted({leaf for at in found for leaf in at}, key=lambda name: (len(name), name))
    places = {name: place for place, name in enumerate(names)}
    labelled = [run.labels for run in runs]
    width = 0.8 / len(set(map(chart.layout.scheme, labelled)))
    for run, leaves in zip(runs, found, strict=True):
        x = [places[leaf] + 0.8 * chart.aside(run.labels, labelled) for leaf in leaves]
        values, style = list(leaves.values()), chart.style(run.labels)
        if len(names) <= _MAX_LEAVES_AS_BARS:
            bars = part[chart.layout.panel(run.labels)].bar(x, values, width, color=style["color"])
            chart.handles[label(chart.layout.scheme(run.labels))] = bars
        else:
            chart.line(part, run, x, values, **style | {"linestyle": "", "markersize": 2})
        chart.record(run.labels, leaf=list(leaves), imbalance=values)
    short = [label(re.sub(r"^leaf(?=\d+$)", "", name)) for name in names]
    for axes in part.values():
        step = math.ceil(len(names) * (len(short[-1]) + 1) / (14 * inches(axes)))
        axes.set_xticks(range(0, len(names), step), short[::step])
        axes.set(xlim=(-0.5, len(names) - 0.5), xlabel="Leaf")
        axes.grid(False, axis="x")
    chart.scale(part.values(), "Uplink imbalance", {OF_MEAN_LOAD: 1})


def gaps(chart: Chart, runs: Sequence[Shown]) -> None:
    runs = [run for run in having(chart, runs, "gaps") if run.result.traces["gaps"]["count"]]
    if not runs:
        raise NotDrawn("no flow had two packets")
    (part,) = chart.by_panel(runs)
    for run in runs:
        axes, found = part[chart.layout.panel(run.labels)], run.result.traces["gaps"]
        histogram = dict(zip(found["floor_ns"], found["count"], strict=True))
        line = draw_gaps(axes, histogram, 1, **chart.style(run.labels) | {"marker": ""})
        chart.handles[label(chart.layout.scheme(run.labels))] = line
        chart.record(run.labels, gap_ns=line.get_xdata(), share_longer=line.get_ydata())
        if timeout := DURATION.parse(run.result.scenario["switch"]["timeout"]):
            chart.marks["flowlet timeout"] = axes.axvline(timeout, color="black", linewidth=0.8)
    ends = [end for axes in part.values() for end in (axes.dataLim.minposx, axes.dataLim.xmax)]
    for axes in part.values():
        axes.set_xlim(min(ends) / 1.5, max(ends) * 1.5)
        label_gap_axes(axes, max(sum(run.result.traces["gaps"]["count"]) for run in runs))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlabel="Gap between packets", ylabel="Share of gaps that are longer")
    chart.label_once(list(part.values()))
