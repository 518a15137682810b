"""The parts of `replay` that need no lab."""

import json
import subprocess
from itertools import permutations

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from native.binding.capture import FlowKey, Frame, open_capture
from native.binding.packet import parse
from testbed.capture.survey import Survey
from testbed.replay.fitting import FIRST_TIMESTAMP, Placement, fit
from testbed.replay.runner import about_gaps
from testbed.replay.tally import delivery, timing
from testbed.scenario.scenario import load_scenario
from tests.support import MS, US, ack, flowgap, flowgap_json, roce
from tests.testbed.capture.captures import SEND, cooked, pcap, records, saved

NETWORK = load_scenario("lab").network
PACKETS = records(SEND)


def fitted(path, folder, speed=1, mtu=4200):
    """The placement, the result, and each lab host's (time, frame)."""
    with open_capture(path) as capture:
        placement = Placement(NETWORK, Survey(capture, MS))
        result = fit(capture, placement, folder, speed, mtu)
    return (
        placement,
        result,
        {
            host: [(time - FIRST_TIMESTAMP, frame) for time, frame in records(script.path)]
            for host, script in result.scripts.items()
        },
    )


def test_frames_are_those_that_scapy_builds_for_the_lab(tmp_path):
    def built(src, dst, macs, checksum):
        link = Ether(src=macs[0], dst=macs[1]) / Dot1Q(vlan=5)
        datagram = UDP(sport=9, dport=4791, chksum=checksum) / BTH(opcode=4, dqpn=3, fecn=1)
        return bytes(link / IP(src=src, dst=dst) / datagram / bytes(range(32)))

    a, b = NETWORK.host("h0"), NETWORK.host("h2")
    for checksum in (0, None):
        before = built("192.0.2.1", "192.0.2.2", (b.mac, b.mac), checksum)
        *_, scripts = fitted(saved(tmp_path, pcap([(7, before + b"FCS!")])), tmp_path)
        assert scripts == {"h0": [(0, built(a.ipv4, b.ipv4, (a.mac, b.mac), checksum))]}


def test_an_ipv6_checksum_is_worked_out_again(tmp_path):
    frame = roce(src="2001:db8:1::1", dst="2001:db8:1::2")
    *_, scripts = fitted(saved(tmp_path, pcap([(0, frame[:60] + b"\1\1" + frame[62:])])), tmp_path)
    [(_, after)] = scripts["h0"]
    again = IPv6(src=NETWORK.host("h0").ipv6, dst=NETWORK.host("h2").ipv6, tc=2)
    assert after[14:] == bytes(again / UDP(sport=49152, dport=4791) / after[62:])
    assert parse(after).icrc_valid


def test_every_form_gives_the_same_frames(shared, tmp_path):
    *_, wanted = fitted(SEND, tmp_path)
    for form in ("sll", "sll2", "erspan", "fcs", "bigendian"):
        assert fitted(shared / f"captures/forms/send_{form}.pcap", tmp_path)[2] == wanted


def test_snapped_frames_are_filled_up_slowed_and_sealed(tmp_path):
    path = saved(tmp_path, pcap([(time, cooked(frame)) for time, frame in PACKETS], 113, snap=80))
    _, result, scripts = fitted(path, tmp_path, speed=0.1)
    real = [(time, len(frame)) for time, frame in PACKETS if parse(frame).icrc_valid]
    made = sorted(packet for script in scripts.values() for packet in script)
    assert [(t, len(frame)) for t, frame in made] == [(10 * (t - real[0][0]), n) for t, n in real]
    assert all(parse(frame).icrc_valid for _, frame in made)
    assert result.padded == 80


def test_more_hosts_than_the_lab_has_keep_their_flows_apart(tmp_path):
    pairs = list(permutations([f"192.0.2.{n}" for n in range(1, 10)], 2))
    packets = [
        (n * US, roce(src=src, dst=dst))
        for n, (src, dst) in enumerate([*pairs, ("192.0.2.1",) * 2])
    ]
    placement, _, scripts = fitted(saved(tmp_path, pcap(packets)), tmp_path)
    made = [parse(frame) for script in scripts.values() for _, frame in script]
    assert placement.crowded
    assert len({(each.src, each.dst, each.qp) for each in made}) == len(packets)
    assert all(each.src != each.dst and each.icrc_valid for each in made)
    for src, dst in pairs:
        there, back = (
            placement.route(FlowKey(*ends, 17)).flow for ends in ((src, dst), (dst, src))
        )
        assert (there.src, there.dst) == (back.dst, back.src)


def test_what_cannot_be_sent_as_it_is_gets_counted(tmp_path):
    packets = [(MS, roce(0)), (3 * MS, roce(1, payload=8192)), (4 * MS, roce(2)), (2 * MS, roce(3))]
    _, result, scripts = fitted(saved(tmp_path, pcap([*packets, (0, ack())])), tmp_path)
    assert [time for time, _ in scripts["h0"]] == [0, 3 * MS, 3 * MS]
    assert (result.too_large, result.backward) == (1, 2)


