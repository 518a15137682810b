"""A network as plain data: hosts with their addresses, switches with numbered ports, and cables."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network
from socket import AF_INET, AF_INET6, inet_ntop
from typing import TYPE_CHECKING, Any, NamedTuple

from native.base.errors import BadInput, suggestion
from native.base.units import DURATION, RATE
from native.binding.node import MAX_PORTS, Link
from softswitch.binding import Host as ListedHost
from testbed.nic.bond import LINKS
from testbed.topology.names import Names, host_name

if TYPE_CHECKING:
    from softswitch.routes import Network

# Set aside for benchmarks (RFC 2544) and for documentation (RFC 3849), so never a real host's.
IPV4_NETWORK = IPv4Network("198.18.0.0/15")
IPV6_NETWORK = IPv6Network("2001:db8::/64")
MAX_HOSTS = 8192
MAX_SWITCHES = 2048
BIG_SWITCH = "switch"


class Port(NamedTuple):
    peer: str
    peer_port: int
    link: Link


@dataclass(frozen=True)
class Host:
    """A NIC with its GPU. `leaf`, `leaf_port` and `link` are those of the first of its `ports`."""

    name: str
    index: int
    ipv4: str
    ipv6: str
    mac: str
    ports: tuple[Port, ...]
    server: str  # its own name, if it is alone there
    rail: int  # its place in the server

    @property
    def leaf(self) -> str:
        return self.ports[0].peer

    @property
    def leaf_port(self) -> int:
        return self.ports[0].peer_port

    @property
    def link(self) -> Link:
        return self.ports[0].link

    @property
    def bonded(self) -> bool:
        return len(self.ports) > 1

    @property
    def leaves(self) -> list[str]:
        return list(dict.fromkeys(port.peer for port in self.ports))

    @property
    def rate(self) -> int:
        """The sum of its links' rates."""
        return sum(port.link.rate for port in self.ports)


class Cable(NamedTuple):
    """The same link in both directions."""

    a: str
    a_port: int
    b: str
    b_port: int
    link: Link

    @property
    def ends(self) -> tuple[tuple[str, int], tuple[str, int]]:
        return (self.a, self.a_port), (self.b, self.b_port)


@dataclass(frozen=True)
class Servers:
    """GPU servers. Each holds consecutive hosts, with a fast path between them.

    Some may have fewer than others, so ask `Topology.server_of` which hosts share one.
    """

    gpus: int = 1  # the most in one, which is the number of rails
    rate: int = 1  # out of each GPU
    delay: int = 0

    def time_for(self, size: int) -> int:
        return self.delay + size * 8 * 10**9 // self.rate


class Nic(NamedTuple):
    """A host, before it has addresses and links."""

    name: str
    server: str
    rail: int


@dataclass(frozen=True)
class Plan:
    """A network before its ports are numbered."""

    host_ids: Sequence[int]  # by which flow files name the hosts
    switches: Sequence[str]
    links: Sequence[tuple[str, str, Link]]
    servers: Servers = Servers()
    nics: Sequence[Nic] = ()  # without them the hosts are h0, h1..., and fill the servers in turn
    port_names: Sequence[tuple[str, str]] = ()  # at the two ends of each link, if they have names


def _numbered_nic(index: int, gpus: int) -> Nic:
    name = host_name(index)
    return Nic(name, f"server{index // gpus}" if gpus > 1 else name, index % gpus)


def agent_name(host: str) -> str:
    return f"{host}-agent"


def check_size(hosts: int, switches: int) -> None:
    """Call it before listing the links of a generated network."""
    if not 2 <= hosts <= MAX_HOSTS:
        raise BadInput(f"the network has {hosts:,} hosts; give it 2 to {MAX_HOSTS:,}")
    if not 1 <= switches <= MAX_SWITCHES:
        raise BadInput(f"the network has {switches:,} switches; give it 1 to {MAX_SWITCHES:,}")


