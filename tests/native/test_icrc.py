import random
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether
from scapy.utils import RawPcapReader

from native.binding.packet import parse
from tests.native.icrc_calls import crc32, rewrite
from tests.support import roce, scapy_roce

both_forms = pytest.mark.parametrize("portable", [False, True])
ports = st.integers(0, 0xFFFF)
payloads = st.binary(max_size=300).map(lambda data: data + bytes(-len(data) % 4))


def frames(path):
    with RawPcapReader(str(path)) as reader:
        return [frame for frame, _ in reader]


def built(sport, ackreq, payload, checksum, tagged=False):
    """Scapy works out the ICRC, and the UDP checksum if that is None."""
    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    return bytes(
        (link / Dot1Q(vlan=7) if tagged else link)
        / IP(src="192.0.2.1", dst="192.0.2.2")
        / UDP(sport=sport, dport=4791, chksum=checksum)
        / BTH(opcode=7, dqpn=9, psn=0xABCDEF, ackreq=ackreq)
        / payload
    )


def with_udp_checksum(frame):
    packet = Ether(frame)
    datagram = packet[UDP]
    body = bytes(datagram.payload)
    datagram.remove_payload()
    datagram.chksum = None
    return bytes(packet / body)


@given(st.integers(0, 2**24 - 1), st.integers(0, 2**24 - 1), ports, payloads, st.booleans())
@settings(max_examples=25)
def test_the_tests_own_frames_are_those_that_scapy_builds(psn, qp, sport, payload, flag):
    for ends in ("192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2"):
        fields, flags = (psn, qp, 0x07, *ends, sport, payload), {"ackreq": flag, "becn": flag}
        assert roce(*fields, **flags) == scapy_roce(*fields, **flags)


@both_forms
def test_crc_matches_zlib_at_every_length(portable):
    data = random.Random(1).randbytes(9000)
    for size in [*range(400), 1024, 1040, 4099, 9000]:
        assert crc32(data[:size], size, portable=portable) == zlib.crc32(data[:size], size)


@both_forms
def test_zeros_match_zlib(portable):
    for count in [*range(70), 1063, 4096, 8191, 8192, *(2**bit + 1 for bit in range(7, 23))]:
        assert crc32(b"x", zeros=count, portable=portable) == zlib.crc32(b"x" + bytes(count))


@both_forms
def test_long_runs_of_zeros_add_up(portable):
    for bit in range(22, 40):
        half = crc32(b"x", zeros=2**bit, portable=portable)
        whole = crc32(b"x", zeros=2 ** (bit + 1), portable=portable)
        assert crc32(b"", half, zeros=2**bit, portable=portable) == whole


def test_every_real_frame_passes(shared):
    paths = [*shared.glob("captures/softroce/*.pcap"), *shared.glob("captures/public/*.pcap")]
    verdicts = [parse(frame).icrc_valid for path in paths for frame in frames(path)]
    assert verdicts.count(True) > 2000
    assert False not in verdicts


def test_a_flipped_bit_fails_unless_routers_may_change_it():
    frame = roce(payload=8)
    tos, ttl, ip_checksum, udp_checksum, congestion = [15], [22], [24, 25], [40, 41], [46]
    variant = {*tos, *ttl, *ip_checksum, *udp_checksum, *congestion}
    for at in range(14, len(frame)):
        for bit in range(8):
            flipped = bytearray(frame)
            flipped[at] ^= 1 << bit
            assert bool(parse(bytes(flipped)).icrc_valid) == (at in variant), (at, bit)


@given(ports, ports, st.booleans(), payloads, st.sampled_from([0, None]), st.booleans())
def test_rewrites_give_the_frame_that_scapy_builds(old, new, ackreq, payload, checksum, tagged):
    before = built(old, 0, payload, checksum, tagged)
    assert rewrite(before, new, ackreq) == built(new, int(ackreq), payload, checksum, tagged)


def test_a_checksum_that_comes_out_as_zero_is_sent_as_ones():
    after = rewrite(built(1, 0, bytes(0), None), 13485)
    assert after == built(13485, 0, bytes(0), None)
    assert after[40:42] == b"\xff\xff"


@pytest.mark.parametrize("checksummed", [False, True])
def test_rewrites_of_real_ipv6_frames(shared, checksummed):
    real = [f for f in frames(shared / "captures/softroce/write_ipv6.pcap") if parse(f).icrc_valid]
    for port, frame in enumerate(real[:20]):
        after = rewrite(with_udp_checksum(frame) if checksummed else frame, 997 * port, True)
        found = parse(after)
        assert (found.source_port, found.ack_request, found.icrc_valid) == (997 * port, True, True)
        if checksummed:
            assert IPv6 in Ether(after)
            assert after == with_udp_checksum(after)


def test_a_damaged_frame_stays_damaged():
    frame = bytearray(roce())
    frame[70] ^= 1
    assert parse(rewrite(bytes(frame), 5, True)).icrc_valid is False


def test_a_trailer_is_left_alone():
    assert rewrite(roce() + b"tail", 5) == roce(sport=5) + b"tail"
