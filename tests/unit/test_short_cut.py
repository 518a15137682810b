"""The agent's short cut past its queues gives what the long way gives."""

import heapq
import random
from collections import Counter
from dataclasses import replace

import pytest

from hostagent.config import AgentConfig, make_agent, reconfigure
from native.binding.agent import FABRIC, HOST, POLICIES
from native.binding.node import NEVER, Link
from native.binding.packet import Pool, parse
from tests.support import GBPS, MS, US, ack, assert_conserved, cnp, drive, pfc, roce
from tests.unit.agent_support import agent_with, data

BASE_RTT = 20 * US
END = 3 * MS
SENDERS = {
    17: {"sport": 50001},
    18: {"sport": 50002},
    19: {"sport": 50002},  # shares its 5-tuple
    20: {"sport": 50003, "dst": "192.0.2.3"},
}
SOFTWARE_QP = 20


def host_traffic(chance):
    """QPs that send in spells, and now and then go back, read, or change their port."""
    for qp, fields in SENDERS.items():
        now, psn, sport = 0, qp * 10_000, fields["sport"]
        while now < END:
            now += chance.choices([US, 3 * US, 150 * US, 600 * US], [800, 200, 6, 1])[0]
            psn += chance.choices([1, -5, 2**20], [2000, 2, 0.3])[0]
            if chance.random() < 0.002:
                sport = chance.choice([fields["sport"], 50001, 50004])
            opcode = 0x0C if chance.random() < 0.0003 else 0x07
            frame = roce(
                psn % 2**24, qp, opcode, ackreq=int(psn % 8 == 0), **fields | {"sport": sport}
            )
            yield now, HOST, frame[:15] + b"\0" + frame[16:] if qp == SOFTWARE_QP else frame


def stray_frames(chance):
    answer = ack(src="192.0.2.1", dst="192.0.2.2", sport=50001)  # on a QP's own 5-tuple
    strays = [(HOST, answer), (FABRIC, cnp()), (FABRIC, data(0)), (HOST, pfc(9)), (FABRIC, pfc(9))]
    return [(chance.randrange(END), *chance.choice(strays)) for _ in range(40)]


def closed_loop(agent, events, congested_from, chance, short_cut):
    """Each QP's path is congested for a while. Returns what left, and how much by the short cut."""
    heapq.heapify(events)
    sent, quick, now = [], 0, 0

    def leave(port, frame):
        sent.append((now, port, frame))
        packet = parse(frame)
        if port == FABRIC and packet.ack_request:
            rtt = BASE_RTT * (4 if 0 < now - congested_from[packet.qp] < MS else 1)
            syndrome = 0x60 if chance.random() < 0.005 else 0x1F
            answer = ack(packet.psn, packet.qp + 100, syndrome, src=packet.dst)
            heapq.heappush(events, (now + rtt, FABRIC, answer))

    while (due := min(agent.next_event(), events[0][0] if events else NEVER)) < 10 * END:
        now = max(now, due)
        agent.advance(now)
        for port in HOST, FABRIC:
            while frame := agent.transmit(port, now):
                leave(port, frame)
        if events and events[0][0] <= now:
            _, port, frame = heapq.heappop(events)
            if frame := (agent.offer if short_cut else agent.receive)(port, frame, now):
                quick += 1
                leave(1 - port, frame)
    assert_conserved(agent)
    return sent, quick


def random_run(agent, seed, short_cut):
    chance = random.Random(seed)
    events = [*host_traffic(chance), *stray_frames(chance)]
    congested_from = {qp: chance.randrange(END) for qp in SENDERS}
    return closed_loop(agent, events, congested_from, chance, short_cut)


def knowledge(agent):
    stats = replace(agent.stats(), held_bytes_max=0)  # a queued packet counts as held
    ports = [agent.port_counters(port) for port in (HOST, FABRIC)]
    return stats, ports, agent.counters(), agent.flows(), agent.gap_histogram(), agent.take_cuts()


