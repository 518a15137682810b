"""Draws ordinary scenarios: fabrics, NICs and traffic that operators and researchers really run.

Each is sized by its packets, which are what a run costs, and has few enough hosts that its flows
last for many RTTs. Nothing here knows which policy will be tried.
"""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from testbed.workload.config import DISTRIBUTIONS
from testbed.workload.distributions import published

Table = dict[str, Any]
Choice = TypeVar("Choice")

_PACKETS = 10_000, 45_000  # of data, in one run
_MOST_HOSTS = 16
_MOST_OVERSUBSCRIBED = 4
_FEWEST_POISSON_FLOWS = 20  # on average, so that no seed is left without any
_FABRIC_RATES = {10: 40, 25: 100, 50: 200, 100: 400}  # above hosts of each rate


class _Dice(random.Random):
    def weighted(self, weights: Mapping[Choice, float]) -> Choice:
        return self.choices(list(weights), list(weights.values()))[0]

    def chance(self, probability: float) -> bool:
        return self.random() < probability


@dataclass(frozen=True)
class _Shape:
    """Rates are in Gb/s."""

    fat_tree: bool
    leaves: int
    spines: int  # above each leaf
    hosts_per_leaf: int
    host_rate: int
    rate: int
    delay_ns: int

    @property
    def hosts(self) -> int:
        return self.leaves * self.hosts_per_leaf

    @property
    def rtt_us(self) -> float:
        return (12 if self.fat_tree else 8) * self.delay_ns / 1000

    def sending_us(self, size: float) -> float:
        return size * 8 / self.host_rate / 1000

    def uplinks(self, dice: _Dice, count: int) -> list[list[str]]:
        ends = [
            [f"leaf{leaf}", f"spine{spine + (leaf // 2 * 2 if self.fat_tree else 0)}"]
            for leaf in range(self.leaves)
            for spine in range(self.spines)
        ]
        return dice.sample(ends, count)


def ordinary_scenario(seed: int, index: int) -> Table:
    """A scenario's table, as TOML would give it. It depends on these two numbers alone."""

    def dice(part: str) -> _Dice:  # so that a new choice in one part leaves the others as they are
        return _Dice(f"{seed} {index} {part}")

    shape = _shape(dice("shape"))
    endpoint = _endpoint(dice("endpoint"), shape)
    workload, span_us = _workload(dice("workload"), shape, endpoint["mtu"])
    workload = _operation(dice("operation"), workload) | workload
    switch = _switch(dice("switch"), shape)
    table = {
        "name": f"search-{seed}-{index}",
        "seed": dice("seed").randrange(1, 10**6),
        # Far beyond a healthy run, even one that waits out several retransmit timeouts.
        "time_limit": f"{50 + math.ceil(span_us / 10)}ms",
        "topology": _topology(dice("links"), shape),
        "agent": _agent(dice("agent"), switch["balancer"]),
        "switch": switch,
        "endpoint": endpoint,
        "workload": workload,
    }
    events = _events(dice("events"), shape, span_us)
    return table | ({"events": events} if events else {})


