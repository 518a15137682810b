"""A daemon's status, for people to read."""

from collections.abc import Iterable, Mapping
from typing import Any

from native.base.console import describe_counts, print_table, printable
from native.base.units import DURATION, SIZE

_MAX_FLOW_ROWS = 20

GAP_COLUMNS = ["Median gap", "p99 gap", "Flowlets", "Gaps injected"]
ACTION_COLUMNS = ["Source port", "Port changes", "Agent's action"]
# What the built-in policies' words mean. "standing aside" comes with a reason of its own.
_ACTIVITIES = {
    "watching": "passing the QP's packets on as they come",
    "containing": "limiting the QP's packets in flight, as its path is congested",
    "moving": "holding the QP until its packets are acknowledged, to move it to another path",
    "resting": "leaving the congestion to the NIC for a while, as it found no better path",
    "striping": "spreading the QP over several paths; the receiver's agent restores the order",
    "pausing": "holding the QP's packets, to open a flowlet gap",
    "standing aside": "not applying its policy to the QP, for the reason that is shown",
}


def print_status(status: Mapping[str, Any]) -> None:
    name, counters = status["daemon"], status["counters"]
    settings = status["config"][name]
    kind = "policy" if "policy" in settings else "balancer"
    print(
        f"{name} on {status['port']}, up for {DURATION.approximate(status['now'])}: "
        f"{kind} {settings[kind]}, flowlet timeout {settings['timeout']}"
        + (f", repath {settings['repath']}" if "repath" in settings else "")
    )
    print("Packets:", describe_counts({key: counters[key] for key in ("received", "sent", "held")}))
    print("Drops:", _nonzero(counters["drops"]))
    print("Counters since the start:", _nonzero(status["stats"], status["units"], "all zero"))
    if own := status["algorithm"]["counters"]:
        units = status["algorithm"]["units"]
        print(f"Counters since {settings[kind]} was chosen:", _nonzero(own, units, "all zero"))
    print_policy_notes(status.get("warnings", ()))
    print()
    print_table(
        ["Interface", "Packets sent", "Bytes sent", "Frames lost"],
        (
            [
                port["interface"],
                f"{port['packets']:,}",
                SIZE.approximate(port["bytes"]),
                _nonzero({"link": port["lost"], **port["losses"]}),
            ]
            for port in status["ports"]
        ),
    )
    if bypassed := sum(port["bypassed"] for port in status["ports"]):
        print(f"{bypassed:,} frames bypassed the {name} while it was stopped or short of CPU time.")
    if flows := status.get("flows"):
        print()
        _print_flows(flows, status["flow_count"])


def _print_flows(flows: list[Mapping[str, Any]], count: int) -> None:
    shown = sorted(flows, key=lambda flow: -flow["bytes"])[:_MAX_FLOW_ROWS]
    print_table(
        ["Source", "Destination", "Dest. QP", "Packets", *GAP_COLUMNS],
        (
            [flow["src"], flow["dst"], flow["qp"], f"{flow['packets']:,}"]
            + [DURATION.approximate(flow[key]) for key in ("gap_p50", "gap_p99")]
            + [f"{flow[key]:,}" for key in ("flowlets", "gaps_injected")]
            for flow in shown
        ),
        labels=2,
    )
    print()
    print_table(
        ["Source", "Destination", "Dest. QP", *ACTION_COLUMNS],
        ([flow["src"], flow["dst"], flow["qp"], *action_cells(flow)] for flow in shown),
        labels=6,
    )
    if count > len(shown):
        print(f"and {count - len(shown):,} more QPs")
    print_activities(shown)


def print_activities(flows: Iterable[Mapping[str, Any]]) -> None:
    """Explains each word that a table of these flows has under "Agent's action"."""
    shown = {flow["activity"] for flow in flows}
    for word, meaning in _ACTIVITIES.items():
        if word in shown:
            print(f'"{word}" means that the agent is {meaning}.')


def print_policy_notes(warnings: Iterable[str]) -> None:
    """They come from the policy's own counters, which start again when the policy changes."""
    for warning in warnings:
        print(f"Since the policy was chosen, {printable(warning)}.")


def action_cells(flow: Mapping[str, Any]) -> list[str]:
    """A flow's cells for ACTION_COLUMNS."""
    action = ": ".join(filter(None, [flow["activity"], flow["reason"]]))
    return [str(flow["source_port"] or ""), f"{flow['port_changes']:,}", action]


def _nonzero(
    counts: Mapping[str, int], units: Mapping[str, str] | None = None, otherwise: str = "none"
) -> str:
    def text(key: str, value: int) -> str:
        dimension = {"time": DURATION, "size": SIZE}.get(units[key] if units else "")
        return f"{key} {dimension.approximate(value) if dimension else f'{value:,}'}"

    return ", ".join(text(key, value) for key, value in counts.items() if value) or otherwise
