"""Connection set-up for a whole run at once: QP numbers, first PSNs and source ports.

A *flow* here is one pair of QPs, with a stream of messages from its source. Both are rows of numpy
arrays laid out as in testbed/nic/api.h, so a run with millions of flows has no Python per flow.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from native.base.errors import BadInput
from native.binding.arrays import struct_dtype
from native.binding.extension import address_bytes, ffi, lib
from native.binding.node import NEVER
from testbed.nic.tasks import (
    NOTHING,
    ByHost,
    Counters,
    HostTasks,
    Rows,
    Tasks,
    TasksByHost,
    acked,
    arrived,
)

WRITE: int = lib.FG_OPERATION_WRITE
SEND: int = lib.FG_OPERATION_SEND
READ: int = lib.FG_OPERATION_READ
OPERATIONS = {"write": WRITE, "send": SEND, "read": READ}
MAX_TURNS: int = lib.FG_MAX_TURNS

ENDLESS = 2**40  # messages: for a stream that only its `stop` ends
MAX_MESSAGE = 2**31  # InfiniBand's own limit
MAX_DEPTH = 2**16
MAX_WEIGHT = 10_000
MAX_QPS_PER_HOST = 2**23

_PSNS = 2**24
# The dynamic ports, from which Linux also draws RoCEv2 source ports.
_SOURCE_PORTS = (0xC000, 0x10000)
_FIRST_QPS = (0x100, 0x10000)
# As a connection's `fill`: the payload is a pattern that the receiver checks, not one repeated
# byte.
_PATTERN = -1

# The default, least and greatest value of each column that describes a flow.
_COLUMNS = {
    "operation": (WRITE, 0, 4**MAX_TURNS - 1),
    "turns": (1, 1, MAX_TURNS),
    "size": (0, 0, MAX_MESSAGE),
    "count": (1, 0, ENDLESS),
    "depth": (128, 1, MAX_DEPTH),
    "start": (0, 0, 2**61),
    "stop": (NEVER, 0, NEVER),
    "interval": (0, 0, 2**61),
    "trigger": (-1, -1, 2**31 - 1),
    "against": (-1, -1, 2**31 - 1),
    "lead": (0, 0, MAX_DEPTH),
    "log": (0, 0, 2**26),
    "priority": (False, False, True),
    "group": (0, 0, 2**16 - 1),
    "weight": (1, 1, MAX_WEIGHT),
}


_CONNECTION = struct_dtype("fg_connection")
_STREAM = struct_dtype("fg_stream")
_RESULT = struct_dtype("fg_stream_result")
_MESSAGE_TIMES = struct_dtype("fg_message_times")


@dataclass(frozen=True)
class Host:
    address: str
    mac: str


@dataclass(frozen=True)
class Peer:
    """One end of a connection, as RDMA programs tell it to each other."""

    host: Host
    qp: int
    psn: int


class Plan(NamedTuple):
    """All that one endpoint knows. `flows` has the number of each stream's flow.

    The endpoint writes to `results` and `log`, so a plan serves one endpoint at a time.
    """

    hosts: bytes  # an array of fg_host
    host: int
    first_qp: int
    connections: Rows
    streams: Rows
    flows: Rows
    results: Rows
    log: Rows
    tasks: HostTasks
    group_count: int
    seed: int = 0


class _Streams:
    """The streams of all flows, with room for their results, in order of host and QP."""

    def __init__(
        self, columns: dict[str, Rows], src: Rows, qps: Rows, counters: Counters, tasks: TasksByHost
    ) -> None:
        by_host = ByHost(src, len(counters.counts), then=qps)
        self._flows = flows = by_host.order
        self._rows = rows = _rows(_STREAM, columns, flows)
        rows["qp"], rows["gate"] = qps[flows], tasks.local_gates(flows, src[flows])
        rows["counter"] = counters.local(acked(flows))
        rows["log_offset"] = by_host.offsets(rows["log"])
        self._parts, self._log_parts = by_host.parts(), by_host.parts(rows["log"])
        self._positions, self._results = by_host.positions(), np.zeros(len(rows), _RESULT)
        self._log = np.zeros(self._log_parts[-1].stop, _MESSAGE_TIMES)

    def results(self, flows: Rows | slice) -> Rows:
        return self._results.take(self._positions[flows])

    def of(self, host: int) -> tuple[Rows, Rows, Rows, Rows]:
        """The `streams`, `flows`, `results` and `log` of a host's plan."""
        own, log = self._parts[host], self._log[self._log_parts[host]]
        return self._rows[own], self._flows[own], self._results[own], log