def _shape(dice: _Dice) -> _Shape:
    host_rate = dice.weighted({10: 1, 25: 2, 40: 1, 50: 1, 100: 5, 200: 2, 400: 2})
    rate = _FABRIC_RATES.get(host_rate, host_rate) if dice.chance(0.2) else host_rate
    delay = dice.weighted({300: 1, 500: 2, 1000: 5, 2000: 2, 5000: 1})
    if dice.chance(0.15):
        return _Shape(True, 8, 2, dice.choice([1, 2]), host_rate, rate, delay)
    leaves, spines = dice.weighted({2: 3, 3: 1, 4: 2}), dice.weighted({2: 3, 3: 1, 4: 4, 8: 1})
    most = min(_MOST_HOSTS // leaves, _MOST_OVERSUBSCRIBED * spines * rate // host_rate)
    each = dice.choice([count for count in (2, 3, 4, 4, 6, 8) if count <= most])
    return _Shape(False, leaves, spines, each, host_rate, rate, delay)


def _topology(dice: _Dice, shape: _Shape) -> Table:
    table: Table = {"leaves": shape.leaves, "spines": shape.spines}
    if shape.fat_tree:
        table = {"kind": "fat-tree", "k": 4}
    table |= {"hosts_per_leaf": shape.hosts_per_leaf, "rate": f"{shape.rate}Gbps"}
    if shape.host_rate != shape.rate:
        table["host_rate"] = f"{shape.host_rate}Gbps"
    table["delay"] = f"{shape.delay_ns}ns"
    if dice.chance(0.06):
        table["loss"] = dice.choice([1e-6, 1e-5])
    flaws: list[tuple[float, Table]] = [
        (0.2, {"rate": f"{shape.rate / dice.choice([2, 2, 4]):g}Gbps"}),
        (0.2, {"delay": f"{shape.delay_ns + dice.choice([500, 1000, 2000, 5000, 10000])}ns"}),
        (0.06, {"loss": dice.choice([1e-4, 1e-3])}),
    ]
    links = [
        {"between": ends} | flaw
        for (chance, flaw), ends in zip(flaws, shape.uplinks(dice, len(flaws)), strict=True)
        if dice.chance(chance)
    ]
    return table | ({"links": links} if links else {})


def _events(dice: _Dice, shape: _Shape, span_us: float) -> list[Table]:
    """One uplink at most, so that every host can still be reached."""
    [link] = shape.uplinks(dice, 1)
    early, late = dice.uniform(0.1, 0.4) * span_us, dice.uniform(0.5, 0.9) * span_us
    stories: dict[tuple[float, ...], float] = {(): 16, (early,): 2, (early, late): 1, (0, early): 1}
    return [
        {"at": _time(at), "link": link, "down": not step}
        for step, at in enumerate(dice.weighted(stories))
    ]


def _switch(dice: _Dice, shape: _Shape) -> Table:
    balancer = dice.weighted(
        {"ecmp": 14, "letflow": 12, "quality": 7, "conga": 4, "spray": 1.5, "drill": 1.5}
    )
    recovery = dice.weighted({"pfc": 12, "go-back-n": 3, "selective": 4, "lightning": 1})
    timeouts = [at for at in (16, 32, 50, 64, 100, 128, 256, 500) if at >= 2 * shape.rtt_us]
    table = {
        "balancer": balancer,
        "timeout": _time(dice.choice(timeouts)),
        # Nobody sprays packets at NICs that need them in order.
        "recovery": "selective" if balancer in ("spray", "drill") else recovery,
    }
    if dice.chance(0.3):
        table["buffer"] = dice.choice(["2MiB", "4MiB", "16MiB", "32MiB"])
    if shape.host_rate != 100 and dice.chance(0.6):  # the defaults, in proportion to the rate
        table |= {"ecn_min": f"{shape.host_rate}KB", "ecn_max": f"{4 * shape.host_rate}KB"}
    return table


def _agent(dice: _Dice, balancer: str) -> Table:
    table: Table = {"repath": "port" if dice.chance(0.85 if balancer == "ecmp" else 0.3) else "gap"}
    if dice.chance(0.15):
        table["hosts"] = dice.choice([0.25, 0.5, 0.75])
    return table


def _endpoint(dice: _Dice, shape: _Shape) -> Table:
    table: Table = {
        "nic": dice.weighted({"ideal": 3, "connectx": 6, "softroce": 1}),
        "mtu": dice.weighted({1024: 1 if shape.host_rate > 100 else 4, 2048: 1, 4096: 4}),
    }
    parts: Table = {
        "first_psn": 0,
        "source_ports": "per-host",
        "ack_jitter": _time(dice.choice([0, 1, 2, 5, 10])),
        "ack_request_every": dice.choice([1, 4, 8, 16, 64, 256]),
        "ack_delay": _time(dice.choice([0, 1, 2, 5, 10])),
    }
    return table | {key: value for key, value in parts.items() if dice.chance(0.2)}


def _workload(dice: _Dice, shape: _Shape, mtu: int) -> tuple[Table, float]:
    """With about how many microseconds it would last on a fabric that is never in the way."""
    total = mtu * math.exp(dice.uniform(*map(math.log, _PACKETS)))
    hosts = shape.hosts
    kind = dice.weighted(
        {"poisson": 6, "flows": 6, "permutation": 2, "incast": 2, "allreduce": 2, "alltoall": 2}
    )
    if kind == "flows":
        return _listed(dice, shape, total)
    if kind == "poisson":
        return _poisson(dice, shape, total)
    if kind == "incast":
        senders = dice.choice([3, hosts - 1, hosts - 1, 2 * (hosts - 1), 4 * (hosts - 1)])
        table = {"kind": kind, "senders": senders, "size": _size(total / senders)}
        return table, shape.sending_us(total)
    pieces = {"permutation": hosts, "allreduce": 2 * (hosts - 1), "alltoall": hosts * (hosts - 1)}
    return {"kind": kind, "size": _size(total / pieces[kind])}, shape.sending_us(total / hosts)


def _poisson(dice: _Dice, shape: _Shape, total: float) -> tuple[Table, float]:
    distribution = dice.choice(DISTRIBUTIONS)
    total = max(total, _FEWEST_POISSON_FLOWS * published(distribution).mean)
    # The load is that of the hosts' links or of the uplinks, whichever are busier.
    crossing = (shape.hosts - shape.hosts_per_leaf) / (shape.hosts - 1)
    uplinks = crossing * shape.hosts_per_leaf * shape.host_rate / (shape.spines * shape.rate)
    load = round(dice.uniform(0.2, 0.8) / max(uplinks, 1), 2)
    span = shape.sending_us(total / shape.hosts) / load
    table = {"kind": "poisson", "distribution": distribution, "load": load}
    return table | {"duration": _time(span)}, span


def _listed(dice: _Dice, shape: _Shape, total: float) -> tuple[Table, float]:
    """Pairs of hosts on different leaves, as in perftest, a storage job or a training job."""
    count = dice.randint(1, min(shape.hosts, 6))
    style = dice.weighted({"bulk": 3, "messages": 3, "paced": 1, "backlog": 2})
    qps = dice.weighted({1: 4, 2: 3, 4: 2, 8: 1, 16: 1})
    message = dice.choice([2**14, 2**16, 2**17, 2**20])
    staggered, each = dice.chance(0.4), shape.hosts_per_leaf
    span = shape.sending_us(total / count)
    sources = dice.sample(range(shape.hosts), count)
    if dice.chance(0.6):  # neighbours, which share their uplinks
        sources = list(range(count))
    flows: list[Table] = []
    taken: set[int] = set()
    for src in sources:
        far = [host for host in range(shape.hosts) if host // each != src // each]
        free = [host for host in far if host not in taken]
        taken.add(dst := dice.choice(free if free and dice.chance(0.8) else far))
        flow: Table = {"src": f"h{src}", "dst": f"h{dst}"} | ({"qps": qps} if qps > 1 else {})
        share = total / count / qps
        if style == "bulk":
            flow["size"] = _size(share * dice.choice([0.1, 1, 1, 1.5]))
        elif style == "backlog":
            flow |= {"size": f"{message // 1024}KiB", "backlogged": True}
        else:
            flow |= {"size": f"{message // 1024}KiB", "messages": max(round(share / message), 2)}
        if style == "paced":
            flow["interval"] = _time(max(shape.sending_us(message * qps) * dice.uniform(1.2, 3), 1))
        if staggered and flows:
            flow["start"] = _time(dice.uniform(0, 0.4) * span)
        flows.append(flow)
    return ({"duration": _time(span)} if style == "backlog" else {}) | {"flows": flows}, span


def _operation(dice: _Dice, workload: Table) -> Table:
    """Storage protocols mix operations on a QP, which takes flows of several messages."""
    flow = workload.get("flows", [{}])[0]
    if ("messages" in flow or "backlogged" in flow) and dice.chance(0.3):
        mixes = [["send", "read"], ["write", "read"], ["write", "write", "send"]]
        return {"operation": dice.choice(mixes)}
    operation = dice.weighted({"write": 8, "send": 1, "read": 1})
    return {} if operation == "write" else {"operation": operation}


def _time(microseconds: float) -> str:
    return f"{round(microseconds)}us"


def _size(size: float) -> str:
    return f"{float(f'{max(size / 1000, 1):.2g}'):.0f}KB"
