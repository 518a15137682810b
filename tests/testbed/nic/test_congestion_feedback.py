"""What congestion controls put on the wire, their rules on scripted answers, and their settings."""

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from native.base.errors import BadInput
from native.binding.node import Link
from native.binding.packet import parse
from testbed.nic.connections import READ
from testbed.scenario.scenario import load_scenario
from tests.endpoints import join, pair, requester, responder, run_badly
from tests.support import GBPS, MS, US, ack, drive, roce

RTT = {"base_rtt": 8 * US}
EMPTY = b"\xe8" + bytes(40) + b"\xe7"


def trailer(time, sent, queued=0):
    """Of one hop at 8 Gb/s, whose clock ticks each 12 ns."""
    word = (4 << 10 | 800) << 51 | time // 12 << 31 | sent // 128 << 15 | queued // 80
    return b"\xe9" + word.to_bytes(8) + bytes(32) + b"\xe7"


def behind_ip(frame):
    return frame[14 + Ether(frame)[IP].len :]


def marked(frame):
    packet = Ether(frame)
    packet[IP].tos |= 3
    del packet[IP].chksum
    return bytes(packet)


def rate_at_the_end(sent):
    (before, _, frame), (after, _, _) = sent[-2:]
    return len(frame) * 8 / (after - before)


@pytest.mark.parametrize("operation", [0, READ])
def test_telemetry_lies_behind_a_packet_whose_icrc_scapy_agrees_with(operation):
    nodes = pair({"cc": "hpcc", **RTT}, size=3000, operation=operation)
    frames = [frame for _, frame in run_badly(nodes, seed=1)]
    assert [behind_ip(frame) for frame in frames].count(EMPTY) == 6
    for frame in frames:
        bare = frame.removesuffix(EMPTY)
        packet = Ether(bare)
        del packet[BTH].icrc
        assert bytes(packet) == bare


def test_an_ack_echoes_the_trailer_of_the_newest_packet_that_it_covers():
    node = responder({"cc": "hpcc", "ack_delay": US, **RTT})
    arrivals = [(at, 0, roce(at, ackreq=1) + trailer(1200 * at, 0)) for at in range(3)]
    ((_, _, echo),) = drive(node, arrivals)
    assert (parse(echo).psn, behind_ip(echo)) == (2, trailer(2400, 0))


def test_swift_spends_a_trailer_on_its_first_packet_alone():
    sent = drive(requester({"cc": "swift", **RTT}, size=4096), [], until=MS)
    assert [behind_ip(frame) for _, _, frame in sent] == [EMPTY, b"", b"", b""]


def test_held_acks_still_tell_exactly_which_packets_were_marked():
    frames = [roce(psn, ackreq=1) for psn in range(6)]
    frames[2:5] = map(marked, frames[2:5])
    node = responder({"cc": "dctcp", "ack_delay": 10 * US, **RTT})
    sent = drive(node, [(200 * at, 0, frame) for at, frame in enumerate(frames)])
    answers = [Ether(frame)[BTH] for _, _, frame in sent]
    assert [(at.opcode, at.psn, at.becn) for at in answers] == [(17, 1, 0), (17, 4, 1), (17, 5, 0)]


@pytest.mark.parametrize(
    ("second", "gbps"),
    [
        # Busy throughout a round trip, with as much again queued: a utilisation of 2.
        (trailer(10_752, 10_752, 8000), 8 * 0.95 / 2 + 0.04),
        (trailer(10_752, 10_752), 8 * 0.95 + 0.04),
        (trailer(10_752, 5_000_000, 8000), 8),  # more than the link can send: another port's
    ],
)
def test_hpcc_scales_its_rate_by_the_utilisation(second, gbps):
    arrivals = [(9 * US, 0, ack(0) + trailer(0, 0, 16_000)), (10 * US, 0, ack(7) + second)]
    sent = drive(requester({"cc": "hpcc", **RTT}, size=10**6), arrivals, until=30 * US)
    assert rate_at_the_end(sent) == pytest.approx(gbps, rel=0.002)


def test_timely_cuts_once_a_round_by_how_far_the_rtt_is_over_its_upper_threshold():
    a, b = pair({"cc": "timely", **RTT}, link=Link(8 * GBPS, 500 * US), size=10**8, payloads=False)
    simulator = join(a, b)
    for cuts in range(4):
        simulator.run((cuts + 1) * MS + 100 * US)
        before = a.port_counters(0).bytes
        simulator.run((cuts + 2) * MS)
        share = (a.port_counters(0).bytes - before) / (900 * US)
        assert share == pytest.approx((1 - 0.8 * (1 - 500 / 1000)) ** cuts, rel=0.02)


def test_the_window_bdp_is_what_the_line_sends_in_a_base_round_trip():
    node = requester({"window": "bdp", "nic": "connectx", "ack_jitter": 0, **RTT}, size=10**6)
    sent = drive(node, [], until=MS)
    assert [parse(frame).ack_request for _, _, frame in sent] == [True] * 8


@pytest.mark.parametrize("config", [{"cc": "hpcc"}, {"window": "bdp"}])
def test_without_a_fabric_the_round_trip_must_be_given(config):
    with pytest.raises(BadInput, match=r"set endpoint\.base_rtt"):
        requester(config, size=1)


@pytest.mark.parametrize("window", ["bdp", "64KiB"])
def test_a_window_is_saved_as_it_was_written(window):
    scenario = load_scenario("incast", {"endpoint.window": window}).changed({})
    assert scenario.resolved()["endpoint"]["window"] == window


@pytest.mark.parametrize(("window", "cause"), [("bpd", '"bdp"'), ("0B", "must be "), (7, "unit")])
def test_a_wrong_window_is_refused(window, cause):
    with pytest.raises(BadInput, match=f"endpoint.window: .*{cause}"):
        load_scenario("incast", {"endpoint.window": window})


def thresholds(scenario):
    return scenario.switch.ecn_min, scenario.switch.ecn_max, scenario.switch.ecn_rate


@pytest.mark.parametrize("name", ["reference", "incast"])
def test_the_ecn_thresholds_follow_a_change_to_dctcp_and_back(name):
    dctcp = load_scenario(name, {"endpoint.cc": "dctcp"})
    assert thresholds(dctcp) == thresholds(dctcp.changed({})) == (300_000, 300_000, 100 * GBPS)
    assert thresholds(dctcp.changed({"topology.delay": "5us"}))[:2] == (1_500_000, 1_500_000)
    assert thresholds(dctcp.changed({"endpoint.cc": "dcqcn"})) == (100_000, 400_000, None)


@pytest.mark.parametrize("most", [100, 400])
def test_thresholds_that_are_given_hold_under_dctcp(most):
    given = {"endpoint.cc": "dctcp", "switch.ecn_min": "100KB", "switch.ecn_max": f"{most}KB"}
    scenario = load_scenario("incast", given).changed({"seed": 2})
    assert thresholds(scenario) == (100_000, most * 1000, None)
