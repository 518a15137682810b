"""What a capture shows of the network that it came from, in plain sentences."""

from collections import Counter
from collections.abc import Iterator

from native.base.units import DURATION, SIZE, counted, readable
from testbed.capture.survey import MANAGEMENT_QP, Flow, Survey

HEAVY_RESENDING = 0.01  # of the data packets
MOSTLY = 0.5  # of the bytes, or of the packets
# The codes of NAKs that end a QP (InfiniBand Architecture, volume 1, chapter 9).
_ERRORS = {
    1: "invalid request",
    2: "remote access error",
    3: "remote operational error",
    4: "invalid RD request",
}


def findings(survey: Survey) -> list[str]:
    """One sentence or more for each finding. If there is data, the last is about flowlets."""
    topics = (
        *(_agents, _errors, _reused_qps, _timeouts, _resending, _reordering, _slow_receivers),
        *(_congestion, _pauses, _shared_ports, _flowlets),
    )
    return [text for topic in topics for text in topic(survey)]


def error_name(code: int) -> str:
    return _ERRORS.get(code, f"reserved NAK code {code}")


def _of_data(count: int, survey: Survey) -> str:
    packets = sum(flow.data_packets for flow in survey.flows)
    return f"{count:,} of {packets:,} data packets ({readable(100 * count / packets)}%)"


def _named(flow: Flow) -> str:
    return f"{flow.src} to {flow.dst}, QP {flow.qp}"


def _agents(survey: Survey) -> Iterator[str]:
    flowlets, messages = survey.totals.striped_flowlets, survey.totals.agent_messages
    if flowlets or messages:
        yield (
            f"Striping: flowgap's agents divided the data into {counted(flowlets, 'chunk')}, and "
            f"chose a source port for each. They sent each other {counted(messages, 'message')}, "
            "which are not counted as flows or as CNPs."
        )


def _errors(survey: Survey) -> Iterator[str]:
    if count := survey.totals.fatal_naks:
        ended = Counter(error_name(flow.error) for flow in survey.flows if flow.error)
        names = ", ".join(ended) or error_name(survey.totals.first_error)
        where = next((f", first on {_named(flow)}" for flow in survey.flows if flow.error), "")
        yield (
            f"Fatal error ({names}) in {counted(count, 'NAK')}{where}. Such a NAK ends the QP, "
            "and nothing is sent again. The receiver refused or failed the request, so check the "
            "programs' keys, addresses, lengths and access rights rather than the network."
        )


def _reused_qps(survey: Survey) -> Iterator[str]:
    if reused := [flow for flow in survey.flows if flow.connections > 1]:
        yield (
            f"Reused QP numbers: {sum(flow.connections for flow in reused):,} connections ran one "
            f"after another on {counted(len(reused), 'QP number')}, such as {_named(reused[0])}. "
            "Each connection has its own PSNs. The time between two is not counted as a gap."
        )


def _timeouts(survey: Survey) -> Iterator[str]:
    if not (stalled := [flow for flow in survey.flows if flow.timeouts]):
        return
    count = sum(flow.timeouts for flow in stalled)
    waited = sum(flow.timeout_time for flow in stalled)
    percent = 100 * waited // sum(flow.duration for flow in stalled)
    whose = _named(stalled[0]) if len(stalled) == 1 else f"{len(stalled):,} flows"
    yield (
        f"Timeouts: {counted(count, 'timeout')} of {DURATION.approximate(waited / count)}"
        f"{' on average' * (count > 1)} took {percent or 'under 1'}% of the time of {whose}. The "
        "sender waited for an ACK and then sent again. That happens when the network loses a "
        "message's last packet, a retransmission, an ACK or a NAK."
    )


def _resending(survey: Survey) -> Iterator[str]:
    flows, totals = survey.flows, survey.totals
    naks, timeouts = totals.naks - totals.fatal_naks, sum(flow.timeouts for flow in flows)
    if not (resent := sum(flow.retransmissions for flow in flows)):
        if naks:
            yield f"The capture has {counted(naks, 'NAK')}, but no data packet was seen twice."
        return
    heavy = resent > 1 and resent >= HEAVY_RESENDING * sum(flow.data_packets for flow in flows)
    worst = max(flows, key=lambda flow: flow.retransmissions)
    where = f", the most from {_named(worst)}" if len(flows) > 1 else ""
    if timeouts:
        cause = f"That followed {counted(timeouts, 'timeout')}"
        cause += f" and {counted(naks, 'NAK')}." if naks else "."
    elif naks:
        cause = f"{counted(naks, 'NAK')} came back, which points to loss or reordering."
    elif totals.rnr_naks:
        cause = "The receiver asked for them again with RNR NAKs."
    else:
        cause = "No NAK was captured, so a timeout is the likely cause."
    title = "Heavy retransmission" if heavy else "Some retransmission"
    yield f"{title}: {_of_data(resent, survey)} were sent again{where}. {cause}"


