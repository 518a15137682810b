"""How long each flow would take alone, which is what its slowdown is measured against.

The definition is that of HPCC and conweave-ns3, so that figures compare: the base round trip plus
the flow's bytes on the wire at the path's lowest rate. In the base round trip each link adds twice
its delay and the time to send one MTU of payload.
"""

from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from native.binding.node import Link
from softswitch.routes import by_distance
from testbed.nic.connections import OPERATIONS, READ, SEND, WRITE, count_of, wire_bytes
from testbed.nic.tasks import Rows
from testbed.topology.network import Topology
from testbed.workload.flows import Flows

Floats = NDArray[np.float64]


class IdlePaths:
    def __init__(self, network: Topology, mtu: int) -> None:
        leaves = {name: index for index, name in enumerate(network.leaves)}
        width = 2 if network.bonded else 1
        ports = [(host.ports * width)[:width] for host in network.hosts]
        self._leaf = np.array([[leaves[port.peer] for port in own] for own in ports])
        # The last axis of both holds a round trip and a rate.
        self._between = _best_paths(network, mtu)
        self._own = np.array(
            [[(_round_trip(at.link, mtu), at.link.rate) for at in own] for own in ports]
        )

    @cached_property
    def longest_rtt(self) -> float:
        times = self._between[..., 0]  # infinite between two planes
        return float(times[np.isfinite(times)].max() + 2 * self._own[..., 0].max())

    @cached_property
    def bandwidth_delay(self) -> int:
        """The bytes that the fastest host's link sends in the longest base round trip."""
        return int(self.longest_rtt * self._own[..., 1].max() / 8e9)

    def times(self, flows: Flows, wire_bytes: Floats) -> Floats:
        """Each flow's time on an idle fabric, over the best pair of its two hosts' links."""
        src, dst = flows["src"], flows["dst"]
        times = np.full(len(flows), np.inf)
        for out, back in product(range(self._leaf.shape[1]), repeat=2):
            middle = self._between[self._leaf[src, out], self._leaf[dst, back]]
            parts = np.stack([self._own[src, out], middle, self._own[dst, back]])
            sending = wire_bytes * 8e9 / np.maximum(parts[..., 1].min(axis=0), 1)
            times = np.minimum(times, parts[..., 0].sum(axis=0) + sending)
        return times


def bytes_in_series(flows: Flows, messages: Rows, mtu: int) -> Floats:
    """The bytes on the wire that must go one after another.

    READs' data comes back while later WRITEs and SENDs go out. So it is the most, over every point
    in the flow, of what goes out before that point and what comes back after it. That changes
    alike in every round of the operations, so the most lies in the first round or the last.
    """
    most = np.zeros(len(flows))
    back = _bytes_of(READ, flows, messages, mtu)
    for step in range(flows["turns"].max(initial=1)):
        for point in np.minimum(step, messages), np.maximum(messages - step, 0):
            out = _bytes_of(WRITE, flows, point, mtu) + _bytes_of(SEND, flows, point, mtu)
            most = np.maximum(most, out + back - _bytes_of(READ, flows, point, mtu))
    return most


def last_message_bytes(flows: Flows, messages: Rows, mtu: int) -> Floats:
    last = flows["operation"] >> 2 * (np.maximum(messages - 1, 0) % flows["turns"]) & 3
    sizes = [wire_bytes(flows["size"], mtu, operation=at) for at in OPERATIONS.values()]
    return np.asarray(np.choose(last, sizes), float)


def _bytes_of(operation: int, flows: Flows, messages: Rows, mtu: int) -> Floats:
    count = count_of(operation, flows["operation"], flows["turns"], messages).astype(float)
    return count * wire_bytes(flows["size"], mtu, operation=operation) if count.any() else count


def _round_trip(link: Link, mtu: int) -> float:
    return 2 * link.delay + mtu * 8e9 / link.rate


def _best_paths(network: Topology, mtu: int) -> Floats:
    """Between leaves, over the paths of fewest hops: the least round trip and the highest rate."""
    numbers = {name: number for number, name in enumerate(network.switches)}
    leaves = [numbers[leaf] for leaf in network.leaves]
    # A row for each switch and a column for each leaf, from all of which the search goes at once.
    time = np.full((len(numbers), len(leaves)), np.inf)
    rate = np.zeros_like(time)
    time[leaves, range(len(leaves))], rate[leaves, range(len(leaves))] = 0, np.inf
    trunks = [[at for at in own if at.peer in numbers] for own in network.switches.values()]
    peers = [np.array([numbers[port.peer] for port in own], int) for own in trunks]
    links = [np.array([(_round_trip(at.link, mtu), at.link.rate) for at in own]) for own in trunks]
    for newest in by_distance(peers, time == 0):
        known_time, known_rate = time.copy(), rate.copy()
        for here in np.flatnonzero(newest.any(axis=1)).tolist():
            through = known_time[peers[here]] + links[here][:, :1]
            narrowest = np.minimum(known_rate[peers[here]], links[here][:, 1:])
            np.copyto(time[here], through.min(axis=0), where=newest[here])
            np.copyto(rate[here], narrowest.max(axis=0), where=newest[here])
    return np.stack([time[leaves].T, rate[leaves].T], axis=-1)
