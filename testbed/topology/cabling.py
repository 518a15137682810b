"""Cables between named devices, and the network that they make.

Each port of a server is the NIC of one GPU, and any other device is a switch. Hosts, switches and
ports are numbered in the order of their names, so the order of the cables does not matter.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from native.base.console import warn
from native.base.errors import BadInput
from native.base.units import RATE
from native.binding.node import Link
from testbed.topology.names import MAX_NAME, natural_order, normalised, pattern_of, plain_name
from testbed.topology.network import Nic, Plan, Servers, check_size
from testbed.topology.roles import guess_servers, other_servers

_MANAGEMENT = re.compile(r"mgmt|management|ma\d|bmc|ipmi|idrac|ilo|oob|console", re.IGNORECASE)


@dataclass(frozen=True)
class End:
    device: str
    port: str = ""  # if it has a name

    @classmethod
    def of(cls, device: str, port: str | None = None) -> "End":
        """From what a user wrote: a device and its port, or both in one, as `leaf1:swp1`."""
        if port is None:
            device, _, port = device.partition(":")
        if max(len(device), len(port)) > MAX_NAME:
            raise BadInput(f"'{max(device, port, key=len)[:80]}' is over {MAX_NAME} characters")
        return cls(plain_name(device), re.sub(r"[^\w./:-]+", "_", normalised(port)).strip("_./:-"))

    @property
    def key(self) -> tuple[str, str]:
        """Letter case does not tell two ends apart."""
        return self.device.casefold(), self.port.casefold()

    def __str__(self) -> str:
        return f"{self.device}:{self.port}" if self.port else self.device


@dataclass(frozen=True)
class Listed:
    """A cable."""

    a: End
    b: End
    place: str  # where it is listed, such as "line 7"
    given: Mapping[str, Any] = field(default_factory=dict)  # the fields of its Link that are known


@dataclass(frozen=True)
class Cabling:
    source: str
    cables: Sequence[Listed]
    servers: frozenset[str] | None = None  # if the file says which devices they are
    switches: frozenset[str] = frozenset()  # if it lists them

    def plan(
        self,
        server_names: Sequence[str],
        dual_homed: bool,
        inside: Servers,
        link: Callable[[bool], Link],
    ) -> Plan:
        """`link` gives the default for a cable, by whether it leads to a host."""
        cables = _spelt_alike(self._without_management())
        patterns = [_Pattern(each) for each in server_names]
        servers: Mapping[str, Sequence[_Pattern]]
        servers = (
            _matching(patterns, cables)
            if patterns
            else dict.fromkeys(self._own_servers(cables), ())
        )
        if patterns and not self.switches:
            cables = self._without_other_servers(cables, servers)
        _check_ends(cables, servers, dual_homed)
        if self.switches and (
            unknown := {end.device for end in _ends(cables)} - servers.keys() - self.switches
        ):
            raise BadInput(
                f"these devices are in neither 'server_names' nor 'switches': {_few(unknown)}"
            )
        by_server: dict[str, list[Listed]] = {at: [] for at in sorted(servers, key=natural_order)}
        trunks = []
        for cable in cables:
            if cable.b.device in servers:
                cable = replace(cable, a=cable.b, b=cable.a)
            if cable.a.device not in servers:
                trunks.append(cable)
            elif not patterns or any(each.takes(cable.a) for each in servers[cable.a.device]):
                by_server[cable.a.device].append(cable)
        nics = _nics(by_server, dual_homed)
        leaves = dict.fromkeys(cable.b.device for own in nics.values() for cable in own)
        switches, trunks = self._fabric(list(leaves), trunks)
        check_size(len(nics), len(switches))
        self._warn_of_few_nics(nics)
        if not any(each.ports for each in patterns):
            _check_rails(nics)
        links = [
            (nic.name, cable.b.device, replace(link(True), **cable.given))
            for nic, own in nics.items()
            for cable in own
        ]
        links += [(at.a.device, at.b.device, replace(link(False), **at.given)) for at in trunks]
        listed = [*(cable for own in nics.values() for cable in own), *trunks]
        return Plan(
            range(len(nics)),
            switches,
            links,
            replace(inside, gpus=max(nic.rail for nic in nics) + 1),
            list(nics),
            [(cable.a.port, cable.b.port) for cable in listed],
        )

    def _without_management(self) -> list[Listed]:
        """A management switch reaches every leaf, and would pass for a spine."""
        kept: list[Listed] = []
        others: list[Listed] = []
        for cable in self.cables:
            managing = _MANAGEMENT.match(cable.a.port) or _MANAGEMENT.match(cable.b.port)
            (others if managing else kept).append(cable)
        if others:
            warn(
                f"{self.source}: the cables of management ports are left out ({len(others):,} in "
                f"all, such as {others[0].a} to {others[0].b})"
            )
        return kept

    def _own_servers(self, cables: Sequence[Listed]) -> set[str]:
        ports = _ports(cables)
        return guess_servers(ports) if self.servers is None else ports.keys() & self.servers

    def _without_other_servers(
        self, cables: list[Listed], servers: Collection[str]
    ) -> list[Listed]:
        """A server that was not chosen would pass for a spine between its rails' leaves."""
        used = _ends(at for at in cables if at.a.device in servers or at.b.device in servers)
        if others := other_servers(_ports(cables), servers) - {end.device for end in used}:
            warn(
                f"{self.source}: these devices look like servers but are not in "
                f"topology.server_names, so they are left out: {_few(others)}"
            )
        return [at for at in cables if at.a.device not in others and at.b.device not in others]

    def _warn_of_few_nics(self, nics: Iterable[Nic]) -> None:
        counts = Counter(nic.server for nic in nics)
        most = max(counts.values())
        if short := [server for server, count in counts.items() if count < most]:
            warn(
                f"{self.source}: these servers have fewer than {most} NICs, so a job that has one "
                f"of them runs its rings on fewer rails: {_few(short)}"
            )

    def _fabric(self, leaves: list[str], trunks: list[Listed]) -> tuple[list[str], list[Listed]]:
        """The switches that the leaves can reach, and the cables between them, lower end first."""
        peers = defaultdict(list)
        for cable in trunks:
            peers[cable.a.device].append(cable.b.device)
            peers[cable.b.device].append(cable.a.device)
        switches, tier = dict.fromkeys(leaves), leaves
        while tier:
            tier = sorted(
                {far for at in tier for far in peers[at]} - {*switches}, key=natural_order
            )
            switches |= dict.fromkeys(tier)
        if apart := peers.keys() - switches.keys():
            warn(
                f"{self.source}: these switches lead to no server, and are left out: {_few(apart)}"
            )
        if stubs := {at for at in switches if len(peers[at]) == 1} - {*leaves}:
            warn(
                f"{self.source}: these devices have only one cable, and are treated as switches; "
                f"if they are servers, add them to topology.server_names: {_few(stubs)}"
            )
        number = {name: index for index, name in enumerate(switches)}
        turned = [
            at if number[at.a.device] < number[at.b.device] else replace(at, a=at.b, b=at.a)
            for at in trunks
            if at.a.device in number
        ]
        turned.sort(key=lambda at: (number[at.a.device], number[at.b.device], _by_port(at)))
        return list(switches), turned