def _reordering(survey: Survey) -> Iterator[str]:
    if late := sum(flow.out_of_order for flow in survey.flows):
        cause = (
            "Striping reorders packets, and the receiver's agent puts them back in order."
            if survey.totals.striped_flowlets
            else "They were overtaken, or lost before the capture point and sent again."
        )
        yield f"Reordering: {_of_data(late, survey)} came after a packet with a later PSN. {cause}"


def _slow_receivers(survey: Survey) -> Iterator[str]:
    if count := survey.totals.rnr_naks:
        yield f"{counted(count, 'RNR NAK')}: a receiving program had posted no buffer in time."


def _congestion(survey: Survey) -> Iterator[str]:
    cnps, marks = survey.totals.cnps, survey.totals.ecn_marks
    marked = f"{_of_data(marks, survey)} carry an ECN mark" if marks else ""
    if cnps:
        slowed = f"{counted(cnps, 'CNP')} told senders to slow down"
        yield f"Congestion: {slowed}{marked and ', and '}{marked}."
    elif marks:
        yield (
            f"Congestion: {marked}, but no CNP was captured. If the capture has both "
            "directions, the receivers do not use DCQCN."
        )


def _pauses(survey: Survey) -> Iterator[str]:
    if count := survey.totals.pauses:
        paused = [str(at) for at in range(8) if survey.totals.paused_priorities >> at & 1]
        what = f"priority {', '.join(paused)}" if paused else "the whole link"
        yield (
            f"Flow control: {counted(count, 'pause frame')} stopped {what}, because a buffer "
            "was filling. Some of the gaps may be these pauses."
        )


def _shared_ports(survey: Survey) -> Iterator[str]:
    tuples = Counter((at.src, at.dst, at.shared_port) for at in survey.flows if at.shares_port)
    if sharing := tuples.total():
        [((src, dst, port), most)] = tuples.most_common(1)
        yield (
            f"Shared source ports: {sharing:,} QPs send at the same time as another QP that has "
            f"the same addresses and source port. For example, {most:,} send from {src} to {dst} "
            f"on port {port}. A switch that hashes the 5-tuple puts them on one path, and sees a "
            "gap only when they are all silent."
        )


def _flowlets(survey: Survey) -> Iterator[str]:
    flows = [flow for flow in survey.flows if flow.qp > MANAGEMENT_QP]
    if not any(flow.gaps for flow in flows):
        return
    switch = f"A flowlet switch with a timeout of {DURATION.format(survey.timeout)}"
    stalls = sum(flow.stall_flowlets for flow in flows)
    flowlets = sum(flow.switch_flowlets for flow in flows) - stalls
    moves = flowlets - sum(flow.connections for flow in flows)
    # An ACK that precedes its packet shows that the flow's ACKs do not tell what was in flight.
    early = sum(flow.acked_early for flow in flows)
    acked = sum(flow.acked_flowlets for flow in flows if not flow.acked_early)
    size = sum(flow.bytes for flow in flows)
    pinned = sum(flow.largest_flowlet for flow in flows) / size
    if not moves and stalls:
        yield (
            f"{switch} cannot move these flows: the only gaps that long are "
            f"{counted(stalls, 'stall')}, in which a sender waited to send again."
        )
        return
    if not moves:
        yield (
            f"{switch} cannot move these flows: it sees no gap that long, so each flow keeps its "
            "first path. Moving them takes a shorter timeout, or an agent that opens gaps."
        )
        return
    seen = (
        f"{flowlets:,} flowlets in {counted(len(flows), 'flow')}, "
        f"of {SIZE.approximate(size / flowlets)} on average"
    )
    if stalls:
        seen += f" (apart from {counted(stalls, 'stall')} before a retransmission)"
    if survey.totals.striped_flowlets > MOSTLY * flowlets:
        yield (
            "Striping changes these flows' source ports, so ECMP and flowlet switches both spread "
            "them over the paths. That needs no gaps, and the Flowlets column counts only gaps."
        )
    elif pinned > MOSTLY:
        yield (
            f"{switch} can move little of this traffic: it sees {seen}, but {pinned:.0%} of the "
            "bytes are in the largest flowlet of their flow."
        )
    elif acked == moves:
        yield (
            f"{switch} can move these flows: it sees {seen}. Each flowlet begins after all earlier "
            "packets were acknowledged, so moving it cannot put packets out of order."
        )
    elif flowlets - acked > MOSTLY * sum(flow.data_packets for flow in flows):
        yield (
            f"{switch} sees {seen}. Most packets are a flowlet of their own, so the switch would "
            "spray them and may reorder them. Try a longer --timeout."
        )
    else:
        yield f"{switch} can move these flows: it sees {seen}. Each can take another path." + (
            " The capture cannot show whether that would reorder packets, because it has "
            f"{counted(early, 'data packet')} that an earlier ACK already acknowledges. That "
            "happens after `flowgap shape`, or if the two directions were stamped by different "
            "clocks."
        ) * bool(early)
