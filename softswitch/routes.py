"""Next hops along all shortest paths, from a plain graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from native.base.errors import BadInput
from native.binding.switch import Directory, Host, Routes

_UNREACHED = -1


class Network:
    """Hosts by name, and for each switch the name of the neighbour on each port."""

    def __init__(self, hosts: Mapping[str, Host], ports: Mapping[str, Sequence[str]]) -> None:
        self._ports = ports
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
        distances = _distances(onward, {leaf for leaf, _ in self._places})
        return {
            name: Routes(
                self.directory,
                number,
                tuple(neighbour not in self._number for neighbour in self._ports[name]),
                self._next_hops(number, onward[number], distances),
            )
            for name, number in self._number.items()
        }

    def _next_hops(
        self, switch: int, onward: list[tuple[int, int]], distances: dict[int, list[int]]
    ) -> list[tuple[int, ...]]:
        toward = {
            leaf: tuple(port for port, peer in onward if distance[peer] == distance[switch] - 1)
            for leaf, distance in distances.items()
        }
        return [(port,) if leaf == switch else toward[leaf] for leaf, port in self._places]


def _distances(onward: list[list[tuple[int, int]]], leaves: set[int]) -> dict[int, list[int]]:
    """For each leaf, every switch's hops to it, by a breadth-first search against the links."""
    senders: list[list[int]] = [[] for _ in onward]
    for switch, links in enumerate(onward):
        for _, peer in links:
            senders[peer].append(switch)
    distances = {}
    for leaf in leaves:
        distance = distances[leaf] = [_UNREACHED] * len(onward)
        distance[leaf] = 0
        reached = [leaf]
        for switch in reached:
            for sender in senders[switch]:
                if distance[sender] == _UNREACHED:
                    distance[sender] = distance[switch] + 1
                    reached.append(sender)
    return distances
