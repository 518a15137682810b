"""The figures that runs are compared by, and how each is written for people."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from native.base.errors import BadInput, suggestion
from native.base.units import DURATION, SIZE, readable
from testbed.run.results import SIDES, Result, slowdowns
from testbed.run.summary import spread
from testbed.study.estimates import Estimate
from testbed.workload.iteration import PARTS

Figures = dict[str, float | None]
OF_IDEAL, OF_MEAN_LOAD = "× ideal", "× mean load"


def _microseconds(value: float) -> str:
    return DURATION.approximate(value * 1e3) if value else "0"


def _bytes(value: float) -> str:
    return SIZE.approximate(value) if value else "0"


@dataclass(frozen=True)
class Measure:
    title: str
    write: Callable[[float], str] = readable
    scale: str = ""  # of a ratio

    @property
    def unit(self) -> str:
        """The unit of its values, or "" if they are counts or the title already names it."""
        units: dict[object, str] = {_microseconds: "us", _bytes: "B"}
        return units.get(self.write, self.scale)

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
    margin = "" if ratio.margin is None else f" ±{100 * ratio.margin:,.0f}%"
    return f"{round(100 * (ratio.mean - 1)):+,}%{margin}"


# Each key is the figure's path in a run's summary, except flows_unfinished, which is computed.
MEASURES = {
    "flows_unfinished": Measure("Unfinished flows"),
    "job_time_us": Measure("Job time", _microseconds),
    "fct_us.mean": Measure("Mean FCT", _microseconds),
    "fct_us.p99": Measure("p99 FCT", _microseconds),
    "slowdown.mean": Measure("Mean slowdown", scale=OF_IDEAL),
    "slowdown.p50": Measure("Median slowdown", scale=OF_IDEAL),
    "slowdown.p99": Measure("p99 slowdown", scale=OF_IDEAL),
    "slowdown.p999": Measure("p99.9 slowdown", scale=OF_IDEAL),
    "goodput_gbps": Measure("Goodput, Gb/s"),
    "flowlets": Measure("Flowlets"),
    "gaps_injected": Measure("Gaps injected"),
    "naks": Measure("NAKs"),
    "timeouts": Measure("Timeouts"),
    "drops": Measure("Drops"),
    "pfc_pauses": Measure("PFC pauses"),
    "added_delay_us.mean": Measure("Mean added delay", _microseconds),
    "added_delay_us.max": Measure("Longest added delay", _microseconds),
}
FABRIC_MEASURES = {
    "queue_bytes.mean": Measure("Mean switch queue", _bytes),
    "queue_bytes.p99": Measure("p99 switch queue", _bytes),
    "pfc_paused_us": Measure("PFC pause time", _microseconds),
    "uplink_imbalance.mean": Measure("Uplink imbalance", scale=OF_MEAN_LOAD),
    "uplink_imbalance.max": Measure("Worst leaf's imbalance", scale=OF_MEAN_LOAD),
    "reordered_packets": Measure("Packets out of order"),
    "reorder_distance.p99": Measure("p99 reordering distance, packets"),
    "peak_held_bytes": Measure("Most data held in an agent", _bytes),
    "resequenced": Measure("Packets resequenced"),
    "holes_given_up": Measure("Missing packets given up as lost"),
    "hole_wait_max_us": Measure("Longest wait for a missing packet", _microseconds),
    "resequence_held_bytes_max": Measure("Most data held for resequencing", _bytes),
}

# By key: the title, the size that its flows exceed, and the size that they reach at most.
SIZE_CLASSES = {
    "tiny": ("up to 10KB", 0, 10**4),
    "small": ("10KB to 100KB", 10**4, 10**5),
    "medium": ("100KB to 1MB", 10**5, 10**6),
    "large": ("over 1MB", 10**6, math.inf),
}
SIZE_MEASURES = {
    f"{name}.{key}": replace(MEASURES[key], title=f"{MEASURES[key].title}, {title}")
    for key in ("flows_unfinished", "slowdown.mean", "slowdown.p99")
    for name, (title, _, _) in SIZE_CLASSES.items()
}
_PER_SIDE = ("flows_unfinished", "fct_us.mean", "slowdown.p99", "goodput_gbps", "naks")
SIDE_MEASURES = {
    f"{side}.{key}": replace(MEASURES[key], title=f"{MEASURES[key].title}, {title}")
    for key in _PER_SIDE
    for side, title in SIDES.items()
}
# What a score is made of, counted so that leaving a flow unfinished cannot improve it.
CHARGED_MEASURES = {
    "charged.fct_us.mean": Measure("Mean FCT, unfinished flows charged", _microseconds),
    "charged.goodput_gbps": Measure("Goodput, Gb/s, unfinished flows charged"),
    "charged.job_time_us": Measure("Job time, unfinished flows charged", _microseconds),
    "charged.slowdown.max": Measure("Worst slowdown, unfinished flows charged", scale=OF_IDEAL),
    "charged.with_agent.fct_us.mean": Measure(
        "Mean FCT with an agent, unfinished flows charged", _microseconds
    ),
    "charged.with_agent.goodput_gbps": Measure(
        "Goodput with an agent, Gb/s, unfinished flows charged"
    ),
}
TRAINING_MEASURES = {"training.time_us": Measure("Training iteration", _microseconds)} | {
    f"training.parts_us.{part}": Measure(title, _microseconds) for part, title in PARTS.items()
}
ALL_MEASURES = MEASURES | SIZE_MEASURES | SIDE_MEASURES | CHARGED_MEASURES | FABRIC_MEASURES
ALL_MEASURES |= TRAINING_MEASURES
# Each group of a workload has these too, as groups.NAME.KEY.
_PER_GROUP = {
    key: MEASURES[key] for key in ("job_time_us", "fct_us.p99", "slowdown.mean", *_PER_SIDE)
} | {
    "message_latency_us.mean": Measure("Mean message latency", _microseconds),
    "message_latency_us.p99": Measure("p99 message latency", _microseconds),
}
# Each job has these, as jobs.NAME.KEY. Their means over the jobs are jobs.KEY.
_PER_JOB = {
    "time_us": Measure("Iteration time", _microseconds),
    "algbw_gbytes_s": Measure("algbw, GB/s"),
    "busbw_gbytes_s": Measure("busbw, GB/s"),
}
JOB_MEASURES = {f"jobs.{key}": measure for key, measure in _PER_JOB.items()}


def group_key(group: str, key: str) -> str:
    return f"groups.{group}.{key}"


def job_key(job: str, key: str) -> str:
    return f"jobs.{job}.{key}"


def known_measures(groups: Iterable[str], jobs: Iterable[str] = ()) -> dict[str, Measure]:
    of_jobs = _named(job_key, jobs, _PER_JOB)
    return (
        ALL_MEASURES | _named(group_key, groups, _PER_GROUP) | (of_jobs and JOB_MEASURES | of_jobs)
    )


def _named(
    key_of: Callable[[str, str], str], names: Iterable[str], measures: dict[str, Measure]
) -> dict[str, Measure]:
    return {
        key_of(name, key): replace(measure, title=f"{measure.title}, {name}")
        for name in names
        for key, measure in measures.items()
    }


def job_of(key: str) -> str | None:
    """The job that a measure is of, if any."""
    parts = key.split(".")
    return parts[1] if len(parts) == 3 and parts[0] == "jobs" else None


def group_of(key: str) -> str | None:
    """The group that a measure is of, if any. Its name may have dots."""
    ending = next((at for at in _PER_GROUP if key.endswith(f".{at}")), None)
    return key[len("groups.") : -len(ending) - 1] if ending and key.startswith("groups.") else None


def without_group(key: str) -> str:
    """The key without its group, whose name could be mistaken for part of the measure's."""
    group = group_of(key)
    return key.removeprefix(group_key(group, "")) if group else key


