"""What two agents tell each other, as routers, NICs and captures see it."""

import subprocess
from itertools import pairwise

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from hostagent.binding import FABRIC, HOST
from hostagent.config import AgentConfig, reconfigure
from native.binding.packet import parse
from tests.hostagent.agent_support import agent_with
from tests.hostagent.streams import (
    MARKER,
    RESEQUENCES,
    WANTS_REPORT,
    flagged,
    flags_at,
    from_fabric,
    stream,
    tagged,
    to_fabric,
    to_nic,
)
from tests.support import MS, US, ack, cnp, drive, flowgap, flowgap_json, roce
from tests.testbed.capture.captures import analyzed, flows, pcap, records, saved

PACKETS, LOST = 12, 9
CNP, UC_SEND_ONLY = 0x81, 0x24
FORMS = [(prefix, vlan) for prefix in ("192.0.2.", "2001:db8::") for vlan in (False, True)]

PROBE = 3  # the type of message
PROBES = 16
RTT = 20 * US  # of the first packet, and of the probes


def striper(**settings):
    return agent_with(policy="stripe", stripe={"flowlet": 1}, max_delay=10 * MS, **settings)


def bulk(packets, **fields):
    """The start of a WRITE whose RETH says that it is long enough to stripe."""
    first = roce(0, opcode=6, payload=bytes(12) + (2**24).to_bytes(4) + bytes(256), **fields)
    return [first, *stream([("write", packets + 1)], **fields)[1:-1]]


def is_probe(frame):
    body = flags_at(frame) + 8
    return (parse(frame).opcode, parse(frame).qp, frame[body + 1]) == (CNP, 0, PROBE)


def probes_in(sent):
    return [(time, frame) for time, frame in to_fabric(sent) if is_probe(frame)]


class Pair:
    """A WRITE's first packet is ACKed, and its second draws the partner check. The rest is striped,
    and loses a packet. The receiver's agent asks after it, and is answered."""

    def __init__(self, prefix="192.0.2.", vlan=False, edit=bytes, **settings):
        near, far = f"{prefix}1", f"{prefix}2"
        greeting = tagged(flagged(ack(0, src=far, dst=near), RESEQUENCES), 5 * vlan)
        written = [tagged(edit(frame), 5 * vlan) for frame in bulk(PACKETS, src=near, dst=far)]
        self.sender, self.receiver = striper(**settings), striper()
        posted = [(0, HOST, written[0]), (RTT, FABRIC, greeting), (RTT, HOST, written[1])]
        opening = to_fabric(drive(self.sender, posted, until=RTT))
        self.probes = [each for each in opening if is_probe(each[1])]
        checked = drive(self.receiver, from_fabric(opening), until=RTT)
        self.confirmations = to_fabric(checked)
        posted = [(2 * RTT, FABRIC, frame) for _, frame in self.confirmations]
        posted += [(2 * RTT, HOST, frame) for frame in written[2:]]
        self.striped = [each for each in opening if each not in self.probes]
        self.striped += to_fabric(drive(self.sender, posted, 2 * RTT, RTT))
        came = from_fabric(self.striped[2:LOST] + self.striped[LOST + 1 :])
        early = drive(self.receiver, came, until=190 * US)
        self.report, self.query = to_fabric(early)
        answers = drive(self.sender, from_fabric([self.report, self.query]), 190 * US, 2 * RTT)
        [self.marker] = to_fabric(answers)
        self.at_sender, self.at_receiver = to_nic(answers), to_nic(checked + early)
        self.messages = [self.report, self.query, self.marker]

    def deliver_marker(self):
        self.at_receiver += to_nic(drive(self.receiver, from_fabric([self.marker])))
        return self


