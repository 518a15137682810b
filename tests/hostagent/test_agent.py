"""The rules that the agent keeps under every policy."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether

from hostagent import binding as agent_module
from hostagent.binding import CUT_LOG, FABRIC, HOST
from hostagent.config import AgentConfig, make_agent, reconfigure
from native.binding.packet import Pool, parse
from tests.hostagent.agent_support import GAP, TIMEOUT, agent_with, data, flow, merged, times
from tests.support import GBPS, MS, POLICIES, SECOND, US, ack, cnp, drive, pfc, roce

# With these, exactly the gaps from 10 us up to the timeout are stretched.
STRETCH = {"policy": "hf2t", "threshold": 10 * US, "alpha": False}
FRAME = len(data(0))

traffic = st.lists(
    st.tuples(
        st.sampled_from([0, 1, US, 3 * US, 12 * US, 60 * US, 150 * US]),
        st.sampled_from([17, 17, 18, 19]),
    ),
    min_size=1,
    max_size=120,
)


def arrivals_of(steps):
    now, counts, arrivals = 0, {}, []
    for gap, qp in steps:
        now += gap
        counts[qp] = counts.get(qp, -1) + 1
        arrivals.append((now, HOST, data(counts[qp], qp)))
    return arrivals


@given(
    traffic,
    st.sampled_from(POLICIES),
    st.sampled_from([0, 50 * US, 150 * US, MS]),
    st.sampled_from([1, 2, 64]),
)
@settings(max_examples=200)
def test_order_conservation_and_the_delay_bound(steps, policy, max_delay, max_flows):
    agent = agent_with(
        policy=policy, threshold=2 * US, period=500, max_delay=max_delay, max_flows=max_flows
    )
    arrivals = arrivals_of(steps)
    sent = drive(agent, arrivals)

    came = {frame: time for time, _, frame in arrivals}
    for qp in 17, 18, 19:
        assert [f for *_, f in sent if parse(f).qp == qp] == [f for f in came if parse(f).qp == qp]
    delays = [time - came[frame] for time, _, frame in sent]
    assert 0 <= min(delays) <= max(delays) <= max_delay
    assert agent.stats().delay_total == sum(delays)
    assert agent.pool.in_use == 0
    for cut in agent.take_cuts():
        left = times(sent, cut.qp)
        assert left[cut.psn] - left[cut.psn - 1] == cut.gap > TIMEOUT


@given(traffic)
def test_holding_one_flow_never_delays_another(steps):
    steady = flow([US] * 300, qp=40)
    sent = drive(agent_with(**STRETCH), merged(arrivals_of(steps), steady))
    assert times(sent, 40) == [time for time, *_ in steady]


def test_a_backlog_takes_only_the_time_that_other_flows_leave():
    frame_time = 8 * FRAME
    held = flow([10 * US] + [2 * frame_time] * 100)
    steady = flow([2 * frame_time] * 200, qp=40)
    sent = drive(agent_with(GBPS, **STRETCH), merged(held, steady))
    waits = [left - came for left, (came, *_) in zip(times(sent, 40), steady, strict=True)]
    assert max(waits) <= frame_time
    starts = [time for time, *_ in sent]
    assert min(b - a for a, b in pairwise(starts)) == frame_time


def test_a_gap_runs_from_when_the_previous_packet_had_left():
    sent = drive(agent_with(GBPS, **STRETCH), flow([10 * US]))
    assert times(sent) == [0, 8 * FRAME + GAP]


def test_a_gap_that_cannot_be_finished_is_not_begun():
    agent = agent_with(**STRETCH, max_delay=99 * US)
    assert times(drive(agent, flow([10 * US]))) == [0, 10 * US]
    assert (agent.stats().gaps_injected, agent.stats().gaps_given_up) == (0, 1)


@given(st.integers(2**14, 2**15))
@settings(max_examples=10)
def test_held_bytes_are_bounded_without_a_drop(max_held):
    agent = agent_with(**STRETCH, max_held=max_held)
    assert len(drive(agent, flow([10 * US] + [10] * 300))) == 302
    assert max_held < agent.stats().held_bytes_max <= max_held + FRAME
    assert agent.stats().gaps_given_up == 1


def test_a_pause_ends_before_the_pool_does():
    agent = agent_with(**STRETCH, pool=Pool(64))
    assert len(drive(agent, flow([10 * US] + [10] * 300))) == 302
    assert agent.stats().gaps_given_up == 1


def test_only_a_link_slower_than_the_nic_makes_it_drop():
    agent = agent_with(GBPS // 1000, policy="off", max_held=2**14)
    sent = drive(agent, flow([10] * 400))
    assert agent.counters().drops["queue_full"] == 401 - len(sent) > 0


def test_acks_cnps_and_other_frames_are_not_delayed():
    others = [ack(src="192.0.2.1", dst="192.0.2.2"), cnp(), bytes(60), data(5)[:50]]
    passing = [(20 * US, port, frame) for frame in others for port in (HOST, FABRIC)]
    agent = agent_with(**STRETCH)
    sent = drive(agent, merged(flow([10 * US]), passing))
    assert sent[1:-1] == [(time, 1 - port, frame) for time, port, frame in passing]
    assert times(sent[-1:]) == [GAP]
    assert agent.stats().malformed == 2


def test_tagged_and_ipv6_frames_of_any_mtu_are_tracked_and_unchanged():
    for tags in [], [Dot1Q(vlan=5)], [Dot1AD(vlan=7), Dot1Q(vlan=5)]:
        for src, dst in ("192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2"):
            for mtu in 256, 4096:
                frame = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
                for layer in [*tags, Ether(roce(src=src, dst=dst, payload=mtu)).payload]:
                    frame /= layer
                raw, agent = bytes(frame), agent_with(**STRETCH)
                sent = drive(agent, [(0, HOST, raw), (10 * US, HOST, raw)])
                assert sent == [(0, FABRIC, raw), (GAP, FABRIC, raw)]
                assert [(f.src, f.dst, f.qp) for f in agent.flows()] == [(src, dst, 17)]


def test_one_qp_number_in_two_vlans_is_two_flows():
    def in_vlans(*ids):
        return data(0)[:12] + b"".join(b"\x81\0" + each.to_bytes(2) for each in ids) + data(0)[12:]

    agent = agent_with(policy="off")
    priority = 0x6000  # which is no part of the ID
    vlans = [(), (priority,), (5,), (priority | 5,), (6,), (7, 5), (8, 5), (7, 6)]
    drive(agent, [(0, HOST, in_vlans(*ids)) for ids in vlans])
    assert [each.packets for each in agent.flows()] == [2, 2, 1, 1, 1, 1]


def test_a_gap_that_another_qp_would_fill_is_not_paid_for():
    agent = agent_with(**STRETCH)
    neighbour = flow([US] * 30, qp=18, sport=49017)
    assert times(drive(agent, merged(flow([10 * US]), neighbour))) == [0, 10 * US]
    assert (agent.stats().gaps_injected, agent.stats().gaps_masked) == (0, 1)


def test_a_pause_ends_as_soon_as_an_ack_fills_it():
    agent = agent_with(**STRETCH)
    filler = ack(qp=3, src="192.0.2.1", dst="192.0.2.2", sport=49017)
    assert times(drive(agent, [*flow([10 * US]), (30 * US, HOST, filler)])) == [0, 30 * US]
    assert agent.stats().gaps_masked == 1


def test_acks_on_other_ports_take_no_room_from_a_flows_5_tuple():
    agent = agent_with(**STRETCH, max_flows=4)
    between = {"src": "192.0.2.1", "dst": "192.0.2.2"}
    others = [(0, HOST, ack(qp=qp, sport=50_000 + qp, **between)) for qp in range(8)]
    filler = (30 * US, HOST, ack(qp=9, sport=49017, **between))
    assert times(drive(agent, [*others, *flow([10 * US]), filler])) == [0, 30 * US]
    assert agent.stats().gaps_masked == 1


def test_repath_port_changes_the_port_under_a_valid_icrc():
    agent = agent_with(**STRETCH, repath="port")
    first, second, third = (frame for *_, frame in drive(agent, flow([10 * US, US])))
    port = agent.take_cuts()[0].source_port
    assert first == data(0)
    assert port != 49017
    assert (second, third) == (data(1, sport=port), data(2, sport=port))


def test_pfc_is_obeyed_and_relayed():
    pause = pfc(100, priority=0)
    sent = drive(agent_with(GBPS, policy="off"), [(0, FABRIC, pause), (US, HOST, data(0))])
    assert sent == [(0, HOST, pause), (51_200, FABRIC, data(0))]


def test_a_pause_ends_on_resume_and_ignores_other_priorities():
    arrivals = [(0, FABRIC, pfc(9999, priority=5)), (US, HOST, data(0))]
    arrivals += [(2 * US, FABRIC, pfc(9999)), (3 * US, HOST, data(1)), (9 * US, FABRIC, pfc(0))]
    assert times(drive(agent_with(GBPS, policy="off", priority=3), arrivals)) == [US, 9 * US]


def test_the_nic_is_paused_at_the_mark_and_resumed_when_the_backlog_has_gone():
    agent = agent_with(100 * GBPS, **STRETCH, priority=3, pause_nic_at=5 * FRAME)
    sent = drive(agent, flow([10 * US] + [US] * 4))
    (paused, pause), (resumed, resume) = [(t, frame) for t, port, frame in sent if port == HOST]
    assert (pause[12:], resume[12:]) == (pfc(0xFFFF)[12:], pfc(0)[12:])
    assert paused == 14 * US
    assert GAP < resumed < times(sent)[-1]


def test_a_resume_from_the_fabric_does_not_undo_our_own_pause():
    agent = agent_with(100 * GBPS, **STRETCH, priority=3, pause_nic_at=2 * FRAME)
    sent = drive(agent, [*flow([10 * US, US]), (20 * US, FABRIC, pfc(0))], until=50 * US)
    to_nic = [frame[12:] for _, port, frame in sent if port == HOST]
    assert to_nic == [pfc(quanta)[12:] for quanta in (0xFFFF, 0, 0xFFFF)]


def test_releasing_and_reconfiguring_let_go_in_order():
    for let_go in (
        lambda agent: agent.release_all(30 * US),
        lambda agent: reconfigure(agent, AgentConfig(policy="off"), 30 * US),
    ):
        agent = agent_with(**STRETCH)
        assert len(drive(agent, flow([10 * US, US, 10 * US]), until=30 * US)) == 1
        let_go(agent)
        assert drive(agent, [], start=30 * US) == [(30 * US, FABRIC, data(n)) for n in (1, 2, 3)]


def test_idle_flows_make_room_for_new_ones():
    agent = agent_with(policy="off", max_flows=4)
    idle = 61_000 * MS
    drive(agent, [(qp // 5 * idle, HOST, data(0, qp)) for qp in range(15)])
    assert sorted(report.qp for report in agent.flows()) == [10, 11, 12, 13]
    assert agent.stats().untracked == 3


@pytest.mark.parametrize("overflowed", [False, True])
def test_acks_yield_to_data_at_its_bound_even_after_the_flow_table_was_full(overflowed):
    agent = agent_with(rate=GBPS, policy="off", max_flows=1, max_delay=100 * US)
    drive(agent, [(0, HOST, data(0, qp)) for qp in (17, 18)[: 1 + overflowed]])
    assert agent.stats().untracked == overflowed
    acks = [(MS, HOST, ack(psn, qp=99)) for psn in range(1000)]  # 0.5 ms of the link
    [left] = times(drive(agent, [*acks, (MS, HOST, data(1))], start=MS))
    assert left <= MS + 100 * US


def test_each_flow_has_its_own_gap_histogram():
    agent = agent_with(policy="off")
    drive(agent, merged(flow([US] * 95 + [MS] * 5), flow([20 * US] * 50, qp=18)))
    quick, slow = agent.flows()
    for found, true in (quick.gap_p50, US), (quick.gap_p99, MS), (slow.gap_p99, 20 * US):
        assert abs(found - true) <= true / 8
    assert (quick.flowlets, slow.flowlets) == (6, 1)
    assert sum(agent.gap_histogram().values()) == 150


def test_flows_can_be_listed_while_another_thread_replaces_them():
    agent = make_agent(AgentConfig(policy="off", timeout=1, max_flows=64), Pool(1024), keep=0)
    frames = [data(0, qp) for qp in range(2, 258)]
    arrivals = [(at * 50 * US, HOST, frames[at % len(frames)]) for at in range(2**14)]
    with ThreadPoolExecutor() as threads:
        feeding = threads.submit(drive, agent, arrivals)
        while not feeding.done():
            assert len(agent.flows()) <= 64
    assert (agent.stats().data_packets, agent.stats().untracked) == (len(arrivals), 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_flows_gaps_are_counted_at_every_scale(seed):
    chance = random.Random(seed)
    sizes = [0, 3, 63, 64, 1000, 1100, 50 * US, 2**41]
    gaps = [gap for gap in chance.choices(sizes, k=60) for _ in range(chance.randint(1, 5))]
    agent = agent_with()
    drive(agent, flow(gaps))
    counts = [count for _, count in sorted(Counter(gaps).items())]
    assert list(agent.gap_histogram().values()) == counts
    middle = sorted(gaps)[(len(gaps) - 1) // 2]
    assert agent.flows()[0].gap_p50 == pytest.approx(middle, rel=0.125)


def test_a_gap_runs_from_the_end_of_a_frame():
    agent = agent_with(rate=GBPS // 10)  # 87 us a frame, so the gaps are 63 us
    drive(agent, flow([150 * US] * 20, payload=1024))
    assert agent.flows()[0].flowlets == 1


def test_the_nic_stays_paused_while_another_threads_agent_wants_it():
    first, second = (agent_with(pause_nic_at=200, priority=3, **STRETCH) for _ in range(2))
    second.share_nic(first)

    def quanta(agent, arrivals, start, until):
        sent = drive(agent, arrivals, until, start)
        return [int.from_bytes(frame[24:26]) for _, port, frame in sent if port == HOST]

    assert quanta(first, flow([20 * US, US]), 0, 50 * US) == [0xFFFF]
    assert quanta(second, flow([20 * US, US], start=50 * US), 0, 100 * US) == [0xFFFF]
    assert quanta(first, [], 50 * US, 120 * US) == []
    assert quanta(first, [(125 * US, FABRIC, pfc(0))], 120 * US, 130 * US) == [0, 0xFFFF]
    assert quanta(second, [], 100 * US, 200 * US) == [0]


def test_a_cut_that_is_overwritten_while_it_is_read_is_left_out(monkeypatch):
    agent = agent_with(policy="periodic", period=1, timeout=US)
    drive(agent, flow([1] * 4))
    spell = agent_module.address_text

    def meanwhile(address):
        monkeypatch.undo()
        for start in range(1, CUT_LOG // 200 + 2):
            drive(
                agent, flow([1] * 200, start * SECOND, first_psn=start * 1000), start=start * SECOND
            )
        return spell(address)

    monkeypatch.setattr(agent_module, "address_text", meanwhile)
    assert [cut.psn for cut in agent.take_cuts()] == [1]
    assert len(agent.take_cuts()) == CUT_LOG
