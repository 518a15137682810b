"""htsim's fat trees of two or three tiers, wired as its fat_tree_topology.cpp wires them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from native.base.columns import COMMENT, Row, rows
from native.base.console import warn
from native.base.errors import BadInput, blaming, suggestion
from native.base.units import RATE, readable
from native.binding.node import MAX_PORTS, Link
from testbed.topology.names import host_name, numbered
from testbed.topology.network import Plan, check_size

_HEAD_KEYS = ("nodes", "tiers", "podsize")
_NEEDED = ("downlink_speed_gbps", "downlink_latency_ns", "radix_down")
_DEFAULTS = {"radix_up": 0, "oversubscribed": 1, "bundle": 1, "switch_latency_ns": 0}
_QUEUES = ("queue_down", "queue_up")
_KEYS = (*_HEAD_KEYS, "tier", *_NEEDED, *_DEFAULTS, *_QUEUES)


@dataclass(frozen=True)
class _Tier:
    downlink_speed_gbps: int
    downlink_latency_ns: int
    radix_down: int
    radix_up: int
    oversubscribed: int
    bundle: int
    switch_latency_ns: int


def is_fat_tree(text: str) -> bool:
    return bool(re.search(r"(?im)^[ \t]*(tiers|podsize)[^\S\n]+\d", text))


def read(path: Path, text: str) -> Plan:
    head, blocks = _blocks(path, text)
    with blaming(str(path)):
        for key in _HEAD_KEYS:
            if key not in head:
                raise BadInput(f"it has no line for {key.title()}; add one at the top")
        if head["tiers"] not in (2, 3) or blocks.keys() != set(range(head["tiers"])):
            raise BadInput("give Tiers 2 or 3, and a block for each Tier from 0 up")
        tiers = [_tier(number, blocks[number]) for number in range(head["tiers"])]
        return _plan(head["nodes"], head["podsize"], tiers)


def _blocks(path: Path, text: str) -> tuple[dict[str, int], dict[int, dict[str, int]]]:
    head: dict[str, int] = {}
    blocks: dict[int, dict[str, int]] = {}
    block = head
    for row in rows(path, COMMENT.sub("", text).split("\n")):
        key = row.fields[0].lower()
        if key not in _KEYS:
            if not head:
                continue  # a title
            raise row.error(f"'{row.fields[0][:40]}' is not known; {suggestion(key, _KEYS)}")
        value = _value(row, key)
        if key == "tier":
            block = blocks.setdefault(value, {})
        elif key in block or (block is head) != (key in _HEAD_KEYS):
            raise row.error(f"{row.fields[0]} is given twice, or in the wrong block; remove it")
        elif key in _QUEUES:
            warn(f"{path}: its queue sizes are not used; switch.buffer sets a switch's buffer")
        else:
            block[key] = value
    return head, blocks


def _value(row: Row, key: str) -> int:
    if len(row.fields) != 2 or not re.fullmatch(r"\d{1,9}", row.fields[1]):
        raise row.expected("a keyword and a whole number")
    if not int(row.fields[1]) and not key.startswith(("tier", "queue")) and "latency" not in key:
        raise row.error(f"give {row.fields[0]} a value above 0")
    return int(row.fields[1])


def _tier(number: int, block: dict[str, int]) -> _Tier:
    for key in _NEEDED:
        if key not in block:
            raise BadInput(f"Tier {number} has no {key}; add it")
    return _Tier(**_DEFAULTS | block)


def _whole(total: int, each: int, what: str) -> int:
    if total % each:
        raise BadInput(
            f"it would have {readable(total / each, 4)} {what}; correct the sizes and radixes"
        )
    return total // each


def _plan(hosts: int, podsize: int, tiers: list[_Tier]) -> Plan:
    pods = _whole(hosts, podsize, "pods")
    counts, links = [], hosts
    for number, tier in enumerate(tiers):
        if number:
            below = tiers[number - 1]
            rate = tier.downlink_speed_gbps * below.oversubscribed
            links = _whole(links * below.downlink_speed_gbps, rate, f"links below Tier {number}")
        counts.append(_whole(links, tier.radix_down, f"switches in Tier {number}"))
    check_size(hosts, sum(counts))
    names = [numbered(*each) for each in zip(("leaf", "spine", "core"), counts, strict=False)]
    if len(tiers) == 2:
        pods = 1  # every leaf is then joined to every spine
    per_pod = [_whole(count, pods, "switches of a tier in a pod") for count in counts[:2]]
    if tiers[0].bundle != 1:
        raise BadInput("Tier 0 has a Bundle, which htsim does not allow; remove it")
    cables = [
        (host_name(at), names[0][at // tiers[0].radix_down], _link(tiers, 0)) for at in range(hosts)
    ]
    for number, above in enumerate(_peers_above(counts, per_pod), start=1):
        tier, ports = tiers[number], tiers[number - 1].radix_up
        needed = len(above[0]) * tier.bundle
        if needed != (ports or needed) or needed > MAX_PORTS:
            raise BadInput(
                f"a switch of Tier {number - 1} would have {needed:,} uplinks; make Radix_Up and "
                f"Bundle agree with the other sizes, at up to {MAX_PORTS}"
            )
        link = _link(tiers, number)
        for low, peers in zip(names[number - 1], above, strict=True):
            cables += [
                (low, names[number][at], link) for at, _ in product(peers, range(tier.bundle))
            ]
    return Plan(range(hosts), [name for tier in names for name in tier], cables)


def _peers_above(counts: list[int], per_pod: list[int]) -> Iterator[list[range]]:
    """For each leaf the spines of its pod, and then for each spine its share of the cores."""
    leaves, spines = per_pod
    yield [range(at // leaves * spines, (at // leaves + 1) * spines) for at in range(counts[0])]
    for cores in counts[2:]:
        _whole(cores, spines, "cores for each spine of a pod")
        yield [range(at % spines, cores, spines) for at in range(counts[1])]


def _link(tiers: list[_Tier], number: int) -> Link:
    """Our switches take no time, so half of a switch's latency goes to each of its links."""
    switching = sum(tier.switch_latency_ns for tier in tiers[max(number - 1, 0) : number + 1])
    tier = tiers[number]
    return Link(
        RATE.parse(f"{tier.downlink_speed_gbps}Gbps"), tier.downlink_latency_ns + switching // 2
    )
