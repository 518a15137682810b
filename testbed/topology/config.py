"""The [topology] table of a scenario, and the networks that it describes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool

from native.base.errors import BadInput, blaming, suggestion
from native.base.settings import Duration, Probability, Rate, Settings, matching, one_of
from native.binding.node import Link
from testbed.topology.cabling import Cabling, End, Listed
from testbed.topology.file import read_topology
from testbed.topology.names import MAX_NAME, NUMBERED_HOST, host_name, numbered
from testbed.topology.network import MAX_HOSTS, Plan, Servers, Topology, check_size

_LINK_KEYS = {"rate", "host_rate", "delay", "loss"}
_SERVER_KEYS = {"server_rate", "server_delay"}
_NAMED_KEYS = {"server_names", "dual_homed", *_SERVER_KEYS}  # of cables between named devices
_SHAPE_KEYS = {
    "leaf-spine": {"leaves", "spines", "hosts_per_leaf", "dual_homed", "planes"},
    "fat-tree": {"k", "hosts_per_leaf"},
    "rails": {"servers", "gpus_per_server", "servers_per_leaf", "spines", "dual_homed", "planes"},
    "graph": {"switches", "server_names"},
}
_PLAIN_NAME = matching(
    rf"[^\W_][\w.-]{{0,{MAX_NAME - 1}}}",
    f"use up to {MAX_NAME} letters, digits, '.', '-' and '_', and begin with a letter or a digit",
)
_shared_link = lru_cache(Link)  # a large fabric has very many links, and few kinds

Count = Annotated[int, Field(ge=1, strict=True)]
Pair = tuple[str, str]
OneOrMore = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]


class LinkChange(Settings):
    """What is left out stays as it was."""

    rate: Annotated[Rate, Field(gt=0)] | None = None
    """The link's rate in each direction."""
    delay: Duration | None = None
    """The link's one-way delay."""
    loss: Probability | None = None
    """The probability that the link loses a frame."""

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(include={"rate", "delay", "loss", "down"}, exclude_none=True)

    def applied_to(self, link: Link) -> Link:
        return replace(link, **self.given)


class LinkConfig(LinkChange):
    between: Pair
    """The link's two ends. With a cable list, or in a graph with `server_names`, an end may name a
    port, as in `"leaf1:swp33"`. Without a port, a change applies to all parallel links."""


