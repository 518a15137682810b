"""What the probes show of a fabric's hashing and of its faults."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import comb

from hostagent.pin.probe import Port, Probed

# How often each statistical test may accuse a sound fabric.
_FALSE_ALARMS = 1e-4
_MIN_PORTS_TO_SEE_A_CHOICE = 20  # that all take one of two next hops by chance is 2 in a million


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str


def examine(probed: Probed) -> list[Finding]:
    checks = _few_paths, _uneven, _polarised, _losses, _gaps
    return [finding for check in checks for finding in check(probed)]


def moved(before: Probed, after: Probed) -> tuple[int, int]:
    """How many ports took another path the second time, and how many could be compared."""
    earlier = {port.number: port.hops for port in before.ports}
    pairs = [
        [
            (a, b)
            for a, b in zip(earlier[port.number][1:-1], port.hops[1:-1], strict=True)
            if a and b
        ]
        for port in after.ports
        if port.number in earlier
    ]
    return sum(any(a != b for a, b in hops) for hops in pairs), sum(map(bool, pairs))


def _few_paths(probed: Probed) -> Iterator[Finding]:
    if not probed.paths:
        peer = "" if probed.reached else " The host did not answer either, so it may be down."
        yield Finding(
            "no_icmp",
            "Too few switches answered to tell the paths apart, so QPs cannot be pinned. Let the "
            f"switches send ICMP's \"time exceeded\", and this host's firewall accept it.{peer}",
        )
    elif len(probed.paths) > 1 or any(port.outcome == "lost" for port in probed.ports):
        return
    elif not probed.hop_count:
        yield Finding(
            "no_router",
            "No router lies between the two hosts. If switches bridge or tunnel this subnet, "
            "their paths are hidden from traceroute.",
        )
    elif probed.hop_count == 1:
        yield Finding("one_switch", "One router joins the two hosts, so there is nothing to pin.")
    else:
        yield Finding(
            "one_path",
            f"All {len(probed.paths[0].source_ports):,} source ports take one path. If the fabric "
            "has more paths, its hash ignores the UDP source port, and neither more QPs nor "
            "pinning can spread the load. Add the UDP ports to the switches' ECMP hash.",
        )


def _next_hops(ports: Sequence[Port], hop: int) -> dict[str, Counter[str | None]]:
    """For each switch at a hop, the number of ports that it sends to each of the next."""
    counts: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    for port in ports:
        if switch := port.hops[hop]:
            counts[switch][port.hops[hop + 1]] += 1
    return counts


def _binomial_tail(count: int, total: int, ways: int) -> float:
    """The chance that one of so many equal ways draws a count this far out, on this side."""
    counts = range(count + 1) if count * ways < total else range(count, total + 1)
    cases: int = sum(comb(total, k) * (ways - 1) ** (total - k) for k in counts)
    return float(cases / ways**total)


def _uneven(probed: Probed) -> Iterator[Finding]:
    if any(port.outcome == "unknown" for port in probed.ports):
        return  # the counts would show the switches' limits on ICMP, and not their hash
    choices = [
        (switch, Counter({to: count for to, count in counts.items() if to}))
        for hop in range(probed.hop_count - 1)
        for switch, counts in _next_hops(probed.ports, hop).items()
    ]
    tests = 2 * sum(len(counts) for _, counts in choices)
    for switch, counts in choices:
        if len(counts) < 2:
            continue
        (busiest, most), *_, (idlest, least) = counts.most_common()
        chance = min(_binomial_tail(count, counts.total(), len(counts)) for count in (most, least))
        if chance * tests < _FALSE_ALARMS:
            yield Finding(
                "uneven",
                f"{switch} hashes unevenly: it sends {most} of {counts.total():,} source ports to "
                f"{busiest} and {least} to {idlest}. It may use weighted ECMP, or have more links "
                "to one of those next hops.",
            )


def _polarised(probed: Probed) -> Iterator[Finding]:
    """On the way up, a tier that repeats the hash of the one below has nothing left to choose."""
    for hop in range(1, probed.hop_count // 2):
        tier = _next_hops([port for port in probed.ports if port.hops[hop + 1]], hop)
        if len(tier) > 1 and all(
            len(counts) == 1 and counts.total() >= _MIN_PORTS_TO_SEE_A_CHOICE / len(tier)
            for counts in tier.values()
        ):
            yield Finding(
                "polarised",
                f"Each of the {len(tier)} switches at hop {hop + 1} sends all its probes to one "
                "next hop. If these switches have more uplinks, the hash is polarised: give each "
                "tier a hash seed of its own.",
            )


def _chance_of_losses(group: Sequence[Port], ports: Sequence[Port]) -> float:
    """That so many of the unanswered probes fall in this group by chance (Fisher's exact test)."""
    own, lost = (sum(not port.arrived for port in each) for each in (group, ports))
    size, others = len(group), len(ports) - len(group)
    cases = sum(comb(size, k) * comb(others, lost - k) for k in range(own, min(size, lost) + 1))
    return cases / comb(len(ports), lost)


def _losses(probed: Probed) -> Iterator[Finding]:
    """The last hop's limit on ICMP takes no notice of a probe's path, but a bad link does."""
    ports = [port for port in probed.ports if port.outcome != "unknown"]
    while True:
        through: defaultdict[tuple[int, str | None], list[Port]] = defaultdict(list)
        for port in ports:
            for hop in range(1, probed.hop_count - 1):
                through[hop, port.hops[hop]].append(port)
        chances = {place: _chance_of_losses(group, ports) for place, group in through.items()}
        if not chances or min(chances.values()) * len(chances) >= _FALSE_ALARMS:
            break
        hop, switch = min(chances, key=chances.__getitem__)
        group = through[hop, switch]
        ports = [port for port in ports if port.hops[hop] != switch]
        yield Finding(
            "loss",
            f"The paths through {switch or f'a silent switch at hop {hop + 1}'} lost "
            f"{sum(not port.arrived for port in group)} of {len(group)} probes. The others lost "
            f"{sum(not port.arrived for port in ports)} of {len(ports):,}. Check that "
            "switch's links.",
        )
    if lost := [port.number for port in ports if port.outcome == "lost"]:
        yield Finding(
            "loss",
            f"No probe reached the last hop from {len(lost)} source ports, such as {lost[0]}.",
        )


def _gaps(probed: Probed) -> Iterator[Finding]:
    """What the map may lack."""
    if not probed.paths:
        return
    for hop in range(probed.hop_count):
        if any(path.hops[hop] is None for path in probed.paths):
            yield Finding(
                "silent_switch",
                f"Some switches at hop {hop + 1} forward probes but send no ICMP. They count as "
                "one switch, so there may be more paths.",
            )
    if unknown := sum(port.outcome == "unknown" for port in probed.ports):
        yield Finding(
            "limited",
            f"{unknown:,} of {len(probed.ports):,} source ports are not mapped, because switches "
            "limit their ICMP or time ran out. A path may be missing from the table, and uneven "
            "hashing was not tested. A longer --timeout maps more ports.",
        )
    if not probed.enough:
        yield Finding("incomplete", "Too few source ports were tried, so a path may be missing.")
