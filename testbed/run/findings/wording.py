"""A finding's sentences: what happened and where, who suffered, and what to try."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hostagent.config import PIN
from native.base.console import joined
from native.base.units import DURATION, RATE, SIZE, counted
from native.binding import algorithms
from testbed.run.findings.blame import Charge
from testbed.run.findings.congestion import Congestion
from testbed.run.findings.victims import Transfers
from testbed.run.links import NO_LINK, Links
from testbed.scenario.scenario import Scenario

_MAX_NAMED = 3
_MAX_FLOWS = 16

Words = tuple[str, str]  # what happened, and what to try


@dataclass(frozen=True)
class Matter:
    """One cause, at the place where it cost most."""

    cause: str
    link: int
    charges: list[Charge]  # the largest first
    weight: float
    elsewhere: list[int]  # a link of each other place with this cause

    @property
    def worst(self) -> Charge:
        return self.charges[0]


class Wording:
    def __init__(
        self,
        scenario: Scenario,
        links: Links,
        transfers: Transfers,
        congestion: Congestion,
        summary: Mapping[str, Any],
    ) -> None:
        self._scenario, self._links, self._transfers = scenario, links, transfers
        self._congestion, self._summary = congestion, summary
        self._told: set[str] = set()

    def finding(self, matter: Matter) -> dict[str, Any]:
        what, advice = {
            "slow_link": self._slow_link,
            "collision": self._collision,
            "incast": self._incast,
            "uplink_capacity": self._uplink_capacity,
            "pfc": self._pfc,
            "loss": self._loss,
            "slow_recovery": self._slow_recovery,
            "reordering": self._reordering,
            "unknown": self._unknown,
        }[matter.cause](matter)
        sentences = [what]
        if (harm := self._harm(matter)) not in self._told:
            self._told.add(harm)
            sentences.append(harm)
        if elsewhere := [link for link in matter.elsewhere if link != NO_LINK]:
            sentences.append(f"The same happened on {_listed(map(self._link, elsewhere))}.")
        link = matter.link
        if matter.cause == "uplink_capacity":
            link = self._congestion.bottleneck(link).link
        return {
            "cause": matter.cause,
            "link": None if link == NO_LINK else self._links.ends(link),
            "flows": self._flows_of(matter)[:_MAX_FLOWS],
            "weight_us": matter.weight / 1e3,
            "text": " ".join(sentences),
            "advice": advice,
        }

    def healthy(self, minor: list[Matter]) -> dict[str, Any]:
        """`minor` are the matters that cost too little to be findings."""
        summary, links = self._summary, self._links
        whom = "the job" if summary.get("jobs") or summary.get("training") else "the flows"
        state = "Healthy" if summary["flows_completed"] == summary["flows"] else "Healthy so far"
        sentences = [f"{state}: no queue, PFC pause, packet loss or rate cut slowed {whom} much."]
        if passing := [at.worst for at in minor if at.link != NO_LINK and not at.worst.victim.job]:
            worst = max(passing, key=lambda charge: charge.lost)
            sentences.append(
                f"At worst, flow {worst.victim.flows[0]} lost {DURATION.approximate(worst.lost)} "
                f"to a brief queue on {self._link(worst.link)}."
            )
        if slow := links.slow.nonzero()[0].tolist():
            sentences.append(f"A slow link did little harm this time: {self._rates(slow[0])}.")
        if (links.tier * links.next_tier).any():
            sentences.append("Another --seed may put the flows on worse paths, so try several.")
        blameless: dict[str, Any] = {
            "cause": "healthy",
            "link": None,
            "flows": [],
            "weight_us": 0.0,
        }
        return blameless | {"text": " ".join(sentences), "advice": ""}

    def _rates(self, link: int) -> str:
        had, usual = (
            RATE.approximate(at[link]) for at in (self._links.rate, self._links.usual_rate)
        )
        return f"{self._link(link)} ran at {had}, where {usual} is usual"

    def _slow_link(self, matter: Matter) -> Words:
        links, link = self._links, matter.link
        return (
            f"Slow link: {self._rates(link)}.",
            "Check its cable, its optics and the speed that its ports agreed on."
            + " Until it is repaired, shut it down so that traffic takes the other paths."
            * bool(links.tier[link] * links.next_tier[link]),
        )

    def _collision(self, matter: Matter) -> Words:
        link, congestion = matter.link, self._congestion
        found, count = congestion.bottleneck(link), len(congestion.usable(link))
        links = "usable links" if count < len(congestion.parallel(link)) else "links"
        hashed = self._scenario.switch.balancer == "ecmp" and not self._scenario.pins
        ring = (
            " A ring also crosses fewer spines if the hosts under one leaf are next to each other "
            "in the job's list of hosts."
        )
        return (
            f"{'Hash collision' if hashed else 'Shared link'} on {self._link(link)}: at "
            f"{DURATION.approximate(found.time)}, {self._whose(found.flows)} were on this one "
            f"link, although the {count} {links} {self._crossing(link)} had room for them all.",
            f"{self._ways_to_spread()}{ring * bool(matter.worst.victim.job)} `flowgap tune` "
            "compares such remedies on this scenario.",
        )

    def _ways_to_spread(self) -> str:
        """Leaves out what the run already does."""
        scenario = self._scenario
        balancer, policy = scenario.switch.balancer, scenario.agent.policy
        if scenario.pins:
            return "The QPs are already pinned. Give each connection one QP for each usable path."
        ways = {
            "pin their source ports with `flowgap pin`": balancer == "ecmp",
            "use more QPs": True,
            "turn on adaptive routing (`--balancer quality`)": balancer == "ecmp",
            "shorten the flowlet timeout": algorithms.find("balancer", balancer).per_flowlet,
            "let an agent move them (`--policy drain`)": policy in ("off", PIN),
        }
        chose = f"The balancer {balancer} chose these paths. " * (balancer != "ecmp")
        acts = (
            f"The policy {policy} did not prevent this, though it may have moved the flows later. "
        ) * (policy not in ("off", PIN))
        listed = joined([way for way, applies in ways.items() if applies], "or")
        return f"{chose}{acts}To spread the flows, {listed}."

    def _incast(self, matter: Matter) -> Words:
        return (
            f"Incast on {self._link(matter.link)}: {self._senders(matter.link)}.",
            "No choice of path helps, since all the traffic must take this link. Stagger the "
            "senders, spread the data over more receivers, or give the receiver a faster link.",
        )

    def _uplink_capacity(self, matter: Matter) -> Words:
        found = self._congestion.bottleneck(matter.link)
        parallel = self._congestion.parallel(found.link)
        down, avoided = self._links.failed[parallel], self._links.avoided[parallel]
        unusable = {"down": down.sum(), "avoided": (avoided & ~down).sum()}
        without = " and ".join(f"{count} {why}" for why, count in unusable.items() if count)
        return (
            f"Too little uplink capacity: at {DURATION.approximate(found.time)}, the hosts had "
            f"about {RATE.approximate(float(f'{found.demand:.2g}'))} to send over the "
            f"{counted(len(parallel), 'link')} {self._crossing(found.link)}, which can carry "
            f"{RATE.approximate(found.capacity)}{without and ' with '}{without}. The worst queue "
            f"that this caused was on {self._link(matter.link)}.",
            "Better balancing cannot make up for that. Add uplinks or faster ones, or place the "
            "hosts that talk to each other under one leaf.",
        )

    def _pfc(self, matter: Matter) -> Words:
        chain, link = matter.worst.chain, matter.link
        if link in chain[:-1]:
            cycle = " → ".join(self._links.ends(at)[0] for at in chain[chain.index(link) :])
            return (
                f"PFC pauses went round in a circle, as in a deadlock: {cycle}.",
                "Change the routes so that they form no circle, or set switch.watchdog_detection "
                "so that a PFC watchdog breaks the deadlock.",
            )
        reason = {
            "slow_link": "that link is slow",
            "collision": "flows collided on that link",
            "uplink_capacity": "the uplinks there are overloaded",
        }.get(self._congestion.bottleneck(link).cause) or self._senders(link)
        paused = DURATION.approximate(self._links.paused_ns[chain[0]])
        return (
            f"PFC spreading from {self._link(link)}, where {reason}. The pauses reached back to "
            f"{self._link(chain[0])} and stopped it for {paused}, along with flows that never "
            "cross the congested port.",
            "Send less through the congested port, or make the senders slow down before PFC acts. "
            "For that, use a congestion control, and either lower switch.ecn_min and "
            "switch.ecn_max or raise switch.pfc_alpha.",
        )

    def _loss(self, matter: Matter) -> Words:
        links, link = self._links, matter.link
        summary = self._summary
        cost = (
            f"The NICs saw {counted(summary['naks'], 'NAK')} and "
            f"{counted(summary['timeouts'], 'timeout')}, and sent "
            f"{SIZE.approximate(summary['wasted_bytes'])} again."
        )
        if links.failed[link]:
            return (
                f"Loss on {self._link(link)}, which went down. {cost}",
                "Repair the link. With a lower endpoint.retransmit_timeout, the NICs resend the "
                "lost packets sooner.",
            )
        if links.lost[link] >= links.drops[link]:
            return (
                f"Loss on {self._link(link)}: {counted(links.lost[link], 'frame')} did not "
                f"arrive, although the port had sent them. {cost}",
                "Check the link's error counters, cable and optics. With `--recovery selective` "
                "the NICs resend only the lost packets, so each loss costs less.",
            )
        return (
            f"Loss on {self._link(link)}: the switch dropped "
            f"{counted(links.drops[link], 'packet')} that queued for this port. {cost}",
            "Send less through that port, or raise switch.buffer. You can also prevent the drops "
            "with `--recovery pfc`, or make them cheaper with `--recovery selective`.",
        )

    def _slow_recovery(self, matter: Matter) -> Words:
        where = f"on {self._link(matter.link)}" if matter.link != NO_LINK else "on the way"
        cc = self._scenario.endpoint.cc
        faster = f"change the parameters of {cc}"
        if cc == "dcqcn":
            now = self._scenario.resolved()["endpoint"]["dcqcn"]
            faster = (
                f"lower endpoint.dcqcn.raise_interval (now {now['raise_interval']}; NVIDIA's "
                "rpg_time_reset) and raise endpoint.dcqcn.additive_step (now "
                f"{now['additive_step']}; rpg_ai_rate)"
            )
        return (
            f"Slow rate increase in the NICs: after ECN marks {where}, the NICs cut their rates, "
            "and kept sending slowly after the queue had gone.",
            f"To regain the rate sooner, {faster}. Higher ECN thresholds (switch.ecn_min and "
            "switch.ecn_max) make rate cuts rarer. Try values with `flowgap sweep`.",
        )

    def _reordering(self, matter: Matter) -> Words:
        return (
            f"Reordering: nothing was lost, but packets that overtook each other caused "
            f"{counted(self._summary['naks'], 'NAK')}, and "
            f"{SIZE.approximate(self._summary['wasted_bytes'])} was sent again.",
            "Keep each flow on its path with a longer `--timeout`, or put packets back in order "
            "with `--resequence`.",
        )

    def _unknown(self, matter: Matter) -> Words:
        return (
            "Slow flows with no congestion seen on their paths: a small window in the NIC, "
            "delays in the agent, a long path or late ACKs may have limited them.",
            "To see where a flow's time went, save the result with `--output RESULT`, and run "
            f"`flowgap explain RESULT --flow {matter.worst.victim.flows[0]}`.",
        )

    def _harm(self, matter: Matter) -> str:
        if not matter.charges:
            return "This had little effect on the run."
        victim, transfers = matter.worst.victim, self._transfers
        took, needed = (DURATION.approximate(at) for at in (victim.took, victim.needed))
        if (transfers.rows["fct_ns"][victim.flows] < 0).any():
            outcome = f"had not finished after {'communicating for ' * bool(victim.job)}{took}"
        elif victim.job:
            outcome = f"spent {took} communicating, and would need {needed} at line rate"
        else:
            outcome = f"took {took} instead of {needed}"
        if victim.job:
            return f"Job {victim.job} {outcome}."
        flow = int(victim.flows[0])
        named = f"{flow} ({self._pair(flow)})"
        if (count := len({id(charge.victim) for charge in matter.charges})) == 1:
            return f"Flow {named} {outcome}."
        return f"This delayed at least {count} flows. Flow {named} {outcome}."

    def _flows_of(self, matter: Matter) -> list[int]:
        """The flows that suffered, the worst first. Of a job, those that met on the link."""
        flows = []
        for charge in matter.charges:
            if not charge.victim.job:
                flows.append(int(charge.victim.flows[0]))
            elif charge.link != NO_LINK:
                seen = self._congestion.flows_on((charge.chain or [charge.link])[0])
                flows += [flow for flow in seen if flow in charge.victim.flows]
        return list(dict.fromkeys(flows))

    def _link(self, link: int) -> str:
        return self._links.name(link)

    def _crossing(self, link: int) -> str:
        """Names the links that run in parallel with one, as in "out of leaf0"."""
        links, parallel = self._links, self._congestion.parallel(link)
        downward = links.tier[link] > links.next_tier[link]
        switches = _listed(links.ends(at)[int(downward)] for at in parallel)
        return f"{'into' if downward else 'out of'} {switches}"

    def _pair(self, flow: int) -> str:
        hosts, transfers = self._links.network.hosts, self._transfers
        return f"{hosts[transfers.sender[flow]].name} → {hosts[transfers.receiver[flow]].name}"

    def _whose(self, flows: list[int]) -> str:
        pairs = dict.fromkeys(map(self._pair, sorted(flows)))
        between = f" of {counted(len(pairs), 'host pair')}" * (len(pairs) < len(flows))
        return f"{counted(len(flows), 'flow')}{between} ({_listed(pairs)})"

    def _senders(self, link: int) -> str:
        hosts, senders = self._links.network.hosts, self._congestion.senders(link)
        names = f" ({_listed(hosts[at].name for at in senders)})" if senders else ""
        return (
            f"{counted(len(senders), 'host') if senders else 'other hosts'}{names} sent to "
            f"{self._links.ends(link)[1]} at once, faster than its link could carry"
        )


def _listed(names: Iterable[str]) -> str:
    """Such as "a, b and c", or "a, b, c and 5 more"."""
    shown = list(dict.fromkeys(names))
    if len(shown) > _MAX_NAMED + 1:
        shown[_MAX_NAMED:] = [f"{len(shown) - _MAX_NAMED:,} more"]
    return joined(shown)
