"""What `analyze` reports, and the warnings that any command should give about a capture."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address
from typing import Any, TypeVar

from native.base.units import DURATION
from testbed.capture import tcp_analysis
from testbed.capture.findings import error_name, findings
from testbed.capture.survey import Flow, Survey, TcpFlow

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p999": 99.9}
TICKS_IN_TIMEOUT = 10  # fewer, and rounding decides too many gaps
MAX_PLOTTED = 10  # flows of one capture, or captures: as many as there are colours

_AnyFlow = TypeVar("_AnyFlow", bound=Flow | TcpFlow)

_KERNEL_BYPASS_ADVICE = (
    "RDMA on a hardware NIC bypasses the kernel, so tcpdump misses it. Use a switch's mirror port "
    "or a tap. `tcpdump -i mlx5_0`, without --nano, sees the packets, but its gaps are unreliable."
)
_IN_A_LAB = "In a flowgap lab, record with `flowgap capture`."
# What was seen, and what the user can do about it if there was no RoCEv2.
_NOT_ROCE = {
    "rocev1": (
        "RoCEv1",
        "RoCEv1 has no IP or UDP header; choose a RoCEv2 GID (perftest's -x, see `show_gids`).",
    ),
    "infiniband": ("native InfiniBand", "flowgap works on Ethernet, with RoCEv2."),
    "perftest_setup": ("perftest's TCP set-up", f"{_KERNEL_BYPASS_ADVICE} {_IN_A_LAB}"),
    "vxlan": ("VXLAN with other traffic inside", ""),
    "snapped": ("cut off inside their headers", "Capture again with `tcpdump -s 256` or more."),
    "malformed": ("malformed", ""),
    "unknown_link": (
        "of an unknown link type",
        "flowgap reads Ethernet, Linux cooked (SLL, SLL2), ERF Ethernet and raw IP captures.",
    ),
    "other": ("other traffic", ""),
}


def why_no_roce(survey: Survey) -> str:
    """What a capture holds in place of RoCEv2."""
    seen = survey.contents.seen
    if not seen:
        return "no RoCEv2, because the file holds no packets. Check the interface and the filter."
    found = ", ".join(f"{count:,} {_NOT_ROCE[kind][0]}" for kind, count in seen.items())
    remedies = [_NOT_ROCE[kind][1] for kind in seen if _NOT_ROCE[kind][1]]
    usual = f"RoCEv2 is UDP to port 4791; check the filter. {_KERNEL_BYPASS_ADVICE} {_IN_A_LAB}"
    remedy = remedies[0] if remedies else usual
    return f"no RoCEv2. Its packets are: {found}. {remedy}"


def doubts(survey: Survey, with_tcp: bool = False) -> list[str]:
    """What may make results from this capture wrong or incomplete."""
    found = [*_packet_warnings(survey, with_tcp), *_timestamp_warnings(survey, with_tcp)]
    if with_tcp:
        found += tcp_analysis.doubts(survey)
    return [f"{survey.name}: {doubt}" for doubt in found]


def conclusions(survey: Survey) -> list[str]:
    """The findings on TCP, and then those on RoCEv2."""
    found = [*tcp_analysis.findings(survey), *findings(survey)]
    if _is_of_tcp(survey):
        found.append(f"There is no RoCEv2 here. {_KERNEL_BYPASS_ADVICE}")
    return found


def _is_of_tcp(survey: Survey) -> bool:
    """Whether it has TCP data, and no sign that it was meant to have RoCEv2."""
    return bool(survey.tcp_flows) and set(survey.contents.seen) <= {"other", "vxlan", "malformed"}


def _packet_warnings(survey: Survey, with_tcp: bool) -> Iterator[str]:
    contents = survey.contents
    if contents.cut_short:
        yield (
            f"the file is cut short inside a packet; the {contents.packets:,} whole packets before "
            "that one were read"
        )
    if "rocev2" not in contents.seen:
        if not (with_tcp and _is_of_tcp(survey)):
            yield why_no_roce(survey)
        return
    for kind in ("snapped", "unknown_link"):
        if kind in contents.seen:
            what, remedy = _NOT_ROCE[kind]
            yield f"{contents.seen[kind]:,} packets are {what}, and may be RoCEv2 too. {remedy}"
    if contents.copies:
        yield (
            f"left out {contents.copies:,} duplicate RoCEv2 packets: they were captured twice, "
            "which happens with `tcpdump -i any` on a bridge, or with a mirror of both directions"
        )
    if count := survey.uncaptured_packets:
        total = count + sum(flow.data_packets for flow in survey.flows)
        yield (
            f"{count:,} of {total:,} data packets reached their receiver but are not in the "
            "capture: the recorder missed them, or they took another path. The silence that they "
            "leave is not counted as a gap, and the rates do not include them"
        )
    if count := survey.unexplained_packets:
        yield (
            f"{count:,} data packets are missing by their PSNs, and no ACK or resend shows whether "
            "they were lost or only not captured. The silence that they leave is not counted as a "
            "gap"
        )
    repeats = survey.totals.repeats
    if repeats > 1 and 3 * repeats > sum(flow.data_packets for flow in survey.flows):
        yield (
            f"{repeats:,} data packets duplicate the PSN before them. If each packet was captured "
            "twice, gaps and retransmissions are wrong; capture on one interface, in one place"
        )


def _timestamp_warnings(survey: Survey, with_tcp: bool) -> Iterator[str]:
    totals = survey.totals
    if totals.backward_gaps:
        yield (
            f"timestamps are out of order: {totals.backward_gaps:,} data packets are stamped "
            "before an earlier one of their flow, and count as a gap of 0; sort the file with "
            "`reordercap`"
        )
    # The gaps' common divisor is the clock's tick only if some packets share a timestamp. Evenly
    # paced packets have a common divisor too.
    tick = max(survey.contents.resolution, totals.tick if totals.zero_gaps else 0)
    tcp = with_tcp and bool(tcp_analysis.listed(survey))
    tick = max(tick, survey.tcp_totals.resolution) if tcp else tick
    if (survey.flows or tcp) and tick * TICKS_IN_TIMEOUT > survey.timeout:
        yield (
            f"timestamps in steps of {DURATION.approximate(tick)} are too coarse for a timeout of "
            f"{DURATION.format(survey.timeout)}; capture with `tcpdump --nano`, and with hardware "
            "timestamps if the NIC has them. An RDMA device such as mlx5_0 has neither, and "
            "stamps packets as it is polled; use a switch's mirror port or a tap"
        )
    elif totals.zero_gaps > 1 and not totals.tick:
        yield "timestamps are too coarse: all the packets of a flow have the same timestamp"


def share_over_timeout(flow: Flow | TcpFlow) -> float:
    return flow.long_gaps / max(flow.gaps, 1)


def by_transport(survey: Survey) -> dict[str, Sequence[Flow | TcpFlow]]:
    """The flows of each transport that has any."""
    both: dict[str, Sequence[Flow | TcpFlow]] = {
        "RoCEv2": survey.flows,
        "TCP": tcp_analysis.listed(survey),
    }
    return {name: flows for name, flows in both.items() if flows}


def busiest(flows: Sequence[_AnyFlow], count: int) -> list[_AnyFlow]:
    """The flows with the most packets, in the order of their addresses."""
    return _by_address(sorted(flows, key=lambda flow: -flow.data_packets)[:count])


def _by_address(flows: Sequence[_AnyFlow]) -> list[_AnyFlow]:
    packed = {host: ip_address(host).packed for flow in flows for host in (flow.src, flow.dst)}

    def place(flow: Flow | TcpFlow) -> tuple[bytes, bytes, int, int]:
        if isinstance(flow, TcpFlow):
            return packed[flow.src], packed[flow.dst], flow.source_port, flow.destination_port
        return packed[flow.src], packed[flow.dst], flow.qp, 0

    return sorted(flows, key=place)


def _common_report(survey: Survey, flow: Flow | TcpFlow) -> dict[str, Any]:
    gaps = {name: survey.gap_percentile(flow, percent) for name, percent in PERCENTILES.items()}
    gaps["max"] = flow.longest_gap if flow.gaps else None
    return {
        "src": flow.src,
        "dst": flow.dst,
        "data_packets": flow.data_packets,
        "bytes": flow.bytes,
        "rate_gbps": flow.rate and flow.rate / 1e9,
        "flowlets": flow.flowlets,
        "share_over_timeout": share_over_timeout(flow),
        "gap_us": {name: None if gap is None else gap / 1000 for name, gap in gaps.items()},
        "retransmissions": flow.retransmissions,
        "out_of_order": flow.out_of_order,
        "connections": flow.connections,
    }


def flow_report(survey: Survey, flow: Flow) -> dict[str, Any]:
    return _common_report(survey, flow) | {
        "qp": flow.qp,
        "source_port": flow.source_port,
        "port_changes": flow.port_changes,
        "switch_flowlets": flow.switch_flowlets,
        "naks": flow.naks,
        "error": error_name(flow.error) if flow.error else None,
        "timeouts": flow.timeouts,
        "timeout_time_us": flow.timeout_time / 1000,
        "uncaptured_packets": flow.uncaptured_packets,
        "unexplained_packets": flow.unexplained_packets,
    }


def report(survey: Survey) -> dict[str, Any]:
    """The document that `analyze --json` prints."""
    contents, totals = survey.contents, survey.totals
    icrc = {"checked": totals.icrc_checked, "bad": totals.icrc_bad}
    return {
        "timeout_us": survey.timeout / 1000,
        "packets": contents.packets,
        "roce_packets": contents.seen.get("rocev2", 0),
        "tcp_packets": survey.tcp_totals.packets,
        "duplicates": contents.copies,
        "uncaptured_packets": survey.uncaptured_packets,
        "unexplained_packets": survey.unexplained_packets,
        "not_roce": {kind: count for kind, count in contents.seen.items() if kind != "rocev2"},
        "naks": totals.naks,
        "fatal_naks": totals.fatal_naks,
        "rnr_naks": totals.rnr_naks,
        "cnps": totals.cnps,
        "ecn_marks": totals.ecn_marks,
        "pfc_pauses": totals.pauses,
        "agent_messages": totals.agent_messages,
        "striped_flowlets": totals.striped_flowlets,
        **({"icrc": icrc} if survey.check_icrc else {}),
        "warnings": doubts(survey, with_tcp=True),
        "findings": conclusions(survey),
        "flows": [flow_report(survey, flow) for flow in _by_address(survey.flows)],
        "tcp_flows": [
            _common_report(survey, flow) | tcp_analysis.flow_report(survey, flow)
            for flow in _by_address(survey.tcp_flows)
        ],
    }