class _Pattern:
    """An entry of `server_names`: `gpu-*`, or `gpu-*:mlx5_*` for only some of the ports."""

    def __init__(self, text: str) -> None:
        self.text, (devices, _, ports) = text, text.partition(":")
        self.devices, self.ports = pattern_of(devices), pattern_of(ports) if ports else None

    def takes(self, end: End) -> bool:
        port = not self.ports or self.ports.match(plain_name(end.port))
        return bool(port and self.devices.match(end.device))


def _matching(patterns: Sequence[_Pattern], cables: Sequence[Listed]) -> dict[str, list[_Pattern]]:
    """The servers, each with the patterns that match it."""
    ports = _ports(cables)
    servers: dict[str, list[_Pattern]] = {}
    for pattern in patterns:
        own = list(filter(pattern.devices.match, ports))
        ends = [End(device, port) for device in own for port in ports[device]]
        if not any(map(pattern.takes, ends)):
            known = _few(map(str, ends) if own else ports)
            raise BadInput(f"server_names: '{pattern.text}' matches none of {known}")
        for device in own:
            servers.setdefault(device, []).append(pattern)
    return servers


def _ends(cables: Iterable[Listed]) -> Iterable[End]:
    return (end for cable in cables for end in (cable.a, cable.b))


def _ports(cables: Iterable[Listed]) -> dict[str, list[str]]:
    ports = defaultdict(list)
    for end in _ends(cables):
        ports[end.device].append(end.port)
    return ports


