"""The endpoint's DCQCN, which runs no timers, against a model that ticks each microsecond."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx, mark
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from native.binding.connections import SEND
from native.binding.packet import parse
from tests.endpoints import LINK, requester, responder
from tests.support import MS, US, ack, cnp, drive, roce

FULL_BITS = 1082 * 8


def ticking_rates(notices, ticks):
    """The rate during each microsecond after the first notice. `notices` are such microseconds."""
    rate = target = LINK.rate
    alpha, stage, quiet, rates = 1, 0, None, [rate]
    for tick in range(1, ticks):
        alpha += ((tick - 1 in notices) - alpha) / 256
        quiet = None if quiet is None else quiet + 1
        if tick == 4 or (tick % 4 == 0 and notices & set(range(tick - 4, tick))):
            target = rate if stage else target
            rate, stage, quiet = max(100e6, rate * (1 - alpha / 2)), 0, 0
        elif quiet and quiet % 300 == 0:
            target = min(LINK.rate, target + [0, 40e6, 100e6][min(stage, 2)])
            rate, stage = (rate + target) / 2, stage + 1
        rates.append(rate)
    return rates


def send_times(node, arrivals, until):
    return [time for time, *_ in drive(node, arrivals, until)]


@settings(max_examples=15)
@given(st.sets(st.integers(0, 30) | st.integers(0, 1500), max_size=10))
def test_pacing_follows_the_ticking_model(notices):
    arrivals = [(1, 0, cnp()), *((tick * US + 500, 0, cnp()) for tick in sorted(notices))]
    times = send_times(requester(size=2**30, operation=SEND), arrivals, until=3 * MS)
    rates = ticking_rates(notices, 3001)
    assert times[-1] > 2900 * US
    for time, following in pairwise(times[1:]):
        assert following - time == approx(FULL_BITS * 1e9 / rates[(time - 1) // US], abs=1)


@mark.parametrize(
    ("config", "notice", "slowed"),
    [
        ({}, ack(0, syndrome=0x60), True),
        ({"nak_cuts_rate": False}, ack(0, syndrome=0x60), False),
        ({"dcqcn": {"enabled": False}}, cnp(), False),
    ],
    ids=["nak", "nak without the cut", "cnp without dcqcn"],
)
def test_what_counts_as_a_notice(config, notice, slowed):
    times = send_times(requester(config, size=2**20), [(US, 0, notice)], until=30 * US)
    assert (times[-1] - times[-2] > 2 * US) == slowed


@mark.parametrize(("interval", "expected"), [(0, 6), (2500, 2)])
def test_marked_packets_draw_cnps(interval, expected):
    def marked(psn):
        packet = Ether(roce(psn))
        packet[IP].tos = 3
        return bytes(packet)

    arrivals = [(psn * US, 0, marked(psn) if psn < 6 else roce(psn)) for psn in range(10)]
    sent = drive(responder({"dcqcn": {"cnp_interval": interval}}), arrivals)
    assert [(parse(frame).kind, parse(frame).qp) for *_, frame in sent] == [("cnp", 18)] * expected
