"""A job's collective as the traffic that NCCL's Simple protocol makes.

Everything is a few numbers for each connection, so memory follows neither size nor iterations.
What passes between the GPUs of a server takes time but makes no packets.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from testbed.nic.tasks import Rows, acked, arrived, runs
from testbed.topology.network import Servers, Topology
from testbed.workload.job_config import PASSES, JobConfig, NcclConfig
from testbed.workload.schedule import NOTICE_BYTES, Job, Schedule

# A ring passes on chunks of two slices, unless one small slice holds all.
_RING_SLICE, _RING_DEPTH, _SMALL_SLICE = 2**20, 4, 32 * 2**10
_PEER_SLICE, _PEER_DEPTH = 128 * 2**10, 8
_WAITS_PER_CONNECTION, _WAITS_PER_QP = 10, 3  # that `Collective._connect` adds
_SKEW_STREAM = 2  # keeps the ranks' lateness independent of the run's other random numbers


@dataclass(frozen=True)
class _Connections:
    """The stages of some connections. Each is a task that runs once for each slice, in order."""

    posted: Rows
    acknowledged: Rows
    received: Rows
    invited: Rows  # the receiver sends its clear-to-send


def add_job(schedule: Schedule, config: JobConfig, network: Topology, group: int) -> None:
    tasks, ranks = schedule.tasks, np.array(config.ranks(network))
    late, count = lateness(schedule, config, network), config.iterations
    computed = np.full(len(network.hosts), -1)
    job = Collective(schedule, config, network, group, ranks[None], count, computed, late)
    computed[ranks] = tasks.add(ranks, count=count - 1, duration=config.compute + late[ranks])
    tasks.wait(computed[ranks], runs(job.ends[ranks]))
    first_flow = schedule.next_flow
    job.add(config.collective, config.size)
    job.keep_servers_in_step(computed, count - 1, first_flow)
    warmed = None
    if config.warmup:
        warmed = tasks.add(ranks, count=config.warmup)
        tasks.wait(warmed, runs(job.ends[ranks]))
    schedule.jobs.append(Job(config, len(ranks), job.ends[ranks], warmed))


def lateness(schedule: Schedule, config: NcclConfig, network: Topology) -> Rows:
    """By host, how late it begins each iteration of the job that is being added."""
    random = np.random.default_rng([schedule.seed, _SKEW_STREAM, len(schedule.jobs)])
    return random.integers(0, config.skew, len(network.hosts), endpoint=True)


def time_inside(servers: Servers, collective: str, ranks: int, size: int) -> int:
    """Of a ring or an all-to-all whose ranks are all in one server."""
    piece = _ceil_div(size, ranks)
    if collective == "alltoall":
        return servers.time_for(piece * (ranks - 1))
    return _ring_steps(collective, ranks) * servers.time_for(piece)


def _ring_steps(collective: str, ranks: int) -> int:
    return (PASSES[collective] or 1) * (ranks - 1)


def _ceil_div(whole: int, each: int) -> int:
    return -(-whole // each)


class Collective:
    """One collective, which each row of hosts in `groups` runs among itself `count` times.

    `released` has a task for each host, and each run of that task lets the host begin once more. If
    `late` is given, the first time needs no release: each host begins so long after the start.
    """

    def __init__(
        self,
        schedule: Schedule,
        config: NcclConfig,
        network: Topology,
        group: int,
        groups: Rows,
        count: int,
        released: Rows,
        late: Rows | None = None,
    ) -> None:
        self._schedule, self._tasks, self._config = schedule, schedule.tasks, config
        self._groups, self._count, self._released = groups, count, released
        self._inside = network.servers
        self._server_of, self._rail_of = np.array([network.server_of, network.rail_of])
        self._common = {"start": config.start, "group": group}
        self._first_is_held = late is None
        # These three are indexed by host. A task of `ends` runs each time that its host is done.
        self._starts = np.full(len(network.hosts), config.start) + (0 if late is None else late)
        self.ends, self._row_of = np.full((2, len(network.hosts)), -1)
        self.ends[groups] = self._tasks.add(groups, count=count, start=config.start)
        self._row_of[groups] = np.arange(len(groups))[:, None]
        self._stops = self._by_server()

    def _by_server(self) -> Rows:
        """A row for each *stop*: a group's hosts in one server, padded with -1.

        A group's stops are in the order of its ranks. In a stop, the rails that most of the group's
        servers have come first, as rings take them first.
        """
        hosts = self._groups.ravel()
        rows, rails = self._row_of[hosts], self._rail_of[hosts]
        keys = rows * len(self._server_of) + self._server_of[hosts]
        _, first, stop, gpus = np.unique(keys, True, True, True)
        on_rail = np.zeros((len(self._groups), self._inside.gpus), int)
        np.add.at(on_rail, (rows, rails), 1)
        gpus = gpus[np.argsort(first)]
        stops = np.full((len(gpus), gpus.max()), -1)
        in_order = np.lexsort([rails, -on_rail[rows, rails], first[stop]])
        stops[np.arange(gpus.max()) < gpus[:, None]] = hosts[in_order]
        return stops

    def add(self, collective: str, size: int) -> None:
        """`collective` is a job's, or `send`, from each group's first rank to its last."""
        groups, ranks = self._groups, self._groups.shape[1]
        if collective == "send":
            self._exchange(groups[:, 0], groups[:, -1], size)
        elif collective == "sendrecv":
            self._exchange(groups.ravel(), np.roll(groups, -1, 1).ravel(), size)
        elif collective == "alltoall":
            gpus = (self._stops >= 0).sum(axis=1)
            between_servers = groups.size * ranks - int((gpus * gpus).sum())
            size = _ceil_div(size, ranks)
            self._expect(between_servers * self._config.channels, self._peer_slices(size)[1])
            shift, src = np.divmod(np.arange(ranks, ranks * ranks), ranks)
            dst = (src + shift) % ranks
            self._exchange(groups[:, src].ravel(), groups[:, dst].ravel(), size)
        else:
            rows = self._row_of[self._stops[:, 0]]
            fewest = np.full(len(groups), ranks)
            np.minimum.at(fewest, rows, (self._stops >= 0).sum(axis=1))
            for rails in sorted(set(fewest.tolist()) - {ranks}):
                stops = self._stops[fewest[rows] == rails]
                self._ring(stops, rails, size, _ring_steps(collective, ranks))
            if len(inside := groups[fewest == ranks]):
                self._step(inside, 1, time_inside(self._inside, collective, ranks, size))

    def _ring(self, stops: Rows, rails: int, size: int, steps: int) -> None:
        """Each rail has rings of its own, which enter and leave every server by that rail's NIC.

        The arrays' axes are stop and ring.
        """
        tasks, gpus, rows = self._tasks, (stops >= 0).sum(axis=1), self._row_of[stops[:, 0]]
        first, end = rows.searchsorted(rows), rows.searchsorted(rows, "right")
        following = first + (np.arange(len(rows)) + 1 - first) % (end - first)
        previous = np.argsort(following)
        hosts = np.repeat(stops[:, :rails], self._config.channels, 1)
        rings = hosts.shape[1]
        piece = _ceil_div(size, self._groups.shape[1] * rings)
        lead = 2 if piece > _SMALL_SLICE else 1
        per_step = lead * _ceil_div(piece, lead * _RING_SLICE)
        size, slices = _ceil_div(piece, per_step), steps * per_step
        out = self._connect(hosts, hosts[following], size, slices, _RING_DEPTH)

        # A GPU sends its own chunk first, and from then on what it has received. So each hop inside
        # a server puts `lead` slices ahead. The hops are equally fast, so slices can queue at only
        # one of them, and the others together are a plain delay.
        before, hops = out.received[previous], gpus[:, None] - 1
        hop_time = self._inside.time_for(size * rings)
        far, near = gpus > 2, gpus > 1
        delayed = tasks.add(
            hosts[far],
            count=np.maximum(slices * self._count - hops[far] * lead, 0),
            duration=(hops[far] - 1) * hop_time,
            overlap=hops[far] - 2,
        )
        tasks.wait(delayed, runs(before[far]))
        before[far] = delayed
        passed = self._step(hosts[near], slices, hop_time)
        tasks.wait(passed, runs(before[near]), shift=1 - hops[near] * lead)
        before[near] = passed
        tasks.wait(out.posted, runs(before), shift=1 - lead)
        # A slice frees its buffer only when it is passed on, so a slow hop holds up those before
        # it.
        room = (gpus + 1) * _RING_DEPTH - gpus * lead
        tasks.wait(out.invited[previous], runs(out.acknowledged), shift=1 - room[:, None])

    def _exchange(self, src: Rows, dst: Rows, size: int) -> None:
        """Each source sends `size` bytes to its destination, all at once."""
        config, server, rail = self._config, self._server_of, self._rail_of
        hosts = np.full((server[-1] + 1, self._inside.gpus), -1)
        hosts[server, rail] = np.arange(len(server))
        nic = hosts[server[src], rail[dst]]  # of the source's server, on the destination's rail
        in_group = (nic >= 0) & (self._row_of[nic] == self._row_of[src])
        nic = np.where((nic == dst) | (config.pxn & in_group), nic, src)
        senders, counts = np.unique(src[nic != src], return_counts=True)
        self._step(senders, 1, [self._inside.time_for(size * count) for count in counts.tolist()])
        src, dst = (np.repeat(ends[nic != dst], config.channels) for ends in (nic, dst))
        self._connect(src, dst, *self._peer_slices(size), _PEER_DEPTH)

    def _peer_slices(self, size: int) -> tuple[int, int]:
        """The size and the number of the slices that each channel sends to a peer."""
        piece = _ceil_div(size, self._config.channels)
        slices = _ceil_div(piece, _PEER_SLICE)
        return _ceil_div(piece, slices), slices

    def _qps(self, slices: int) -> int:
        """How many QPs a connection uses, if it carries so many slices in an iteration."""
        qps = self._config.qps
        return qps if self._config.split_data else min(qps, slices * self._count)

    def _expect(self, connections: int, slices: int) -> None:
        """Raises if `_connect` would go past a limit, so that no memory is spent first."""
        qps = self._qps(slices)
        self._schedule.expect(connections * (qps + 1))
        self._tasks.expect_waits(connections * (_WAITS_PER_CONNECTION + qps * _WAITS_PER_QP))

    def keep_servers_in_step(self, waiting: Rows, count: int, serves: int) -> None:
        """A GPU goes on once all its rings are done, and those end at all the server's NICs.

        So the first `count` runs of each host's task in `waiting` wait for notices from the group's
        other hosts in that server. The notices count for the flow `serves`.
        """
        if not count:
            return
        src, dst = np.broadcast_arrays(self._stops[:, :, None], self._stops[:, None, :])
        pairs = (src != dst) & (src >= 0) & (dst >= 0)
        src, dst = src[pairs], dst[pairs]
        notices, gates = self._schedule.add_gated(
            src=src, dst=dst, size=NOTICE_BYTES, messages=count, serves=serves, **self._common
        )
        self._tasks.wait(gates, runs(self.ends[src]))
        self._tasks.wait(waiting[dst], arrived(notices))

    def _connect(self, src: Rows, dst: Rows, size: int, slices: int, depth: int) -> _Connections:
        """Connections that each carry so many slices in an iteration, `depth` at a time."""
        schedule, tasks, total = self._schedule, self._tasks, slices * self._count
        self._expect(src.size, slices)
        # The QPs are the last axis. Each carries a part of one slice in every `cycle`.
        qps = cycle = self._qps(slices)
        if self._config.split_data:
            size, cycle = _ceil_div(size, qps), 1
        turn = np.arange(qps) % cycle
        flows, gates = schedule.add_gated(
            src=src[..., None],
            dst=dst[..., None],
            size=size,
            messages=(total - turn + cycle - 1) // cycle,
            depth=depth,
            **self._common,
        )
        clear_to_send, invited = schedule.add_gated(
            src=dst,
            dst=src,
            size=NOTICE_BYTES,
            messages=total,
            serves=flows[..., 0],
            goes_back=True,
            **self._common | {"start": self._starts[dst]},
        )
        posted, acknowledged, received = (self._step(at, slices) for at in (src, src, dst))
        tasks.wait(gates, runs(posted)[..., None], per=cycle, shift=turn + 1)
        tasks.wait(acknowledged[..., None], acked(flows), shift=cycle - turn, every=cycle)
        tasks.wait(received[..., None], arrived(flows), shift=cycle - turn, every=cycle)
        self._wait_for_release(invited, dst, slices)
        tasks.wait(invited, runs(received), shift=1 - depth)
        tasks.wait(posted, runs(acknowledged), shift=1 - depth)
        tasks.wait(posted, arrived(clear_to_send))
        return _Connections(posted, acknowledged, received, invited)

    def _step(self, hosts: Rows, count: int, duration: ArrayLike = 0) -> Rows:
        """A task on each host that runs `count` times in every run of the collective."""
        added = self._tasks.add(
            hosts, count=count * self._count, start=self._starts[hosts], duration=duration
        )
        self._wait_for_release(added, hosts, count)
        self._tasks.wait(self.ends[hosts], runs(added), per=count, shift=count)
        return added

    def _wait_for_release(self, tasks: Rows, hosts: Rows, count: int) -> None:
        shift = count if self._first_is_held else 0
        self._tasks.wait(tasks, runs(self._released[hosts]), shift=shift, every=count)
