"""The settings that shape a run most, in words, for the first line of a run or a study."""

from collections.abc import Mapping
from typing import Any

from hostagent.config import describe_agent
from native.binding import algorithms

_MOVES = {
    "repath gap": "moves a flow by pausing it",
    "repath port": "moves a flow by its source port",
    "repath none": "moves no flow",
}
_RECOVERIES = {
    "pfc": "lossless (PFC)",
    "go-back-n": "lossy with go-back-N",
    "lightning": "lossy with Lightning",
    "selective": "lossy with selective repeat",
}


def describe_setup(scenario: Mapping[str, Any]) -> str:
    """`scenario` is resolved. The flowlet timeout is named only if something waits for it."""
    switch = scenario["switch"]
    policy, *means = describe_agent(scenario["agent"])
    how = f" ({'; '.join(_MOVES.get(at, at) for at in means)})" if means else ""
    timed = "repath gap" in means or has_flowlets(scenario)
    return (
        f"{policy}{how}, balancer {switch['balancer']}, "
        + f"flowlet timeout {switch['timeout']}, " * timed
        + f"{scenario['endpoint']['nic']} NICs, {_RECOVERIES[switch['recovery']]}"
    )


def has_flowlets(scenario: Mapping[str, Any]) -> bool:
    return algorithms.find("balancer", scenario["switch"]["balancer"]).per_flowlet
