"""A training job's figures, as `flowgap run` prints them and the report shows them."""

from collections.abc import Mapping
from typing import Any

from native.base.console import print_table
from native.base.units import format_us, readable
from testbed.workload.iteration import PARTS

TRAINING_COLUMNS = ("Part of an iteration", "Mean time per GPU", "Share")


def describe_training(job: Mapping[str, Any]) -> str:
    degrees = ", ".join(f"{key.upper()} {job[key]:,}" for key in ("tp", "pp", "dp", "ep"))
    scaled = f", scaled by {readable(job['scale'], 6)}" if job["scale"] != 1 else ""
    outcome = f"an iteration takes {format_us(job['time_us'])}"
    if job["time_us"] is None:
        outcome = f"{job['iterations_completed']:,} of {job['iterations']:,} iterations done"
    return f"Training on {job['gpus']:,} GPUs ({degrees}){scaled}: {outcome}"


def training_rows(job: Mapping[str, Any]) -> list[list[str]]:
    """For TRAINING_COLUMNS. A job that did not finish has none."""
    if (time := job["time_us"]) is None:
        return []
    return [
        [PARTS[part], format_us(own), f"{own / time:.1%}"]
        for part, own in job["parts_us"].items()
        if own
    ]


def print_training(summary: Mapping[str, Any]) -> None:
    """Prints nothing for a run without a training job."""
    if job := summary.get("training"):
        print(f"\n{describe_training(job)}")
        if rows := training_rows(job):
            print()
            print_table(TRAINING_COLUMNS, rows)