def both_ways(seed, **settings):
    """Returns the agent that took the short cut, and the share of the frames that took it."""
    settings |= {"timeout": 60 * US, "training": 100}
    slow, fast = agent_with(**settings), agent_with(**settings)
    expected, _ = random_run(slow, seed, short_cut=False)
    sent, quick = random_run(fast, seed, short_cut=True)
    for port in HOST, FABRIC:
        assert [one for one in sent if one[1] == port] == [
            one for one in expected if one[1] == port
        ]
    assert knowledge(fast) == knowledge(slow)
    return fast, quick / len(sent)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("repath", ["gap", "port"])
def test_drain_does_the_same_either_way(repath, seed):
    agent, share = both_ways(seed, repath=repath, pause_nic_at=[None, 8192][seed % 2])
    assert share > 0.1
    assert agent.stats().packets_delayed > 0


@pytest.mark.parametrize("rate", [2 * GBPS, 10 * GBPS])
def test_also_on_a_link_with_a_rate(rate):
    _, share = both_ways(seed=0, rate=rate)
    assert share > 0.1


def test_a_gap_runs_from_the_end_of_a_frame_once_the_link_has_a_rate():
    agent = agent_with()
    drive(agent, [(0, HOST, data(0))])
    agent.set_link(FABRIC, Link(rate=GBPS // 10))  # 87 us a frame, so the gaps are 63 us
    assert all(agent.offer(HOST, data(n, payload=1024), n * 150 * US) for n in range(1, 20))
    assert agent.flows()[0].flowlets == 2


@pytest.mark.parametrize("policy", [name for name in POLICIES if name != "drain"])
def test_so_do_the_other_policies(policy):
    _, share = both_ways(seed=0, policy=policy)
    assert share > (0.9 if policy == "off" else 0.05)


def test_a_busy_link_or_a_pause_closes_it():
    agent = agent_with(rate=GBPS)
    drive(agent, [(0, HOST, data(0))])
    assert agent.offer(HOST, data(1), 10 * US) == data(1)
    assert agent.offer(HOST, data(2), 10 * US + 1) is None
    drive(agent, [(20 * US, FABRIC, pfc(1000))], start=10 * US + 1)
    assert agent.offer(HOST, data(3), 30 * US) is None


def test_new_settings_reach_a_calm_flow():
    agent = agent_with(policy="drain")
    drive(agent, [(0, HOST, data(0))])
    assert agent.offer(HOST, data(1), US)
    reconfigure(agent, AgentConfig(policy="hf2t", threshold=10 * US, alpha=False), 2 * US)
    assert agent.offer(HOST, data(2), 21 * US) is None
    assert drive(agent, [], start=21 * US) == [(111 * US, FABRIC, data(2))]


@pytest.mark.parametrize(
    "answered_at", [[MS], [0, 0]], ids=["reused while it looked idle", "refused by a full table"]
)
def test_a_calm_flow_masks_gaps_though_it_lost_its_lane_to_acks(answered_at):
    agent = make_agent(AgentConfig(max_flows=2), Pool(4096), keep=0)
    events = [(n * US, HOST, data(n, 17, sport=50001)) for n in range(1, 3000)]
    for host, at in enumerate(answered_at, 8):
        events.append((at, HOST, ack(src="192.0.2.1", dst=f"192.0.2.{host}")))
    events += [
        (MS + n * US, HOST, data(10**6 + n, 18, sport=50001, ackreq=int(n % 8 == 0)))
        for n in range(10, 2000)
    ]
    closed_loop(agent, events, {18: 1200 * US}, random.Random(0), short_cut=True)
    assert agent.stats().gaps_masked > 0
    assert agent.stats().gaps_injected == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_flows_gaps_are_counted_whether_or_not_they_are_alike(seed):
    chance = random.Random(seed)
    sizes = [0, 3, 63, 64, 1000, 1100, 50 * US, 2**41]
    gaps = [gap for gap in chance.choices(sizes, k=60) for _ in range(chance.randint(1, 5))]
    agent, now = make_agent(AgentConfig(max_flows=1), Pool(64)), 0
    drive(agent, [(0, HOST, data(0))])
    for psn, gap in enumerate(gaps, 1):
        now += gap
        assert agent.offer(HOST, data(psn), now)
    counts = [count for _, count in sorted(Counter(gaps).items())]
    assert list(agent.gap_histogram().values()) == counts
    middle = sorted(gaps)[(len(gaps) - 1) // 2]
    assert agent.flows()[0].gap_p50 == pytest.approx(middle, rel=0.125)
