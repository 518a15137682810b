"""A scenario's nodes and the wires between them, ready for either driver.

endpoint ── agent ── leaf ═══ spines ═══ leaf ── agent ── endpoint
"""

import resource
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from hostagent.binding import Agent
from hostagent.config import agent_maker
from native.base.errors import RunFailed
from native.binding.node import DROP_REASONS, Link, Node
from native.binding.packet import Pool
from native.binding.simulator import Simulator
from softswitch.config import MAX_BUFFER, switch_maker
from testbed.nic.bond import Bond
from testbed.nic.connections import Connections
from testbed.nic.endpoint import Endpoint
from testbed.run.gauges import PortGauges, link_ports, node_counters
from testbed.run.ideal import IdlePaths
from testbed.run.pinning import pin
from testbed.run.results import Rows
from testbed.run.wires import Wire, agent_of_link, bond_name, wires_of
from testbed.scenario.endpoint import endpoint_maker
from testbed.scenario.events import Event
from testbed.scenario.scenario import Scenario
from testbed.topology.network import Cable, Host, agent_name

# A pool's memory is touched only as it is used, so these bound the worst case: 2 GB or so.
_MAX_HEADERS, _MAX_FRAMES = 10 * 2**20, 2**18
_SMALL_FRAME = 128
# Untouched memory still counts against `ulimit -v`. The pools take a packet of 256 bytes for every
# so many bytes of that limit, and leave the rest to the nodes.
_ADDRESS_SPACE_PER_PACKET = 2048
# Flow tables are sized to the workload. At a daemon's default size, the tables of a thousand nodes
# would not fit in memory. A switch gets this margin, as each new source port takes an entry.
_SPARE_TUPLES = 4096
_KEEP_IDLE_FLOWS = 10**6