def measure_of(key: str) -> Measure:
    group, job = group_of(key), job_of(key)
    known = known_measures([group] if group else [], [job] if job else []) | JOB_MEASURES
    if key not in known:
        raise KeyError(
            f"{key} is not one of {', '.join(ALL_MEASURES)}, groups.NAME.KEY or jobs.NAME.KEY"
        )
    return known[key]


def check_measures(keys: Iterable[str], groups: Iterable[str], jobs: Iterable[str] = ()) -> None:
    known = known_measures(groups, jobs)
    for key in keys:
        if key not in known:
            raise BadInput(f"'{key}' is no measure here; {suggestion(key, known)}")


def figures_of(result: Result) -> Figures:
    """A figure is None where there is no completed flow to take it from, or the result lacks it."""
    summary = result.summary
    figures = {key: _figure(summary, key) for key in MEASURES | FABRIC_MEASURES}
    figures |= _charged(result)
    for group in summary.get("groups", ()):
        figures |= {group_key(group["name"], key): _figure(group, key) for key in _PER_GROUP}
    for key in _PER_JOB if "jobs" in summary else ():
        each = {job_key(job["name"], key): job[key] for job in summary["jobs"]}
        figures[f"jobs.{key}"] = None if None in each.values() else fmean(each.values())
        figures |= each
    if "training" in summary:
        figures |= {key: _figure(summary, key) for key in TRAINING_MEASURES}
    for side in filter(summary.__contains__, SIDES):
        figures |= {f"{side}.{key}": _figure(summary[side], key) for key in _PER_SIDE}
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
    *tables, name = key.split(".")
    for table in tables:
        summary = summary.get(table) or {}
    return summary.get(name)


def _charged(result: Result) -> Figures:
    """The two goals, with a penalty for unfinished flows.

    Such a flow's FCT counts as twice the time that it was given, and goodput is scaled by the share
    of flows that finished.
    """
    flows, summary = result.flows, result.summary
    completed = flows["fct_ns"] >= 0
    limit = DURATION.parse(result.scenario["time_limit"] or "0s")
    ended = (summary["ended_us"] or 0) * 1e3
    end = max(limit, ended, (flows["start_ns"] + flows["fct_ns"]).max())
    allowed = np.maximum(end - flows["start_ns"], flows["ideal_ns"])
    times = np.where(completed, flows["fct_ns"], 2.0 * allowed)
    job_time = (flows["start_ns"] + times).max() - flows["start_ns"].min()
    figures: Figures = {
        "charged.fct_us.mean": float(times.mean()) / 1e3,
        "charged.goodput_gbps": _charged_goodput(summary),
        "charged.job_time_us": float(job_time) / 1e3,
        "charged.slowdown.max": float((times / np.maximum(flows["ideal_ns"], 1)).max()),
    }
    if (side := summary.get("with_agent")) and side["flows"]:
        # A result does not say which flows are this side's, so each gets the highest charge.
        charge = float(times[~completed].max(initial=0)) / 1e3
        done = side["flows_completed"]
        total = done * (side["fct_us"]["mean"] or 0) + (side["flows"] - done) * charge
        figures["charged.with_agent.fct_us.mean"] = total / side["flows"]
        figures["charged.with_agent.goodput_gbps"] = _charged_goodput(side)
    return figures


def _charged_goodput(summary: dict[str, Any]) -> float:
    share = (summary["flows_completed"] + 1) / (summary["flows"] + 1)  # never 0, for an inverse
    return float(summary["goodput_gbps"] * share)