class Connections:
    """Flows from `src` (the requester) to `dst`, which index `hosts`.

    Each column is one value or an array. A flow has `count` messages of `size` bytes and one
    `operation`, or several: see `in_turn`. Message i is posted once start + i * interval <= now <
    stop, and while fewer than `depth` are under way. `trigger` names a flow to this one's source:
    message i then also waits until i - lead + 1 messages have come on it. The first `log` messages
    are timed. `group`, `weight` and `priority` are for the scheduler. Any other dependency is one
    of `tasks`. A flow that goes `against` another has no QPs of its own, but goes back on that
    one's from its start on.

    Every QP starts at `first_psn`, or else at random. With `shared_ports`, all QPs between two
    hosts have one UDP source port.
    """

    def __init__(
        self,
        hosts: Sequence[Host],
        src: ArrayLike,
        dst: ArrayLike,
        seed: int,
        *,
        first_psn: int | None = None,
        shared_ports: bool = False,
        tasks: Tasks | None = None,
        **columns: ArrayLike,
    ) -> None:
        self._hosts, self.addresses = _pack(hosts), [host.address for host in hosts]
        src, dst = np.asarray(src, np.int32), np.asarray(dst, np.int32)
        checked = _checked(columns, len(src))
        against = checked["against"]
        first = against == NOTHING
        # Ends 2i and 2i + 1 are a pair of QPs. The first is the requester of the flow that owns it.
        self._owner = np.column_stack([src[first], dst[first]]).ravel()
        requester = 2 * (np.cumsum(first, dtype=np.int32) - 1)
        requester[~first] = requester[against[~first]] + 1
        self._flow = np.full(len(self._owner), NOTHING, np.int32)  # the flow that each end requests
        self._flow[requester] = np.arange(len(src))

        # QPs are numbered in the order that they start, so the busy ones are close in memory.
        starts = np.repeat(checked["start"][first], 2)
        self._by_host = ByHost(self._owner, len(hosts), then=starts)
        if self._by_host.counts.max(initial=0) > MAX_QPS_PER_HOST:
            raise BadInput(f"a host has over {MAX_QPS_PER_HOST:,} QPs; use fewer flows")
        places = self._by_host.places()
        qps = places[requester]
        tasks = _with_triggers(tasks, src, checked)
        counters = Counters(tasks, len(hosts), src, dst)
        self.tasks = TasksByHost(tasks, counters, qps)
        self._streams = _Streams(checked, src, qps, counters, self.tasks)

        random = np.random.default_rng(seed)
        self._first_qp = random.integers(*_FIRST_QPS, len(hosts), dtype=np.int32)
        qp = self._first_qp[self._owner] + places
        psn = random.integers(0, _PSNS, len(self._owner), dtype=np.uint32)
        port = random.integers(*_SOURCE_PORTS, len(self._owner), dtype=np.uint16)
        self._seeds = random.integers(0, 2**63, len(hosts))
        if first_psn is not None:
            psn[:] = first_psn
        if shared_ports:
            pairs = np.sort(self._owner.reshape(-1, 2)) @ np.array([len(hosts), 1])
            _, earliest, pair = np.unique(pairs, return_index=True, return_inverse=True)
            port = np.repeat(port[2 * earliest[pair]], 2)
        self.src_qp: Rows = qp[requester]
        self.dst_qp: Rows = qp[requester ^ 1]

        ends = self._by_host.order
        self._connections = connections = _rows(_CONNECTION, checked, self._flow[ends & ~1])
        connections["peer"], connections["peer_qp"] = self._owner[ends ^ 1], qp[ends ^ 1]
        connections["psn"], connections["peer_psn"] = psn[ends], psn[ends ^ 1]
        connections["source_port"], connections["fill"] = port[ends], _PATTERN
        connections["counter"] = counters.local(arrived(self._flow[ends ^ 1]))
        self._parts, self._last_group = self._by_host.parts(), np.zeros(len(hosts), np.uint16)
        np.maximum.at(self._last_group, self._owner[ends], connections["group"])

    def ends(self) -> tuple[Rows, Rows, Rows]:
        """Every QP's host, peer and source port. Each host's are in the order that they connect."""
        ends = self._by_host.order
        return self._owner[ends], self._owner[ends ^ 1], self._connections["source_port"].copy()

    def set_source_ports(self, ports: Rows) -> None:
        """Of every QP, in the order of `ends`."""
        self._connections["source_port"] = ports

    def flows_at(self, hosts: Rows, qps: Rows) -> Rows:
        """The flow that owns each of these hosts' QPs, which may be at either of its ends."""
        ends = self._by_host.order[self._by_host.bounds[hosts] + qps - self._first_qp[hosts]]
        flows: Rows = self._flow[ends & ~1]
        return flows

    def results(self, flows: Rows | slice) -> Rows:
        """An fg_stream_result for each of these flows, as of now."""
        return self._streams.results(flows)

    def drop_ends(self) -> None:
        """Frees what endpoints copy from their plans. No plan can be made afterwards."""
        del self._connections

    def plan(self, host: int) -> Plan:
        """Its arrays are views of the whole run's."""
        return Plan(
            self._hosts,
            host,
            int(self._first_qp[host]),
            self._connections[self._parts[host]],
            *self._streams.of(host),
            self.tasks.of(host),
            int(self._last_group[host]) + 1,
            int(self._seeds[host]),
        )


