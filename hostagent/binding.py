"""The agent node. hostagent.config makes one from its settings."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from native.base.declarations import Counter
from native.binding.algorithms import read_counters
from native.binding.choice import Choice, Chooser
from native.binding.extension import CData, address_text, enum_names, ffi, fields, lib
from native.binding.histogram import by_floor, percentile
from native.binding.node import Node, Stats
from native.binding.packet import Pool

HOST: int = lib.FG_AGENT_HOST
FABRIC: int = lib.FG_AGENT_FABRIC
REPATHS = enum_names("enum fg_repath", "FG_REPATH_")
CUT_LOG: int = lib.FG_CUT_LOG

STATS = (
    *read_counters(lib.fg_agent_stats_declared),
    Counter(
        "threshold", "time", "gauge", "The gap threshold of hf2t or stepwise, and otherwise 0."
    ),
)


@dataclass(frozen=True)
class Cut:
    """A flowlet boundary that the agent made: a pause of `gap` before the packet with this PSN.

    That packet left at `time`, after being held for `delay`.
    """

    src: str
    dst: str
    qp: int
    psn: int
    time: int
    gap: int
    delay: int
    source_port: int


@dataclass(frozen=True)
class FlowReport:
    """One flow's figures. Gaps are measured as packets arrive, and flowlets as they leave."""

    src: str
    dst: str
    qp: int
    packets: Annotated[int, "integer", "total", "The flow's packets."]
    bytes: Annotated[int, "size", "total", "The bytes in the flow's packets."]
    flowlets: Annotated[int, "integer", "total", "The flow's flowlets, as it left the agent."]
    gaps_injected: Annotated[int, "integer", "total", "Pauses that the agent made in the flow."]
    port_changes: Annotated[int, "integer", "total", "Changes of the flow's source port."]
    source_port: int  # with which its last packet left
    activity: str  # what the policy is doing to it, or did to its last packet
    reason: str | None  # why, if that is "standing aside"
    held_bytes: int
    last_seen: int
    rtt: int
    gap_p50: int
    gap_p99: int
    paired: bool = False


def _fields_with_addresses(struct: CData) -> dict[str, Any]:
    return {"src": address_text(struct.src), "dst": address_text(struct.dst), **fields(struct)}


class Agent(Node):
    def __init__(self, pool: Pool, choose: Chooser, flows: int, keep: int, seed: int) -> None:
        self.choice, struct = choose(seed)
        self._seed = seed
        super().__init__(pool, lib.fg_agent_new(pool.c, struct, flows, keep, seed))
        self._cuts_taken = 0
        self._nic_pause = ffi.new("fg_nic_pause *")
        lib.fg_agent_share_nic(self.c, self._nic_pause)

    def share_nic(self, other: "Agent") -> None:
        """Makes two agents share one NIC, which stays paused while either of them pauses it.

        Call it before the first packet.
        """
        self._nic_pause = other._nic_pause
        lib.fg_agent_share_nic(self.c, self._nic_pause)

    def place_in_nic(self) -> None:
        """Makes the agent part of the NIC, so that a flow which it holds stops at the endpoint.

        This works only in virtual time. Call it before the first packet.
        """
        lib.fg_agent_place_in_nic(self.c)

    def shrink_flows(self) -> None:
        """Saves memory where the policy never changes and nobody asks for a flow's gaps.

        Call it before the first packet.
        """
        lib.fg_agent_shrink_flows(self.c)

    def configure(self, settings: Mapping[str, Any], now: int) -> None:
        choice = Choice("policy", settings, self._seed, before=self.choice)
        lib.fg_agent_configure(self.c, choice.into("fg_agent_settings", settings), now)
        self.choice = choice

    def release_all(self, now: int) -> None:
        """Lets everything go, in order, and holds nothing more until configured again."""
        lib.fg_agent_release_all(self.c, now)

    def stats(self) -> Stats:
        threshold = self.algorithm_counters().get("threshold", 0)
        return Stats(**fields(lib.fg_agent_get_stats(self.c)), threshold=threshold)

    def take_cuts(self, qps: Container[int] | None = None) -> list[Cut]:
        """The cuts since the last call, or the latest CUT_LOG of them. `qps` keeps only some."""
        made = lib.fg_agent_get_stats(self.c).gaps_injected
        numbers = range(max(self._cuts_taken, made - CUT_LOG), made)
        self._cuts_taken = made
        copy = ffi.new("fg_cut *")
        return [
            Cut(**_fields_with_addresses(copy))
            for at in numbers
            if lib.fg_agent_cut(self.c, at, copy) and (qps is None or copy.qp in qps)
        ]

    @property
    def flow_count(self) -> int:
        return int(lib.fg_agent_flow_count(self.c))

    def flows(self, limit: int | None = None) -> list[FlowReport]:
        return [self._flow(index) for index in range(self.flow_count)[:limit]]

    def flows_since(self, since: int, limit: int) -> tuple[int, list[FlowReport]]:
        """How many flows have been active since this time, and the first `limit` of them."""
        indexes = ffi.new("uint32_t[]", min(limit, self.flow_count))
        count = lib.fg_agent_flows_since(self.c, since, indexes, len(indexes))
        return count, [self._flow(index) for index in list(indexes)[:count]]

    def _flow(self, index: int) -> FlowReport:
        report = ffi.new("fg_flow_report *")
        lib.fg_agent_flow(self.c, index, report)
        figures = _fields_with_addresses(report)
        by_default = "pausing" if figures.pop("pausing") else "watching"
        said = self.choice.activity(report) or by_default
        counters = self.choice.algorithm.counters
        aside = any(at.type == "stood_aside" and at.about == said for at in counters)
        return FlowReport(
            **figures,
            activity="standing aside" if aside else said,
            reason=said if aside else None,
            gap_p50=percentile(report.gaps, lib.FG_FLOW_GAP_BITS, 50),
            gap_p99=percentile(report.gaps, lib.FG_FLOW_GAP_BITS, 99),
        )

    def gap_percentile(self, percent: float) -> int:
        """A percentile of all the host's arrival gaps so far, to within 1%; 0 without any."""
        return percentile(self._gaps(), lib.FG_HOST_GAP_BITS, percent)

    def gap_histogram(self) -> dict[int, int]:
        """Counts of all the host's arrival gaps so far, by the lower bound of each bucket."""
        return by_floor(self._gaps(), lib.FG_HOST_GAP_BITS, lib.FG_HOST_GAP_BUCKETS)

    def _gaps(self) -> CData:
        buckets = ffi.new("uint64_t[]", lib.FG_HOST_GAP_BUCKETS)
        lib.fg_agent_gaps(self.c, buckets)
        return buckets
