"""A run as people see it: its progress, and then its figures."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hostagent.config import describe_agent
from native.base.console import describe_counts, print_table, printable, say, wrapped
from native.base.progress import report_progress, showing_progress
from native.base.units import DURATION, SIZE, format_us, readable
from testbed.run.results import SIDES, Result
from testbed.run.runner import Progress
from testbed.run.training_display import print_training

_MAX_PATHS_SHOWN = 16
_MAX_LINKS_SHOWN = 5
LINK_COLUMNS = (
    "Link",
    "Rate, Gb/s",
    "Load",
    "Longest queue",
    "ECN marks",
    "PFC pauses",
    "Drops",
    "Flows seen",
)
_FLOW_COLUMNS = ("Flows completed", "Goodput, Gb/s", "Mean FCT", "p99 slowdown")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[Progress], None]]:
    with showing_progress(title):
        yield lambda at: report_progress(
            at.fraction,
            f"{at.flows_finished:,}/{at.flows:,} flows at {DURATION.approximate(at.now)}",
        )


def print_result(result: Result) -> None:
    scenario, summary = result.scenario, result.summary
    agent, switch = scenario["agent"], scenario["switch"]
    policy, *means = describe_agent(agent)
    how = f" with {' and '.join(means)}" if means else ""
    clock = "live" if result.mode == "live" else "in virtual time"
    print(
        f"{scenario['name']}, {clock}, seed {scenario['seed']}: {policy}{how}, "
        f"balancer {switch['balancer']}, timeout {switch['timeout']}, "
        f"recovery {switch['recovery']}"
    )
    print_training(summary)
    if "jobs" in summary:
        print()
        _print_jobs(summary["jobs"])
    print()
    for label, text in _lines(summary).items():
        print(printable(f"{label:<9} {text}"))
    # A job's QPs last through all its steps, so their completion times would only mislead.
    if summary.get("job_flows") != summary["flows"]:
        print()
        print_table(
            ["Completed flows", "Mean", "p50", "p99", "p99.9"],
            [
                ["Completion time (FCT)", *map(format_us, summary["fct_us"].values())],
                ["Slowdown (FCT / ideal)", *map(_ratio, summary["slowdown"].values())],
            ],
        )
    if SIDES.keys() <= summary.keys():
        print()
        _print_sides(summary)
    if "groups" in summary:
        print()
        _print_groups(summary["groups"])
    _print_findings(summary)


def _print_findings(summary: Mapping[str, Any]) -> None:
    findings = summary["findings"]
    if any(finding["link"] for finding in findings):
        print()
        print_table(LINK_COLUMNS, link_rows(summary)[:_MAX_LINKS_SHOWN])
    for number, finding in enumerate(findings, 1):
        lead = f"{number}. " if finding["advice"] else ""
        print(f"\n{wrapped(finding['text'], lead)}")
        if finding["advice"]:
            say(wrapped(finding["advice"], " " * len(lead)))


def link_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """For LINK_COLUMNS. The links that findings name come first, and then the busiest."""
    named = [finding["link"] for finding in summary["findings"]]
    links = sorted(summary["links"], key=lambda at: [*named, at["link"]].index(at["link"]))
    return [
        [
            link["name"],
            readable(link["rate_gbps"], 6),
            f"{link['load']:.0%}",
            SIZE.approximate(link["queue_bytes"]["max"]),
            *(f"{link[key]:,}" for key in ("ecn_marks", "pfc_pauses", "drops", "flows")),
        ]
        for link in links
    ]


def _lines(summary: Mapping[str, Any]) -> dict[str, str]:
    dropped = describe_counts(summary["drops_by_reason"])
    delay, job = summary["added_delay_us"], summary["job_time_us"]
    lines = {
        "Flows": f"{summary['flows_completed']:,} of {summary['flows']:,} completed"
        + (f" in {format_us(job)}" if job else ""),
        "Goodput": f"{readable(summary['goodput_gbps'], 4)} Gb/s in total",
        "Agent": f"{summary['gaps_injected']:,} gaps injected; packets delayed by "
        f"{format_us(delay['mean'])} on average and {format_us(delay['max'])} at most",
        "Fabric": f"{summary['flowlets']:,} flowlets, {summary['ecn_marks']:,} ECN marks, "
        f"{summary['pfc_pauses']:,} PFC pauses, {summary['drops']:,} drops"
        + (f" ({dropped})" if dropped else ""),
        "Recovery": f"{summary['naks']:,} NAKs, {summary['timeouts']:,} timeouts, "
        f"{SIZE.approximate(summary['wasted_bytes'])} sent again",
    }
    lines |= _measured(summary)
    paths = summary["paths"]
    if len(paths) <= _MAX_PATHS_SHOWN and any(path["bytes"] for path in paths):
        shares = ", ".join(f"{path['via']} {path['share']:.0%}" for path in paths)
        lines["Paths"] = f"{shares} of the data"
    if full := summary["agent_table_full"] + summary["switch_table_full"]:
        lines["Tables"] = f"{full:,} packets found an agent's or a switch's flow table full"
    return lines


def _measured(summary: Mapping[str, Any]) -> dict[str, str]:
    """A line for each of these that occurred."""
    lines = {}
    if queue := summary["queue_bytes"]:
        mean, p99, most = (SIZE.approximate(queue[key]) for key in ("mean", "p99", "max"))
        lines["Queues"] = f"switch queues held {mean} on average, {p99} at p99 and {most} at most"
    if paused := summary["pfc_paused_us"]:
        lines["Paused"] = f"PFC paused hosts and switch ports for {format_us(paused)} in total"
    if storms := summary["pfc_storms"]:
        lines["Watchdog"] = f"the switches' watchdogs detected {storms:,} PFC storms"
    if (held := summary["peak_held_bytes"]) and summary["added_delay_us"]["max"]:
        lines["Held"] = f"one agent held up to {SIZE.approximate(held)} of packets at a time"
    if reordered := summary["reordered_packets"]:
        distance = summary["reorder_distance"]
        lines["Order"] = (
            f"{reordered:,} packets arrived out of order, late by {distance['p50']:,.0f} "
            f"packets at the median and {distance['p99']:,.0f} at p99"
        )
    if summary["resequenced"]:
        lines["Receivers"] = describe_resequencing(summary)
    if (uneven := summary["uplink_imbalance"])["leaves"]:
        lines["Uplinks"] = (
            f"a leaf's busiest and idlest uplinks differed by {uneven['mean']:.2f} times their "
            f"mean load ({uneven['max']:.2f} at the worst leaf)"
        )
    return lines


def describe_resequencing(summary: Mapping[str, Any]) -> str:
    return (
        f"{summary['resequenced']:,} packets put back in order, {summary['holes_given_up']:,} "
        "taken "
        f"for lost; an agent waited up to {format_us(summary['hole_wait_max_us'])} and held up to "
        f"{SIZE.approximate(summary['resequence_held_bytes_max'])}"
    )


def _flow_cells(figures: Mapping[str, Any]) -> list[str]:
    return [
        f"{figures['flows_completed']:,}/{figures['flows']:,}",
        readable(figures["goodput_gbps"], 4),
        format_us(figures["fct_us"]["mean"]),
        _ratio(figures["slowdown"]["p99"]),
    ]


def _print_sides(summary: Mapping[str, Any]) -> None:
    sides = {title: summary[key] for key, title in SIDES.items()}
    rows = [
        [title, len(side["hosts"]), *_flow_cells(side), f"{side['naks']:,}"]
        for title, side in sides.items()
    ]
    print_table(["Senders", "Hosts", *_FLOW_COLUMNS, "NAKs"], rows)


def _print_groups(groups: list[dict[str, Any]]) -> None:
    columns = ["Group", "Weight", *_FLOW_COLUMNS, "p99 message latency"]
    rows = [
        [
            group["name"],
            group["weight"],
            *_flow_cells(group),
            format_us(group.get("message_latency_us", {}).get("p99")),
        ]
        for group in groups
    ]
    shown = None if any("message_latency_us" in group for group in groups) else -1
    print_table(columns[:shown], [row[:shown] for row in rows])


def _print_jobs(jobs: list[dict[str, Any]]) -> None:
    rows = [
        [
            *(job[key] for key in ("name", "collective", "ranks")),
            SIZE.format(job["size_bytes"]),
            f"{job['iterations_completed']:,}/{job['iterations']:,}",
            format_us(job["time_us"]),
            *(_ratio(job[key]) for key in ("algbw_gbytes_s", "busbw_gbytes_s")),
        ]
        for job in jobs
    ]
    print_table(
        [
            "Job",
            "Collective",
            "Ranks",
            "Size",
            "Iterations",
            "Iteration time",
            "algbw GB/s",
            "busbw GB/s",
        ],
        rows,
    )


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
