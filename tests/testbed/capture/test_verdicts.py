"""Captures that invite a wrong verdict, and their look-alikes for which that verdict is right."""

import random
import struct
import subprocess
from itertools import pairwise

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrSegmentRouting
from scapy.layers.l2 import GRE, Ether
from scapy.layers.vxlan import VXLAN

from tests.support import MS, SECOND, US, ack, flowgap, flowgap_json, roce
from tests.testbed.capture.captures import analyzed, pcap, records, saved

FIRST, MIDDLE, LAST, ONLY, READ, DATAGRAM = 0x06, 0x07, 0x08, 0x0A, 0x0C, 0x64
RESPONSES = 0x0D, 0x0E, 0x0F
NAK, RNR = 0x60, 0x2C
BACK = {"src": "192.0.2.2", "dst": "192.0.2.1", "qp": 18}
LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


def message(start, psn, count, opcodes=(FIRST, MIDDLE, LAST), **fields):
    """A packet each microsecond."""
    kinds = [opcodes[0], *[opcodes[1]] * (count - 2), opcodes[2]]
    return [
        (start + n * US, roce((psn + n) % 2**24, opcode=kind, **fields))
        for n, kind in enumerate(kinds)
    ]


def in_bursts(packets):
    """What a recorder keeps that misses 300 packets in 400."""
    return [at for n, at in enumerate(packets) if n % 400 < 100 or n == len(packets) - 1]


@pytest.fixture
def save(tmp_path):
    """With an IPv4 ID of 0, a resend is not taken for a copy."""
    return lambda packets: saved(
        tmp_path, pcap((time, f[:18] + bytes(2) + f[20:]) for time, f in sorted(packets))
    )


@pytest.fixture
def analyze(save):
    def run(packets):
        found = analyzed(save(packets))
        return found | {"text": " ".join(found["findings"]), "flow": found["flows"][0]}

    return run


@pytest.mark.parametrize("early", [False, True])
def test_acks_that_precede_their_packets_prove_no_move_safe(analyze, early):
    data = [packet for at in range(4) for packet in message(at * MS, 100 + 10 * at, 10)]
    apart = 10 * US if early else MS
    text = analyze(data + [(20 * US + at * apart, ack(109 + 10 * at)) for at in range(4)])["text"]
    assert "can move these flows: it sees 4 flowlets" in text
    assert ("cannot put packets out of order" in text) == (not early)
    assert ("30 data packets that an earlier ACK already acknowledges" in text) == early


@pytest.mark.parametrize("psn", [100, 2**24 - 1000])
def test_packets_that_the_recorder_missed_are_no_gap(analyze, psn):
    found = analyze([*in_bursts(message(0, psn, 2400)), (3 * MS, ack((psn + 2399) % 2**24))])
    assert (found["flow"]["flowlets"], found["flow"]["gap_us"]["max"]) == (1, 1)
    assert (found["uncaptured_packets"], found["unexplained_packets"]) == (1799, 0)
    assert "cannot move these flows" in found["text"]
    assert "1,799 of 2,400" in found["warnings"][0]


def test_without_acks_only_old_holes_count_as_uncaptured(analyze):
    found = analyze(in_bursts(message(0, 0, 4049)))
    assert found["flow"]["flowlets"] == 1
    assert (found["uncaptured_packets"], found["unexplained_packets"]) == (1500, 1500)


def test_missed_read_responses_are_no_gap(analyze):
    asked = (0, roce(0, opcode=READ, payload=struct.pack(">QII", 0, 7, 2400 * 1024)))
    found = analyze([asked, *in_bursts(message(9 * US, 0, 2400, RESPONSES, **BACK))])
    assert [flow["flowlets"] for flow in found["flows"]] == [1, 1]
    assert found["uncaptured_packets"] + found["unexplained_packets"] == 1799


