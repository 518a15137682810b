"""One figure while it is drawn: its panels, its legend, its scales and the numbers behind it."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from native.base.errors import BadInput
from native.base.units import DURATION
from testbed.report.layout import Layout, Shown
from testbed.report.style import WIDTH, add_legend, label, line_style, panels, scale_by_decades
from testbed.run.results import spreadsheet_text

MAX_PANELS = 64
_LOG_SCALE_RATIO = 8  # peaks that differ by more than this factor need a log scale
TIMES = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}
SIZES = {"B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9}


class NotDrawn(BadInput):
    """A figure cannot be drawn. The message says why."""


class TooLarge(NotDrawn):
    """The figure has data but too many panels, which deserves a warning."""


class Chart:
    figure: Figure

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.handles: dict[str, Any] = {}
        self.marks: dict[str, Any] = {}  # in the legend, after the handles
        self.rows: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self._peaks: dict[Axes, list[float]] = defaultdict(list)
        self._max_columns = 4 if layout.width == WIDTH else 2

    def grid(
        self, titles: Iterable[str], parts: int = 1, height: float = 0
    ) -> list[dict[str, Axes]]:
        """For each part, a panel with each title. A part's panels stand side by side."""
        names = list(dict.fromkeys(titles))
        if len(names) * parts > MAX_PANELS:
            raise TooLarge(
                f"it would have {len(names) * parts:,} panels, over the limit of {MAX_PANELS}; "
                "choose some with --only"
            )
        count = len(names) if len(names) > 1 else parts
        across = math.ceil(count / math.ceil(count / self._max_columns))
        if len(names) == 1:  # each part has a scale of its own, and so needs more room
            across = 1 if self.layout.width < WIDTH else 3 if parts % 3 == 0 else min(parts, 2)
        band = math.ceil(len(names) / across) * across if len(names) > 1 else 1
        height = height or (2.1 if self.layout.width / across > 3.4 else 1.7)
        self.figure, cells = panels(band * parts, across, height, self.layout.width)
        for index, axes in enumerate(cells):
            if index % band >= len(names):
                axes.remove()
            else:
                axes.set_title(label(names[index % band], int(16 * self.layout.width / across)))
        return [dict(zip(names, cells[part * band :], strict=False)) for part in range(parts)]

    def by_panel(self, runs: Sequence[Shown], parts: int = 1) -> list[dict[str, Axes]]:
        return self.grid((self.layout.panel(run.labels) for run in runs), parts)

    def style(self, labels: Mapping[str, str]) -> dict[str, Any]:
        return line_style(self.layout.schemes.index(self.layout.scheme(labels)))

    def aside(self, labels: Mapping[str, str], among: Sequence[Mapping[str, str]]) -> float:
        """A horizontal offset from -0.5 to 0.5 for a scheme, so that its marks hide no other's."""
        schemes = list(dict.fromkeys(map(self.layout.scheme, among)))
        return (schemes.index(self.layout.scheme(labels)) + 0.5) / len(schemes) - 0.5

    def line(self, part: Mapping[str, Axes], run: Shown, x: Any, y: Any, **style: Any) -> None:
        """A scheme's line, in its panel."""
        axes = part[self.layout.panel(run.labels)]
        style = self.style(run.labels) | {"marker": ""} | style
        (line,) = axes.plot(x, y, **style)
        self.handles[label(self.layout.scheme(run.labels))] = line
        self.reaches(axes, y)

    def reaches(self, axes: Axes, values: Any) -> None:
        """Records the peak of a scheme's values, from which `scale` chooses the vertical scale."""
        self._peaks[axes].append(float(np.nanmax(np.array(values, float), initial=0)))

    def record(self, labels: Mapping[str, str], **columns: Any) -> None:
        """Adds what was drawn for a configuration to the CSV. A column is one value or an array."""
        arrays = np.broadcast_arrays(
            *(np.atleast_1d(np.array(at, object)) for at in columns.values())
        )
        named = {f"{axis} (axis)" if axis in columns else axis: at for axis, at in labels.items()}
        self.rows += [
            named | dict(zip(columns, row, strict=True)) for row in zip(*arrays, strict=True)
        ]

    def scale(
        self, part: Iterable[Axes], title: str, units: Mapping[str, float] = {}, least: float = 0
    ) -> None:
        """Gives the panels one vertical scale, which is logarithmic if the peaks differ widely."""
        grid = list(part)
        peaks = [peak for axes in grid for peak in self._peaks[axes] if peak > 0] or [1.0]
        top = max(*peaks, *(axes.dataLim.y1 for axes in grid))  # with no points, ymax is infinite
        flattened = would_flatten(peaks) or 0 < 6 * least < max(peaks)
        lowest = min(axes.dataLim.minposy for axes in grid)
        for axes in grid:
            if flattened:
                scale_by_decades(axes, max(lowest / 1.3, least or min(peaks) / 20), 1.3 * top)
            else:
                axes.set_ylim(least, least + 1.06 * (top - least or 1))
                axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            if self._peaks[axes] and not any(self._peaks[axes]):
                axes.text(0.5, 0.5, "none", ha="center", color="grey", transform=axes.transAxes)
            name_axis(axes.yaxis, title, units, math.sqrt(min(peaks) * top) if flattened else top)
        self.label_once(grid)

    def label_once(self, grid: Sequence[Axes]) -> None:
        """Panels in a row that have one scale need it written only at the left."""
        for axes in grid[1:]:
            if (place := axes.get_subplotspec()) and not place.is_first_col():
                axes.set_ylabel("")
                axes.tick_params(labelleft=False)

    def over_time(self, shown: Iterable[tuple[Axes, Shown]], span: Sequence[float] = ()) -> None:
        """Labels time axes, and marks the events and the ends of runs that were cut short."""
        listed = list(shown)
        start, end = span or (0, max(axes.dataLim.xmax for axes, _ in listed))
        for axes, run in listed:
            axes.set_xlim(start, max(end, start + 1) + 0.01 * (end - start))
            axes.xaxis.set_major_locator(
                MaxNLocator(min(int(4 * inches(axes)) + 1, 9), steps=[1, 2, 5, 10])
            )
            name_axis(axes.xaxis, "Time", TIMES, end)
            for event in run.result.scenario["events"]:
                self.mark(axes, DURATION.parse(event["at"]), *_event_legend(event))
            if (ended := run.result.summary["ended"]) != "finished":
                why = "run cut off by its time limit" if ended == "time_limit" else "run stalled"
                self.mark(axes, run.result.traces["load"]["time_ns"][-1], why, "X")

    def mark(self, axes: Axes, time: float, name: str, marker: str) -> None:
        start, end = axes.get_xlim()
        if start <= time <= end:
            style: dict[str, Any] = {"linewidth": 0.5, "markevery": [1], "clip_on": False}
            self.marks[name] = axes.axvline(time, color="black", marker=marker, **style)

    def finished(self) -> Figure:
        for axes in self.figure.axes:
            for axis, space in (axes.xaxis, " "), (axes.yaxis, "\n"):
                if axis.get_scale() == "log" and (title := axis.get_label_text()):
                    axis.set_label_text(f"{title}{space}(log)")
        if handles := self.handles | self.marks:
            add_legend(self.figure, handles)
        return self.figure

    def table(self) -> bytes:
        """The numbers behind the figure, as CSV."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(name)) for name in columns] for row in self.rows)
        return text.getvalue().encode(errors="replace")


def inches(axes: Axes) -> float:
    """The approximate width of a panel, in inches."""
    return float(axes.bbox.width / axes.figure.dpi)


def would_flatten(peaks: Sequence[float]) -> bool:
    return max(peaks) > _LOG_SCALE_RATIO * min(peaks)


def name_axis(axis: Axis, title: str, units: Mapping[str, float], typical: float) -> None:
    """Labels an axis, in the largest of the units that a typical value reaches."""
    fitting = [at for at in units.items() if at[1] <= typical] or [*units.items(), ("", 1)][:1]
    unit, scale = fitting[-1]
    axis.set_label_text(label(f"{title}, {unit}" if unit else title, 32))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / scale:,.10g}"))


def _event_legend(event: Mapping[str, Any]) -> tuple[str, str]:
    """An event's name in the legend, and its marker."""
    if event.get("down") is not None:
        return ("a link fails", "v") if event["down"] else ("a link returns", "^")
    return ("a link changes", "d") if event.get("link") else ("a weight changes", "s")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return None if isinstance(value, float) and math.isnan(value) else value