def _few(names: Iterable[str], most: int = 8) -> str:
    listed = sorted(names, key=natural_order)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def _by_port(cable: Listed) -> tuple[list[str | int], list[str | int]]:
    return natural_order(cable.a.port), natural_order(str(cable.b))


def _spelt_alike(cables: Sequence[Listed]) -> list[Listed]:
    """A device that is written in several letter cases takes the commonest."""
    counts = Counter(end.device for end in _ends(cables))
    names = {name.casefold(): name for name in sorted(counts, key=lambda at: (counts[at], at))}
    return [
        replace(at, a=End(names[at.a.key[0]], at.a.port), b=End(names[at.b.key[0]], at.b.port))
        for at in cables
    ]


def _check_ends(cables: Sequence[Listed], servers: Collection[str], dual_homed: bool) -> None:
    taken: dict[tuple[str, str], Listed] = {}
    for cable in cables:
        a, b = cable.a, cable.b
        if a.device == b.device:
            raise BadInput(f"{cable.place}: the cable joins {a.device} to itself; remove it")
        if a.device in servers and b.device in servers:
            raise BadInput(
                f"{cable.place}: the cable joins two servers, {a.device} and {b.device}; if one "
                "is a switch, name only the servers in topology.server_names"
            )
        for end in a, b:
            bond = end.device in servers and dual_homed
            if end.port and not bond and (other := taken.setdefault(end.key, cable)) is not cable:
                remedy = (
                    "set topology.dual_homed if the port is a bond of two links"
                    if end.device in servers
                    else "give each leg of a breakout a name of its own"
                )
                raise BadInput(
                    f"{cable.place}: {end} already has the cable of {other.place}; correct one, "
                    f"or {remedy}"
                )


def _nics(by_server: Mapping[str, list[Listed]], dual_homed: bool) -> dict[Nic, list[Listed]]:
    """The cables of each NIC. A server's NICs go to the rails in the order of their names."""
    each = 2 if dual_homed else 1
    named: dict[str, dict[str, list[Listed]]] = {}
    for server, cables in by_server.items():
        if len(cables) % each:
            raise BadInput(
                f"topology.dual_homed bonds a server's ports in pairs, but {server} has an odd "
                f"number of them: {len(cables)}"
            )
        cables, own = sorted(cables, key=_by_port), named.setdefault(server, {})
        for first in range(0, len(cables), each):
            name = plain_name(cables[first].a.port) or f"nic{first // each}"
            if name in own:
                raise BadInput(f"{cables[first].place}: {server} has two NICs called {name}")
            own[name] = cables[first : first + each]
    # A server that lacks a cable keeps its other NICs on their rails.
    layouts = Counter(tuple(map(str.casefold, own)) for own in named.values())
    full = max(layouts, key=lambda layout: (len(layout), layouts[layout]), default=())
    rails = {name: rail for rail, name in enumerate(full)}
    nics = {}
    for server, own in named.items():
        known = all(name.casefold() in rails for name in own)
        for place, (name, cables) in enumerate(own.items()):
            host = f"{server}.{name}" if len(own) > 1 else server
            nics[Nic(host, server, rails[name.casefold()] if known else place)] = cables
    return nics


def _check_rails(nics: Mapping[Nic, list[Listed]]) -> None:
    """A port that is slower in every server is for storage or logins, and no GPU's."""
    rails = defaultdict(list)
    for nic, cables in nics.items():
        rails[nic.rail].append((cables[0].given.get("rate", 0), cables[0].a))
    best = [max(own, key=lambda at: at[0]) for own in rails.values()]
    (low, slow), (high, fast) = (pick(best, key=lambda at: at[0]) for pick in (min, max))
    if 0 < low < high:
        raise BadInput(
            f"ports such as {slow} run at {RATE.format(low)} and ports such as {fast} at "
            f"{RATE.format(high)}, so the slower ones may belong to another network; name the "
            'GPUs\' ports in topology.server_names, as in "gpu-*:mlx5_*", or keep all ports with '
            '"gpu-*:*"'
        )
