"""What cannot run live, and what is too fast for the wall clock."""

from collections.abc import Iterator

from native.base.errors import BadInput
from native.base.units import DURATION, RATE
from testbed.scenario.scenario import Scenario

# Each node is a daemon, and each cable's ports lock some megabytes apiece.
MAX_NODES = 64
MAX_CABLES = 128
# A node's name is part of its control socket's path, of which Linux takes 107 bytes.
MAX_NAME_BYTES = 36

# A busy machine wakes a process a millisecond or two late, and a core forwards about a gigabit.
SHORTEST_TIMEOUT = 5_000_000
HIGHEST_RATE = 10**9


def check_runs_live(scenario: Scenario) -> None:
    if scenario.agent.placement == "nic":
        raise BadInput(
            f"{scenario.name}: agent.placement: a live agent is outside the NIC and cannot stop a "
            'QP; use "wire", or run it in virtual time, with `flowgap run`'
        )
    _check_size(scenario)
    network = scenario.network
    longest = max([*(host.name for host in network.hosts), *network.switches], key=_bytes)
    if _bytes(longest) > MAX_NAME_BYTES:
        raise BadInput(
            f"{scenario.name}: topology: a name in a lab has at most {MAX_NAME_BYTES} bytes; "
            f"shorten {longest}"
        )


def _bytes(name: str) -> int:
    return len(name.encode())


def _check_size(scenario: Scenario) -> None:
    topology = scenario.network
    if topology.bonded:
        raise BadInput(
            f"{scenario.name}: topology: {topology.bonded[0].name} has two links, and a live host "
            "can have only one; run it in virtual time, with `flowgap run`"
        )
    nodes, cables = len(topology.hosts) + len(topology.switches), len(topology.cables)
    if nodes > MAX_NODES or cables > MAX_CABLES:
        raise BadInput(
            f"{scenario.name}: topology: {nodes:,} hosts and switches with {cables:,} links are "
            f"too many to run live; use at most {MAX_NODES} and {MAX_CABLES}, or virtual time"
        )


def doubts(scenario: Scenario, events: bool = False) -> Iterator[str]:
    """Warnings about what a lab cannot do as the scenario asks.

    `events` says whether the lab is to play the scenario's events.
    """
    if doubt := timeout_doubt(min(scenario.agent.timeout, scenario.switch.timeout)):
        yield doubt
    if (rate := max(cable.link.rate for cable in scenario.network.cables)) > HIGHEST_RATE:
        fixed = "rate" in scenario.topology.unused_keys
        remedy = "lower rates in the topology file" if fixed else "--set topology.rate=100Mbps"
        yield f"{rate_doubt(rate)}; try {remedy}, or `flowgap run --live`, which slows time"
    if scenario.events and not events:
        yield "this lab ignores the scenario's timed events; `flowgap up --events` plays them"
    if events and not scenario.events:
        yield "the scenario has no events to play"
    if events and any(event.group for event in scenario.events):
        yield "a lab has no workload, so it leaves out the events that change a group's weight"


def rate_doubt(rate: int) -> str:
    return f"a lab runs in real time, and the CPU cannot fill links of {RATE.format(rate)}"


def timeout_doubt(timeout: int) -> str | None:
    if timeout >= SHORTEST_TIMEOUT:
        return None
    return (
        f"a flowlet timeout of {DURATION.format(timeout)} is too short for a lab, which runs in "
        "real time: Linux's scheduling delays would look like flowlet gaps. Use --timeout "
        f"{DURATION.format(SHORTEST_TIMEOUT)} or more"
    )