def test_a_real_gap_stays_one_beside_a_missed_packet(analyze):
    found = analyze([*message(0, 0, 10)[:-1], *message(MS, 10, 10), (2 * MS, ack(19))])
    assert (found["flow"]["flowlets"], found["flow"]["switch_flowlets"]) == (2, 2)
    assert found["uncaptured_packets"] == 1


def test_loss_is_not_uncaptured_and_leaves_a_real_gap(analyze):
    sent = message(0, 0, 400)
    lossy = [*sent[:100], *sent[300:], (402 * US, ack(100, syndrome=NAK))]
    found = analyze([*lossy, *message(410 * US, 0, 400)[100:], (MS, ack(399))])
    assert (found["uncaptured_packets"], found["unexplained_packets"]) == (0, 0)
    assert (found["flow"]["flowlets"], found["flow"]["switch_flowlets"]) == (3, 3)
    assert analyze(lossy)["uncaptured_packets"] == 0


@pytest.mark.parametrize("seed", range(5))
def test_missed_packets_are_counted_in_qps_with_the_same_psns(analyze, seed):
    choose, packets, missed = random.Random(seed), [], []
    for qp in range(2, 6):
        sent = message(qp * 100, 0, 3000, qp=qp, sport=50000 + qp)
        kept = [sent[0], *(at for at in sent[1:-1] if choose.random() < 0.5), sent[-1]]
        packets += kept + [(sent[n][0] + 5 * US, ack(n, qp + 90)) for n in range(99, 3000, 100)]
        missed.append(len(sent) - len(kept))
    assert [flow["uncaptured_packets"] for flow in analyze(packets)["flows"]] == missed


@pytest.mark.parametrize("seed", range(5))
def test_reordering_leaves_the_gaps_as_they_were_captured(analyze, seed):
    choose = random.Random(seed)
    order = sorted(range(500), key=lambda psn: psn + choose.uniform(0, 20))
    times = sorted(choose.sample(range(30 * MS), 500))
    found = analyze([(time, roce(psn)) for time, psn in zip(times, order, strict=True)])
    flowlets = 1 + sum(later - time > 100 * US for time, later in pairwise(times))
    assert found["flow"]["flowlets"] == found["flow"]["switch_flowlets"] == flowlets
    assert found["flow"]["retransmissions"] == found["uncaptured_packets"] == 0


def test_real_captures_lack_nothing_until_packets_are_taken_out(shared, tmp_path):
    for path in sorted(shared.glob("captures/*/*.pcap")):
        found = analyzed(path)
        assert (found["uncaptured_packets"], found["unexplained_packets"]) == (0, 0), path
        assert all(flow["connections"] == 1 for flow in found["flows"]), path
    [lossy] = analyzed(shared / "captures/softroce/write_lossy.pcap")["flows"]
    assert lossy["timeouts"] == 0  # its NAKs are answered slowly
    path = shared / "captures/softroce/write_2qp.pcap"
    whole = records(path)
    found = analyzed(saved(tmp_path, pcap(whole[:300] + whole[600:])))
    seen = sum(flow["data_packets"] for flow in found["flows"])
    assert found["uncaptured_packets"] == 1024 - seen > 250


@pytest.mark.parametrize("policy", ["off", "hf2t", "periodic"])
def test_shape_and_tune_treat_missed_packets_as_sent(save, tmp_path, policy):
    sent, out = [*message(0, 0, 2400), (3 * MS, ack(2399))], tmp_path / "out.pcap"
    options = "--policy", policy, "--rate", "10Gbps"
    whole = flowgap_json("shape", save(sent), out, *options)
    kept = [*in_bursts(sent[:-1]), sent[-1]]
    found = flowgap_json("shape", save(kept), out, *options)
    assert found["summary"]["flowlets_before"] == 1
    assert (found["summary"], found["thresholds_us"]) == (whole["summary"], whole["thresholds_us"])
    assert len(records(out)) == len(kept)
    rows = flowgap_json("tune", save(kept), "--policy", policy)["timeouts"]
    assert {row["flowlets_before"] for row in rows} == {1}


