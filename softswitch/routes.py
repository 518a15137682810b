"""Next hops along all shortest paths, from a plain graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from native.base.errors import BadInput
from native.binding.switch import MAX_PATHS, Directory, Host, Reach, Routes

_UNREACHED = -1
_Way = tuple[tuple[int, ...], Reach]  # from a switch to a leaf, with its ports


class Network:
    """Hosts by name, and for each switch the name of the neighbour on each port.

    `delays` are those of each switch's links, by port.
    """

    def __init__(
        self,
        hosts: Mapping[str, Host],
        ports: Mapping[str, Sequence[str]],
        delays: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._ports = ports
        self._delays = [delays[name] if delays else [0] * len(ports[name]) for name in ports]
        self._number = {name: number for number, name in enumerate(ports)}
        places: dict[str, list[tuple[int, int]]] = {name: [] for name in hosts}
        for number, neighbours in enumerate(ports.values()):
            for port, neighbour in enumerate(neighbours):
                if neighbour in places:
                    places[neighbour].append((number, port))
        for name, links in places.items():
            if len(links) != 1:
                raise BadInput(f"host {name} has {len(links)} links to switches; give it one")
        self._places = [links[0] for links in places.values()]
        self.directory = Directory(
            [replace(host, leaf=places[name][0][0]) for name, host in hosts.items()]
        )

    def routes(self, down: Collection[tuple[str, int]] = ()) -> dict[str, Routes]:
        """Each switch's routes, which avoid sending on the (switch, port) pairs that are down."""
        failed = set(down)
        onward = [
            [
                (port, self._number[neighbour])
                for port, neighbour in enumerate(neighbours)
                if neighbour in self._number and (name, port) not in failed
            ]
            for name, neighbours in self._ports.items()
        ]
        senders: list[list[tuple[int, int]]] = [[] for _ in onward]
        for switch, links in enumerate(onward):
            for port, peer in links:
                senders[peer].append((switch, port))
        ways = {leaf: self._ways_to(leaf, senders) for leaf in {leaf for leaf, _ in self._places}}
        return {name: self._routes_of(name, ways) for name in self._ports}

    def _routes_of(self, name: str, ways: dict[int, list[_Way]]) -> Routes:
        switch = self._number[name]
        toward = {leaf: each[switch][0] for leaf, each in ways.items()}
        return Routes(
            self.directory,
            switch,
            tuple(neighbour not in self._number for neighbour in self._ports[name]),
            [(port,) if leaf == switch else toward[leaf] for leaf, port in self._places],
            {leaf: each[switch][1] for leaf, each in ways.items()},
        )

    def _ways_to(self, leaf: int, senders: list[list[tuple[int, int]]]) -> list[_Way]:
        """Every switch's, by a breadth-first search against the links."""
        count = len(senders)
        hops, rtt, widest = [_UNREACHED] * count, [0] * count, [1] * count
        ports: list[list[int]] = [[] for _ in senders]
        ways: list[_Way] = [((), Reach())] * count
        hops[leaf], reached = 0, [leaf]
        for switch in reached:
            paths = min(len(ports[switch]) * widest[switch], MAX_PATHS)
            ways[switch] = _way(tuple(sorted(ports[switch])), rtt[switch], hops[switch], paths)
            further = hops[switch] + 1
            for sender, port in senders[switch]:
                if hops[sender] == _UNREACHED:
                    hops[sender] = further
                    reached.append(sender)
                elif hops[sender] != further:
                    continue
                ports[sender].append(port)
                if paths > widest[sender]:
                    widest[sender] = paths
                if (through := rtt[switch] + 2 * self._delays[sender][port]) > rtt[sender]:
                    rtt[sender] = through
        return ways


@lru_cache(maxsize=4096)
def _way(ports: tuple[int, ...], rtt: int, hops: int, paths: int) -> _Way:
    """A large fabric has a great many, and few that differ."""
    return ports, Reach(rtt, hops, paths)
