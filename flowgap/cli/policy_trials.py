"""Tries the agent's policies on a capture, for `analyze --try-policy` and `tune CAPTURE`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from flowgap.cli.capture_options import print_paragraphs
from native.base.console import print_table, warn
from native.base.units import format_us
from testbed.scenario.shorthands import Overrides

if TYPE_CHECKING:
    from hostagent.config import AgentConfig
    from native.binding.capture import Capture
    from testbed.capture.tradeoff import Tradeoff

_COLUMNS = (
    *("Policy", "Flowlet timeout", "Flowlets without agent", "Flowlets with agent"),
    *("Mean added delay", "Max added delay", "Gaps given up"),
)


def agent_configs(policies: Sequence[str], settings: Overrides) -> list["AgentConfig"]:
    from hostagent.config import read_agent_config

    return [read_agent_config(settings | {"agent.policy": policy}) for policy in policies]


def try_policies(
    capture: "Capture", configs: Sequence["AgentConfig"], timeouts: Sequence[int]
) -> "Tradeoff":
    from testbed.capture.tradeoff import weigh

    trials = weigh(capture, configs, timeouts)
    for warning in trials.warnings:
        warn(warning)
    return trials


def print_trials(trials: "Tradeoff") -> None:
    rows = [
        [
            row["policy"],
            format_us(row["timeout_us"]),
            f"{row['flowlets_before']:,}",
            f"{row['flowlets']:,}",
            *map(format_us, row["added_delay_us"].values()),
            f"{row['gaps_given_up']:,}",
        ]
        for row in trials.rows
    ]
    print_table(_COLUMNS, rows, "What an agent at each sender would do to this traffic:\n")
    print_paragraphs(trials.findings)
