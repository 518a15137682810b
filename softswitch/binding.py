"""The switch node, and the routes that it forwards by."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address
from mmap import MAP_PRIVATE, mmap
from socket import AF_INET6, inet_ntop
from typing import Any, NamedTuple

from native.base.errors import BadInput
from native.binding.algorithms import read_counters
from native.binding.choice import Choice, Chooser
from native.binding.extension import CData, address_bytes, address_text, ffi, fields, lib, owned
from native.binding.histogram import by_floor
from native.binding.node import MAX_PORTS, Node, Stats
from native.binding.packet import Pool

MAX_PATHS: int = lib.FG_MAX_PATHS
RECENT_PACKETS = 256  # of a QP, which say what paths it is using
MAX_BURSTS: int = lib.FG_WATCHED_BURSTS  # of one watched flow
BY_BYTES: int = lib.FG_BY_BYTES
BY_WAITING: int = lib.FG_BY_WAITING
STATS = read_counters(lib.fg_switch_stats_declared)
PORT_STATS = read_counters(lib.fg_switch_port_stats_declared)
_FIRST_IPV4, _FIRST_IPV6 = IPv4Address("198.19.0.1"), IPv6Address("2001:db8::1:1")


def switch_addresses(number: int) -> tuple[str, str]:
    """What a switch answers traceroute from. They lie in a lab's subnets, above all its hosts."""
    return str(_FIRST_IPV4 + number), inet_ntop(AF_INET6, (_FIRST_IPV6 + number).packed)


class Host(NamedTuple):
    """Without a MAC, nobody answers ARP for the host. `leaf` is the number of its switch."""

    addresses: tuple[str, ...]
    mac: str = ""
    leaf: int = 0


class Directory:
    """Maps addresses to hosts. All switches of a fabric can share one directory."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self.hosts = tuple(hosts)
        self.leaf_count = max((host.leaf + 1 for host in self.hosts), default=0)
        listings: dict[bytes, dict[str, Any]] = {}
        for index, host in enumerate(self.hosts):
            mac = bytes.fromhex(host.mac.replace(":", ""))
            for address in host.addresses:
                packed = address_bytes(address)
                if packed in listings:
                    raise BadInput(f"the address {address} is listed twice; give it to one host")
                listings[packed] = {
                    "address": {"bytes": packed},
                    "host": index,
                    "leaf": host.leaf,
                    "mac": mac,
                }
        table = lib.fg_directory_new(list(listings.values()), len(listings))
        self.c: CData = owned(table, lib.fg_directory_free)


class Reach(NamedTuple):
    """The shortest paths from a switch to a leaf. See fg_reach in softswitch/api.h."""

    rtt: int = 0
    hops: int = 0
    paths: int = 0


@dataclass(frozen=True)
class Routes:
    """One switch's place in the fabric. A large fabric has millions of routes, so they are packed.

    Hosts are numbered as in the directory, and leaves as switches.
    """

    directory: Directory
    number: int
    faces_host: tuple[bool, ...]  # by port
    groups: Sequence[tuple[int, ...]]  # each set of ports that leads to some host
    group_of: bytes  # an array of uint32_t: each host's place in `groups`
    packed_reach: bytes  # an array of fg_reach, by leaf

    @classmethod
    def listed(
        cls,
        directory: Directory,
        number: int,
        faces_host: tuple[bool, ...],
        next_hops: Sequence[tuple[int, ...]],
        reach: Mapping[int, Reach] | None = None,
    ) -> "Routes":
        """From each host's ports, and from the paths to those leaves for which they are known."""
        places: dict[tuple[int, ...], int] = {}
        group_of = array("I", [places.setdefault(hops, len(places)) for hops in next_hops])
        known = [(reach or {}).get(leaf, Reach()) for leaf in range(directory.leaf_count)]
        packed = bytes(ffi.buffer(ffi.new("fg_reach[]", known)))
        return cls(directory, number, faces_host, list(places), group_of.tobytes(), packed)

    @cached_property
    def next_hops(self) -> list[tuple[int, ...]]:
        """The ports toward each host."""
        return [self.groups[place] for place in array("I", self.group_of)]

    @cached_property
    def reach(self) -> dict[int, Reach]:
        """The paths to each other leaf, where they are known."""
        known = (Reach(**fields(at)) for at in ffi.from_buffer("fg_reach[]", self.packed_reach))
        return {leaf: reach for leaf, reach in enumerate(known) if any(reach)}


@dataclass(frozen=True)
class Burst:
    """Data packets of one flow that took one port, with no gap over the timeout."""

    start: int
    end: int
    port: int
    packets: int


@dataclass(frozen=True)
class QpPaths:
    """Where the latest data packets of a QP went, which came from the host on port `ingress`."""

    ingress: int
    dst: str
    qp: int
    packets: list[int]  # by the port that they left by


