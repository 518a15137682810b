import math
import random
import re
import struct
import subprocess
import sys

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from native.base.errors import BadInput
from native.binding.packet import parse
from testbed.capture.survey import MAX_FLOWS
from tests.support import (
    COMMAND,
    FIXTURES,
    MS,
    ROOT,
    US,
    ack,
    cnp,
    flowgap,
    flowgap_json,
    pfc,
    roce,
)
from tests.testbed.capture.captures import SEND, analyzed, pcap, records, saved

PACKETS = records(SEND)
WRITE, READ, RESPONSE, DATAGRAM = 0x07, 0x0C, 0x0E, 0x64


@pytest.fixture
def analyze(tmp_path):
    def run(frames):
        """The frames are 10 µs apart. With an IPv4 ID of 0, a repeat is not taken for a copy."""
        spaced = [(10 * US * n, f[:18] + bytes(2) + f[20:]) for n, f in enumerate(frames)]
        return analyzed(saved(tmp_path, pcap(spaced)))

    return run


def read(psn, address, length):
    return roce(psn, opcode=READ, payload=struct.pack(">QII", address, 7, length))


def writes(*psns, **fields):
    return [roce(psn, **fields) for psn in psns]


@pytest.mark.parametrize("count", [1, 32, 33, 3000])
def test_percentiles_are_within_two_percent(tmp_path, count):
    choose, frame = random.Random(1), roce(opcode=DATAGRAM, src="2001:db8::1", dst="2001:db8::2")
    gaps = [int(10 ** choose.uniform(2, 8)) for _ in range(count)]
    times = [sum(gaps[:n]) for n in range(len(gaps) + 1)]
    [flow] = analyzed(saved(tmp_path, pcap([(time, frame) for time in times])))["flows"]
    gaps.sort()
    for name, share in {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999, "max": 1}.items():
        exact = gaps[math.ceil(share * len(gaps)) - 1]
        assert 1000 * flow["gap_us"][name] == pytest.approx(exact, rel=0.02)
    assert flow["share_over_timeout"] == sum(gap > 100 * US for gap in gaps) / len(gaps)


def test_only_a_gap_longer_than_the_timeout_counts(tmp_path):
    packets = [
        (0, roce(0)),
        (100 * US, roce(1)),
        (150 * US, ack(src="192.0.2.1", dst="192.0.2.2", qp=17)),
        (200 * US + 1, roce(2)),
    ]
    assert analyzed(saved(tmp_path, pcap(packets)))["flows"][0]["flowlets"] == 2


@pytest.mark.parametrize(
    ("frames", "resent", "late"),
    [
        (writes(1, 2, 3, 4, 2, 3, 4, 5), 3, 0),
        (writes(0xFFFFFE, 0xFFFFFF, 0, 1, 0xFFFFFF, 0), 2, 0),
        (writes(1, 3, 2, 4, 2), 1, 1),
        (writes(2, 1, 3), 0, 1),
        (writes(5_000_000, 5_000_001, 7, 8, 9), 0, 0),
        (writes(0, 0, 0, opcode=DATAGRAM), 0, 0),
        ([read(0, 0, 8192), read(8, 0, 8192), read(16, 4096, 4096)], 0, 0),
        ([read(0, 0, 8192), read(8, 0, 8192), read(3, 3072, 5120), read(8, 0, 8192)], 2, 0),
        ([read(0, 0, 8192), read(3, 3072, 5120), read(8, 0, 8192)], 1, 0),
        (
            [
                roce(n + 900 * (op == WRITE), opcode=op)
                for n in range(9)
                for op in (WRITE, RESPONSE)
            ],
            0,
            0,
        ),
        (writes(900, 901) + writes(1, 2, 3, 2, 3, opcode=RESPONSE) + writes(902), 2, 0),
    ],
)
def test_retransmissions(analyze, frames, resent, late):
    [flow] = analyze(frames)["flows"]
    assert (flow["retransmissions"], flow["out_of_order"]) == (resent, late)


def test_retransmissions_in_real_captures(shared):
    for path in sorted(shared.glob("captures/softroce/*.pcap")):
        data = [h for _, frame in records(path) if (h := parse(frame)).kind == "data"]
        repeated = len(data) - len({(h.src, h.qp, h.psn) for h in data})
        flows = analyzed(path)["flows"]
        assert sum(flow["retransmissions"] for flow in flows) == repeated
        assert repeated == {"write_lossy": 248, "write_lat": 1}.get(path.stem, 0)
        assert ("Heavy" in "".join(analyzed(path)["findings"])) == (path.stem == "write_lossy")
        assert sum(flow["naks"] for flow in flows) == 5 * (path.stem == "write_lossy")