@pytest.mark.parametrize(
    ("reads", "small"), [([512, 512, 512], 256), ([256, 256], 512), ([512, 1, 8], 256 + 1 + 8)]
)
def test_a_response_is_taken_to_be_as_long_as_the_last(reads, small):
    """The QP falls idle between these READs, whose sizes are in packets of 256 bytes."""
    agent, psn = striper(), 0
    greeting = flagged(ack(0), RESEQUENCES)
    for turn, packets in enumerate(reads):
        start = turn * MS
        frames = stream([("response", packets)], psn)
        posted = [(start, FABRIC, greeting), *((start, HOST, frame) for frame in frames)]
        drive(agent, posted, start + MS, start)
        psn += packets
    assert agent.algorithm_counters()["small_message_packets"] == small


def test_a_marker_takes_the_lost_packets_path_and_ends_the_wait():
    pair = Pair().deliver_marker()
    lost, marker = parse(pair.striped[LOST][1]), parse(pair.marker[1])
    assert (marker.source_port, marker.qp, marker.psn) == (lost.source_port, lost.qp, LOST)
    assert pair.marker[1][flags_at(pair.marker[1])] == MARKER
    assert pair.at_receiver[-1][0] == pair.marker[0]
    assert pair.receiver.stats().holes_lost == pair.receiver.stats().hole_queries == 1


def test_the_nics_see_no_message_and_no_flag():
    pair = Pair().deliver_marker()
    assert pair.at_sender == []
    assert [parse(f).psn for _, f in pair.at_receiver] == [n for n in range(PACKETS) if n != LOST]
    assert all(frame[flags_at(frame)] == WANTS_REPORT for _, frame in pair.striped[2:])
    assert all(frame[flags_at(frame)] == 0 for _, frame in pair.at_receiver)


@pytest.mark.parametrize("vlan", [False, True])
def test_scapy_computes_the_same_lengths_checksum_and_icrc(vlan):
    pair = Pair(vlan=vlan)
    for _, frame in pair.messages + pair.striped + pair.probes + pair.confirmations:
        packet = Ether(frame)
        assert (Dot1Q in packet) == vlan
        del packet[IP].len, packet[IP].chksum, packet[UDP].len, packet[BTH].icrc
        assert bytes(packet) == frame


@pytest.mark.tool("tshark")
def test_tshark_finds_no_fault_in_any_message(tmp_path):
    pairs = [Pair(*form) for form in FORMS]
    sent = [each for p in pairs for each in (p.probes[0], *p.confirmations, *p.messages)]
    path = saved(tmp_path, pcap(sent))
    fields = "_ws.expert.message ip.checksum.status vlan.id udp.dstport infiniband.bth.opcode"
    # RoCEv2 leaves the UDP checksum at zero, over IPv6 too (annex A17.3.2.4).
    options = ["-oip.check_checksum:TRUE", "-oudp.ignore_ipv6_zero_checksum:TRUE", "-Tfields"]
    command = ["tshark", "-r", path, *options, *(f"-e{field}" for field in fields.split())]
    rows = [line.split("\t") for line in subprocess.check_output(command, text=True).splitlines()]
    assert rows == [
        ["", "" if ":" in prefix else "1", "5" if vlan else "", "4791", str(opcode)]
        for prefix, vlan in FORMS
        for opcode in (CNP, CNP, CNP, CNP, UC_SEND_ONLY)
    ]


def test_a_damaged_report_is_dropped_and_counted():
    _, query = Pair().query
    sender = striper()
    assert drive(sender, [(0, FABRIC, query[:-9] + b"\xff" + query[-8:])]) == []
    assert (sender.counters().drops["malformed"], sender.stats().reports_received) == (1, 0)


@pytest.mark.parametrize("ecn", [1, 2])
def test_a_marker_has_the_flows_label_and_class_and_a_probe_its_label(ecn):
    def labelled(frame):
        return frame[:14] + (6 << 28 | (26 << 2 | ecn) << 20 | 0xABCDE).to_bytes(4) + frame[18:]

    pair = Pair("2001:db8::", edit=labelled)
    marker = Ether(pair.marker[1])[IPv6]
    assert (marker.fl, marker.tc) == (0xABCDE, 26 << 2 | ecn)
    probes = [Ether(frame)[IPv6] for _, frame in pair.probes]
    assert {(probe.fl, probe.tc) for probe in probes} == {(0xABCDE, 48 << 2)}  # the class of CNPs


