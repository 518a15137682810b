import random
import socket
import struct
import subprocess
from collections import defaultdict
from itertools import pairwise

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrHopByHop, Jumbo
from scapy.layers.l2 import Ether

from testbed.capture.survey import MAX_TCP_FLOWS
from tests.support import FIXTURES, MS, US, flowgap, flowgap_json
from tests.testbed.capture.captures import SEND, analyzed, cooked, pcap, records, saved

# Linux's CUBIC, one connection over IPv4 and one over IPv6, recorded at the sender of a lossy link
LOSSY = FIXTURES / "tcp_lossy.pcap.gz"
ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
A, B = "192.0.2.1", "192.0.2.2"
FLAGS = {"F": 1, "S": 2, "R": 4, "A": 16}


def segment(seq, size=1000, ack=1, flags="A", back=False, mss=None, stamps=None):
    """From A to B, or back. With an IPv4 ID of 0, a resend is not taken for a copy."""
    options = struct.pack(">BBH", 2, 4, mss) if mss else b""
    options += struct.pack(">4B2I", 1, 1, 8, 10, *stamps) if stamps else b""
    order = slice(None, None, -1 if back else 1)
    words, bits = 5 + len(options) // 4, sum(FLAGS[flag] for flag in flags)
    numbers = (*(40000, 80)[order], seq % 2**32, ack % 2**32)
    tcp = struct.pack(">HHIIBB6x", *numbers, words << 4, bits) + options + bytes(size)
    ip = struct.pack(">BxH4xBB2x", 0x45, 20 + len(tcp), 64, 6)
    return bytes(12) + b"\x08\0" + ip + b"".join(map(socket.inet_aton, (A, B)[order])) + tcp


def answer(ack, **fields):
    return segment(1, 0, ack, back=True, **fields)


def handshake(start=0, first=0, far=30, near=10, mss=(1000, 1000)):
    """The capture point is `far` µs from B and back, and `near` from A."""
    return [
        (start, segment(first, 0, 0, "S", mss=mss[0])),
        (start + far, segment(0, 0, first + 1, "SA", back=True, mss=mss[1])),
        (start + far + near, segment(first + 1, 0)),
    ]


@pytest.fixture
def analyze(tmp_path):
    def run(packets, **form):
        """Times are in µs, and the timeout is 100."""
        timed = [(time * US, frame) for time, frame in packets]
        return analyzed(saved(tmp_path, pcap(timed, **form)))

    return run


def figures(found, *keys):
    [flow] = found["tcp_flows"]
    return tuple(flow[key] for key in keys)


def by_tshark(path):
    """Each flow's segments with data, as tshark dissects and judges them."""
    names = ["frame.time_epoch", "frame.len", "tcp.srcport", "tcp.dstport"]
    names += [f"tcp.analysis.{name}" for name in ("retransmission", "out_of_order", "initial_rtt")]
    command = ["tshark", "-r", path, "-Y", "tcp.len > 0", "-T", "fields"]
    command += [f"-e{name}" for name in names]
    flows = defaultdict(list)
    for line in subprocess.check_output(command, text=True).splitlines():
        time, length, source, destination, resent, late, rtt = line.split("\t")
        flows[int(source), int(destination)].append(
            (int(time.replace(".", "")), int(length), bool(resent or late), float(rtt) * 1e6)
        )
    return flows


@pytest.mark.slow
@pytest.mark.tool("tshark")
@pytest.mark.parametrize("path", [LOSSY, SEND], ids=["lossy", "perftest"])
def test_against_tshark(path):
    theirs, ours = by_tshark(path), analyzed(path, 5 * MS)["tcp_flows"]
    assert len(ours) == len(theirs) == 2
    for flow in ours:
        times, lengths, behind, rtts = zip(
            *theirs[flow["source_port"], flow["destination_port"]], strict=True
        )
        gaps = [later - earlier for earlier, later in pairwise(times)]
        assert (flow["data_packets"], flow["bytes"]) == (len(times), sum(lengths))
        assert flow["flowlets"] == 1 + sum(gap > 5 * MS for gap in gaps)
        assert flow["gap_us"]["max"] == max(gaps) / 1000
        assert flow["retransmissions"] + flow["out_of_order"] == sum(behind)
        assert flow["rtt_us"] <= rtts[0] + 0.001  # tshark's is the handshake's, ours the shortest
        if path == LOSSY:
            assert flow["retransmissions"] > 5
            assert 8000 < flow["rtt_us"] < 9000  # its four links take 1 ms each way