@pytest.mark.tool("tshark")
def test_fit_only_saves_all_that_the_hosts_would_send(tmp_path):
    path = tmp_path / "fitted.pcap"
    report = flowgap_json("replay", SEND, "--speed", "0.5", "--fit-only", path)
    *_, scripts = fitted(SEND, tmp_path, speed=0.5)
    whole = [(time - FIRST_TIMESTAMP, frame) for time, frame in records(path)]
    assert sorted(whole) == sorted(packet for script in scripts.values() for packet in script)
    for _, frame in whole:
        again = Ether(frame)
        again[BTH].icrc = None
        assert bytes(again) == frame
    command = ["tshark", "-r", path, "-Y", "infiniband", "-T", "fields", "-e", "eth.src"]
    macs = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert len(macs) == 90
    assert all(macs.count(each["mac"]) == each["packets"] for each in report["senders"])


@pytest.mark.parametrize(
    ("captured", "sent", "left", "arrived", "changes"),
    [
        (2, 2, None, 2, []),
        (2, 3, None, 3, ["2 to 3"]),
        (2, 2, None, 1, ["2 to 1"]),
        (2, 2, 9, 9, []),
        (2, 3, 9, 8, ["2 to 3", "9 to 8"]),
    ],
)
def test_only_an_agent_changes_the_flowlets_unremarked(captured, sent, left, arrived, changes):
    summary = {"flowlets_captured": captured, "flowlets_sent": sent, "flowlets_arrived": arrived}
    summary |= {"gaps_injected": bool(left), "packets_delayed": 0, "data_packets": 50}
    said = about_gaps(summary, [{"packets": 50, "flowlets": left}])
    assert [text.partition(" from ")[2].partition(";")[0] for text in said] == changes


def frames(*timed_psns):
    return [
        Frame(t * US, FlowKey("a", "b", 1), psn, 7, "data", b"", 14, False) for t, psn in timed_psns
    ]


def test_delivery():
    sent = frames((0, 1), (1, 2), (2, 3), (3, 2), (4, 4), (5, 5))
    found = delivery(sent, frames((10, 1), (12, 3), (13, 2), (14, 2), (15, 5), (16, 5)))
    assert (found["roce_received"], found["reordered"], found["duplicated"]) == (5, 1, 1)
    assert (found["transit_us"]["p50"], found["transit_us"]["max"]) == (10, 12)


def test_an_ack_that_overtakes_data_is_not_reordering():
    data, answer = frames((0, 1), (1, 900))
    answer = answer._replace(opcode=0x11, kind="ack")
    assert delivery([data, answer], [answer, data])["reordered"] == 0


def test_a_late_start_is_no_error_in_the_gaps():
    planned, sent = frames((0, 1), (10, 2), (20, 3)), frames((500, 1), (513, 2), (525, 3))
    found = timing(planned, sent)
    assert (found["timing_error_us"]["max"], found["drift_us"]) == (3, 5)


@pytest.mark.parametrize(
    ("packets", "options", "message"),
    [
        (PACKETS[:9], [], "no RoCEv2"),
        (PACKETS, ["--speed", "0"], "--speed 0: give a factor"),
        ([(0, roce(0)), (10**15, roce(1))], [], "more than a day"),
    ],
    ids=["no RoCEv2", "no speed", "too long"],
)
def test_bad_input_is_refused_before_a_lab_starts(tmp_path, packets, options, message):
    assert message in flowgap("replay", saved(tmp_path, pcap(packets)), *options, expect=2).stderr


def chosen(tmp_path, packets, *options):
    path, out = saved(tmp_path, pcap(packets)), tmp_path / "fitted.pcap"
    done = flowgap("replay", path, "--fit-only", out, "--json", *options)
    return json.loads(done.stdout), done.stderr, out


AT_LINE_RATE = [(88 * psn, roce(psn, payload=1024)) for psn in range(400)]


def test_the_default_speed_gives_up_no_gap_and_is_told(tmp_path):
    document, said, out = chosen(tmp_path, AT_LINE_RATE)
    assert float(said.removeprefix("Chose --speed ").split()[0]) == document["speed"]
    assert not document["warnings"]
    shaped = flowgap_json("shape", out, "/dev/null", "--timeout", "50ms", "--rate", "100Mbps")
    assert shaped["summary"]["gaps_given_up"] == 0 < shaped["summary"]["gaps_injected"]


def test_without_a_policy_the_default_speed_fits_the_link(tmp_path):
    assert chosen(tmp_path, AT_LINE_RATE, "--policy", "off")[0]["speed"] == 0.001


def test_a_burst_in_an_idle_capture_lowers_the_speed(tmp_path):
    """The burst takes 400 ms on the lab's link, which may delay it by about half of that."""
    burst = [(10 * US * psn, roce(psn, payload=4096)) for psn in range(1200)]
    document, *_ = chosen(tmp_path, [*burst, (1000 * MS, roce(1200))], "--policy", "off")
    assert document["speed"] == 0.05


def test_a_speed_that_is_given_or_that_fits_is_kept(tmp_path):
    assert chosen(tmp_path, AT_LINE_RATE, "--speed", 1)[0]["speed"] == 1
    assert chosen(tmp_path, [(psn * MS, roce(psn)) for psn in range(9)])[0]["speed"] == 1


def test_a_ttl_that_would_not_cross_the_lab_is_raised(tmp_path):
    frame = Ether(roce())
    frame.ttl = 1
    *_, scripts = fitted(saved(tmp_path, pcap([(0, bytes(frame))])), tmp_path)
    (((_, sent),),) = scripts.values()
    assert Ether(sent).ttl == 32 and parse(sent).icrc_valid