class Fabric:
    """`extra_headroom` is how late the driver may deliver a PFC frame, in scenario time.

    Each of the simulator's `threads` will have a pool of packets.
    """

    def __init__(
        self,
        scenario: Scenario,
        connections: Connections,
        payloads: bool = False,
        extra_headroom: int = 0,
        threads: int = 1,
    ) -> None:
        self.scenario = scenario
        network = scenario.network
        self.pool = Pool(_pool_size(scenario, payloads, threads), payloads)
        self.idle_paths = IdlePaths(network, scenario.endpoint.mtu)

        pin(scenario, connections)
        self.endpoints: dict[str, Endpoint] = {}
        self.agents: dict[str, Agent] = {}  # by their hosts' names; see `agent_of_link`
        self._add_hosts(connections)

        self._routing = network.routing()
        policy = scenario.agent.algorithm  # a plug-in may use as many source ports as stripe does
        spare = scenario.switch.max_flows if policy.stripes or policy.sha256 else _SPARE_TUPLES
        tuples = 2 * len(connections.dst_qp) + spare
        fitted = {
            "extra_headroom": scenario.switch.extra_headroom + extra_headroom,
            "max_flows": min(scenario.switch.max_flows, tuples),
            "buffer": _buffer(scenario),
        }
        config = scenario.switch.model_copy(update=fitted)
        make_switch = switch_maker(config, self.pool, scenario.seed)
        self.switches = {name: make_switch(at) for name, at in self._routing.each_routes()}
        self.ports = PortGauges(self.switches)

        agents = {agent_name(host): agent for host, agent in self.agents.items()}
        self.nodes: dict[str, Node] = {**self.endpoints, **agents, **self.switches}
        self.nodes |= {
            bond_name(host.name): Bond(self.pool, config.hashes_qp) for host in network.bonded
        }
        self._nodes_with_plugins = [
            at for at in self.nodes.values() if at.algorithm and at.algorithm.sha256
        ]
        self._changed_links: dict[Cable, Link] = {}
        self.link_changes: list[tuple[int, Cable, Link]] = []  # when, where and to what
        by_cable = [wires_of(network, cable, cable.link) for cable in network.cables]
        self.wires = [wire for wires in by_cable for wire in wires]
        self._own_wires = [wires[0] for wires in by_cable]
        for wire in self.wires:
            self._set_link(wire, 0)
        for index, group in enumerate(scenario.workload.groups):
            self._set_weight(index, group.weight)

    def simulator(self, threads: int = 1) -> Simulator:
        simulator = Simulator(list(self.nodes.values()), self.scenario.seed, threads)
        for wire in self.wires:
            simulator.connect(self.nodes[wire.a], wire.a_port, self.nodes[wire.b], wire.b_port)
        return simulator

    def apply(self, event: Event, now: int) -> None:
        if not event.link:
            self._set_weight(self.scenario.workload.group_index(event.group), event.weight or 1)
            return
        for cable in self.scenario.network.between(*event.link):
            link = event.applied_to(self._changed_links.get(cable, cable.link))
            self._changed_links[cable] = link
            self.link_changes.append((now, cable, link))
            for wire in wires_of(self.scenario.network, cable, link):
                self._set_link(wire, now)
        if event.down is not None:
            self._route_around_failures()

    def ports_between(self, a: str, b: str) -> list[tuple[Node, int]]:
        return [at for cable in self.scenario.network.between(a, b) for at in self.ports_of(cable)]

    def ports_of(self, cable: Cable) -> list[tuple[Node, int]]:
        """The ports that send on a cable, from `a` and from `b`. For a host, it is its agent's."""
        wire = wires_of(self.scenario.network, cable, cable.link)[0]
        ports = [(self.nodes[wire.a], wire.a_port), (self.nodes[wire.b], wire.b_port)]
        return ports if wire.b == cable.b else ports[::-1]

    def cable_counters(self) -> Rows:
        """The fg_port of each of `ports_of`, for all cables in turn."""
        counts = (node.port_count for node in self.nodes.values())
        first = dict(zip(self.nodes, accumulate(counts, initial=0), strict=False))
        wires, cables = self._own_wires, self.scenario.network.cables
        places = np.array([(first[at.a] + at.a_port, first[at.b] + at.b_port) for at in wires])
        turned = [wire.b != cable.b for wire, cable in zip(wires, cables, strict=True)]
        places[turned] = places[turned, ::-1]
        return link_ports(self.nodes.values()).take(places.ravel())

    def agents_of(self, host: Host) -> list[Agent]:
        return [self.agents[agent_of_link(host.name, link)] for link in range(len(host.ports))]

    def drops(self) -> dict[str, int]:
        """The drops of all nodes and links, by reason."""
        nodes = self.nodes.values()
        counts = node_counters(nodes)["drops"].sum(axis=0).tolist()
        drops = dict(zip(DROP_REASONS, counts, strict=True))
        drops["link_loss"] = int(link_ports(nodes)["lost"].sum())
        return {reason: count for reason, count in drops.items() if count}

    def links_down(self) -> list[Cable]:
        cables = self.scenario.network.cables
        return [cable for cable in cables if self._changed_links.get(cable, cable.link).down]

    def backlogged_ports(self) -> set[tuple[int, int]]:
        """Each of `ports` that holds packets: its place, and how many packets it has sent."""
        stats = self.ports.read()
        places = np.flatnonzero(stats["queued_bytes"])
        return set(zip(places.tolist(), stats["data_packets"][places].tolist(), strict=True))

    def check_plugins(self) -> None:
        for node in self._nodes_with_plugins:
            node.check()

    def check(self) -> None:
        """Raises if an algorithm failed, the pool ran out or a payload was corrupt."""
        for node in self.nodes.values():
            node.check()
        if self.pool.ran_out:
            raise RunFailed(
                f"the fabric held more packets than fit in memory ({self.pool.in_use:,} now); "
                "lower switch.buffer or agent.max_held, or set endpoint.window"
            )
        if corrupt := sum(endpoint.corrupt for endpoint in self.endpoints.values()):
            raise RunFailed(f"{corrupt:,} packets arrived with the wrong payload")

    def _add_hosts(self, connections: Connections) -> None:
        scenario, pool = self.scenario, self.pool
        idle = self.idle_paths.bandwidth_delay, int(self.idle_paths.longest_rtt)
        endpoint_makers = {
            bonded: endpoint_maker(
                scenario.endpoint, pool, *idle, bonded, scenario.switch.hashes_qp
            )
            for bonded in (False, True)
        }
        agent_makers: dict[bool, Callable[..., Agent]] = {}
        for host in scenario.network.hosts:
            plan = connections.plan(host.index)
            self.endpoints[host.name] = endpoint_makers[host.bonded](plan)
            if (equipped := host.name in scenario.agent_hosts) not in agent_makers:
                config = scenario.agent_of(host)
                agent_makers[equipped] = agent_maker(config, pool, _KEEP_IDLE_FLOWS)
            # The resequencer has two entries for a QP, and no table may be empty.
            flows = min(scenario.agent.max_flows, 2 * len(plan.connections) + 1)
            for link in range(len(host.ports)):
                agent = agent_makers[equipped](flows=flows, seed=scenario.agent_seed(host, link))
                self.agents[agent_of_link(host.name, link)] = agent
                agent.shrink_flows()
                if scenario.agent.placement == "nic":
                    agent.place_in_nic()

    def _set_link(self, wire: Wire, now: int) -> None:
        self.nodes[wire.a].set_link(wire.a_port, wire.link, now)
        self.nodes[wire.b].set_link(wire.b_port, wire.back or wire.link, now)

    def _set_weight(self, group: int, weight: int) -> None:
        for endpoint in self.endpoints.values():
            endpoint.set_group_weight(group, weight)

    def _route_around_failures(self) -> None:
        down = [end for cable in self.links_down() for end in cable.ends]
        for name, routes in self._routing.each_routes(down):
            self.switches[name].set_routes(routes)


def _buffer(scenario: Scenario) -> int:
    """One big switch has the buffers of all the leaves that it stands for."""
    leaves = len(scenario.described_network.leaves) if scenario.topology.one_switch else 1
    return min(scenario.switch.buffer * leaves, MAX_BUFFER)


def _pool_size(scenario: Scenario, payloads: bool, threads: int) -> int:
    """Enough for every buffer and link to be full of small frames, up to a limit."""
    network = scenario.network
    held = len(network.switches) * _buffer(scenario)
    held += (len(network.hosts) + len(network.bonded)) * scenario.agent.max_held
    held += sum(2 * cable.link.rate * cable.link.delay // (8 * 10**9) for cable in network.cables)
    packets = min(held // _SMALL_FRAME + 2**16, _MAX_FRAMES if payloads else _MAX_HEADERS)
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return packets
    return min(packets, limit // _ADDRESS_SPACE_PER_PACKET // max(threads, 1))
