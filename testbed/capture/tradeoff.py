"""What each flowlet timeout would gain in flowlets, and cost in delay, on a capture."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hostagent.config import AgentConfig
from native.base.errors import BadInput
from native.base.units import format_us
from native.binding.capture import Capture
from testbed.capture.analysis import doubts
from testbed.capture.shaper import drive
from testbed.capture.shaping import Trial, learn_thresholds
from testbed.capture.survey import Survey

SWITCH_TIMEOUTS = tuple(8_000 * 2**step for step in range(7))  # to 512us
_SOFTWARE_TIMEOUTS = tuple(2_000_000 * 4**step for step in range(4))  # to 128ms
# Trials share a pass over the capture, but each has its own state for every flow. To bound the
# memory, no more go at once than have this many flows between them.
_FLOWS_AT_ONCE = 2**13


@dataclass(frozen=True)
class Tradeoff:
    rows: list[dict[str, Any]]  # a policy, a timeout, and the summary that `shape` gives
    findings: list[str]
    warnings: list[str]

    def document(self) -> dict[str, Any]:
        return {"timeouts": self.rows, "findings": self.findings, "warnings": self.warnings}


def weigh(capture: Capture, configs: Sequence[AgentConfig], timeouts: Sequence[int]) -> Tradeoff:
    """Shapes the capture with each policy at each timeout.

    Without `timeouts` it tries those that switches offer, and then longer ones for as long as the
    capture has such gaps.
    """
    rows: dict[str, list[dict[str, Any]]] = {config.policy: [] for config in configs}
    warnings, waiting = [], sorted(timeouts or SWITCH_TIMEOUTS)
    # A host's gaps depend on the timeout only through the stand-ins that it allows.
    learned: dict[tuple[str, int], dict[str, int]] = {}
    at_once = 1  # until the first survey has counted the flows
    while waiting:
        surveys, waiting = Survey.at_each(capture, waiting[:at_once]), waiting[at_once:]
        if not surveys[0].flows:
            raise BadInput(f"{capture.name}: has no RoCEv2 data packets; capture UDP port 4791")
        trials = []
        for survey in surveys:
            warnings += doubts(survey)
            for config in configs:
                timed = config.model_copy(update={"timeout": survey.timeout})
                if (key := (config.policy, survey.missing_runs)) not in learned:
                    learned[key] = learn_thresholds(capture, survey, timed)
                trials.append(Trial(survey, timed, learned[key], list_cuts=False))
        drive(capture, [trial.shaper for trial in trials])
        for trial in trials:
            config, shaped = trial.config, trial.shaped()
            row = {"policy": config.policy, "timeout_us": config.timeout / 1000}
            rows[config.policy].append(row | shaped.summary())
            warnings += shaped.warnings
        longest = surveys[-1]
        flows = len(longest.flows) + len(longest.tcp_flows)
        at_once = max(1, _FLOWS_AT_ONCE // (flows * len(configs)))
        has_gaps = any(flow.long_gaps > flow.stall_flowlets for flow in longest.flows)
        if has_gaps and not waiting and not timeouts:
            waiting = [longer for longer in _SOFTWARE_TIMEOUTS if longer > longest.timeout][:1]
    findings = [_finding(config, rows[config.policy]) for config in configs]
    findings.append(
        "A capture cannot show whether packets would be reordered, or whether transfers would "
        "finish sooner. To learn that, describe your network as a scenario and run `flowgap tune` "
        "on it. Choose a flowlet timeout that is longer than the difference in delay between your "
        "paths."
    )
    return Tradeoff(list(chain(*rows.values())), findings, list(dict.fromkeys(warnings)))


def _finding(config: AgentConfig, rows: list[dict[str, Any]]) -> str:
    """More flowlets need not make transfers faster, so this recommends no timeout."""
    policy = config.policy
    if config.algorithm.closed_loop:
        return (
            f"Policy {policy} waits for ACKs, and recorded ACKs do not react to it. So a capture "
            "cannot show what this policy would gain or lose."
        )
    if not any(row["gaps_injected"] for row in rows):
        return f"Policy {policy} injects no gap at any of these flowlet timeouts."
    row = max(rows, key=lambda row: row["flowlets"] / row["flowlets_before"])
    return (
        f"Policy {policy} multiplies the flowlets most at a flowlet timeout of "
        f"{format_us(row['timeout_us'])}, from {row['flowlets_before']:,} to {row['flowlets']:,}. "
        f"It then delays a packet by {format_us(row['added_delay_us']['mean'])} on average. More "
        "flowlets alone are no reason to deploy it. The policy does not wait for ACKs, so a flow "
        "that changes path can overtake its own packets. In simulation, such policies have caused "
        "NAKs and made flows slower (see docs/results/papers.md)."
    )
