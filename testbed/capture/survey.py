"""One pass over a capture that counts its flows' gaps, flowlets and retransmissions."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from native.base.errors import BadInput
from native.binding.capture import Capture, Contents
from native.binding.extension import CData, address_text, ffi, fields, lib, owned
from native.binding.histogram import by_floor, percentile

MAX_FLOWS: int = lib.FG_SURVEY_MAX_FLOWS
MAX_TCP_FLOWS: int = lib.FG_SURVEY_MAX_TCP_FLOWS
MANAGEMENT_QP: int = lib.FG_MANAGEMENT_QP


@dataclass(frozen=True)
class Totals:
    """As fg_survey_totals in the header."""

    naks: int
    rnr_naks: int
    cnps: int
    icrc_checked: int
    icrc_bad: int
    first_bad_icrc: int
    backward_gaps: int
    zero_gaps: int
    repeats: int
    tick: int
    earliest: int
    latest: int
    ecn_marks: int
    pauses: int
    paused_priorities: int
    agent_messages: int
    striped_flowlets: int
    fatal_naks: int
    first_error: int


@dataclass(frozen=True)
class Flow:
    """As fg_flow_survey in the header."""

    index: int
    src: str
    dst: str
    qp: int
    data_packets: int
    bytes: int
    flowlets: int
    retransmissions: int
    out_of_order: int
    naks: int
    shortest_gap: int
    longest_gap: int
    first: int
    last: int
    last_length: int
    source_port: int
    port_changes: int
    switch_flowlets: int
    largest_flowlet: int
    error: int
    uncaptured_packets: int
    unexplained_packets: int
    unconnected_time: int
    timeouts: int
    timeout_time: int
    gaps: int
    long_gaps: int
    stall_flowlets: int
    acked_flowlets: int
    acked_early: int
    shared_port: int
    shares_port: bool
    connections: int

    @property
    def duration(self) -> int:
        """From its first packet's start to its last one's, less the time between connections."""
        return self.last - self.first - self.unconnected_time

    @property
    def rate(self) -> float | None:
        """Bits per second of the packets that were captured."""
        return 8e9 * (self.bytes - self.last_length) / self.duration if self.duration else None


@dataclass(frozen=True)
class TcpTotals:
    """As fg_tcp_totals in the header."""

    packets: int
    copies: int
    past_limit: int
    backward_gaps: int
    resolution: int


@dataclass(frozen=True)
class TcpFlow:
    """As fg_tcp_flow_survey in the header."""

    index: int
    src: str
    dst: str
    source_port: int
    destination_port: int
    perftest_setup: bool
    data_packets: int
    bytes: int
    flowlets: int
    connections: int
    retransmissions: int
    out_of_order: int
    missing_bytes: int
    merged_packets: int
    unsplit_packets: int
    gaps: int
    long_gaps: int
    shortest_gap: int
    longest_gap: int
    duration: int
    timed_bytes: int
    round_trip: int

    @property
    def rate(self) -> float | None:
        """Bits per second of the packets that were captured."""
        return 8e9 * self.timed_bytes / self.duration if self.duration else None


@dataclass(frozen=True)
class Host:
    address: str
    flows: int
    peak_rate: float


class Survey:
    def __init__(
        self,
        capture: Capture,
        timeout: int,
        check_icrc: bool = False,
        follow: Callable[[int], None] | None = None,
    ) -> None:
        """`follow` is for a live capture. It is told the packets so far, and Ctrl-C ends it."""
        self._begin(capture, timeout, check_icrc)
        self._read(capture, [self], follow)

    @classmethod
    def at_each(cls, capture: Capture, timeouts: Sequence[int]) -> list["Survey"]:
        """A survey at each timeout, from one pass over the capture."""
        surveys = [cls.__new__(cls) for _ in timeouts]
        for survey, timeout in zip(surveys, timeouts, strict=True):
            survey._begin(capture, timeout)
        cls._read(capture, surveys)
        return surveys

    def _begin(self, capture: Capture, timeout: int, check_icrc: bool = False) -> None:
        self.name = capture.name
        self.timeout = timeout
        self.check_icrc = check_icrc
        self.c = owned(lib.fg_survey_new(timeout, check_icrc, not capture.once), lib.fg_survey_free)

    @staticmethod
    def _read(
        capture: Capture, surveys: Sequence["Survey"], follow: Callable[[int], None] | None = None
    ) -> None:
        reader = capture.read()
        try:
            for _ in reader.chunks():
                if not lib.fg_survey_read([at.c for at in surveys], len(surveys), reader.c):
                    raise BadInput(
                        f"{capture.name}: has more than the limit of {MAX_FLOWS:,} flows; "
                        "split it with `editcap -c`, or keep some hosts with `tcpdump -r`"
                    )
                if follow:
                    follow(reader.c.totals.packets)
        except KeyboardInterrupt:
            if not follow:
                raise
        for survey in surveys:
            survey._finish(reader.contents())

    def _finish(self, contents: Contents) -> None:
        if not lib.fg_survey_finish(self.c):
            raise MemoryError
        self.contents = contents
        self.totals = Totals(**fields(lib.fg_survey_get_totals(self.c)))
        self.flows = [
            Flow(index, address_text(flow.src), address_text(flow.dst), **fields(flow))
            for index, flow in enumerate(self._each(lib.fg_survey_flow))
        ]
        self.tcp_totals = TcpTotals(**fields(lib.fg_survey_tcp_totals(self.c)))
        self.tcp_flows = [
            TcpFlow(index, address_text(flow.src), address_text(flow.dst), **fields(flow))
            for index, flow in enumerate(self._each(lib.fg_survey_tcp_flow))
            if flow.data_packets
        ]
        self.hosts = [
            Host(address_text(host.address), **fields(host))
            for host in self._each(lib.fg_survey_host)
        ]

    @property
    def uncaptured_packets(self) -> int:
        return sum(flow.uncaptured_packets for flow in self.flows)

    @property
    def missing_runs(self) -> int:
        """How many runs of missing packets get stand-ins. A longer timeout only adds to them."""
        runs = ffi.new("size_t *")
        lib.fg_survey_missing_runs(self.c, runs)
        return int(runs[0])

    @property
    def unexplained_packets(self) -> int:
        return sum(flow.unexplained_packets for flow in self.flows)

    def gap_percentile(self, flow: Flow | TcpFlow, percent: float) -> int | None:
        """To within 2%, by nearest rank. None for a flow with no gaps."""
        if not flow.gaps:
            return None
        middle = percentile(self._gaps(flow), lib.FG_SURVEY_GAP_BITS, percent)
        return min(max(middle, flow.shortest_gap), flow.longest_gap)

    def gap_histogram(self, flow: Flow | TcpFlow) -> dict[int, int]:
        return by_floor(self._gaps(flow), lib.FG_SURVEY_GAP_BITS, lib.FG_SURVEY_GAP_BUCKETS)

    def gaps_from(self, flow: Flow | TcpFlow, shortest: int) -> int:
        """How many are at least so long. Those within 2% of that may be counted either way."""
        buckets = lib.FG_SURVEY_GAP_BUCKETS
        first = bisect_left(range(buckets), shortest, key=_bucket_middle)
        return sum(ffi.unpack(self._gaps(flow) + first, buckets - first))

    def _gaps(self, flow: Flow | TcpFlow) -> CData:
        gaps_of = lib.fg_survey_tcp_gaps if isinstance(flow, TcpFlow) else lib.fg_survey_gaps
        return gaps_of(self.c, flow.index)

    def _each(self, item_at: CData) -> Iterator[CData]:
        for index in count():
            if (item := item_at(self.c, index)) == ffi.NULL:
                return
            yield item


def _bucket_middle(bucket: int) -> int:
    floors = (lib.fg_histogram_floor(at, lib.FG_SURVEY_GAP_BITS) for at in (bucket, bucket + 1))
    return int(sum(floors) // 2)
