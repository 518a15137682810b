"""Whether sorting a job's hosts by their leaves is worth trying."""

from collections.abc import Sequence
from itertools import groupby

from testbed.scenario.scenario import Scenario
from testbed.topology.network import Host


def hosts_by_leaf(scenario: Scenario) -> list[str]:
    """Each job's servers in sorted order, with commas between them, as launchers take them.

    The list is empty if sorting would bring no two servers of a leaf together.
    """
    network, lists, gains = scenario.described_network, [], False
    for job in scenario.workload.all_jobs:
        given, ordered = (
            _one_of_each_server([network.hosts[rank] for rank in at.ranks(network)])
            for at in (job, job.model_copy(update={"host_order": "leaf"}))
        )
        gains |= _leaves_passed(ordered) < _leaves_passed(given)
        lists.append(",".join(host.server for host in ordered))
    return lists if gains else []


def _one_of_each_server(hosts: Sequence[Host]) -> list[Host]:
    return [next(own) for _, own in groupby(hosts, lambda host: host.server)]


def _leaves_passed(hosts: Sequence[Host]) -> int:
    """How often a ring goes from one leaf to another."""
    return sum(host.leaf != hosts[index - 1].leaf for index, host in enumerate(hosts))
