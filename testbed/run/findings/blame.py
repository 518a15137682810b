"""What each victim lost its time to.

Sharing a bottleneck with the flows that it met there explains a part of the loss. The rest goes
to what else the victim met: lost packets, pauses that began off its path, or cuts of its rate that
outlasted the queue.
"""

import math
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from testbed.run.findings.congestion import Congestion, Grouped
from testbed.run.findings.victims import Transfers, Victim, among
from testbed.run.links import NO_LINK, Links
from testbed.run.results import Rows

# A queue or a pause answers for its aftermath too, up to this many times its direct cost.
_AFTERMATH = 4
_NOTABLE_WAIT = 0.1  # of the longest wait on a victim's paths
_NOTABLE_COST = 0.1  # of what a victim lost, for a link that neither marked nor dropped
_MAX_QUEUES = 64  # that are examined for one job
_HOST_LINK_BONUS = 1.1  # no choice of path avoids a host's link, so it wins a near tie
_UNEXPLAINED = 0.5  # of the time needed; a congestion control alone may cost less than this
_BUSY_SENDER = 0.8  # of its link's rate


class Charge(NamedTuple):
    """Time that a victim lost to a cause."""

    victim: Victim
    lost: float
    cause: str
    link: int = NO_LINK
    place: Hashable = None  # the same for all links that are one matter
    chain: tuple[int, ...] = ()  # of pauses, from the victim's link to `link`


