"""The figures that runs are compared by, and how each is written for people."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from native.base.units import DURATION
from testbed.run.results import SIDES, Result, slowdowns
from testbed.run.summary import spread
from testbed.study.estimates import Estimate

Figures = dict[str, float | None]


def _microseconds(value: float) -> str:
    return DURATION.approximate(value * 1e3) if value else "0"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Measure:
    title: str
    write: Callable[[float], str] = _number

    def text(self, estimate: Estimate | None) -> str:
        if estimate is None:
            return "-"
        margin = f" ±{self.write(float(f'{estimate.margin:.2g}'))}" if estimate.margin else ""
        return self.write(estimate.mean) + margin


def ratio_text(ratio: Estimate | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio.mean:.2f}" + ("" if ratio.margin is None else f" ±{ratio.margin:.2f}")


def change_text(ratio: Estimate | None) -> str:
    if ratio is None:
        return "-"
    if ratio.mean >= 10:  # thousands of percent are hard to read
        return f"×{ratio.mean:,.0f}" + ("" if ratio.margin is None else f" ±{ratio.margin:,.0f}")
    margin = "" if ratio.margin is None else f" ±{100 * ratio.margin:,.0f}"
    return f"{round(100 * (ratio.mean - 1)):+,}%{margin}"


# A key is the figure's place in a run's summary, but for the first.
MEASURES = {
    "flows_unfinished": Measure("Unfinished flows"),
    "fct_us.mean": Measure("Mean FCT", _microseconds),
    "fct_us.p99": Measure("p99 FCT", _microseconds),
    "slowdown.mean": Measure("Mean slowdown"),
    "slowdown.p50": Measure("Median slowdown"),
    "slowdown.p99": Measure("p99 slowdown"),
    "slowdown.p999": Measure("p99.9 slowdown"),
    "goodput_gbps": Measure("Goodput, Gb/s"),
    "flowlets": Measure("Flowlets"),
    "gaps_injected": Measure("Gaps injected"),
    "naks": Measure("NAKs"),
    "timeouts": Measure("Timeouts"),
    "drops": Measure("Drops"),
    "pfc_pauses": Measure("PFC pauses"),
    "added_delay_us.mean": Measure("Mean added delay", _microseconds),
    "added_delay_us.max": Measure("Most added delay", _microseconds),
}

# By key: the title, the size that its flows exceed, and the size that they reach at most.
SIZE_CLASSES = {
    "tiny": ("up to 10KB", 0, 10**4),
    "small": ("10KB to 100KB", 10**4, 10**5),
    "medium": ("100KB to 1MB", 10**5, 10**6),
    "large": ("over 1MB", 10**6, math.inf),
}
SIZE_MEASURES = {
    f"{name}.{key}": Measure(f"{MEASURES[key].title}, {title}")
    for key in ("flows_unfinished", "slowdown.mean", "slowdown.p99")
    for name, (title, _, _) in SIZE_CLASSES.items()
}
_OF_A_SIDE = ("flows_unfinished", "fct_us.mean", "slowdown.p99", "goodput_gbps", "naks")
SIDE_MEASURES = {
    f"{side}.{key}": replace(MEASURES[key], title=f"{MEASURES[key].title}, {title}")
    for key in _OF_A_SIDE
    for side, title in SIDES.items()
}
# The two goals, made so that leaving a flow unfinished cannot improve them.
CHARGED_MEASURES = {
    "charged.fct_us.mean": Measure("Mean FCT, unfinished flows charged", _microseconds),
    "charged.goodput_gbps": Measure("Goodput, unfinished flows charged"),
}
ALL_MEASURES = MEASURES | SIZE_MEASURES | SIDE_MEASURES | CHARGED_MEASURES


def figures_of(result: Result) -> Figures:
    """A figure is None where there is no completed flow to take it from."""
    summary = result.summary
    figures = {key: _figure(summary, key) for key in MEASURES} | _charged(result)
    for side in filter(summary.__contains__, SIDES):
        figures |= {f"{side}.{key}": _figure(summary[side], key) for key in _OF_A_SIDE}
    sizes, completed = result.flows["size_bytes"], result.flows["fct_ns"] >= 0
    for name, (_, low, high) in SIZE_CLASSES.items():
        within = (low < sizes) & (sizes <= high)
        found = spread(slowdowns(result.flows[within & completed]))
        figures[f"{name}.flows_unfinished"] = int((within & ~completed).sum())
        figures |= {f"{name}.slowdown.{part}": found[part] for part in ("mean", "p99")}
    return figures


def _figure(summary: dict[str, Any], key: str) -> float | None:
    if key == "flows_unfinished":
        return int(summary["flows"] - summary["flows_completed"])
    name, _, part = key.partition(".")
    figure: float | None = summary[name][part] if part else summary[name]
    return figure


def _charged(result: Result) -> Figures:
    """An unfinished flow lasts twice the time that it had, or takes its share off goodput."""
    flows, summary = result.flows, result.summary
    completed = flows["fct_ns"] >= 0
    limit = DURATION.parse(result.scenario["time_limit"] or "0s")
    end = max(limit, summary.get("ended_us", 0) * 1e3, (flows["start_ns"] + flows["fct_ns"]).max())
    allowed = np.maximum(end - flows["start_ns"], flows["ideal_ns"])
    times = np.where(completed, flows["fct_ns"], 2.0 * allowed)
    share = (int(completed.sum()) + 1) / (len(flows) + 1)  # never 0, so that it has an inverse
    return {
        "charged.fct_us.mean": float(times.mean()) / 1e3,
        "charged.goodput_gbps": summary["goodput_gbps"] * share,
    }