def test_shape_refuses_a_capture_that_lacks_nearly_everything(save, tmp_path):
    path = save([(n * MS, roce(n * 200_000)) for n in range(80)])
    assert "without sampling" in flowgap("shape", path, tmp_path / "out.pcap", expect=2).stderr


@pytest.mark.parametrize(
    ("later", "psn", "port"),
    [
        (2 * SECOND, 0, 50077),
        (2 * SECOND, 0, 49152),
        (50 * MS, 0, 50077),
        (2 * SECOND, 5000, 49152),
        (50 * MS, 3_000_000, 49152),
        (50 * MS, 13_000_000, 49152),
    ],
)
def test_a_reused_qp_number_is_a_new_connection(analyze, later, psn, port):
    again = [*message(later, psn, 40, sport=port), (later + MS, ack(psn + 39))]
    found = analyze([*message(0, 0, 40), (MS, ack(39)), *again])
    assert (found["flow"]["retransmissions"], found["flow"]["connections"]) == (0, 2)
    assert found["uncaptured_packets"] == found["unexplained_packets"] == 0
    assert "cannot move these flows" in found["text"]


def test_a_resend_after_a_lost_ack_is_no_new_connection(analyze):
    flow = analyze([*message(0, 0, 40), (MS, ack(39)), *message(67 * MS, 0, 40)])["flow"]
    assert (flow["retransmissions"], flow["connections"], flow["timeouts"]) == (40, 1, 1)


def test_timeouts_are_named_and_are_no_useful_gaps(analyze):
    packets = []
    for turn in range(3):
        start, psn = turn * 67_100 * US, turn * 8
        first, again, last = (message(start + at, psn, 8) for at in (0, 15 * US, 67_020 * US))
        packets += [*first[:3], *first[4:], (start + 9 * US, ack(psn + 3, syndrome=NAK))]
        packets += [*again[4:], *last[3:], (start + 67_030 * US, ack(psn + 7))]
    found = analyze(packets)
    assert "3 timeouts of 67ms on average took 99% of the time" in found["text"]
    assert "cannot move these flows" in found["text"]


@pytest.mark.parametrize(("syndrome", "wait"), [(NAK, 2 * MS), (RNR, 80 * MS)])
def test_a_resend_that_a_nak_asked_for_is_no_timeout(analyze, syndrome, wait):
    found = analyze([*message(0, 0, 8), (9 * US, ack(0, syndrome=syndrome)), *message(wait, 0, 8)])
    assert found["flow"]["timeouts"] == 0
    assert ("cannot move these flows" in found["text"]) == (syndrome == RNR)


@pytest.mark.parametrize(
    ("code", "name"),
    [(1, "invalid request"), (2, "remote access error"), (3, "remote operational error")],
)
def test_a_fatal_nak_is_named(analyze, code, name):
    found = analyze([*message(0, 100, 4), (9 * US, ack(100, syndrome=NAK | code))])
    assert name in found["text"] and "ends the QP" in found["text"]
    assert "seen twice" not in found["text"]
    assert (found["naks"], found["fatal_naks"], found["flow"]["error"]) == (1, 1, name)


@pytest.mark.parametrize(("ack_delay", "may_reorder"), [(20 * US, False), (320 * US, True)])
def test_packets_that_wait_for_acks_cannot_be_reordered(analyze, ack_delay, may_reorder):
    data = [(n * 300 * US, roce(n, opcode=ONLY)) for n in range(10)]
    found = analyze(data + [(time + ack_delay, ack(n)) for n, (time, _) in enumerate(data)])
    assert ("may reorder" in found["text"]) == may_reorder


