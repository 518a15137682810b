"""The fabric, coloured by load: a wiring diagram if it is small, and else a cell for each cable."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import PercentFormatter

from testbed.report.chart import Chart, NotDrawn, inches
from testbed.report.layout import Shown
from testbed.report.scheme_plots import having
from testbed.report.style import label, panels

_MAX_RUNS = 4
_MAX_LINES = 160  # more cables than this would hide each other
_LETTERS_PER_INCH = 18
_TEXT: dict[str, Any] = {"fontsize": 6.5, "va": "center"}
_NAMED = "#0072b2"
# Nearly idle is grey, so that a cable is seen on white paper. The rest darkens evenly with load.
_LOADS = ListedColormap([(0.85, 0.85, 0.85, 1), *colormaps["YlOrRd"](np.linspace(0.15, 1, 49))])
_SCALE: dict[str, Any] = {"cmap": _LOADS, "norm": Normalize(0, 1)}

Point = tuple[float, float]


@dataclass(frozen=True)
class _Cable:
    lower: int  # the node that is nearer to the hosts
    upper: int
    up: float  # the load in that direction
    down: float

    @property
    def load(self) -> float:
        return max(self.up, self.down)


class _Fabric:
    def __init__(self, traced: Mapping[str, Any]) -> None:
        self.names, self.tiers = traced["nodes"]["name"], traced["nodes"]["tier"]
        columns = (traced["cables"][at] for at in ("a", "b", "load_from_a", "load_from_b"))
        self.cables = [
            _Cable(a, b, out, back) if self.tiers[a] <= self.tiers[b] else _Cable(b, a, back, out)
            for a, b, out, back in zip(*columns, strict=True)
        ]

    def row(self, tier: int) -> list[int]:
        """A tier's nodes from left to right. Hosts stand under their leaves."""
        if tier:
            return [node for node, own in enumerate(self.tiers) if own == tier]
        by_leaf = sorted((at.upper, at.lower) for at in self.cables if not self.tiers[at.lower])
        return list(dict.fromkeys(host for _, host in by_leaf))


def fabric(chart: Chart, runs: Sequence[Shown]) -> None:
    runs = having(chart, runs, "fabric")
    if len(runs) > _MAX_RUNS:
        raise NotDrawn(f"it shows up to {_MAX_RUNS} runs; choose some with --only")
    fabrics = [_Fabric(run.result.traces["fabric"]) for run in runs]
    wired = max(len(at.cables) for at in fabrics) <= _MAX_LINES
    height = (0.6 if wired else 1.2) * (max(max(at.tiers) for at in fabrics) + 1) + 0.5
    chart.figure, grid = panels(len(runs), 1, height, chart.layout.width)
    for axes, run, drawn in zip(grid, runs, fabrics, strict=True):
        places = _draw_wiring(axes, drawn) if wired else _draw_cells(axes, drawn)
        _mark_findings(axes, drawn, places, run.result.summary["findings"])
        axes.set_title(label(chart.layout.title(run.labels)) if len(runs) > 1 else "")
        axes.set_axis_off()
        chart.record(
            run.labels,
            lower=[drawn.names[at.lower] for at in drawn.cables],
            upper=[drawn.names[at.upper] for at in drawn.cables],
            load_up=[at.up for at in drawn.cables],
            load_down=[at.down for at in drawn.cables],
        )
    if not wired:
        chart.notes.append("Each column is a switch, and each cell one of its cables.")
    bar = chart.figure.colorbar(
        ScalarMappable(**_SCALE), ax=grid, location="bottom", shrink=0.5, aspect=40, pad=0.02
    )
    bar.set_label("Load, share of capacity")
    bar.ax.xaxis.set_major_formatter(PercentFormatter(1))


