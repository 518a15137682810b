"""What is allowed in a scenario but seldom meant, and can be seen before it runs."""

from collections import Counter
from collections.abc import Sequence

from hostagent.config import PIN
from native.base.console import warn
from native.base.priorities import priority_tables
from native.base.units import readable
from testbed.scenario.scenario import Scenario


def cautions(scenarios: Sequence[Scenario]) -> list[str]:
    """At most one of each kind, however many scenarios there are."""
    found = [_overload(max(scenarios, key=uplink_load))]
    for caution in _unheard_pauses, _nothing_to_pin:
        found.append(next(filter(None, map(caution, scenarios)), None))
    return [text for text in found if text]


def warn_of(scenarios: Sequence[Scenario]) -> None:
    for text in cautions(scenarios):
        warn(text)


def uplink_load(scenario: Scenario) -> float:
    """The payload that `load` offers to the busiest leaf's uplinks, as a share of their rate."""
    workload, network = scenario.workload, scenario.network
    if "load" in workload.unused_keys or len(network.leaves) == 1:
        return 0.0
    hosts = Counter(leaf for host in network.hosts for leaf in host.leaves)
    shares = []
    for leaf, own in hosts.items():
        rates: Counter[bool] = Counter()
        for port in network.switches[leaf]:
            rates[port.peer in network.switches] += port.link.rate
        leaving = (len(network.hosts) - own) / (len(network.hosts) - 1)
        shares.append(workload.load * leaving * rates[False] / rates[True])
    return max(shares)


def _overload(scenario: Scenario) -> str | None:
    if (share := uplink_load(scenario)) <= 1:
        return None
    load = scenario.workload.load
    return (
        f"workload.load {readable(load, 6)} offers a leaf's uplinks {share:.0%} of what they can "
        "carry, so "
        "queues keep growing, and completion times depend on workload.duration. The load is a "
        f"fraction of the hosts' link rate, and {load / share:.2f} fills the uplinks of "
        f"{scenario.name}"
    )


def _nothing_to_pin(scenario: Scenario) -> str | None:
    switch = scenario.switch
    if scenario.agent.policy != PIN or scenario.ports_choose_paths:
        return None
    if switch.hashes_qp:
        return "policy pin does nothing here: the switches hash each QP's number with its port"
    return (
        f"policy pin does nothing here: under the balancer {switch.balancer}, a source port does "
        "not decide a QP's path. Add --balancer ecmp"
    )


def _unheard_pauses(scenario: Scenario) -> str | None:
    switch, obeyed = scenario.switch, scenario.endpoint.pfc_priority
    dscp = 8 * obeyed + 2
    paused = priority_tables(switch.trust, switch.priority_map, switch.pfc_priority)["of_dscp"][
        dscp
    ]
    if switch.recovery != "pfc" or paused == obeyed:
        return None
    return (
        f"the switches put the endpoints' data (DSCP {dscp}, no VLAN tag) in priority {paused}, "
        f"but the endpoints obey pauses of priority {obeyed}, so PFC cannot stop them and packets "
        "may be dropped. Make switch.trust and switch.priority_map agree with endpoint.pfc_priority"
    )