def test_a_nak_goes_to_the_flow_that_it_answers(analyze):
    answers = [
        ack(9001, 40, 0x60),
        ack(9001, 40, 0x2C),
        ack(11, 41),
        cnp(),
        ack(4_000_000, 42, 0x60),
    ]
    found = analyze(writes(10, 11, qp=1) + writes(9000, 9002, qp=2) + answers)
    assert [flow["naks"] for flow in found["flows"]] == [0, 1]
    assert (found["naks"], found["rnr_naks"], found["cnps"]) == (2, 1, 1)


def test_our_own_reports_and_receipts_are_not_cnps(analyze):
    ours = [roce(0, qp, 0x81, payload=[form] + [0] * 15) for qp, form in ((0, 0x73), (18, 0x72))]
    assert analyze([*ours, cnp()])["cnps"] == 1


def test_rate_and_source_port(analyze):
    frames = writes(1, 2, payload=1192) + writes(3, sport=50000)
    [flow] = analyze(frames)["flows"]
    assert (len(frames[0]), flow["rate_gbps"]) == (1250, 1.0)
    assert (flow["source_port"], flow["port_changes"]) == (50000, 1)
    assert (flow["flowlets"], flow["switch_flowlets"]) == (1, 2)


def test_qps_on_one_port_hide_each_others_gaps(analyze):
    def turns(ports):
        return [
            roce(n // 40 * 20 + n % 20, qp=17 + n // 20 % 2, sport=ports[n // 20 % 2])
            for n in range(120)
        ]

    apart, shared = analyze(turns([50000, 50001])), analyze(turns([50000, 50000]))
    assert [(at["flowlets"], at["switch_flowlets"]) for at in apart["flows"]] == [(3, 3)] * 2
    assert [(at["flowlets"], at["switch_flowlets"]) for at in shared["flows"]] == [(3, 1)] * 2
    [flowlets] = apart["findings"]
    assert "can move these flows: it sees 6 flowlets in 2 flows" in flowlets
    ports, flowlets = shared["findings"]
    assert "2 QPs" in ports and "port 50000" in ports and "cannot move these flows" in flowlets


MARKED = roce(3)[:15] + b"\x03" + roce(3)[16:]
GLOBAL_PAUSE = pfc(0)[:14] + b"\0\1\xff\xff" + bytes(42)


@pytest.mark.parametrize(
    ("frames", "finding"),
    [
        (writes(1, 2, 3, 1, 2, 3), "Heavy retransmission: 3 of 6 data packets (50%)"),
        (writes(*range(300), 298, 299), "Some retransmission: 2 of 302"),
        (writes(1, 3, 2), "Reordering: 1 of 3"),
        ([*writes(1, 2), ack(2, syndrome=0x2C)], "1 RNR NAK:"),
        ([*writes(1, 2), MARKED, cnp()], "1 CNP told senders to slow down, and 1 of 3"),
        ([*writes(1, 2), MARKED], "but no CNP was captured"),
        ([*writes(1, 2), pfc(9), pfc(0), pfc(9, 5)], "2 pause frames stopped priority 3, 5"),
        ([*writes(1, 2), GLOBAL_PAUSE], "1 pause frame stopped the whole link"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_findings(tmp_path, frames, finding):
    unnumbered = [f if f[12:14] != b"\x08\0" else f[:18] + bytes(2) + f[20:] for f in frames]
    found, flowlets = analyzed(saved(tmp_path, pcap(enumerate(unnumbered))))["findings"]
    assert finding in found and "cannot move these flows" in flowlets


def test_one_late_gap_is_little_to_work_with(tmp_path):
    packets = [(n * US + MS * (n > 8), roce(n)) for n in range(10)]
    [found] = analyzed(saved(tmp_path, pcap(packets)))["findings"]
    assert "can move little" in found and "90% of the bytes" in found


def test_a_timeout_under_the_packets_spacing_is_named(tmp_path):
    [found] = analyzed(saved(tmp_path, pcap([(n * MS, roce(n)) for n in range(10)])))["findings"]
    assert "spray them" in found


def test_copies_that_cannot_be_told_from_retransmissions_draw_a_warning(analyze):
    found = analyze(writes(1, 1, 2, 2, 3, 3))
    assert "captured twice" in found["warnings"][0]


@pytest.mark.parametrize(
    ("data", "timeout", "warning"),
    [
        (pcap(PACKETS, tick=1000), 5 * US, "steps of 1us are too coarse"),
        (pcap([(t - t % (4 * MS), f) for t, f in PACKETS]), MS, "steps of 4ms are too coarse"),
        (pcap([(0, f) for _, f in PACKETS]), MS, "too coarse"),
        (pcap(PACKETS[60:] + PACKETS[:60]), MS, "out of order"),
        (pcap(PACKETS, snap=48), MS, "cut off inside their headers"),
        (pcap([]), MS, "no packets"),
        (pcap([(0, PACKETS[0][1][:12] + b"\x89\x15" + bytes(80))]), MS, "1 RoCEv1"),
        (pcap([(0, bytes(40))], 247), MS, "1 native InfiniBand"),
        (pcap([(0, bytes(8) + b"\x15" + bytes(40))], 197), MS, "1 native InfiniBand"),
        (pcap([(0, bytes(40))], 105), MS, "unknown link type"),
        (
            pcap([p for p in PACKETS if TCP in Ether(p[1])]),
            MS,
            "perftest's TCP set-up. RDMA on a hardware NIC",
        ),
        (
            pcap([(0, bytes(IP(src="192.0.2.1", dst="192.0.2.2") / TCP()))], 228),
            MS,
            "1 other traffic",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_warnings(tmp_path, data, timeout, warning):
    [found] = analyzed(saved(tmp_path, data), timeout)["warnings"]
    assert warning in found


def test_evenly_paced_packets_are_not_coarse(analyze):
    assert analyze(writes(*range(20)))["warnings"] == []


def test_the_limit_on_flows(tmp_path):
    frame = roce(payload=0)
    packets = [(qp, frame[:47] + qp.to_bytes(3) + frame[50:]) for qp in range(MAX_FLOWS + 1)]
    with pytest.raises(BadInput, match="limit of 100,000 flows"):
        analyzed(saved(tmp_path, pcap(packets)))


def test_table_and_plot(tmp_path):
    done = flowgap("analyze", SEND, "--check-icrc", "--plot", tmp_path / "gaps.svg")
    [row] = [line.split() for line in done.stdout.splitlines() if line.startswith("192.")]
    data = [Ether(frame) for _, frame in PACKETS if parse(frame).kind == "data"]
    assert row[:5] == ["192.0.2.2", "192.0.2.1", "19", str(data[0].sport), "80"]
    assert row[-4:] == ["37", "0", "0", "0"]
    assert "can move these flows" in done.stdout
    assert "90 right, 0 wrong" in done.stdout
    assert "192.0.2.1, QP 19" in (tmp_path / "gaps.svg").read_text(encoding="utf-8")


def test_a_flipped_bit_fails_the_check(tmp_path):
    frame = bytearray(PACKETS[30][1])
    frame[100] ^= 1
    path = saved(tmp_path, pcap([*PACKETS[:30], (PACKETS[30][0], bytes(frame)), *PACKETS[31:]]))
    assert flowgap_json("analyze", path, "--check-icrc", expect=1)["icrc"] == {
        "checked": 90,
        "bad": 1,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.pcap"], "missing.pcap: No such file"),
        ([SEND, "--timeout", "100"], "--timeout: '100' is not a duration"),
        ([SEND, "--plot", "gaps.bmp"], "end the name in .png"),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in flowgap("analyze", *arguments, expect=2).stderr


@pytest.mark.footprint
def test_memory_does_not_grow_with_the_file(tmp_path):
    # A small parent, as a child's peak starts at its parent's size.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )

    def peak_kib(laps):
        many = [(time + lap * 10**10, frame) for lap in range(laps) for time, frame in PACKETS]
        path = saved(tmp_path, pcap(many, snap=64))
        command = [sys.executable, "-c", measure, *COMMAND, "analyze", path]
        return int(
            subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL).split()[-1]
        )

    assert peak_kib(4000) - peak_kib(200) < 2000


def test_trying_a_policy_gives_what_tune_gives_for_a_capture():
    capture, policies = FIXTURES / "send.pcap.gz", "hf2t,periodic"
    settings = "--set", "max_delay=20ms"
    tuned = flowgap_json("tune", capture, "--policy", policies, "--timeout", "8ms,1ms", *settings)
    options = "--try-policy", policies, "--try-timeouts", "8ms,1ms", *settings
    found = flowgap_json("analyze", capture, FIXTURES / "tcp_lossy.pcap.gz", *options)
    roce, tcp = found["captures"]
    assert {"format": 1, **roce["policy_trials"]} == tuned and len(tuned["timeouts"]) == 4
    assert roce["flows"] and tcp["tcp_flows"] and "policy_trials" not in tcp


def test_a_policy_can_be_tried_on_a_pipe():
    with subprocess.Popen(["cat", FIXTURES / "send.pcap.gz"], stdout=subprocess.PIPE) as writer:
        options = "--try-policy", "hf2t", "--try-timeouts", "8ms"
        printed = flowgap("analyze", "-", *options, stdin=writer.stdout).stdout
    assert "Gap p50" in printed and re.search(r"\nhf2t +8ms +1 +2 ", printed)


def test_timeouts_to_try_need_a_policy():
    done = flowgap("analyze", FIXTURES / "send.pcap.gz", "--try-timeouts", "8ms", expect=2)
    assert "add --try-policy" in done.stderr