def foreign_plan(local: Peer, remote: Peer, fill: int = _PATTERN, **columns: int) -> Plan:
    """One QP to another RDMA stack. Every payload byte, both ways, is `fill`.

    The columns are those of `Connections`. `trigger=0` waits for the peer's messages.
    """
    checked, flows = _checked(columns, 1), np.arange(1)
    if checked["trigger"][0] > 0:
        raise BadInput("a lone QP can wait only for its own peer; use trigger 0")
    connections = _rows(_CONNECTION, checked, flows)
    port = _SOURCE_PORTS[0] | (local.qp ^ remote.qp) % 0x4000
    named = ["peer", "peer_qp", "psn", "peer_psn", "source_port", "fill"]
    connections[named] = (1, remote.qp % _PSNS, local.psn % _PSNS, remote.psn % _PSNS, port, fill)
    hosts = _pack([local.host, remote.host])
    gates = _with_triggers(None, flows, checked)
    counters = Counters(gates, 1, flows, flows)
    tasks = TasksByHost(gates, counters, flows)
    # What the peer sends counts as the arrivals of the one flow.
    connections["counter"] = counters.local(arrived(flows))
    streams, groups = _Streams(checked, flows, flows, counters, tasks), int(checked["group"][0]) + 1
    return Plan(hosts, 0, local.qp, connections, *streams.of(0), tasks.of(0), groups)


def in_turn(operations: Sequence[int]) -> dict[str, Any]:
    """The columns for a flow whose messages take these operations in turn."""
    packed = sum(operation << 2 * turn for turn, operation in enumerate(operations))
    return {"operation": packed, "turns": len(operations)}


def count_of(wanted: int, operation: Rows, turns: Rows, messages: ArrayLike) -> Rows:
    """How many of each flow's first `messages` are of the wanted operation."""
    count = np.zeros(len(operation), np.int64)
    for turn in range(turns.max(initial=0)):
        taken = (turn < turns) & (operation >> 2 * turn & 3 == wanted)
        count += taken * ((np.asarray(messages, np.int64) + turns - 1 - turn) // turns)
    return count


def wire_bytes(size: ArrayLike, mtu: int, ipv6: bool = False, operation: int = WRITE) -> Rows:
    """The bytes of all the frames that carry a message: for a READ, of the response."""
    payload = np.asarray(size, dtype=np.int64)
    packets = np.maximum(1, -(-payload // mtu))
    headers = 14 + (40 if ipv6 else 20) + 8 + 12 + 4  # Ethernet, IP, UDP, BTH and ICRC
    extensions = {WRITE: 16, SEND: 0, READ: 4 * np.minimum(packets, 2)}[operation]
    return np.asarray(payload + -payload % 4 + packets * headers + extensions)


def _pack(hosts: Sequence[Host]) -> bytes:
    packed = (
        address_bytes(host.address) + bytes.fromhex(host.mac.replace(":", "")) for host in hosts
    )
    return b"".join(entry.ljust(ffi.sizeof("fg_host"), b"\0") for entry in packed)


def _checked(given: dict[str, Any], flows: int) -> dict[str, Rows]:
    if unknown := given.keys() - _COLUMNS.keys():
        raise TypeError(f"a flow has no column {unknown.pop()!r}")
    columns = {}
    for name, (default, least, greatest) in _COLUMNS.items():
        values = np.asarray(given.get(name, default))
        if (wrong := values[(values < least) | (values > greatest)]).size:
            raise BadInput(f"a flow's {name} is {wrong[0]:,}; use {least:,} to {greatest:,}")
        columns[name] = np.broadcast_to(values, flows)
    operation, turns = columns["operation"].astype(np.int64), columns["turns"].astype(np.int64)
    if (operation >> 2 * turns).any() or count_of(3, operation, turns, turns).any():
        raise BadInput("a flow's operation is not WRITE, SEND or READ")
    reads = count_of(READ, operation, turns, turns)
    columns["mixed"] = (reads > 0) & (reads < turns)
    return columns


def _with_triggers(given: Tasks | None, src: Rows, columns: dict[str, Rows]) -> Tasks:
    """The given tasks, plus a gate for each flow that has a `trigger`."""
    flows = np.flatnonzero(columns["trigger"] != NOTHING)
    if given and not len(flows):
        return given
    tasks = deepcopy(given) if given else Tasks()
    count, start, trigger, lead = (
        columns[at][flows] for at in ("count", "start", "trigger", "lead")
    )
    gates = tasks.add(src[flows], count=count, start=start, gates=flows)
    tasks.wait(gates, arrived(trigger), shift=1 - lead)
    return tasks


def _rows(dtype: np.dtype[np.void], columns: dict[str, Rows], flows: Rows) -> Rows:
    rows = np.zeros(len(flows), dtype)
    for name in columns.keys() & set(dtype.names or ()):
        rows[name] = columns[name][flows]
    return rows