class Topology:
    """Ports are numbered in the order of the links.

    The switches form one connected plane, or two, and every host has a link to each plane.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.host_ids, self.servers = plan, plan.host_ids, plan.servers
        count = len(plan.host_ids)
        check_size(count, len(plan.switches))
        nics = plan.nics or [_numbered_nic(index, plan.servers.gpus) for index in range(count)]
        _check_names([nic.name for nic in nics], plan.switches)
        self.names = Names((nic.name for nic in nics), plan.switches, [nic.server for nic in nics])
        ports: dict[str, list[Port]] = {nic.name: [] for nic in nics}
        ports |= {name: [] for name in plan.switches}
        self.cables = tuple(_connect(ports, a, b, link) for a, b, link in plan.links)
        self.switches = {name: tuple(ports[name]) for name in plan.switches}
        self.hosts = tuple(self._host(at, nic, ports[nic.name]) for at, nic in enumerate(nics))
        self._check_connected()

    def host(self, name: str) -> Host:
        """By its name as a user may write it, or by its number, as in `h3`."""
        return self.hosts[self.names.host(name)]

    @cached_property
    def server_of(self) -> tuple[int, ...]:
        """The number of each host's server, by the host's index."""
        numbers: dict[str, int] = {}
        return tuple(numbers.setdefault(host.server, len(numbers)) for host in self.hosts)

    @cached_property
    def rail_of(self) -> tuple[int, ...]:
        return tuple(host.rail for host in self.hosts)

    def port_name(self, node: str, port: int) -> str:
        """What the user's file calls a node's port, such as `Ethernet72`, or else nothing."""
        return self._port_names.get((node, port), "")

    @cached_property
    def _port_names(self) -> dict[tuple[str, int], str]:
        named = zip(self.cables, self.plan.port_names, strict=False)
        return {end: at for cable, own in named for end, at in zip(cable.ends, own, strict=True)}

    @cached_property
    def leaves(self) -> tuple[str, ...]:
        """The switches that have hosts."""
        return tuple(dict.fromkeys(leaf for host in self.hosts for leaf in host.leaves))

    @cached_property
    def tiers(self) -> dict[str, int]:
        """How many links each node is from the nearest host: 0 for a host, 1 for a leaf."""
        tiers = {host.name: 0 for host in self.hosts} | dict.fromkeys(self.leaves, 1)
        waiting = deque(self.leaves)
        while waiting:
            here = waiting.popleft()
            for port in self.switches[here]:
                if port.peer not in tiers:
                    tiers[port.peer] = tiers[here] + 1
                    waiting.append(port.peer)
        return {name: tiers[name] for name in (*(at.name for at in self.hosts), *self.switches)}

    @cached_property
    def bonded(self) -> tuple[Host, ...]:
        """The hosts that have two links."""
        return tuple(host for host in self.hosts if host.bonded)

    def between(self, a: str, b: str) -> list[Cable]:
        """The cables that join two nodes. An end such as `leaf1:swp3` picks one parallel cable."""
        (a, at_a), (b, at_b) = self._end(a), self._end(b)
        cables = self._joining(a, b)
        for named in filter(None, (at_a, at_b)):
            if named not in cables:
                raise BadInput(
                    "a port has another cable, between {} and {}".format(*self.ends_of(named))
                )
            cables = [named]
        return cables

    def cable_at(self, switch: str, port: str) -> Cable:
        """By what the user's file calls the port, in any letter case."""
        cables = {
            self.port_name(*end): cable
            for cable in self.cables
            for end in cable.ends
            if end[0] == switch and self.port_name(*end)
        }
        for name, cable in cables.items():
            if name.casefold() == port.strip().casefold():
                return cable
        known = suggestion(port, cables) if cables else "its ports have no names"
        raise BadInput(f"{switch} has no port '{port}'; {known}")

    def ends_of(self, cable: Cable) -> list[str]:
        """Such as `leaf1:swp33`. A host is named after its port already."""
        ports = (self.port_name(*end) * (end[0] in self.switches) for end in cable.ends)
        return [":".join(filter(None, end)) for end in zip((cable.a, cable.b), ports, strict=True)]

    def _end(self, text: str) -> tuple[str, Cable | None]:
        """The node that a link's end names, and the cable too if it names a switch's port."""
        device, _, port = text.partition(":")
        if port and (switch := self.names.spelt(device)) in self.switches:
            return switch, self.cable_at(switch, port)
        return text, None

    def _joining(self, a: str, b: str) -> list[Cable]:
        a, b = self.names.node(a), self.names.spelt(b)
        if found := self._cables_by_ends.get(frozenset((a, b))):
            return found
        peers = [port.peer for port in self.switches.get(a, ())] or self.host(a).leaves
        raise BadInput(f"no link joins '{a}' to '{b}'; {a} is joined to {', '.join(peers)}")

    @cached_property
    def _cables_by_ends(self) -> dict[frozenset[str], list[Cable]]:
        cables: dict[frozenset[str], list[Cable]] = {}
        for cable in self.cables:
            cables.setdefault(frozenset((cable.a, cable.b)), []).append(cable)
        return cables

    def on_one_switch(self) -> "Topology":
        """The same hosts, with one switch in the place of all. A bond becomes one link."""
        if (count := len(self.hosts)) > MAX_PORTS:
            raise BadInput(f"one switch takes {MAX_PORTS} hosts, not {count:,}; use fewer")
        links = [(host.name, BIG_SWITCH, replace(host.link, rate=host.rate)) for host in self.hosts]
        return Topology(replace(self.plan, switches=[BIG_SWITCH], links=links, port_names=()))

    def as_graph(self) -> dict[str, Any]:
        """The [topology] table of a scenario that makes this network, with no need of a file."""
        devices = {host.name: host.server for host in self.hosts if self.plan.nics}
        links = [
            {
                "between": [
                    ":".join(filter(None, [devices.get(node, node), self.port_name(node, port)]))
                    for node, port in cable.ends
                ],
                "rate": RATE.format(cable.link.rate),
                "delay": DURATION.format(cable.link.delay),
                "loss": cable.link.loss,
            }
            for cable in self.cables
        ]
        table: dict[str, Any] = {"kind": "graph", "switches": list(self.switches), "links": links}
        if devices:
            table["server_names"] = [f"{name}:*" for name in dict.fromkeys(devices.values())]
            table["dual_homed"] = bool(self.bonded)
        elif self.servers.gpus > 1:
            table["hosts_per_server"] = self.servers.gpus
        if self.servers.gpus > 1:
            table["server_rate"] = RATE.format(self.servers.rate)
            table["server_delay"] = DURATION.format(self.servers.delay)
        return table

    def routing(self) -> "Network":
        from softswitch.routes import Network  # which imports numpy

        return Network(
            {host.name: ListedHost((host.ipv4, host.ipv6), host.mac) for host in self.hosts},
            {name: [port.peer for port in ports] for name, ports in self.switches.items()},
            {name: [port.link.delay for port in ports] for name, ports in self.switches.items()},
        )

    def hops_from(self, switch: str) -> dict[str, int]:
        """The switches that one can reach, nearest first, with the number of links to each."""
        hops, waiting = {switch: 0}, deque([switch])
        while waiting:
            here = waiting.popleft()
            for port in self.switches[here]:
                if port.peer in self.switches and port.peer not in hops:
                    hops[port.peer] = hops[here] + 1
                    waiting.append(port.peer)
        return hops

    def _host(self, index: int, nic: Nic, ports: list[Port]) -> Host:
        name, number = nic.name, index + 1
        if not 1 <= len(ports) <= LINKS or any(at.peer not in self.switches for at in ports):
            peers = ", ".join(port.peer for port in ports) or "nothing"
            raise BadInput(f"host {name} is joined to {peers}; join it to one or two switches")
        return Host(
            name,
            index,
            ipv4=inet_ntop(AF_INET, IPV4_NETWORK[number].packed),
            ipv6=inet_ntop(AF_INET6, IPV6_NETWORK[number].packed),
            mac=(b"\x02\x00" + number.to_bytes(4)).hex(":"),
            ports=tuple(ports),
            server=nic.server,
            rail=nic.rail,
        )

    def _check_connected(self) -> None:
        """A QP may take either link of a bond, so each link must lead to every host."""
        first, unreached = self.hosts[0], dict.fromkeys(self.switches)
        remedy = "add a link"
        if self.plan.nics:
            remedy += ', or name only one network\'s ports in server_names, as in "gpu-*:mlx5_*"'
        for leaf in first.leaves:
            plane = self.hops_from(leaf)
            start = leaf if first.bonded else first.name
            for host in self.hosts:
                if not any(own in plane for own in host.leaves):
                    raise BadInput(f"there is no route from {start} to {host.name}; {remedy}")
            unreached = {name: None for name in unreached if name not in plane}
        for name in unreached:
            raise BadInput(f"there is no route from {first.name} to {name}; add a link")


def _check_names(hosts: Sequence[str], switches: Sequence[str]) -> None:
    """A run or a lab names a host's agents and its bond after it."""
    parts = ("", "-agent", ".1-agent", "-bond")
    counts = Counter([*switches, *(host + part for host in hosts for part in parts)])
    name, times = counts.most_common(1)[0]
    if times > 1:
        raise BadInput(f"two parts of the network would both be called '{name}'; rename one")


def _connect(ports: dict[str, list[Port]], a: str, b: str, link: Link) -> Cable:
    if a == b:
        raise BadInput(f"a link joins {a} to itself; name two different ends")
    cable = Cable(a, len(ports[a]), b, len(ports[b]), link)
    if max(cable.a_port, cable.b_port) >= MAX_PORTS:
        full = a if cable.a_port >= MAX_PORTS else b
        raise BadInput(f"{full} has more than {MAX_PORTS} links; spread them over more switches")
    ports[a].append(Port(b, cable.b_port, link))
    ports[b].append(Port(a, cable.a_port, link))
    return cable
