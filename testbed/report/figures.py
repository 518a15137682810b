"""Every figure, by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from matplotlib.figure import Figure

from native.base.errors import BadInput, blaming, known_name
from native.base.progress import report_progress
from testbed.report import fabric_plot, path_plots, scheme_plots
from testbed.report.chart import MAX_PANELS, Chart, NotDrawn, TooLarge
from testbed.report.layout import Choices, Shown, layout_of, shown_of
from testbed.report.style import paper_style
from testbed.report.sweep_plot import sweep
from testbed.run.results import Result
from testbed.study.batch import Run
from testbed.study.measures import figures_of
from testbed.study.study import Configuration, Study

SWEEP, FABRIC = "sweep", "fabric"
_SWEEP_CAPTION = (
    "Each value is a mean over the seeds. Whiskers are 95% confidence intervals. The points of "
    "different lines are set slightly apart, so that their whiskers do not overlap."
)
OF_RUNS: dict[str, tuple[Callable[[Chart, Sequence[Shown]], None], str]] = {
    FABRIC: (
        fabric_plot.fabric,
        "The load on each cable over the whole run, in its busier direction. A numbered ring "
        "marks the cable that the finding with that number is about.",
    ),
    "slowdown": (
        scheme_plots.slowdown,
        "Slowdown by flow size. Slowdown is a flow's completion time divided by its time on an "
        "idle fabric. The flows are sorted by size into bins of equal count, and each point "
        "stands at the largest size in its bin.",
    ),
    "fct-cdf": (
        scheme_plots.fct_cdf,
        "The share of all flows that completed within a given time of their start.",
    ),
    "queues": (
        scheme_plots.queues,
        "The longest queue at any switch port, over time. Each point is a short interval's peak.",
    ),
    "queue-cdf": (
        scheme_plots.queue_cdf,
        "The share of the time for which a switch port's queue was at most a given length. Only "
        "ports that sent data count.",
    ),
    "pauses": (
        scheme_plots.pauses,
        "The total time for which PFC has paused switch ports so far, summed over the ports.",
    ),
    "imbalance": (
        scheme_plots.imbalance,
        "How unevenly each leaf used its uplinks: the busiest uplink's load minus the idlest "
        "one's, divided by the mean load, in intervals of 100 µs. 0 is perfectly even.",
    ),
    "reordering": (
        scheme_plots.reordering,
        "How many packets reached their host out of order, by at least a given distance.",
    ),
    "held": (
        scheme_plots.held,
        "The data held in all agents together, over time. Each point is a short interval's peak. "
        "An agent that is off holds only packets that wait for PFC or for its link.",
    ),
    "rates": (
        path_plots.rates,
        "The goodput of single flows over time, measured as their data was acknowledged. In a run "
        "with many flows, the slowest are shown.",
    ),
    "gaps": (
        scheme_plots.gaps,
        "The gaps between a flow's data packets as they reached the agent. Only a gap longer than "
        "the flowlet timeout lets a switch move the flow.",
    ),
    "load": (
        path_plots.load,
        "The traffic that one leaf sent on each of its paths, stacked. It is the leaf with the "
        "busiest uplink.",
    ),
    "timeline": (
        path_plots.timeline,
        "One slow flow, as its leaf saw it: when the flow sent, on which path, and where the agent "
        "paused it so that it could move.",
    ),
}
NAMES = (SWEEP, *OF_RUNS)


@dataclass(frozen=True)
class Plot:
    name: str
    figure: Figure
    caption: str
    data: bytes = b""  # as CSV


class Figures:
    """The figures of a study, or of named results.

    `schemes` are those of earlier figures, which keep their colours.
    """

    def __init__(
        self, source: Study | Mapping[str, Result], choices: Choices, schemes: Sequence[str] = ()
    ) -> None:
        self._results = None if isinstance(source, Study) else source
        whole = source if isinstance(source, Study) else _study_of(source)
        self.layout = layout_of(whole, choices).after(schemes)
        self.study = whole.only(choices.only).showing(choices.measures)

    @cached_property
    def runs(self) -> list[Shown]:
        listed = self.study.configurations
        if self._results is not None:
            found = [(each.labels, self._results[each.name]) for each in listed]
            return [Shown(labels, result, result.flows) for labels, result in found]
        if len({self.layout.panel(each.labels) for each in listed}) > MAX_PANELS:
            raise TooLarge(f"it would have over {MAX_PANELS} panels; choose some with --only")
        return shown_of(self.study)

    def plot(self, name: str) -> Plot:
        name = known_figure(name)
        chart = Chart(self.layout)
        with paper_style():
            if name == SWEEP:
                caption = _SWEEP_CAPTION
                sweep(chart, self.study)
            elif self.runs:
                draw, caption = OF_RUNS[name]
                draw(chart, self.runs)
            else:
                raise NotDrawn("every run failed")
            return Plot(name, chart.finished(), " ".join([caption, *chart.notes]), chart.table())

    def plots(self, names: Sequence[str] = ()) -> tuple[list[Plot], dict[str, NotDrawn]]:
        """Returns the plots that can be drawn, and the reason for each one that cannot."""
        drawn, left_out = [], {}
        wanted = dict.fromkeys(names or (NAMES if self.study.kind == SWEEP else OF_RUNS))
        for index, name in enumerate(wanted):
            report_progress(index / len(wanted), f"drawing {name}")
            try:
                drawn.append(self.plot(name))
            except NotDrawn as reason:
                left_out[name] = reason
        return drawn, left_out


def known_figure(name: str) -> str:
    with blaming("figure"):
        return known_name(name, NAMES)


def _study_of(results: Mapping[str, Result]) -> Study:
    if not results:
        raise BadInput("there is no result to draw; give at least one")
    configurations = [
        Configuration({"result": name}, at.scenario, [Run(at.scenario["seed"], figures_of(at))])
        for name, at in results.items()
    ]
    title = ", ".join(dict.fromkeys(at.scenario["name"] for at in results.values()))
    return Study("comparison", title, configurations)
