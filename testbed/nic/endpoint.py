"""The RC endpoint: a software RoCEv2 NIC with one port, or two in a bond."""

from typing import Any

from native.base.declarations import Algorithm
from native.base.errors import BadInput
from native.binding.algorithms import read_counters
from native.binding.choice import Chooser
from native.binding.extension import CData, ffi, fields, lib
from native.binding.histogram import by_floor
from native.binding.node import Node
from native.binding.packet import Pool
from testbed.nic.connections import MAX_WEIGHT, Plan
from testbed.nic.tasks import Rows

MAX_SELECTIVE_WINDOW: int = lib.FG_MAX_SELECTIVE_WINDOW
STATS = read_counters(lib.fg_endpoint_stats_declared)


def acks_each(cc: Algorithm) -> bool:
    """Whether a congestion control has every packet answered."""
    return bool(lib.fg_congestion_acks_each(cc.code))


class Endpoint(Node):
    """testbed.scenario.endpoint makes one from its settings. Its line rate is that of its link."""

    def __init__(self, pool: Pool, choose: Chooser, plan: Plan) -> None:
        self.flows = plan.flows
        # C goes on using all of the plan but its connections, which it copies.
        self._plan = plan._replace(connections=plan.connections[:0].copy())
        borrowed = {
            "host": plan.host,
            "seed": plan.seed,
            "first_qp": plan.first_qp,
            "connection_count": len(plan.connections),
            "stream_count": len(plan.streams),
            "group_count": plan.group_count,
            "task_count": len(plan.tasks.tasks),
            "counter_count": plan.tasks.counter_count,
            "tasks": ffi.from_buffer("fg_task[]", plan.tasks.tasks),
            "timings": ffi.from_buffer("fg_task_timing[]", plan.tasks.timings),
            "waits": ffi.from_buffer("fg_wait[]", plan.tasks.waits),
            "thresholds": ffi.from_buffer("fg_threshold[]", plan.tasks.thresholds),
            "task_results": ffi.from_buffer("fg_task_result[]", plan.tasks.results),
            "hosts": ffi.from_buffer("fg_host[]", plan.hosts),
            "connections": ffi.from_buffer("fg_connection[]", plan.connections),
            "streams": ffi.from_buffer("fg_stream[]", plan.streams),
            "results": ffi.from_buffer("fg_stream_result[]", plan.results),
            "log": ffi.from_buffer("fg_message_times[]", plan.log),
        }
        self.choice, struct = choose(plan.seed)
        self._endpoint: CData = lib.fg_endpoint_new(pool.c, struct, [borrowed])
        super().__init__(pool, self._endpoint)
        self._stats = lib.fg_endpoint_get_stats(self._endpoint)

    @property
    def finished(self) -> int:
        """How many of its flows have completed or failed."""
        return int(self._stats.finished)

    @property
    def received_bytes(self) -> int:
        return int(self._stats.received_bytes)

    @property
    def corrupt(self) -> int:
        """How many packets came with the wrong payload."""
        return int(self._stats.corrupt)

    @property
    def done(self) -> bool:
        """Whether its own flows and tasks are over. Its peers may still need it."""
        return self.finished == len(self.flows) and not self._stats.tasks_left

    def least_time_left(self) -> int:
        """It cannot be done sooner than this many nanoseconds from now, unless a QP fails."""
        return int(lib.fg_endpoint_least_time_left(self._endpoint))

    def results(self) -> Rows:
        """An fg_stream_result for each of `flows`, as of now."""
        return self._plan.results.copy()

    def message_times(self, flow: int) -> tuple[Rows, Rows]:
        """When each of the flow's logged messages was posted, and completed or else -1."""
        stream = self._stream(flow)
        times = self._plan.log[stream["log_offset"] :][: stream["log"]]
        times = times[times["posted"] >= 0]
        return times["posted"], times["completed"]

    def stats(self) -> dict[str, int]:
        return fields(self._stats)

    def paused_ns(self, now: int) -> int:
        """For how long PFC has paused at least one priority, summed over its ports."""
        return int(lib.fg_endpoint_paused_ns(self._endpoint, now))

    def reordering(self) -> dict[int, int]:
        """How many data packets came after a later one of their QP, by the PSNs between the two.

        Retransmissions do not count. Each key is the least distance of its bucket.
        """
        counts = lib.fg_endpoint_get_reordering(self._endpoint)
        return by_floor(counts, lib.FG_REORDERING_BITS, lib.FG_REORDERING_BUCKETS)

    def set_group_weight(self, group: int, weight: int) -> None:
        """Does nothing if the group has no QP here."""
        if 0 <= group < self._plan.group_count:
            lib.fg_endpoint_set_group_weight(self._endpoint, group, _checked(weight))

    def _stream(self, flow: int) -> Any:
        return self._plan.streams[self.flows == flow][0]


def _checked(weight: int) -> int:
    if not 1 <= weight <= MAX_WEIGHT:
        raise BadInput(f"a weight of {weight} is out of range; use 1 to {MAX_WEIGHT:,}")
    return weight
