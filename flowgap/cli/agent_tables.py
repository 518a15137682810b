"""What `shape` and `replay` both print about their agents."""

from typing import Any

from native.base.console import print_table
from native.base.units import format_us

MAX_CUTS = 20


def print_agent_summary(summary: dict[str, Any]) -> None:
    delay = summary["added_delay_us"]
    print(
        f"Gaps: {summary['gaps_injected']:,} injected, {summary['gaps_given_up']:,} given up, "
        f"{summary['gaps_masked']:,} skipped because other packets would have filled them"
    )
    print(
        f"Delay added to a data packet: {format_us(delay['mean'])} on average, "
        f"{format_us(delay['max'])} at most"
    )


def print_cuts(cuts: list[dict[str, Any]]) -> None:
    if not cuts:
        return
    rows = [
        (
            cut["src"],
            cut["dst"],
            cut["qp"],
            cut["psn"],
            format_us(cut["gap_us"]),
            format_us(cut["delay_us"]),
        )
        for cut in cuts[:MAX_CUTS]
    ]
    print()
    columns = ["Source", "Destination", "QP", "Gap before PSN", "Gap length", "Packet delayed by"]
    print_table(columns, rows, labels=2)
    if len(cuts) > MAX_CUTS:
        print(f"These are the first {MAX_CUTS} injected gaps; --json lists all.")
