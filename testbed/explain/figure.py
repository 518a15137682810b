"""An explanation as a figure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from native.base.console import printable
from native.base.units import readable
from testbed.explain.display import headline
from testbed.explain.explanation import Explanation
from testbed.explain.journeys import NONE
from testbed.explain.parts import CAUSES
from testbed.explain.recording import Rows
from testbed.explain.spans import Labelled
from testbed.report.style import COLOURS, add_legend, label, panels, paper_style

_MOST_BINS = 200
_PACKETS_IN_A_BIN = 16  # with fewer, single packets would show as swings of the rate
_MOST_NAMED_PATHS = 10


def figure_of(found: Explanation) -> Figure:
    """Its clock starts with the flow. A flow with no window has no panel for one."""
    drawers = [_causes, _rate, _window, _round_trip, _path]
    if not found.limits["window_bytes"].any():
        drawers.remove(_window)
    with paper_style():
        figure, grid = panels(len(drawers), 1, 1.15, sharex=True)
        for draw, axes in zip(drawers, grid, strict=True):
            draw(axes, found)
        grid[0].set_title(printable(headline(found)))
        grid[-1].set(xlim=(0, found.time_ns / 1e3), xlabel="Time since the flow began (µs)")
        handles, names = grid[0].get_legend_handles_labels()
        add_legend(figure, dict(zip(names, handles, strict=True)))
    return figure


def _since_start(found: Explanation, times: Rows) -> Rows:
    return np.asarray((times - found.start_ns) / 1e3)


def _bins(found: Explanation) -> Rows:
    count = np.clip(len(found.packets) // _PACKETS_IN_A_BIN, 1, _MOST_BINS)
    return np.linspace(found.start_ns, found.end_ns, count + 1)


def _causes(axes: Axes, found: Explanation) -> None:
    edges = np.append(found.timeline["start_ns"], found.end_ns)
    spans = Labelled(edges, found.timeline["part"])
    bins = edges if len(edges) <= _MOST_BINS else _bins(found)
    below = np.zeros(len(bins) - 1)
    for colour, (cause, time) in zip(COLOURS[1:], found.causes.items(), strict=False):
        if time:
            clock = spans.clock((found.parts["cause"] == cause)[spans.labels])
            above = below + 100 * np.diff(np.interp(bins, edges, clock)) / np.diff(bins)
            name = f"{CAUSES[cause]}, {time / found.time_ns:.0%}"
            times = _since_start(found, bins)
            axes.stairs(above, times, baseline=below, fill=True, color=colour, label=name)
            below = above
    axes.set(ylim=(0, 100), ylabel="Share of time (%)")


def _steps(axes: Axes, found: Explanation, values: Rows, name: str) -> None:
    edges = _since_start(found, np.append(found.limits["time_ns"], found.end_ns))
    axes.plot(
        edges,
        np.append(values, values[-1:] if len(values) else 0),
        drawstyle="steps-post",
        color=COLOURS[0],
        label=name,
    )


def _rate(axes: Axes, found: Explanation) -> None:
    bins, packets = _bins(found), found.packets
    accepted = np.histogram(packets["arrived_ns"], bins, weights=packets["accepted_bytes"])[0]
    rates = found.limits["rate_bps"] / 1e9
    lowest = f" (lowest: {readable(rates.min())} Gb/s)" if len(rates) else ""
    _steps(axes, found, rates, f"The NIC's limit{lowest}")
    goodput = 8 * accepted / np.diff(bins)
    axes.stairs(
        goodput, _since_start(found, bins), baseline=None, color=COLOURS[1], label="Goodput"
    )
    axes.set(ylim=(0, None), ylabel="Rate (Gb/s)")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0, borderaxespad=0)


def _window(axes: Axes, found: Explanation) -> None:
    _steps(axes, found, found.limits["window_bytes"] / 2**10, "")
    axes.set(ylim=(0, None), ylabel="Window (KiB)")


def _dots(axes: Axes, found: Explanation, times: Rows, values: Rows) -> None:
    axes.plot(_since_start(found, times), values, ".", ms=2, color=COLOURS[1], rasterized=True)


def _round_trip(axes: Axes, found: Explanation) -> None:
    """READ responses draw no ACKs, so they have only a delay in one direction."""
    if len(found.rtts):
        _dots(axes, found, found.rtts["time_ns"], found.rtts["rtt_ns"] / 1e3)
    else:
        arrived = found.packets[found.packets["arrived_ns"] != NONE]
        _dots(
            axes, found, arrived["arrived_ns"], (arrived["arrived_ns"] - arrived["sent_ns"]) / 1e3
        )
    axes.set(ylim=(0, None), ylabel="RTT (µs)" if len(found.rtts) else "One-way delay (µs)")


def _path(axes: Axes, found: Explanation) -> None:
    packets = found.packets[found.packets["path"] != NONE]
    used, rows = np.unique(packets["path"], return_inverse=True)
    _dots(axes, found, packets["sent_ns"], rows)
    axes.set(ylim=(-0.5, max(len(used), 1) - 0.5), ylabel="Path")
    if len(used) <= _MOST_NAMED_PATHS:
        switches = [found.paths[at].nodes[1:-1] for at in used]
        names = [label(", ".join(nodes[1:-1] or nodes)) for nodes in switches]
        axes.set_yticks(range(len(used)), names)
