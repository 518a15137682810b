"""Next hops along all shortest paths, from a plain graph."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from native.base.errors import BadInput
from softswitch.binding import MAX_PATHS, Directory, Host, Routes

Array = NDArray[Any]
_REACH = np.dtype([("rtt", np.int64), ("hops", np.uint16), ("paths", np.uint16)], align=True)
_NO_HOPS = -2  # where there is no path; one hop more is no number of hops either
_UNREACHED = -(2**62)  # as a round trip; adding a link leaves it negative


def by_distance(peers: Sequence[Array], reached: Array) -> Iterator[Array]:
    """A breadth-first search from many places at once. `peers` has each switch's neighbours.

    `reached` has a row for each switch and a column for each search, and is true where that
    starts. This yields the like for the switches that are one hop further each time.
    """
    newest = reached
    while (newest := np.array([newest[own].any(axis=0) for own in peers]) & ~reached).any():
        yield newest
        reached = reached | newest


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
        # For each host, the (leaf, port) pairs that it is plugged into.
        host_links: dict[str, list[tuple[int, int]]] = {name: [] for name in hosts}
        for number, neighbours in enumerate(ports.values()):
            for port, neighbour in enumerate(neighbours):
                if neighbour in host_links:
                    host_links[neighbour].append((number, port))
        for name, links in host_links.items():
            if not links:
                raise BadInput(f"host {name} has no link to a switch; give it one")
        self._host_links = list(host_links.values())
        self.directory = Directory(
            [host._replace(leaf=host_links[name][0][0]) for name, host in hosts.items()]
        )

    def routes(self, down: Collection[tuple[str, int]] = ()) -> dict[str, Routes]:
        """Each switch's routes, which avoid sending on the (switch, port) pairs that are down."""
        return dict(self.each_routes(down))

    def each_routes(self, down: Collection[tuple[str, int]] = ()) -> Iterator[tuple[str, Routes]]:
        """As `routes`, but one switch at a time, because a large fabric's fill much memory."""
        failed = set(down)
        names = list(self._ports)
        trunks = [
            [
                port
                for port, neighbour in enumerate(neighbours)
                if neighbour in self._number and (name, port) not in failed
            ]
            for name, neighbours in self._ports.items()
        ]
        peers = [
            np.array([self._number[neighbours[port]] for port in own], int)
            for neighbours, own in zip(self._ports.values(), trunks, strict=True)
        ]
        # A host whose links are all down keeps its routes, so its packets are dropped at its leaf.
        host_links = [
            [(leaf, port) for leaf, port in links if (names[leaf], port) not in failed] or links
            for links in self._host_links
        ]
        # A *target* is the leaves that some host is attached to.
        targets: dict[tuple[int, ...], int] = {}
        leaves_by_host = (tuple(dict.fromkeys(leaf for leaf, _ in links)) for links in host_links)
        target_of = np.array([targets.setdefault(at, len(targets)) for at in leaves_by_host], int)
        reach = self._reach(list(targets), trunks, peers)
        hops = np.where(reach["rtt"] < 0, _NO_HOPS, reach["hops"].astype(np.int16))
        np.maximum(reach["rtt"], 0, out=reach["rtt"])
        by_leaf = np.zeros((len(names), self.directory.leaf_count), _REACH)
        for target, leaves in enumerate(targets):
            if leaves[0] < self.directory.leaf_count:
                by_leaf[:, leaves[0]] = reach[:, target]
        last_hops: list[dict[int, tuple[int, ...]]] = [{} for _ in names]
        for host, links in enumerate(host_links):
            for leaf, port in links:
                last_hops[leaf][host] = (*last_hops[leaf].get(host, ()), port)

        for switch, name in enumerate(names):
            groups, places = _groups(trunks[switch], hops[peers[switch]] + 1 == hops[switch])
            group_of = places[target_of]
            for host, ports in last_hops[switch].items():
                group_of[host] = len(groups)
                groups.append(ports)
            faces_host = tuple(neighbour not in self._number for neighbour in self._ports[name])
            packed = group_of.tobytes(), by_leaf[switch].tobytes()
            yield name, Routes(self.directory, switch, faces_host, groups, *packed)

    def _reach(
        self, targets: list[tuple[int, ...]], trunks: list[list[int]], peers: list[Array]
    ) -> Array:
        """An fg_reach from each switch to the nearest leaf of each target.

        Where there is no path, its `rtt` is negative.
        """
        hops, paths = np.zeros((2, len(peers), len(targets)), np.int32)
        rtt = np.full(hops.shape, _UNREACHED)
        for target, leaves in enumerate(targets):
            rtt[list(leaves), target] = 0
        for distance, newest in enumerate(by_distance(peers, rtt == 0), 1):
            hops[newest] = distance
            # Of a new switch's neighbours, only its next hops had been reached before.
            known_rtt, known_paths = rtt.copy(), paths.copy()
            for switch in np.flatnonzero(newest.any(axis=1)).tolist():
                delays = np.array(self._delays[switch])[trunks[switch], None]
                through = known_rtt[peers[switch]] + 2 * delays
                count = (through >= 0).sum(axis=0) * known_paths[peers[switch]].max(0, initial=1)
                np.copyto(rtt[switch], through.max(axis=0), where=newest[switch])
                np.copyto(paths[switch], np.minimum(count, MAX_PATHS), where=newest[switch])
        reach = np.zeros(hops.shape, _REACH)
        reach["rtt"], reach["hops"], reach["paths"] = rtt, hops, paths
        return reach


def _groups(ports: list[int], leads: Array) -> tuple[list[tuple[int, ...]], Array]:
    """The distinct sets of next hops, and each target's place among them.

    `leads` has a row for each of the ports, which says to what targets it leads.
    """
    # Neighbouring targets mostly have the same ports, so only the first of each run is looked up.
    begins = np.ones(leads.shape[1], bool)
    begins[1:] = (leads[:, 1:] != leads[:, :-1]).any(axis=0)
    groups: dict[tuple[int, ...], int] = {}
    runs = (tuple(compress(ports, column)) for column in leads.T[begins].tolist())
    places = np.array([groups.setdefault(run, len(groups)) for run in runs], np.uint32)
    return list(groups), places[np.cumsum(begins) - 1]