def _draw_wiring(axes: Axes, fabric: _Fabric) -> list[Point]:
    """Returns a point on each cable."""
    where: dict[int, Point] = {}
    for tier in range(max(fabric.tiers) + 1):
        row = fabric.row(tier)
        where |= {node: ((at + 0.5) / len(row), tier) for at, node in enumerate(row)}
        xs = [where[node][0] for node in row]
        axes.scatter(xs, [tier] * len(row), s=10, c="#333333", marker="s", zorder=3)
        for at, name in _names_that_fit(axes, [fabric.names[node] for node in row]):
            box = {"facecolor": "white", "linewidth": 0.5, "boxstyle": "round,pad=0.2"}
            x, y = where[row[at]]
            axes.text(
                x, y if tier else -0.2, name, ha="center", bbox=box if tier else None, **_TEXT
            )
    ordered = sorted(fabric.cables, key=lambda cable: cable.load)
    loads = np.array([cable.load for cable in ordered])
    lines = [(where[cable.lower], where[cable.upper]) for cable in ordered]
    axes.add_collection(LineCollection(lines, array=loads, linewidths=0.6 + 1.6 * loads, **_SCALE))
    axes.set(xlim=(0, 1), ylim=(-0.35, max(fabric.tiers) + 0.2))
    # Cables cross each other at their middles, so the point is nearer to one end.
    ends = [np.array([where[at.lower], where[at.upper]]) for at in fabric.cables]
    return [tuple(0.62 * lower + 0.38 * upper) for lower, upper in ends]


def _draw_cells(axes: Axes, fabric: _Fabric) -> list[Point]:
    """A band for the hosts' cables, and one for each tier's uplinks. Returns each cable's cell."""
    bands: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, cable in enumerate(fabric.cables):
        tier = fabric.tiers[cable.lower]
        bands[tier][cable.lower if tier else cable.upper].append(number)
    places: dict[int, Point] = {}
    for tier, by_switch in bands.items():
        columns, rows = fabric.row(max(tier, 1)), max(map(len, by_switch.values()))
        loads = np.full((rows, len(columns)), np.nan)
        xs, ys = np.linspace(0, 1, len(columns) + 1), np.linspace(tier, tier + 0.72, rows + 1)
        for column, switch in enumerate(columns):
            for row, number in enumerate(by_switch[switch]):
                loads[row, column] = fabric.cables[number].load
                places[number] = xs[column : column + 2].mean(), ys[row : row + 2].mean()
        axes.pcolormesh(xs, ys, loads, edgecolors="white", linewidth=0.1, rasterized=True, **_SCALE)
        for at, name in _names_that_fit(axes, [fabric.names[switch] for switch in columns]):
            axes.text(xs[at], tier - 0.06, f"╵{name}", **_TEXT)
        title = ["Leaves' links to hosts", "Leaves' uplinks", f"Uplinks of tier {tier}"][
            min(tier, 2)
        ]
        axes.text(0, tier + 0.78, title, fontweight="bold", **_TEXT)
    axes.set(xlim=(0, 1), ylim=(-0.12, max(bands) + 0.85))
    return [places[number] for number in range(len(fabric.cables))]


def _names_that_fit(axes: Axes, names: Sequence[str]) -> list[tuple[int, str]]:
    """Every so many of the names in a row, with their places."""
    shown = [label(name) for name in names]
    letters = (max(map(len, shown)) + 2) * len(shown)
    return list(enumerate(shown))[:: math.ceil(letters / (_LETTERS_PER_INCH * inches(axes)))]


def _mark_findings(
    axes: Axes, fabric: _Fabric, places: Sequence[Point], findings: Sequence[Mapping[str, Any]]
) -> None:
    """Rings each cable that findings name, and gives their numbers."""
    numbers = defaultdict(list)
    for number, finding in enumerate(findings, 1):
        ends = set(finding["link"] or ())
        joining = [
            index
            for index, cable in enumerate(fabric.cables)
            if {fabric.names[cable.lower], fabric.names[cable.upper]} == ends
        ]
        if joining:
            numbers[max(joining, key=lambda index: fabric.cables[index].load)].append(str(number))
    for index, own in numbers.items():
        x, y = places[index]
        ring: dict[str, Any] = {"facecolors": "none", "edgecolors": _NAMED, "linewidths": 1.2}
        axes.scatter(x, y, 60, zorder=4, clip_on=False, **ring)
        axes.annotate(
            ", ".join(own),
            (x, y),
            (7 if x < 0.5 else -7, 0),
            textcoords="offset points",
            ha="left" if x < 0.5 else "right",
            color="white",
            fontweight="bold",
            bbox={"facecolor": _NAMED, "linewidth": 0, "boxstyle": "round,pad=0.25"},
            zorder=5,
            **_TEXT,
        )
