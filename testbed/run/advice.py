"""What a user should be told about a run: why the agent could not act, and why flows were left."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hostagent.config import AgentConfig
from hostagent.standing_aside import aside_warnings
from native.base.console import describe_counts
from native.binding.node import Stats

_MASKED_WARNING_SHARE = 0.1  # of the gaps that were tried
_MAX_LINKS_NAMED = 4


def agent_warnings(
    config: AgentConfig, agents: Sequence[Stats], counters: Mapping[str, int]
) -> Iterator[str]:
    """`agents` are those that ran the policy, and `counters` are the policy's over all of them."""
    packets = sum(stats.data_packets for stats in agents)
    yield from aside_warnings(config.policy, config.algorithm.stood_aside(counters), packets)
    masked = sum(stats.gaps_masked for stats in agents)
    tried = masked + sum(stats.gaps_injected + stats.gaps_given_up for stats in agents)
    if masked and masked >= _MASKED_WARNING_SHARE * tried and config.repath == "gap":
        yield (
            f"{masked:,} of the agent's {tried:,} gaps were masked, so no switch saw them. QPs "
            "that "
            "share a UDP source port are one flow to a switch, and one QP's packets fill another's "
            "gap. Try --repath port, which moves a flow by changing its source port"
        )
    senders = [stats for stats in agents if stats.data_packets]
    untrained = sum(not stats.threshold for stats in senders)
    if untrained and config.learns_threshold:
        yield (
            f"{config.policy} never learned its threshold on {untrained:,} of {len(senders):,} "
            f"sending hosts, so it did nothing there: each of those hosts saw fewer than "
            f"{config.parameter('training'):,} gaps. Lower agent.training, send for longer, "
            "or set agent.threshold"
        )


def describe_unfinished(summary: Mapping[str, Any]) -> str:
    """Explains why flows did not complete, using only what the run counted."""
    missing, left = summary["flows"] - summary["flows_completed"], summary["unfinished"]
    ending = "the time limit" if summary["ended"] == "time_limit" else "a stall"
    fates = {
        "ran out of retries": summary["flows_failed"],
        "had yet to start": left["not_started"],
        "waited for another flow that did not complete": left["waiting"],
        f"had not finished when {ending} ended the run": left["sending"],
    }
    sentences = [
        f"{missing:,} of {summary['flows']:,} flows did not complete: "
        + ", ".join(f"{count:,} {fate}" for fate, count in fates.items() if count),
        *_causes(summary),
        "Completion times cover only the flows that completed",
    ]
    return ". ".join(sentences)


def _causes(summary: Mapping[str, Any]) -> Iterator[str]:
    left, drops, timeouts = summary["unfinished"], summary["drops"], summary["timeouts"]
    if down := left["links_down"]:
        more = f" and {len(down) - _MAX_LINKS_NAMED:,} more" if len(down) > _MAX_LINKS_NAMED else ""
        yield f"Links still down: {', '.join(map(':'.join, down[:_MAX_LINKS_NAMED]))}{more}"
    if stuck := left["stuck_ports"]:
        paused = (
            f", after {summary['pfc_pauses']:,} PFC pauses, as in a deadlock. "
            "A PFC watchdog breaks a deadlock: set switch.watchdog_detection"
        )
        yield f"{stuck:,} switch ports held packets and sent none" + (
            paused if summary["pfc_pauses"] else ""
        )
    if drops:
        reasons = describe_counts(summary["drops_by_reason"])
        yield f"There were {drops:,} drops ({reasons}) and {timeouts:,} timeouts"
    elif timeouts and not stuck:
        yield (
            f"The fabric dropped nothing, yet there were {timeouts:,} timeouts; "
            "endpoint.retransmit_timeout may be too short for this fabric's round-trip time"
        )