class TopologyConfig(Settings):
    kind: Annotated[str, one_of(tuple(_SHAPE_KEYS))] = "leaf-spine"
    """The shape of the network. For a `graph`, you list the `switches` and `links` yourself."""
    file: Path | None = None
    """A file that describes the network: a cable list, or a file of containerlab, SimAI, htsim,
    HPCC, conweave-ns3 or ns3-datacenter. It replaces `kind`, and any rates and delays that it gives
    replace those of the keys below."""
    server_names: Annotated[OneOrMore, Field(max_length=MAX_HOSTS)] = ()
    """Which devices of a cable list, a containerlab file or a graph are GPU servers. Give a pattern
    such as `"gpu-*"`, or a list of patterns. Each port of a server counts as one GPU's NIC. A
    pattern such as `"gpu-*:mlx5_*"` counts only the matching ports."""
    leaves: Count = 2
    """The number of leaf switches in a leaf-spine. They are named `leaf0`, `leaf1` and so on."""
    spines: Count = 4
    """The number of spine switches in a leaf-spine or rails network. They are named `spine0` and so
    on, and every leaf has a link to each."""
    hosts_per_leaf: Count | None = None
    """The number of hosts on each leaf. The default is 2 in a leaf-spine, and k/2 in a fat tree."""
    dual_homed: StrictBool = False
    """Whether each host is connected to two leaves. In a leaf-spine or rails network, the leaves
    then form pairs. In a cable list, each pair of a server's ports is one NIC."""
    planes: Annotated[Count, Field(le=2)] = 1
    """The number of planes in a leaf-spine or rails network. With 2, hosts are dual-homed, and each
    leaf of a pair is connected to its own half of the spines."""
    k: Annotated[int, Field(ge=2, multiple_of=2, strict=True)] = 4
    """The size of a fat tree, an even number. The tree has k pods of k/2 leaves and k/2 spines
    each, under core switches named `core0` and so on."""
    servers: Count = 8
    """The number of GPU servers in a rails network."""
    gpus_per_server: Annotated[Count, Field(le=128)] = 8
    """The number of GPUs in each server of a rails network. Each GPU counts as a host, and GPU i of
    every server is on rail i."""
    servers_per_leaf: Count | None = None
    """The number of servers that share a leaf on each rail. The default is all of them."""
    hosts_per_server: Annotated[Count, Field(le=128)] = 1
    """Groups this many consecutive hosts as the GPUs of one server. Use it in a leaf-spine, a fat
    tree or any other network that does not define servers."""
    server_rate: Annotated[Rate, Field(ge=10**6)] = 3600 * 10**9
    """The rate from a GPU to the other GPUs of its server. The default is that of NVLink 4."""
    server_delay: Duration = 1000
    """The delay from a GPU to the other GPUs of its server."""
    switches: tuple[Annotated[str, _PLAIN_NAME], ...] = ()
    """The names of a graph's switches."""
    rate: Annotated[Rate, Field(gt=0)] = 100 * 10**9
    """The rate of every link, in each direction."""
    host_rate: Annotated[Rate, Field(gt=0)] | None = None
    """The rate of the links between hosts and leaves. The default is `rate`."""
    delay: Duration = 1000
    """The one-way delay of every link."""
    loss: Probability = 0.0
    """The probability that a link loses a frame."""
    links: tuple[LinkConfig, ...] = ()
    """For a graph, all of its links. For any other network, the links that differ from the rest."""
    one_switch: StrictBool = False
    """Whether to replace the fabric with one big switch, keeping the hosts and the traffic. No path
    can be chosen badly there, so it is the ideal with which to compare a fabric."""

    @cached_property
    def _described(self) -> Plan | Cabling:
        if self.file:
            return read_topology(self.file)
        kinds = {"leaf-spine": self._leaf_spine, "fat-tree": self._fat_tree, "rails": self._rails}
        if self.kind in kinds:
            return kinds[self.kind]()
        return self._named_graph() if self.server_names else self._graph()

    @property
    def unused_keys(self) -> set[str]:
        """The keys that this network ignores."""
        used = set() if self.file else {"kind", *_LINK_KEYS, *_SHAPE_KEYS[self.kind]}
        described = self._described
        if isinstance(described, Cabling):
            used |= _NAMED_KEYS | _LINK_KEYS
            if self.file and all("rate" in cable.given for cable in described.cables):
                used -= {"rate", "host_rate"}
        elif "servers" in used:
            used |= _SERVER_KEYS
        elif described.servers.gpus == 1:
            used |= {"hosts_per_server", *(_SERVER_KEYS if self.hosts_per_server > 1 else ())}
        return set(TopologyConfig.model_fields) - used - {"file", "links", "one_switch"}

    def build(self) -> Topology:
        described = self._described
        if isinstance(described, Cabling):
            with blaming(described.source):
                plan = described.plan(
                    self.server_names, self.dual_homed, self._servers(), self._link
                )
        elif "hosts_per_server" not in self.unused_keys and self.hosts_per_server > 1:
            plan = replace(described, servers=self._servers(self.hosts_per_server))
        else:
            plan = described
        return Topology(plan) if self.kind == "graph" and not self.file else self._changed(plan)

    def _servers(self, gpus: int = 1) -> Servers:
        return Servers(gpus, self.server_rate, self.server_delay)

    @property
    def _links_per_host(self) -> int:
        return 2 if self.dual_homed or self.planes == 2 else 1

    def _uplinks(self, leaves: list[str], spines: list[str]) -> Iterator[tuple[str, str, Link]]:
        """The leaves are in the planes in turn, and each is joined to all its plane's spines."""
        each, left = divmod(len(spines), self.planes)
        if left:
            raise BadInput("two planes have half of the spines each; give an even number of them")
        for index, leaf in enumerate(leaves):
            first = index % self.planes * each
            yield from ((leaf, spine, self._link()) for spine in spines[first : first + each])

    def _link(self, to_host: bool = False) -> Link:
        return _shared_link(
            self.host_rate or self.rate if to_host else self.rate, self.delay, self.loss
        )

    def _host_links(self, leaves: list[str], each: int) -> Iterator[tuple[str, str, Link]]:
        for index in range(len(leaves) * each):
            yield host_name(index), leaves[index // each], self._link(to_host=True)

    def _leaf_spine(self) -> Plan:
        each = self.hosts_per_leaf or 2
        check_size(self.leaves * each, self.leaves + self.spines)
        leaves, spines = numbered("leaf", self.leaves), numbered("spine", self.spines)
        links = [*self._host_links(leaves, each)]
        if self._links_per_host == 2:
            if self.leaves % 2:
                raise BadInput("dual_homed puts the leaves in pairs; give an even number of them")
            links += self._host_links([leaves[index ^ 1] for index in range(self.leaves)], each)
        links += self._uplinks(leaves, spines)
        return Plan(range(self.leaves * each), leaves + spines, links)

    def _rails(self) -> Plan:
        """GPU i of each server hangs on a leaf of rail i, or on a pair of them."""
        gpus, each = self.gpus_per_server, self.servers_per_leaf or self.servers
        homes = self._links_per_host
        hosts, count = range(self.servers * gpus), -(-self.servers // each) * gpus * homes
        check_size(self.servers * gpus, count + self.spines)
        leaves, spines = numbered("leaf", count), numbered("spine", self.spines)
        links = [
            (host_name(at), leaf, self._link(to_host=True))
            for at in hosts
            for first in [(at // gpus // each * gpus + at % gpus) * homes]
            for leaf in leaves[first : first + homes]
        ]
        links += self._uplinks(leaves, spines)
        return Plan(hosts, leaves + spines, links, self._servers(gpus))

    def _fat_tree(self) -> Plan:
        """Al-Fares et al., SIGCOMM 2008: k pods, each of k/2 leaves and k/2 spines."""
        half = self.k // 2
        each, tier = self.hosts_per_leaf or half, self.k * half
        check_size(tier * each, 2 * tier + half * half)
        leaves, spines, cores = (
            numbered("leaf", tier),
            numbered("spine", tier),
            numbered("core", half**2),
        )
        links = [*self._host_links(leaves, each)]
        for pod, low, high in product(range(self.k), range(half), range(half)):
            links.append((leaves[pod * half + low], spines[pod * half + high], self._link()))
        for spine, up in product(range(tier), range(half)):
            links.append((spines[spine], cores[spine % half * half + up], self._link()))
        return Plan(range(tier * each), leaves + spines + cores, links)

    def _named_graph(self) -> Cabling:
        cables = []
        for index, given in enumerate(self.links):
            with blaming(place := f"links[{index}]"):
                a, b = map(End.of, given.between)
                if not (a.device and b.device):
                    raise BadInput("an end has no name; give both")
            cables.append(Listed(a, b, place, given.given))
        return Cabling("the graph", cables, switches=frozenset(self.switches))

    def _graph(self) -> Plan:
        if clash := next(filter(NUMBERED_HOST.fullmatch, self.switches), None):
            raise BadInput(f"switches: '{clash}' is the name of a host; choose another")
        switches = dict.fromkeys(self.switches)
        links, hosts = [], 0
        for index, given in enumerate(self.links):
            ends = [end for end in given.between if end not in switches]
            for end in ends:
                if not NUMBERED_HOST.fullmatch(end):
                    raise BadInput(
                        f"links[{index}]: '{end}' is neither a host (h0, h1...) nor in 'switches'; "
                        + (suggestion(end, switches) if switches else "list the switches there")
                        + ", or name your servers in 'server_names'"
                    )
                hosts = max(hosts, int(end[1:]) + 1)
            links.append((*given.between, given.applied_to(self._link(to_host=bool(ends)))))
        return Plan(range(hosts), list(switches), links)

    def _changed(self, plan: Plan) -> Topology:
        topology = Topology(plan)
        if not self.links:
            return topology
        links = {cable: cable.link for cable in topology.cables}
        for change in self.links:
            for cable in topology.between(*change.between):
                links[cable] = change.applied_to(links[cable])
        return Topology(replace(plan, links=[(at.a, at.b, link) for at, link in links.items()]))