def test_acks_and_keep_alives_fill_no_gap(analyze):
    data = [(50, segment(1)), (60, segment(1001)), (90, answer(2001))]
    idle = [(120, segment(2001, 0)), (180, segment(2000, 1)), (240, segment(2001))]
    found = analyze(handshake() + data + idle)
    keys = "data_packets", "flowlets", "retransmissions", "share_over_timeout"
    assert figures(found, *keys) == (3, 2, 0, 0.5)
    assert (found["tcp_packets"], found["warnings"]) == (9, [])


@pytest.mark.parametrize("first", [0, 2**32 - 2500], ids=["plain", "wrapping"])
@pytest.mark.parametrize("seed", range(10))
def test_resent_late_and_missing_bytes_match_a_set_of_bytes(analyze, seed, first):
    choose, seen, packets = random.Random(seed), set(), handshake(first=first)
    resent = late = 0
    for time in range(100, 200):
        start = 1 + choose.randrange(5000)
        sent = range(start, start + choose.randint(2, 120))
        resent += not seen.isdisjoint(sent)
        late += seen.isdisjoint(sent) and start < max(seen, default=0)
        seen.update(sent)
        packets.append((time, segment(first + start, len(sent))))
    keys = "retransmissions", "out_of_order", "missing_bytes"
    assert figures(analyze(packets), *keys) == (resent, late, max(seen) - len(seen))


def test_packets_that_the_recorder_missed_leave_no_gap(analyze):
    sent = [(50 + 20 * n, segment(1 + 1000 * n)) for n in range(30)]
    found = analyze(handshake() + sent[:5] + sent[25:])
    assert figures(found, "flowlets", "missing_bytes") == (1, 20_000)
    assert "missing by its sequence numbers" in found["warnings"][0]


def test_packets_that_were_lost_upstream_leave_one(analyze):
    sent = [(50, segment(1)), (200, segment(2001)), (210, segment(1001))]
    assert figures(analyze(handshake() + sent), "flowlets", "out_of_order") == (2, 1)


def test_holes_past_the_limit_are_all_counted(analyze):
    sent = [(n, segment(20 * n, 10)) for n in range(3000)]
    assert figures(analyze(sent), "missing_bytes", "data_packets") == (29_990, 3000)


@pytest.mark.parametrize("with_syn", [True, False])
def test_the_time_between_connections_on_the_same_ports_is_no_gap(analyze, with_syn):
    packets = []
    for start, first in (0, 700_000), (10_000, 5), (20_000, 900_000):
        packets += handshake(start, first) * with_syn
        packets += [(start + 50 + n, segment(first + 1 + 1000 * n)) for n in range(3)]
        packets += [(start + 60, segment(first + 3001, 0, flags="FA"))]
    found = analyze(packets)
    keys = "connections", "flowlets", "retransmissions", "missing_bytes", "share_over_timeout"
    assert figures(found, *keys) == (3, 3, 0, 0, 0)
    assert figures(found, "rate_gbps") == (pytest.approx(8.432),)


@pytest.mark.parametrize(("far", "near"), [(39, 1), (20, 20), (1, 39)])
@pytest.mark.parametrize("evidence", ["handshake", "timestamps", None])
def test_the_round_trip_is_the_same_wherever_the_capture_is_made(analyze, far, near, evidence):
    """Each ACK releases the next segment, except for two pauses: of 70 µs, and of 90."""
    packets, time = handshake(far=far, near=near) if evidence == "handshake" else [], 100
    for n in range(11):
        out, back = ((n + 1, n), (n + 1, n + 1)) if evidence == "timestamps" else (None, None)
        packets += [(time, segment(1 + 900 * n, 900, stamps=out))]
        packets += [(time + far, answer(901 + 900 * n, stamps=back))]
        time += {3: 70, 6: 90}.get(n, 40)
    expected = (40, 0.1) if evidence else (None, None)
    assert figures(analyze(packets), "rtt_us", "share_over_two_rtts") == expected