class Blame:
    def __init__(self, links: Links, transfers: Transfers, timeout: int) -> None:
        """`timeout` is the NICs' retransmission timeout."""
        self._links, self._transfers, self._timeout = links, transfers, timeout
        self.congestion = Congestion(links, transfers)

    def charges(self, victim: Victim) -> Iterator[Charge]:
        waits = self._waits(victim)
        host_links = self._host_links(victim)
        samples = self.congestion.carried_for.of_all(victim.flows)
        carried = np.bincount(samples["link"], samples["weight"], len(self._links.ports))
        path = {*host_links, *waits, *np.flatnonzero(carried).tolist()}
        costs = self._costs(victim, waits, host_links, carried)
        direct = min(max(costs.values(), default=0), victim.lost)
        rest = victim.lost - direct

        if chain := self._foreign_pauses(victim, path):
            lost = min(rest, _AFTERMATH * float(self._links.paused_ns[chain[0]]))
            yield Charge(victim, lost, "pfc", chain[-1], chain[-1], tuple(chain))
            rest -= lost
        if (lossy := self._worst_lossy_link(victim, path)) != NO_LINK:
            if lossy not in costs or self._links.lost[lossy]:  # else its own queue overflowed
                lost = rest * self._share_of_loss(victim, rest)
                yield Charge(victim, lost, "loss", lossy, lossy // 2)
                rest -= lost
        elif self._count(victim, "naks"):
            lost = rest * self._share_of_loss(victim, rest)
            yield Charge(victim, lost, "reordering")
            rest -= lost

        # A job waits for its worst bottleneck, and the others would hold it back in their turn.
        worst, places = max(costs.values(), default=0), set()
        cnps = self._count(victim, "cnps")
        for link, cost in costs.items():
            share, found = cost / worst, self.congestion.bottleneck(link)
            if (found.cause, found.place) in places:
                continue
            places.add((found.cause, found.place))
            aftermath = rest if self._signalled(link) or cnps else 0
            # A queue passes, but a slow link stays slow.
            own = min(
                direct + aftermath, math.inf if self._links.slow[link] else _AFTERMATH * direct
            )
            yield Charge(victim, share * own, found.cause, link, found.place)
            if self._links.drops[link] and lossy != NO_LINK:
                yield Charge(victim, share * aftermath, "loss", link, link // 2)
            elif cnps:
                yield Charge(victim, share * aftermath, "slow_recovery", link, found.place)
        if not costs and rest:
            yield from self._without_bottleneck(victim, waits, rest)

    def _without_bottleneck(
        self, victim: Victim, waits: dict[int, float], rest: float
    ) -> Iterator[Charge]:
        transfers = self._transfers
        if self._count(victim, "cnps"):
            link = next((at for at in waits if self._links.marks[at]), NO_LINK)
            yield Charge(victim, rest, "slow_recovery", link, link)
        elif self._is_plainly_slow(victim, rest):
            host = int(transfers.sender[victim.flows[0]])
            own = transfers.of_host(host, sent=True)
            sent = transfers.bytes_during(own, *transfers.span(victim.flows)).sum()
            if sent * 8e9 / transfers.usual_rate[host] < _BUSY_SENDER * victim.took:
                yield Charge(victim, rest, "unknown")

    def _is_plainly_slow(self, victim: Victim, rest: float) -> bool:
        """A job also waits for its servers, and a flow that was cut short for its next ACK."""
        row = self._transfers.rows[victim.flows[0]]
        if victim.job or not (row["acked_bytes"] or row["timeouts"]):
            return False
        return bool(rest > _UNEXPLAINED * max(victim.needed, row["ideal_ns"]))

    def _waits(self, victim: Victim) -> dict[int, float]:
        """How long the victim's packets queued at each link on average, the longest first."""
        samples = self._waited_for.of_all(victim.flows)
        weights = np.bincount(samples["link"], samples["weight"])
        found = np.flatnonzero(weights)
        sent = max(self._transfers.bytes[victim.flows].sum(), 1)
        waits = weights[found] * 8e9 / self._links.rate[found] / sent
        order = np.argsort(-waits, kind="stable")
        return dict(zip(found[order].tolist(), waits[order].tolist(), strict=True))

    def _host_links(self, victim: Victim) -> dict[int, Rows]:
        """The links from the victim's senders and to its receivers, with all the flows of each."""
        transfers, found = self._transfers, {}
        for hosts, sent in (transfers.sender, True), (transfers.receiver, False):
            for host in dict.fromkeys(hosts[victim.flows].tolist()):
                for link in self._links.of_hosts[host].tolist():
                    found[link ^ (not sent)] = transfers.of_host(host, sent)
        return found

    def _costs(
        self, victim: Victim, waits: dict[int, float], host_links: dict[int, Rows], carried: Rows
    ) -> dict[int, float]:
        """The victim's bottlenecks and the time that each adds, worst first. A flow has one.

        `carried` has the victim's bytes on each link.
        """
        links, costs = self._links, {}
        queues = [link for link in waits if not self.congestion.was_paused(link)][:_MAX_QUEUES]
        for link in queues:
            notable = links.slow[link] or waits[link] >= _NOTABLE_WAIT * waits[queues[0]]
            if notable and link not in host_links:
                # Of a job's many flows the samples show only some, but they do show its bytes.
                sending = carried[link] * 8e9 / links.rate[link] - victim.needed
                costs[link] = (
                    max(self._cost(victim, link, self._met(victim, link)), sending) + waits[link]
                )
        for link, flows in host_links.items():
            if links.slow[link] or (links.tier[link] and self._is_incast(victim, link, queues)):
                rivals = self._met(victim, link) if victim.job and link in waits else flows
                cost = self._cost(victim, link, rivals) + waits.get(link, 0)
                costs[link] = _HOST_LINK_BONUS * cost
        worst = sorted(costs, key=lambda link: -costs[link])[: None if victim.job else 1]
        least = _NOTABLE_COST * victim.lost
        return {at: costs[at] for at in worst if costs[at] > least * (not self._signalled(at))}

    def _is_incast(self, victim: Victim, link: int, queues: list[int]) -> bool:
        """A flow's incast may queue before the last link. One sender alone makes none."""
        return (not victim.job or link in queues) and len(self.congestion.senders(link)) > 1

    def _met(self, victim: Victim, link: int) -> Rows:
        """The flows that queued at a link while the victim did."""
        samples = self.congestion.waited_at[link]
        own = np.flatnonzero(among(samples["flow"], victim.flows))
        return np.array(sorted(set(samples["flow"][max(own[0] - 1, 0) : own[-1] + 2].tolist())))

    def _cost(self, victim: Victim, link: int, flows: Rows) -> float:
        """How much longer the victim takes if it shares the link evenly with these flows."""
        links, transfers = self._links, self._transfers
        sizes = transfers.bytes_during(flows, *transfers.span(victim.flows))
        own = sizes * among(flows, victim.flows)
        shared = np.minimum(sizes, own.max()).sum()
        flow = flows[own.argmax()]
        # Flows count in full even if the queue drove them away, but sprayed ones gave only a part.
        trunk = links.tier[link] and links.next_tier[link]
        if not self._signalled(link) or (trunk and self.congestion.is_sprayed(link, flow)):
            shared = min(shared, links.bytes[link])
        needed = transfers.needed_by_step(victim, flow) if victim.job else victim.needed
        return max(float(shared * 8e9 / links.rate[link]) - needed, 0)

    def _signalled(self, link: int) -> bool:
        return bool(self._links.marks[link] or self._links.drops[link])

    def _worst_lossy_link(self, victim: Victim, path: set[int]) -> int:
        """The link that lost most, if the victim sent again. One off its path lost the ACKs."""
        if not self._count(victim, "naks") + self._count(victim, "timeouts"):
            return NO_LINK
        return ([link for link in self._lossy if link in path] or self._lossy or [NO_LINK])[0]

    @cached_property
    def _lossy(self) -> list[int]:
        losses = self._links.lost + self._links.drops + self._links.failed
        return list(np.argsort(-losses, kind="stable")[: np.count_nonzero(losses)].tolist())

    def _share_of_loss(self, victim: Victim, rest: float) -> float:
        """NAKs and CNPs both cut the rate, so they share the blame by their numbers."""
        rows = self._transfers.rows[victim.flows]
        worst = rows[(rows["naks"] + rows["timeouts"]).argmax()]
        signals = worst["naks"] + worst["timeouts"]
        waited = int(worst["timeouts"]) * self._timeout / max(rest, 1)
        return float(min(max(signals / (signals + worst["cnps"]), waited), 1))

    def _foreign_pauses(self, victim: Victim, path: set[int]) -> list[int]:
        """A chain of pauses that stopped the victim for a queue that it does not even join."""
        paused = sorted(filter(self.congestion.was_paused, path))
        for link in sorted(paused, key=lambda at: -self._links.paused_ns[at])[:_MAX_QUEUES]:
            chain = self.congestion.pause_chain(link, *self._transfers.span(victim.flows))
            if chain and (chain[-1] not in path or chain[-1] in chain[:-1]):
                return chain
        return []

    def _count(self, victim: Victim, column: str) -> int:
        return int(self._transfers.rows[column][victim.flows].sum())

    @cached_property
    def _waited_for(self) -> Grouped:
        return Grouped(self._links.waited, "flow")
