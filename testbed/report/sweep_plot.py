"""A study's measures with their intervals: as lines along a setting, or else as bars."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from testbed.report.chart import SIZES, TIMES, Chart, inches, name_axis, would_flatten
from testbed.report.layout import numbers_of, words_for
from testbed.report.style import label, line_style
from testbed.study.goals import judged_by
from testbed.study.measures import Measure, measure_of, without_group
from testbed.study.study import Configuration, Study

_UNITS = {"us": {unit: scale / 1e3 for unit, scale in TIMES.items()}, "B": SIZES}
_MAX_TICKS = 8
_INCOMPLETE = "flows unfinished or runs failed"


def sweep(chart: Chart, study: Study) -> None:
    layout = chart.layout
    panels: dict[str, list[Configuration]] = defaultdict(list)
    for each in study.configurations:
        panels[layout.panel(each.labels, layout.along)].append(each)
    keys = {
        title: study.shown or [judged_by(own[0].scenario["workload"]), "slowdown.p99"]
        for title, own in panels.items()
    }
    height = 0 if layout.along else 0.75 + 0.15 * max(map(len, panels.values()))
    for index, part in enumerate(chart.grid(panels, len(study.shown) or 2, height)):
        for title, axes in part.items():
            draw = _draw_lines if layout.along else _draw_bars
            draw(chart, axes, panels[title], keys[title][index])
    if not layout.along:
        chart.label_once(chart.figure.axes)


def _units(measure: Measure) -> Mapping[str, float]:
    return _UNITS.get(measure.unit, {measure.unit: 1})


def _figures(chart: Chart, line: Sequence[Configuration], key: str) -> tuple[Any, Any]:
    """The means and their margins, which are also recorded."""
    estimates = [each.mean(key) for each in line]
    for each, at in zip(line, estimates, strict=True):
        found = vars(at) if at else {"mean": None, "margin": None, "seeds": 0}
        troubles = {"flows_unfinished": each.unfinished, "failed_runs": each.failures}
        ratio = each.ratio(key)
        paired = {"ratio": ratio and ratio.mean, "ratio_margin": ratio and ratio.margin}
        chart.record(each.labels, measure=key, **found, **troubles, **paired)
    means = np.array([at and at.mean for at in estimates], float)
    return means, np.array([(at and at.margin) or 0 for at in estimates], float)


def _mark_incomplete(
    chart: Chart, axes: Axes, line: Sequence[Configuration], x: Any, y: Any
) -> None:
    if (marked := np.array([bool(each.unfinished or each.failures) for each in line])).any():
        style: dict[str, Any] = {"markersize": 7, "markeredgewidth": 0.8, "zorder": 4}
        (chart.marks[_INCOMPLETE],) = axes.plot(x[marked], y[marked], "kx", **style)


def _draw_lines(chart: Chart, axes: Axes, panel: Sequence[Configuration], key: str) -> None:
    layout, along = chart.layout, str(chart.layout.along)
    values = list(dict.fromkeys(each.labels[along] for each in panel))
    numbers = numbers_of(values) or list(range(len(values)))
    places = dict(zip(values, numbers, strict=True))
    lines: dict[str, list[Configuration]] = defaultdict(list)
    for each in sorted(panel, key=lambda each: places[each.labels[along]]):
        lines["" if along == layout.lines else layout.scheme(each.labels)].append(each)
    low, high = min(numbers), max(numbers)
    by_decades = 0 < 8 * low <= high
    for name, line in lines.items():
        x = np.array([places[each.labels[along]] for each in line])
        aside = 0.04 * chart.aside(line[0].labels, [at.labels for at in panel]) * bool(name)
        x = x * (high / low) ** aside if by_decades else x + (high - low) * aside
        means, margins = _figures(chart, line, key)
        style = chart.style(line[0].labels) if name else line_style(1)
        drawn = axes.errorbar(x, means, margins, elinewidth=0.5, capsize=1.5, capthick=0.5, **style)
        chart.handles |= {label(name): drawn[0]} if name else {}
        for mean in means:
            chart.reaches(axes, [mean])
        _mark_incomplete(chart, axes, line, x, means)
    if by_decades:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = sorted(values, key=places.__getitem__)[:: -(-len(values) // _MAX_TICKS)]
    axes.set_xticks([places[at] for at in ticks], [label(at, 12) for at in ticks])
    axes.set_xlabel(label(words_for(along), int(18 * inches(axes))))
    measure = measure_of(key)
    least = int("slowdown." in without_group(key))
    chart.scale([axes], measure.title, _units(measure), least=least)


def _draw_bars(chart: Chart, axes: Axes, panel: Sequence[Configuration], key: str) -> None:
    means, margins = _figures(chart, panel, key)
    places, colours = np.arange(len(panel)), [chart.style(at.labels)["color"] for at in panel]
    peaks = means[means > 0].tolist() or [1.0]
    if would_flatten(peaks):
        # A bar's length means nothing on a log scale.
        axes.errorbar(means, places, xerr=margins, fmt="none", color="black", elinewidth=0.6)
        axes.scatter(means, places, 18, colours, zorder=3)
        axes.set(xscale="log", xlim=(min(peaks) / 2, 1.3 * axes.dataLim.xmax))
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if max(peaks) < 50 * min(peaks) else (1,))
        )
        axes.tick_params(which="minor", labelbottom=False)
    else:
        axes.barh(places, means, 0.7, color=colours, xerr=margins, error_kw={"linewidth": 0.6})
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.grid(False, axis="y")
    _mark_incomplete(chart, axes, panel, means, places)
    for place in places[np.isnan(means)]:
        axes.text(0.02, place, "no value", va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(places, [label(chart.layout.scheme(each.labels)) for each in panel])
    axes.set_ylim(len(panel) - 0.4, -0.6)
    measure = measure_of(key)
    name_axis(axes.xaxis, measure.title, _units(measure), min(peaks))
