"""Why a link had a queue: whose traffic met there, and whether it had anywhere else to go."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from testbed.run.findings.victims import Transfers, among
from testbed.run.links import Links
from testbed.run.results import Rows

_PEAK_SAMPLES = 32  # so many in a row, where they are densest, show a queue at its worst
_OVERLOAD = 1.15  # demand over capacity, with room for the samples' noise
_FULL = 0.85  # likewise for sprayed packets, which cannot collide but do need some room to spare
_SPRAYED_SHARE = 1 / 3  # of a flow's samples, that are on another link than the one before
_PAUSED_SHARE = 0.2  # of the time with a queue; a link that was paused so long only passed it on
_STANDING_QUEUE = 16 * 2**10  # more than a few packets that happened to arrive together


class Grouped:
    """Samples, looked up by one of their columns."""

    def __init__(self, samples: Rows, column: str) -> None:
        self._samples, self._order = samples, np.argsort(samples[column], kind="stable")
        self._keys = samples[column][self._order].astype(int)

    def __getitem__(self, key: int) -> Rows:
        first, after = self._keys.searchsorted([key, key + 1])
        return self._samples.take(self._order[first:after])

    def of_all(self, keys: Rows) -> Rows:
        first, after = self._keys.searchsorted([keys, keys + 1])
        counts = after - first
        places = np.arange(counts.sum()) + np.repeat(after - np.cumsum(counts), counts)
        return np.asarray(self._samples.take(self._order[places]))


@dataclass(frozen=True)
class Bottleneck:
    """A link that was given more than it could send, at its worst moment."""

    cause: str  # slow_link, incast, uplink_capacity or collision
    link: int  # where the cause lies
    place: Hashable  # the same for all links that are one matter
    flows: list[int]  # that met in the queue
    demand: float = 0  # on the link and those parallel to it, in bits per second
    capacity: float = 0
    time: int = 0  # of that moment, for a link between switches


class Congestion:
    def __init__(self, links: Links, transfers: Transfers) -> None:
        self._links, self._transfers = links, transfers
        self._bottlenecks: dict[int, Bottleneck] = {}
        self._crossed: dict[Hashable, tuple[Rows, Rows]] = {}  # flows, and their bytes
        self._passed_on: dict[int, bool] = {}

    @cached_property
    def waited_at(self) -> Grouped:
        return Grouped(self._links.waited, "link")

    @cached_property
    def carried_for(self) -> Grouped:
        return Grouped(self._links.carried, "flow")

    def flows_on(self, link: int) -> list[int]:
        """The flows that were seen on a link, those that queued most first."""
        if self._links.tier[link]:
            seen = self.waited_at[link], self._carried_by[link]
        else:
            seen = (
                self._waited_after[link],
                self._links.carried[self._links.carried["came_by"] == link],
            )
        counts = [Counter(self._data_flows(samples)) for samples in seen]
        return list(dict.fromkeys(flow for at in counts for flow, _ in at.most_common()))

    def was_paused(self, link: int) -> bool:
        """Whether the link's queue was made by pauses from further on."""
        links = self._links
        if links.pauses[link] and link not in self._passed_on:
            times = links.queue_times(link).items()
            queued = sum(time for length, time in times if length >= _STANDING_QUEUE)
            self._passed_on[link] = links.paused_ns[link] > _PAUSED_SHARE * queued
        return self._passed_on.get(link, False)

    def pause_chain(self, link: int, start: int, end: int) -> list[int]:
        """The links from a paused one to that whose queue began the pauses between two times.

        A switch pauses a neighbour whose packets fill its buffer, so each step is to the port for
        which most of those waited. In a deadlock the last link is in the chain twice.
        """
        chain = [link]
        while self.was_paused(chain[-1]) and chain.count(chain[-1]) == 1:
            samples = self._waited_after[chain[-1]]
            samples = samples[(start <= samples["time"]) & (samples["time"] <= end)]
            if not len(samples):
                return []
            chain.append(int(np.bincount(samples["link"], samples["weight"]).argmax()))
        return chain

    def bottleneck(self, link: int) -> Bottleneck:
        if link not in self._bottlenecks:
            self._bottlenecks[link] = self._examine(link)
        return self._bottlenecks[link]

    def _examine(self, link: int) -> Bottleneck:
        links = self._links
        time, flows = self._peak(link)
        if links.slow[link]:
            return Bottleneck("slow_link", link, link // 2, flows)
        if not links.next_tier[link]:
            if not 0 < len(flows) < _PEAK_SAMPLES // 4:  # so the samples may have missed some
                host = links.network.host(links.ends(link)[1]).index
                flows = (
                    self._under_way(self._transfers.of_host(host, sent=False), time).tolist()
                    or flows
                )
            return Bottleneck("incast", link, link, flows)
        # Flows may crowd onto one link because there are too few links further along their way.
        taken = self.carried_for[flows[0]]["link"]
        others = {self._crossing_of(at): at for at in set(taken.tolist()) if links.next_tier[at]}
        loads = [
            Bottleneck(
                "uplink_capacity", at, place, flows, self._demand(at, time), self._room(at), time
            )
            for place, at in (others | {self._crossing_of(link): link}).items()
        ]
        # Another place must be fuller than this one by more than the noise.
        fullest = max(
            loads, key=lambda at: at.demand / max(at.capacity, 1) * _OVERLOAD ** (at.link == link)
        )
        limit = _FULL if self.is_sprayed(link, flows[0]) else _OVERLOAD
        if fullest.demand > limit * fullest.capacity or len(self.usable(link)) <= 1:
            return fullest
        return Bottleneck("collision", link, link, flows, time=time)

    def _room(self, link: int) -> float:
        """The capacity of a link and its parallels. A slow one among them is another matter."""
        return float(self._links.usual_rate[self.usable(link)].sum())

    def usable(self, link: int) -> list[int]:
        """Those of a link and its parallels that did not go down, and that were not avoided."""
        links = self._links
        return [at for at in self.parallel(link) if not (links.failed[at] or links.avoided[at])]

    def senders(self, link: int) -> list[int]:
        """The hosts whose flows met at a bottleneck."""
        return sorted(set(self._transfers.sender[self.bottleneck(link).flows].tolist()))

    def parallel(self, link: int) -> list[int]:
        """The links that leave or enter the same leaf or pod, with this one."""
        return self._crossings[self._crossing_of(link)]

    def is_sprayed(self, link: int, flow: int) -> bool:
        """Whether a flow kept changing between a link between switches and its parallels."""
        samples = self.carried_for[flow]
        samples = samples[among(samples["link"], np.array(self.parallel(link)))]
        taken = samples["link"][np.argsort(samples["time"], kind="stable")]
        return bool(np.count_nonzero(np.diff(taken)) > _SPRAYED_SHARE * len(taken))

    def _peak(self, link: int) -> tuple[int, list[int]]:
        """When the queue was longest, and the flows in it then, those with most packets first."""
        samples = self.waited_at[link]
        if not (count := min(len(samples), _PEAK_SAMPLES)):
            return 0, []
        times = samples["time"]
        first = int((times[count - 1 :] - times[: len(times) - count + 1]).argmin())
        flows = self._data_flows(samples[first : first + count])
        return int(times[first + count // 2]), sorted(dict.fromkeys(flows), key=flows.count)[::-1]

    def _data_flows(self, samples: Rows) -> list[int]:
        """The flows of the samples that are data, or of all if none is.

        A clear-to-send or a READ request goes the other way, and is too small to be a cause.
        """
        data = self._transfers.receiver[samples["flow"]] == samples["to_host"]
        flows: list[int] = samples["flow"][data | ~data.any()].tolist()
        return flows

    def _under_way(self, flows: Rows, time: int) -> Rows:
        transfers = self._transfers
        return np.extract((transfers.start[flows] <= time) & (time <= transfers.end[flows]), flows)

    def _demand(self, link: int, time: int) -> float:
        """The rate that hosts would have sent over a link and its parallels, if not slowed.

        A host gives them the same share of its rate as of its bytes. Senders that outdo their
        receivers are an incast, so the demand is the lesser of the two sides'.
        """
        links, transfers, place = self._links, self._transfers, self._crossing_of(link)
        if place not in self._crossed:
            each = [self._carried_by[at] for at in self.parallel(link)]
            seen, weights = (np.concatenate([at[key] for at in each]) for key in ("flow", "weight"))
            flows, index = np.unique(seen, return_inverse=True)
            self._crossed[place] = flows, np.bincount(index, weights)
        flows, sizes = self._crossed[place]
        active, demands = self._under_way(flows, time), []
        for hosts, back in (transfers.sender, 0), (transfers.receiver, 1):
            crossed, counts = (
                np.bincount(hosts[own], weights, len(links.of_hosts))
                for own, weights in ((flows, sizes), (active, None))
            )
            own = links.of_hosts ^ back
            bonded = own[:, 0] != own[:, 1]
            total = links.bytes[own[:, 0]] + bonded * links.bytes[own[:, 1]]
            # A flow takes only one of a bond's two links.
            rates = links.rate[own[:, 0]] * np.minimum(counts, 1 + bonded)
            demands.append((np.minimum(crossed / np.maximum(total, 1), 1) * rates).sum())
        return float(min(demands))

    @cached_property
    def _waited_after(self) -> Grouped:
        return Grouped(self._links.waited, "came_by")

    @cached_property
    def _carried_by(self) -> Grouped:
        return Grouped(self._links.carried, "link")

    def _crossing_of(self, link: int) -> Hashable:
        """What the link leaves or enters: a leaf, or a pod of switches. Within a tier, its ends."""
        links = self._links
        sender, receiver = links.ends(link)
        if links.tier[link] == links.next_tier[link]:
            return sender, receiver
        upward = links.tier[link] < links.next_tier[link]
        return bool(upward), self._pods[sender if upward else receiver]

    @cached_property
    def _crossings(self) -> dict[Hashable, list[int]]:
        crossings = defaultdict(list)
        for link in np.flatnonzero(self._links.tier * self._links.next_tier).tolist():
            crossings[self._crossing_of(link)].append(link)
        return crossings

    @cached_property
    def _pods(self) -> dict[str, str]:
        """For each switch, the first of those in its tier that it reaches without going higher."""
        network = self._links.network
        pods: dict[str, str] = {}
        for first in network.switches:
            tier, reached, waiting = network.tiers[first], {first}, [first]
            while waiting and first not in pods:
                peers = {port.peer for port in network.switches[waiting.pop()]} - reached
                below = [peer for peer in peers if 0 < network.tiers[peer] <= tier]
                reached.update(below)
                waiting += below
            pods = {name: first for name in reached if network.tiers[name] == tier} | pods
        return pods