def test_nor_can_reads_that_wait_for_their_responses(analyze):
    reth = struct.pack(">QII", 0, 7, 64)
    asked = [(n * 300 * US, roce(n, opcode=READ, payload=reth)) for n in range(10)]
    answers = [(time + 9 * US, roce(n, opcode=0x10, **BACK)) for n, (time, _) in enumerate(asked)]
    assert "cannot put packets out of order" in analyze(asked + answers)["text"]


@pytest.mark.parametrize(
    ("other", "shared_port"),
    [
        ([(n * 5 * US + 1, roce(n, qp=1, opcode=DATAGRAM)) for n in range(3)], False),
        (message(21 * US, 900, 20, qp=40), False),
        (message(MS, 900, 20, qp=40), False),
        (message(5 * US + 1, 900, 20, qp=40), True),
    ],
    ids=["QP 1", "just after", "in its pause", "at once"],
)
def test_a_port_is_shared_only_by_qps_that_send_at_once(analyze, other, shared_port):
    found = analyze(message(0, 0, 20) + message(2 * MS, 20, 20) + other)
    assert ("Shared source ports" in found["text"]) == shared_port


def outer4(ecn=2, **fields):
    return LINK / IP(src="198.51.100.1", dst="198.51.100.2", tos=ecn, **fields)


def outer6(ecn=2, **fields):
    return LINK / IPv6(src="2001:db8:f::1", dst="2001:db8:f::2", tc=ecn, **fields)


def vxlan(frame, ecn):
    return bytes(outer4(ecn) / UDP(sport=51000, dport=4789) / VXLAN(flags=8, vni=5) / frame)


def erspan(frame, ecn):
    return bytes(outer4(ecn) / GRE(proto=0x88BE) / frame)


def segments(next_header):
    return IPv6ExtHdrSegmentRouting(addresses=["2001:db8:f::2", "2001:db8:f::3"], nh=next_header)


TUNNELS = {
    "VXLAN": vxlan,
    "mirrored VXLAN": lambda frame, ecn: erspan(vxlan(frame, ecn), 3),
    "IP in GRE": lambda frame, ecn: outer4(ecn) / GRE(proto=0x0800) / frame[14:],
    "IP in IPv4": lambda frame, ecn: outer4(ecn, proto=4) / frame[14:],
    "SRv6 with one segment": lambda frame, ecn: outer6(ecn, nh=4) / frame[14:],
    "SRv6": lambda frame, ecn: outer6(ecn) / segments(4) / frame[14:],
    "Ethernet in SRv6": lambda frame, ecn: outer6(ecn) / segments(143) / frame,
}
MIRRORS = {
    "ERSPAN": erspan,
    "GRE": lambda frame, ecn: outer4(ecn) / GRE(proto=0x6558) / frame,
    "ERSPAN across VXLAN": lambda frame, ecn: vxlan(erspan(frame, 2), ecn),
}


def wrapped(folder, name):
    wrap = (TUNNELS | MIRRORS)[name]
    return saved(folder, pcap((n * US, bytes(wrap(roce(n), 2 + n % 2))) for n in range(10)))


@pytest.mark.parametrize("name", [*TUNNELS, *MIRRORS])
def test_a_tunnels_ecn_marks_count_and_a_mirrors_do_not(tmp_path, name):
    found = analyzed(wrapped(tmp_path, name), check_icrc=True)
    assert [flow["data_packets"] for flow in found["flows"]] == [10]
    assert found["icrc"] == {"checked": 10, "bad": 0}
    assert found["ecn_marks"] == 5 * (name in TUNNELS)


@pytest.mark.tool("tshark")
def test_tshark_finds_the_same_packets_in_srv6(tmp_path):
    path = wrapped(tmp_path, "SRv6")
    command = ["tshark", "-r", path, "-T", "fields", "-e", "infiniband.bth.psn"]
    psns = subprocess.check_output(command, stderr=subprocess.DEVNULL).split()
    assert len(psns) == analyzed(path)["roce_packets"] == 10
