"""A run as people see it: its progress, and then its figures."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hostagent.config import PIN
from native.base.console import describe_counts, print_table, printable, say, wrapped
from native.base.progress import report_progress, showing_progress
from native.base.units import DURATION, SIZE, counted, format_us, readable
from testbed.run.results import SIDES, Result
from testbed.run.runner import Progress
from testbed.run.setup_text import describe_setup, has_flowlets
from testbed.run.training_display import print_training

_MAX_PATHS_SHOWN = 16
_MAX_LINKS_SHOWN = 5
LINK_COLUMNS = (
    "Link",
    "Rate, Gb/s",
    "Mean load",
    "Longest queue",
    "ECN marks",
    "PFC pauses",
    "Drops",
    "Flows sampled",
)
_FLOW_COLUMNS = ("Flows completed", "Goodput, Gb/s", "Mean FCT", "p99 slowdown")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[Progress], None]]:
    with showing_progress(title):
        yield lambda at: report_progress(
            at.fraction,
            f"{at.flows_finished:,} of {at.flows:,} flows finished, "
            f"scenario time {DURATION.approximate(at.now)}",
        )


def print_result(result: Result) -> None:
    scenario, summary = result.scenario, result.summary
    clock = "live" if result.mode == "live" else "simulated"
    print(
        wrapped(f"{scenario['name']}, {clock}, seed {scenario['seed']}: {describe_setup(scenario)}")
    )
    print_training(summary)
    if "jobs" in summary:
        print()
        _print_jobs(summary["jobs"])
    print()
    for label, text in _lines(summary, scenario).items():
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


def _lines(summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> dict[str, str]:
    dropped = describe_counts(summary["drops_by_reason"])
    delay, job, gaps = summary["added_delay_us"], summary["job_time_us"], summary["gaps_injected"]
    lines = {
        "Flows": f"{summary['flows_completed']:,} of {summary['flows']:,} completed"
        + (f" in {format_us(job)}" if job else ""),
        "Goodput": f"{readable(summary['goodput_gbps'], 4)} Gb/s in total",
        "Agent": f"{counted(gaps, 'gap')} injected (pauses in a flow); "
        * bool(gaps)
        + f"packets held for {format_us(delay['mean'])} on average and "
        f"{format_us(delay['max'])} at most",
        "Fabric": f"{counted(summary['flowlets'], 'flowlet')}, "
        * has_flowlets(scenario)
        + f"{counted(summary['ecn_marks'], 'ECN mark')}, "
        f"{counted(summary['pfc_pauses'], 'PFC pause')}, {counted(summary['drops'], 'drop')}"
        + (f" ({dropped})" if dropped else ""),
        "Recovery": f"{counted(summary['naks'], 'NAK')}, "
        f"{counted(summary['timeouts'], 'ACK timeout')}, "
        f"{SIZE.approximate(summary['wasted_bytes'])} sent again",
    }
    if scenario["agent"]["policy"] in ("off", PIN) and not delay["max"]:
        del lines["Agent"]
    if queue := summary["queue_bytes"]:
        lines["Queues"] = _describe_queues(queue, scenario["workload"])
    lines |= _measured(summary)
    paths = summary["paths"]
    if len(paths) <= _MAX_PATHS_SHOWN and any(path["bytes"] for path in paths):
        shares = ", ".join(f"{path['via']} {path['share']:.0%}" for path in paths)
        lines["Paths"] = f"{shares} of the data"
    if full := summary["agent_table_full"] + summary["switch_table_full"]:
        lines["Tables"] = f"{full:,} packets found an agent's or a switch's flow table full"
    return lines


def _describe_queues(queue: Mapping[str, float], workload: Mapping[str, Any]) -> str:
    """Traffic that lasts a set time has its queues measured only until then."""
    mean, p99, most = (SIZE.approximate(queue[key]) for key in ("mean", "p99", "max"))
    backlogged = any(flow["backlogged"] for flow in workload["flows"])
    timed = not workload["file"] and (backlogged or workload["kind"] == "poisson")
    return (
        f"in the first {workload['duration']}, "
        * timed
        + f"{mean} on average, {f'up to {p99}' if queue['p99'] else 'empty'} for 99% of the time, "
        f"and {most} at most"
    )


def _measured(summary: Mapping[str, Any]) -> dict[str, str]:
    """A line for each of these that occurred."""
    lines = {}
    if paused := summary["pfc_paused_us"]:
        lines["Paused"] = f"PFC paused hosts and switch ports for {format_us(paused)} in total"
    if storms := summary["pfc_storms"]:
        lines["Watchdog"] = f"the switches' watchdogs detected {storms:,} PFC storms"
    if (held := summary["peak_held_bytes"]) and summary["added_delay_us"]["max"]:
        lines["Held"] = f"one agent held up to {SIZE.approximate(held)} of packets at a time"
    if reordered := summary["reordered_packets"]:
        distance = summary["reorder_distance"]
        lines["Order"] = (
            f"{counted(reordered, 'packet')} arrived out of order, late by "
            f"{counted(round(distance['p50']), 'packet')} at the median and "
            f"{distance['p99']:,.0f} at p99"
        )
    if summary["resequenced"]:
        lines["Receivers"] = describe_resequencing(summary)
    if (uneven := summary["uplink_imbalance"])["leaves"]:
        lines["Uplinks"] = (
            f"imbalance {uneven['mean']:.2f} ({uneven['max']:.2f} at the worst leaf), as "
            "(busiest - idlest) / mean load; 0 is even"
        )
    return lines


def describe_resequencing(summary: Mapping[str, Any]) -> str:
    return (
        f"{summary['resequenced']:,} packets put back in order, "
        + f"{summary['holes_given_up']:,} given up as lost, " * bool(summary["holes_given_up"])
        + f"waiting up to {format_us(summary['hole_wait_max_us'])} and holding up to "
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
