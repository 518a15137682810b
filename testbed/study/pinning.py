"""The ways to pin that are worth trying on a scenario."""

import math

from testbed.run.pinning import path_counts
from testbed.scenario.scenario import Scenario
from testbed.topology.network import Topology
from testbed.workload.job_config import MAX_QPS


def even_qps(scenario: Scenario) -> list[int]:
    """The QPs a connection that put as many on each path. It is empty if no pair has a choice.

    Pairs of hosts may have different numbers of paths, as on three tiers or beside an avoided link.
    The first number suits those that have fewest, and the last suits them all.
    """
    counts = path_counts(scenario)
    if not counts:
        return []
    common = math.lcm(*counts)
    most = common if common <= MAX_QPS else max(counts)
    return sorted({min(qps, MAX_QPS) for qps in (min(counts), most)})


def weak_uplinks(network: Topology) -> tuple[str, ...]:
    """The links that are slower or lose more than another uplink of their switch.

    Each is named as `agent.avoid` takes it: by its port, which tells parallel cables apart, or else
    by its two switches.
    """
    weak: dict[str, None] = {}
    tier, below = list(network.leaves), set(network.leaves)
    while tier:
        above: dict[str, None] = {}
        for switch in tier:
            ports = network.switches[switch]
            uplinks = {
                number: port
                for number, port in enumerate(ports)
                if port.peer in network.switches and port.peer not in below
            }
            links = [port.link for port in uplinks.values()]
            rate = max((link.rate for link in links), default=0)
            loss = min((link.loss for link in links), default=0)
            for number, port in uplinks.items():
                above[port.peer] = None
                if port.link.rate < rate or port.link.loss > loss:
                    weak[f"{switch}:{network.port_name(switch, number) or port.peer}"] = None
        tier = list(above)
        below.update(above)
    return tuple(weak)