def test_a_marker_over_ipv4_keeps_ect_1():
    def with_ect_1(frame):
        packet = Ether(frame)
        packet[IP].tos = 1
        del packet[IP].chksum
        return bytes(packet)

    assert Ether(Pair(edit=with_ect_1).marker[1])[IP].tos == 1


@pytest.mark.parametrize(("congested", "rtts"), [(False, 32), (True, MS // RTT)])
def test_the_sender_gives_a_path_up_after_many_round_trips(congested, rtts):
    """Every marker on the lost packet's path is lost too."""
    pair = Pair(repath="port")
    dead, working = (parse(pair.striped[at][1]).source_port for at in (LOST, LOST + 1))
    queries = to_fabric(drive(pair.receiver, [], until=8 * MS, start=190 * US))
    cnps = [(time - 1, cnp()) for time, _ in queries] * congested
    markers = to_fabric(drive(pair.sender, from_fabric(queries + cnps), start=190 * US))
    ports = [parse(frame).source_port for _, frame in markers]
    assert ports == [dead if time - 2 * RTT < rtts * RTT else working for time, _ in queries]
    assert {dead, working} == set(ports)


def test_where_switches_move_flowlets_a_congested_sender_sends_no_marker_that_could_overtake():
    pair = Pair(repath="gap")
    queries = to_fabric(drive(pair.receiver, [], until=8 * MS, start=190 * US))
    cnps = [(time - 1, cnp()) for time, _ in queries]
    markers = to_fabric(drive(pair.sender, from_fabric(queries + cnps), start=190 * US))
    assert queries[0][0] < MS < markers[0][0]


def announced(psn, announces=True):
    return flagged(ack(psn), RESEQUENCES * announces)


def test_a_flow_is_striped_only_while_its_acks_announce_an_agent():
    sender, receiver, ports = striper(), striper(), []
    greetings = {10: announced(9), 20: announced(19, False)}
    for psn, frame in enumerate(bulk(30)):
        arrivals = [(psn * US, FABRIC, greetings[psn])] if psn in greetings else []
        sent = drive(sender, [*arrivals, (psn * US, HOST, frame)], psn * US, psn * US)
        drive(sender, from_fabric(to_fabric(drive(receiver, from_fabric(probes_in(sent))))))
        ports += [parse(f).source_port for _, f in to_fabric(sent) if not is_probe(f)]
    assert [len(set(ports[at : at + 10])) for at in (0, 10, 20)] == [1, 10, 1]


def test_a_set_of_probes_is_confirmed_only_by_an_agent_that_had_them_all():
    pair = Pair()
    assert len({parse(frame).source_port for _, frame in pair.probes}) == PROBES
    assert len(pair.confirmations) == 1
    for some in pair.probes[1:], pair.probes[::2]:
        assert drive(striper(), from_fabric(some)) == []
    assert drive(agent_with(policy="off"), from_fabric(pair.probes)) == []


def says_overloaded(frame):
    return bool(frame[flags_at(frame) + 10])


def verdict_after(*spells):
    """What a receiver's confirmation says after spells of (packets, share of its link, marked)."""
    receiver, now, arrivals = agent_with(rate=10**10, policy="stripe"), 0, []
    for packets, load, marked in spells:
        for at in range(packets):
            frame = roce(len(arrivals), payload=1024)
            now += round(len(frame) * 0.8 / load)
            ecn = 3 if at % 16 < 16 * marked else 2
            arrivals.append((now, frame[:15] + bytes([ecn]) + frame[16:]))
    arrivals += [(now, frame) for _, frame in Pair().probes]
    [(_, confirmation)] = to_fabric(drive(receiver, from_fabric(arrivals)))
    return says_overloaded(confirmation)


INCAST = (128, 0.98, 1)


@pytest.mark.parametrize(
    ("spells", "overloaded"),
    [
        pytest.param([INCAST], True, id="full and all marked"),
        pytest.param([(128, 0.98, 0)], False, id="full and unmarked"),
        pytest.param([(128, 0.98, 0.5)], False, id="full and half marked"),
        pytest.param([(128, 0.5, 1)], False, id="marked at an earlier hop"),
        pytest.param([INCAST, (128, 0.5, 0)], True, id="in a lull"),
        pytest.param([INCAST, (768, 0.98, 0.1)], True, id="renewed by a few marks"),
        pytest.param([INCAST, (768, 0.98, 0)], False, id="long over"),
    ],
)
def test_a_receiver_says_that_it_is_overloaded_only_in_an_incast(spells, overloaded):
    assert verdict_after(*spells) == overloaded


def test_a_far_agent_in_one_vlan_says_nothing_of_another():
    pair = Pair(vlan=True)
    greeting = (MS, FABRIC, tagged(ack(0), 6))
    first, *rest = [(MS, HOST, tagged(frame, 6)) for frame in bulk(PACKETS)]
    elsewhere = (MS, FABRIC, tagged(announced(1), 5))
    sent = drive(pair.sender, [first, greeting, elsewhere, *rest], start=MS)
    assert [parse(frame).source_port for _, frame in to_fabric(sent)] == [49152] * PACKETS


def test_without_a_confirmation_of_the_last_set_it_probes_ever_more_seldom_and_never_stripes():
    [(_, stale)] = Pair().confirmations
    posted = [(psn * 100 * US, HOST, frame) for psn, frame in enumerate(bulk(200))]
    posted.insert(1, (RTT, FABRIC, announced(0)))
    posted.insert(100, (posted[100][0], FABRIC, stale))
    sent = drive(striper(), posted)
    assert {parse(f).source_port for _, f in to_fabric(sent) if not is_probe(f)} == {49152}
    tries = [time for time, _ in probes_in(sent)[::PROBES]]
    waits = [later - earlier for earlier, later in pairwise(tries)]
    assert len(waits) > 3
    assert all(later > 1.5 * earlier for earlier, later in pairwise(waits))


def test_a_change_back_to_stripe_probes_at_once_however_often_it_had_tried():
    sender, frames = striper(), bulk(202)
    posted = [(psn * 100 * US, HOST, frame) for psn, frame in enumerate(frames[:200])]
    posted.insert(1, (RTT, FABRIC, announced(0)))
    assert len(probes_in(drive(sender, posted, until=20 * MS))) > 4 * PROBES
    for policy in "off", "stripe":
        config = AgentConfig(policy=policy, stripe={"small_message": 0})
        reconfigure(sender, config, 20 * MS)
    posted = [(20 * MS, FABRIC, announced(199)), (20 * MS, HOST, frames[200])]
    assert len(probes_in(drive(sender, posted, start=20 * MS))) == PROBES


def test_analyze_keeps_the_messages_out_of_its_flows_and_cnps(tmp_path):
    pair = Pair()
    found = analyzed(saved(tmp_path, pcap(pair.striped + pair.messages)), check_icrc=True)
    assert (found["agent_messages"], found["striped_flowlets"]) == (3, PACKETS - 2)
    assert (found["cnps"], [flow["data_packets"] for flow in found["flows"]]) == (0, [PACKETS])
    assert found["findings"][0].startswith("Striping")
    assert "Striping changes" in found["findings"][-1]  # and no other timeout would undo that


def test_shape_stripes_a_recording_and_says_what_that_shows(tmp_path):
    written = [(at * US, frame) for at, frame in enumerate(bulk(90))]
    recording = saved(tmp_path, pcap([*written[:10], (10 * US, ack(5)), *written[10:]]))
    out = tmp_path / "out.pcap"
    found = flowgap_json("shape", recording, out, "--policy", "stripe")
    [flow] = flows(records(out)).values()
    assert len({parse(frame).source_port for *_, frame in flow}) > 10
    assert all(parse(frame).icrc_valid for *_, frame in flow)
    assert found["summary"]["counters"]["flowlets"] == analyzed(out)["striped_flowlets"]
    assert "a recording has none" in flowgap("shape", recording, out, "--policy", "stripe").stderr
