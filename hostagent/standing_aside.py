"""Tells the user when a policy has left most of the traffic alone, and why."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any


def aside_warnings(policy: str, reasons: Mapping[str, int], data_packets: int) -> list[str]:
    """One warning if it stood aside for over half of the packets. `reasons` counts them."""
    aside = sum(reasons.values())
    if not data_packets or 2 * aside <= data_packets:
        return []
    main = max(reasons, key=reasons.__getitem__)
    extent = "for this reason" if reasons[main] == aside else "most often for this reason"
    return [
        f"{policy} stood aside for {min(aside / data_packets, 1):.0%} of the data packets, "
        f"{extent}: {main.removesuffix('.')}"
    ]


def daemons_aside_warnings(statuses: Iterable[Mapping[str, Any]]) -> list[str]:
    """The same for several agent daemons together, from their statuses."""
    reasons: dict[str, Counter[str]] = {}
    packets: Counter[str] = Counter()
    for status in statuses:
        policy, counted = status["algorithm"]["name"], status["stood_aside"]
        reasons.setdefault(policy, Counter()).update(counted["reasons"])
        packets[policy] += counted["data_packets"]
    return [text for at in reasons for text in aside_warnings(at, reasons[at], packets[at])]
