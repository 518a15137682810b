"""Which measure a workload is judged by. A workload is given as in a resolved scenario."""

from collections.abc import Mapping
from typing import Any

from testbed.study.measures import check_measures, group_key, measure_of
from testbed.workload.config import name_of_rest

COLLECTIVES = ("allreduce", "alltoall")
GOAL_NAMES = {
    "goodput_gbps": "goodput",
    "fct_us.mean": "mean FCT",
    "job_time_us": "job time",
    "jobs.time_us": "the time per collective",
    "training.time_us": "iteration time",
}

Workload = Mapping[str, Any]


def groups_of(workload: Workload) -> list[str]:
    """The groups that a summary can list. The last is that of the flows that name none."""
    if workload["file"] or not workload["groups"]:
        return []
    names = [group["name"] for group in workload["groups"]]
    return [*names, name_of_rest(workload["kind"], names)]


def jobs_of(workload: Workload) -> list[str]:
    return [job["name"] for job in workload["jobs"]]


def judged_by(workload: Workload, asked: str | None = None, backlogged: bool = False) -> str:
    """The measure that was `asked` for, or else the one that suits the workload.

    A collective waits for its last flow, so it is judged by its job time. Backlogged flows have a
    set duration, so they are judged by goodput. The settings do not show whether a file's flows are
    `backlogged`, so the caller says.
    """
    if asked is not None:
        check_measures([asked], groups_of(workload), jobs_of(workload))
        return asked
    if workload.get("training"):
        return "training.time_us"
    if jobs_of(workload):
        return "jobs.time_us"
    if workload["file"]:
        return "goodput_gbps" if backlogged else "fct_us.mean"
    collective, listed = workload["kind"] in COLLECTIVES, workload["flows"]
    if collective and listed and all(flow["group"] for flow in listed):
        return group_key(groups_of(workload)[-1], "job_time_us")
    if any(flow["backlogged"] for flow in listed):
        return "goodput_gbps"
    return "job_time_us" if collective else "fct_us.mean"


def more_is_better(goal: str) -> bool:
    return goal.endswith(("goodput_gbps", "_gbytes_s"))


def goal_name(goal: str) -> str:
    return GOAL_NAMES.get(goal) or f"'{measure_of(goal).title}'"


def unit_of(goal: str) -> str:
    """What follows a rate in a sentence. A time or a size is written with its own unit."""
    return {"gbps": " Gb/s", "s": " GB/s"}.get(goal.rpartition("_")[2], "")
