"""A training job's figures, as `flowgap run` prints them."""

from collections.abc import Mapping
from typing import Any

from native.base.console import print_table
from native.base.units import format_us, readable
from testbed.workload.iteration import PARTS


def print_training(summary: Mapping[str, Any]) -> None:
    """Prints nothing for a run without a training job."""
    if not (job := summary.get("training")):
        return
    degrees = ", ".join(f"{key} {job[key]:,}" for key in ("tp", "pp", "dp", "ep"))
    scaled = f", scaled by {readable(job['scale'], 6)}" if job["scale"] != 1 else ""
    title = f"Training on {job['gpus']:,} GPUs ({degrees}){scaled}"
    print()
    if (time := job["time_us"]) is None:
        print(f"{title}: {job['iterations_completed']:,} of {job['iterations']:,} iterations done")
        return
    print(f"{title}: an iteration takes {format_us(time)}\n")
    rows = [
        [PARTS[part], format_us(own), f"{own / time:.1%}"]
        for part, own in job["parts_us"].items()
        if own
    ]
    print_table(["A GPU's mean time", "In an iteration", "Share"], rows)