@pytest.mark.parametrize("mss", [(1012, 8960), (8960, 1012)])
def test_offloads_give_the_figures_of_the_wire(analyze, mss):
    def bursts(each):
        return handshake(mss=mss) + [
            (500 * (1 + at // 40_000), segment(1 + at, each, stamps=(1, 1)))
            for at in range(0, 200_000, each)
        ]

    wire, host = analyze(bursts(1000), snap=96), analyze(bursts(40_000), snap=96)
    keys = "data_packets", "bytes", "flowlets", "share_over_timeout", "gap_us"
    assert figures(host, *keys) == figures(wire, *keys)
    assert figures(host, "data_packets", "merged_packets") == (200, 200)
    assert host["findings"][0].startswith("Offloads: 200 of 200") and not host["warnings"]
    [warning] = analyze(bursts(40_000)[3:])["warnings"]
    assert "5 TCP packets are too large for the wire" in warning


@pytest.mark.parametrize(
    "large",
    [
        IP(src=A, dst=B, len=0),
        IPv6(src="2001:db8::1", dst="2001:db8::2", plen=0),
        IPv6(src="2001:db8::1", dst="2001:db8::2", plen=0)
        / IPv6ExtHdrHopByHop(options=Jumbo(jumboplen=100_028)),
    ],
    ids=["IPv4", "IPv6", "jumbogram"],
)
def test_a_packet_over_64_kib_has_no_length_in_its_ip_header(analyze, large):
    plain = type(large)(src=large.src, dst=large.dst)
    syn = ETHERNET / plain / TCP(flags="S", options=[("MSS", 1000)])
    data = bytes(ETHERNET / large / TCP(seq=1, flags="A")) + bytes(100_000)
    found = analyze([(0, bytes(syn)), (10, data)], snap=128)
    assert figures(found, "src", "data_packets") == (large.src, 100)
    assert found["warnings"] == []


def test_packets_that_were_captured_twice_count_once(tmp_path):
    once = records(LOSSY)
    twice = [(time + way, cooked(frame, way)) for time, frame in once for way in (0, 4)]
    found = analyzed(saved(tmp_path, pcap(twice, link_type=113)))
    assert found["tcp_flows"] == analyzed(saved(tmp_path, pcap(once)))["tcp_flows"]
    assert "duplicate TCP packets" in found["warnings"][0]


def test_damaged_headers_keep_the_counts_consistent(analyze):
    choose, packets = random.Random(1), []
    for time, frame in records(LOSSY) * 5:
        damaged = bytearray(frame[: choose.choice([60, 96, 96])].ljust(1600, b"\0"))
        damaged[choose.randrange(14, 96)] = choose.choice([0, 1, 255, choose.randrange(256)])
        packets.append((time // US, bytes(damaged)))
    flows = analyze(packets)["tcp_flows"]
    assert len(flows) > 2
    for flow in flows:
        assert flow["retransmissions"] + flow["out_of_order"] <= flow["data_packets"]
        assert 1 <= flow["flowlets"] <= flow["data_packets"]


def test_coarse_or_unsorted_timestamps_draw_a_warning(tmp_path):
    path = saved(tmp_path, pcap([(9 * US, segment(1)), (US, segment(1001))], tick=1000))
    coarse, unsorted = analyzed(path, 2 * US)["warnings"]
    assert "too coarse" in coarse and "out of order" in unsorted


@pytest.mark.slow
def test_too_many_tcp_flows_do_not_keep_roce_from_being_read(tmp_path):
    syn = segment(0, 0, flags="S")
    flood = [(n, syn[:34] + n.to_bytes(4) + syn[38:]) for n in range(MAX_TCP_FLOWS + 7)]
    found = analyzed(saved(tmp_path, pcap(flood + records(SEND))))
    assert found["flows"] == analyzed(SEND)["flows"]
    assert "past the limit of 200,000" in found["warnings"][0]


def test_the_plot_replaces_none_of_the_captures(tmp_path):
    capture = saved(tmp_path, LOSSY.read_bytes(), "tcp.png")
    flowgap("analyze", SEND, capture, "--plot", capture, expect=2)
    assert capture.read_bytes() == LOSSY.read_bytes()


@pytest.mark.slow
def test_several_captures(tmp_path):
    odd = saved(tmp_path, LOSSY.read_bytes(), "_$a^$.gz")
    done = flowgap("analyze", odd, SEND, "--timeout", "5ms", "--plot", tmp_path / "gaps.svg")
    assert done.stderr == "" and "[2001:db8::3]:5001" in done.stdout
    alone = [analyzed(path, 5 * MS) for path in (odd, SEND)]
    tcp, roce = (line.split() for line in done.stdout.splitlines()[-2:])
    gaps = sum(flow["data_packets"] - 1 for flow in alone[0]["tcp_flows"])
    long = sum(flow["flowlets"] - 1 for flow in alone[0]["tcp_flows"])
    assert tcp[:5] == [str(odd), "TCP", "2", f"{gaps:,}", f"{long:,}"]
    assert roce[:4] == [str(SEND), "RoCEv2", "1", "79"]
    drawn = (tmp_path / "gaps.svg").read_text(encoding="utf-8")
    assert "_$a^$.gz, TCP" in drawn and "send.pcap.gz, RoCEv2" in drawn
    assert "send.pcap.gz, TCP" not in drawn  # it is perftest's set-up
    both = flowgap_json("analyze", odd, SEND, "--timeout", "5ms")["captures"]
    assert both == [{"capture": str(odd), **alone[0]}, {"capture": str(SEND), **alone[1]}]
