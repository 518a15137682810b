"""Adds up what the victims lost, by cause and place, into a run's findings."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from testbed.run.findings.blame import Blame, Charge
from testbed.run.findings.victims import TOLERANCE, Transfers
from testbed.run.findings.wording import Matter, Wording
from testbed.run.links import NO_LINK, Links
from testbed.run.results import Rows
from testbed.run.traffic import Traffic

_MINOR = 0.1  # of the first finding's weight
_LONG_DELAY = 1 / 3  # of the run's length


@dataclass(frozen=True)
class Verdict:
    findings: list[dict[str, Any]]  # the weightiest first
    links: list[int]  # that they name


def verdict_on(
    traffic: Traffic, links: Links, rows: Rows, summary: Mapping[str, Any], now: int
) -> Verdict:
    transfers = Transfers(traffic, links, rows, now)
    blame = Blame(links, transfers, traffic.scenario.endpoint.retransmit_timeout)
    victims = transfers.victims()
    charges = [charge for victim in victims for charge in blame.charges(victim) if charge.lost > 0]
    felt = _were_felt(charges, transfers)
    matters = _matters([charge for charge in charges if felt or _is_broken(charge, links)])
    matters = [
        matter
        for matter in matters
        if matter.weight >= _MINOR * matters[0].weight or _is_broken(matter.worst, links)
    ]
    if any(matter.cause != "unknown" for matter in matters):
        matters = [matter for matter in matters if matter.cause != "unknown"]
    wording = Wording(traffic.scenario, links, transfers, blame.congestion, summary)
    if not matters:
        return Verdict([wording.healthy(_matters(charges))], [])
    if links.slow.any() and all(matter.cause != "slow_link" for matter in matters):
        matters.append(
            Matter("slow_link", int((links.slow * (links.load + 1)).argmax()), [], 0, [])
        )
    findings = [wording.finding(matter) for matter in matters]
    return Verdict(findings, [matter.link for matter in matters if matter.link != NO_LINK])


def _were_felt(charges: Sequence[Charge], transfers: Transfers) -> bool:
    """Among many flows a few always meet by chance, which is no finding unless it shows."""
    if any(at.victim.job and at.lost > TOLERANCE * at.victim.needed for at in charges):
        return True
    single = [charge.lost for charge in charges if not charge.victim.job]
    start, end, alone = transfers.start, transfers.end, transfers.alone
    length = end.max() - start.min()
    return bool(single) and bool(
        (end - start).sum() > (1 + TOLERANCE) * alone.sum()  # the flows were slow on average
        or end.max() - (start + alone).max() > TOLERANCE * length  # the last one ended late
        or max(single) > _LONG_DELAY * length
    )


def _is_broken(charge: Charge, links: Links) -> bool:
    """A bad link is worth repairing however little it cost this run."""
    lossy = charge.cause == "loss" and links.lost[charge.link] + links.failed[charge.link] > 0
    return bool(charge.cause == "slow_link" or lossy)


def _matters(charges: Sequence[Charge]) -> list[Matter]:
    """For each cause, the place where it cost most. The weightiest comes first.

    A place weighs the root of the sum of its victims' squared losses. So many victims count for
    more than one, but the slowest flow of all counts for more than a few that lost half as much.
    """
    places: defaultdict[tuple[str, Hashable], list[Charge]] = defaultdict(list)
    for charge in charges:
        places[charge.cause, charge.place].append(charge)
    weights = {key: math.hypot(*(charge.lost for charge in own)) for key, own in places.items()}
    # An incast's own flows are slow on any network, so the harm that its pauses do to others leads.
    for cause, place in places:
        incast = weights.get(("incast", place), 0)
        if cause == "pfc" and weights[cause, place] >= _MINOR * incast:
            weights[cause, place] += incast
    matters: dict[str, Matter] = {}
    for key in sorted(places, key=lambda key: -weights[key]):
        by_link: Counter[int] = Counter()
        for charge in places[key]:
            by_link[charge.link] += round(charge.lost)
        ((link, _),) = by_link.most_common(1)
        if key[0] in matters:
            matters[key[0]].elsewhere.append(link)
        else:
            own = sorted(places[key], key=lambda charge: -charge.lost)
            matters[key[0]] = Matter(key[0], link, own, weights[key], [])
    return list(matters.values())
