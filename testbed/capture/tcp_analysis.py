"""What `analyze` reports of a capture's TCP."""

from collections.abc import Iterator
from typing import Any

from native.base.units import DURATION, SIZE, readable
from testbed.capture.survey import MAX_TCP_FLOWS, Survey, TcpFlow


def listed(survey: Survey) -> list[TcpFlow]:
    """The flows for the table and the plot. perftest's only set up its RDMA."""
    return [flow for flow in survey.tcp_flows if not flow.perftest_setup]


def endpoints(flow: TcpFlow) -> tuple[str, str]:
    def named(host: str, port: int) -> str:
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    return named(flow.src, flow.source_port), named(flow.dst, flow.destination_port)


def gaps_over_two_rtts(survey: Survey, flow: TcpFlow) -> int:
    """The gaps that reach two round trips, with that bound exact to within 2%."""
    bound = 2 * flow.round_trip
    if not bound or flow.longest_gap < bound:
        return 0
    return survey.gaps_from(flow, bound)


def share_over_two_rtts(survey: Survey, flow: TcpFlow) -> float | None:
    return gaps_over_two_rtts(survey, flow) / max(flow.gaps, 1) if flow.round_trip else None


def flow_report(survey: Survey, flow: TcpFlow) -> dict[str, Any]:
    """Without the keys that it has in common with a RoCEv2 flow's."""
    return {
        "source_port": flow.source_port,
        "destination_port": flow.destination_port,
        "rtt_us": flow.round_trip / 1000 or None,
        "share_over_two_rtts": share_over_two_rtts(survey, flow),
        "merged_packets": flow.merged_packets,
        "missing_bytes": flow.missing_bytes,
    }


def doubts(survey: Survey) -> Iterator[str]:
    """What may make the listed flows' figures wrong or incomplete."""
    totals, flows = survey.tcp_totals, listed(survey)
    if totals.past_limit:
        yield (
            f"left out {totals.past_limit:,} TCP packets, as their flows are past the limit of "
            f"{MAX_TCP_FLOWS:,}; split it with `editcap -c`, or keep some hosts with `tcpdump -r`"
        )
    if not flows:
        return
    if totals.copies:
        yield f"left out {totals.copies:,} duplicate TCP packets: they were captured twice"
    if missing := sum(flow.missing_bytes for flow in flows):
        yield (
            f"{SIZE.approximate(missing)} of TCP data is missing by its sequence numbers. The "
            "silence that it leaves is not counted as a gap, and the rates do not include it"
        )
    if count := sum(flow.unsplit_packets for flow in flows):
        yield (
            f"{count:,} TCP packets are too large for the wire, because of TSO or GRO, and no SYN "
            "gives the size of their parts. Each counts as one packet, so long gaps seem more "
            "common than they are; start the capture before the connection, or use a mirror port"
        )
    if totals.backward_gaps:
        yield (
            f"timestamps are out of order: {totals.backward_gaps:,} TCP packets are stamped before "
            "an earlier one of their flow, and count as a gap of 0; sort with `reordercap`"
        )


def findings(survey: Survey) -> Iterator[str]:
    flows = listed(survey)
    if merged := sum(flow.merged_packets for flow in flows):
        packets = sum(flow.data_packets for flow in flows)
        yield (
            f"Offloads: {merged:,} of {packets:,} TCP packets were captured as parts of larger "
            "ones, before TSO split them or after GRO merged them. Each part counts as a packet, "
            "with a gap of 0 within the larger one."
        )
    if not (gaps := sum(flow.gaps for flow in flows)):
        return
    text = (
        f"TCP: {_of(sum(flow.long_gaps for flow in flows), gaps)} are longer than the timeout of "
        f"{DURATION.format(survey.timeout)}."
    )
    timed = [flow for flow in flows if flow.round_trip]
    if timed_gaps := sum(flow.gaps for flow in timed):
        long = sum(gaps_over_two_rtts(survey, flow) for flow in timed)
        text += f" {_of(long, timed_gaps)} last two round trips or longer."
    if timed_gaps < gaps:
        text += (
            " A connection's round trip is unknown if the capture lacks one of its directions, or "
            "has neither its handshake nor TCP timestamps."
        )
    yield text


def _of(count: int, gaps: int) -> str:
    return f"{count:,} of {gaps:,} gaps ({readable(100 * count / gaps)}%)"