class Switch(Node):
    """softswitch.config makes one from its settings."""

    def __init__(self, pool: Pool, routes: Routes, seed: int, choose: Chooser) -> None:
        ports = routes.faces_host
        if not 0 < len(ports) <= MAX_PORTS:
            raise BadInput(f"a switch has from 1 to {MAX_PORTS} ports, not {len(ports)}")
        self._directory = routes.directory
        pointer = lib.fg_switch_new(
            pool.c, self._directory.c, routes.number, ports, len(ports), seed % 2**64
        )
        super().__init__(pool, pointer)
        self.c_switch = ffi.cast("fg_switch *", self.c)
        self._watches: dict[tuple[str, int], list[CData]] = {}
        self._hops: CData = None
        self._samplers: CData = None
        self._seed = seed * 2**16 + routes.number
        self._choose(*choose(self._seed))
        self.set_routes(routes)
        self.set_addresses(switch_addresses(routes.number))

    def set_addresses(self, addresses: Sequence[str]) -> None:
        """Each replaces the source of its ICMP errors for one version of IP."""
        for address in addresses:
            lib.fg_switch_set_address(self.c_switch, [{"bytes": address_bytes(address)}])

    def configure(self, settings: dict[str, Any]) -> None:
        """`settings` are the fields of fg_switch_config."""
        choice = Choice("balancer", settings, self._seed, before=self.choice)
        self._choose(choice, choice.into("fg_switch_config", settings))

    def _choose(self, choice: Choice, struct: CData) -> None:
        configured = lib.fg_switch_configure(self.c_switch, struct)
        self.choice = choice
        if not configured:
            raise MemoryError

    def set_routes(self, routes: Routes) -> None:
        """Replaces the next hops. The hosts and the ports stay as they were at the start."""
        group_of = ffi.from_buffer("uint32_t[]", routes.group_of)
        reach = ffi.from_buffer("fg_reach[]", routes.packed_reach)
        if (len(group_of), len(reach)) != (len(self._directory.hosts), self._directory.leaf_count):
            raise ValueError("there must be next hops for each host of the directory")
        groups = [{self.checked(port) for port in hops} for hops in routes.groups]
        sizes = [len(group) for group in groups]
        ports = [port for group in groups for port in group]
        if not lib.fg_switch_set_routes(self.c_switch, group_of, sizes, len(groups), ports, reach):
            raise MemoryError

    def watch(self, ingress: int, dst: str, qp: int) -> None:
        """Records a flow's first 512 bursts. Each slows the packets from `ingress` a little."""
        watch = ffi.new("fg_watch *", {"dst": {"bytes": address_bytes(dst)}, "qp": qp})
        self._watches.setdefault((dst, qp), []).append(watch)
        lib.fg_switch_watch(self.c_switch, self.checked(ingress), watch)

    def bursts(self, dst: str, qp: int) -> list[Burst]:
        watches = self._watches[dst, qp]
        return [Burst(**fields(burst)) for at in watches for burst in at.bursts[0 : at.count]]

    def take_samples(self) -> None:
        """Starts to sample the data that comes to each port, for `samples`."""
        size = self.port_count * lib.FG_WEIGHINGS * ffi.sizeof("fg_sampler")
        # Fresh pages take no memory until they are written, and most ports may stay idle.
        self._samplers = ffi.from_buffer("fg_sampler[]", mmap(-1, size, MAP_PRIVATE))
        lib.fg_switch_sample(self.c_switch, self._samplers)

    def samples(self, port: int, weighing: int) -> tuple[bytes, float]:
        """An array of fg_sample, and the weight that each stands for."""
        sampler = self._samplers[self.checked(port) * lib.FG_WEIGHINGS + weighing]
        return bytes(ffi.buffer(sampler.samples[0 : sampler.count])), sampler.span

    def log_hops(self) -> None:
        """Starts the log that `qp_paths` reads."""
        self._hops = ffi.new("fg_hop_log *")
        lib.fg_switch_log_hops(self.c_switch, self._hops)

    def qp_paths(self, limit: int) -> list[QpPaths]:
        """The QPs among the last 4,096 data packets of its own hosts, the latest first.

        Any thread may ask. A packet that is logged meanwhile can be miscounted.
        """
        if not self._hops:
            return []
        log = ffi.new("fg_hop_log *", self._hops[0])
        ports: defaultdict[tuple[int, str, int], list[int]] = defaultdict(list)
        for number in reversed(range(log.count)[-lib.FG_LOGGED_HOPS :]):
            hop = log.ring[number % lib.FG_LOGGED_HOPS]
            ports[hop.ingress, address_text(hop.dst), hop.qp].append(hop.egress)
        counts = {name: Counter(ports[name][:RECENT_PACKETS]) for name in list(ports)[:limit]}
        return [
            QpPaths(*name, [count[port] for port in range(self.port_count)])
            for name, count in counts.items()
        ]

    def stats(self) -> Stats:
        return Stats(**fields(lib.fg_switch_read_stats(self.c_switch)))

    def port_stats(self, port: int, now: int = 0) -> Stats:
        """Without `now`, `paused_ns` is counted up to the last PFC frame that came."""
        return Stats(**fields(lib.fg_switch_read_port(self.c_switch, self.checked(port), now)))

    def queue_histogram(self, port: int, now: int = 0) -> dict[int, int]:
        """The nanoseconds that the port's queue spent at each depth, by each bucket's least bytes.

        It covers the time from 0 to `now`, or else to the queue's last change.
        """
        times = ffi.new("uint64_t[]", lib.FG_QUEUE_BUCKETS)
        lib.fg_switch_read_queue(self.c_switch, self.checked(port), now, times)
        return by_floor(times, lib.FG_QUEUE_BITS, lib.FG_QUEUE_BUCKETS)
