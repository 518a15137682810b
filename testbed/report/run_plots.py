"""Four figures of some results by name, as the first release offered them. See figures.py."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from testbed.report.chart import Chart, NotDrawn
from testbed.report.figures import OF_RUNS
from testbed.report.layout import Layout, Shown
from testbed.run.results import Result, Rows

Results = Mapping[str, Result]


def plot_slowdown(flows: Mapping[str, Rows]) -> Figure | None:
    return _plot(
        "slowdown", {name: Result("", "", {}, {}, {}, [], at) for name, at in flows.items()}
    )


def plot_gaps(results: Results) -> Figure | None:
    return _plot("gaps", results)


def plot_load(results: Results) -> Figure | None:
    return _plot("load", results)


def plot_timeline(results: Results) -> Figure | None:
    return _plot("timeline", results)


def _plot(figure: str, results: Results) -> Figure | None:
    """None if they lack what it shows."""
    chart, (draw, _) = Chart(Layout("result", list(results))), OF_RUNS[figure]
    try:
        draw(chart, [Shown({"result": name}, at, at.flows) for name, at in results.items()])
    except NotDrawn:
        return None
    return chart.finished()
