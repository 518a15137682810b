"""What happens to traffic when the agent, its interfaces or a switch break."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from native.base.interfaces import find_interface
from native.binding.node import Link
from tests.live.rig import lost, wait_for
from tests.support import MS, SECOND, roce

pytestmark = pytest.mark.root
AGENT = ("agent", "host", "fabric", "--port", "af_xdp")
# A sender that stalls for a timeout restarts the period, but then has more than one to catch up on.
CUTTING = (*AGENT, "--policy", "periodic", "--timeout", "5ms", "--set", "agent.period=4KiB")
SWITCH = ("switch", "p0", "p1", "--route", "192.0.2.1=p0", "--route", "192.0.2.2=p1")
HOLDING = {"policy": "periodic", "period": "2KiB", "timeout": "1h", "max_delay": "10h"}
STRETCH = 2**18


@pytest.fixture
def bridged(rig):
    rig.line()
    rig.bridge()
    return rig


def with_switch(rig):
    """left - host | fabric - p0 | p1 - right"""
    for ends in (("left", "host"), ("fabric", "p0"), ("p1", "right")):
        rig.cable(*ends)


def meanwhile(transfer, job):
    """Keeps the transfer going while something slow is done."""
    with ThreadPoolExecutor() as pool:
        future = pool.submit(job)
        wait_for(future.done, transfer.step, patience=60)
    return future.result()


def under_way(rig, **options):
    agent = rig.start(*CUTTING).ready()
    transfer = rig.transfer(size=4 * STRETCH, **options)
    transfer.advance(STRETCH)
    assert agent.status()["stats"]["gaps_injected"] > 0
    return agent, transfer


def test_sigterm_releases_what_is_held_in_order(bridged):
    left, right = bridged.wires()
    settings = [f"--set=agent.{key}={value}" for key, value in HOLDING.items()]
    agent = bridged.start(*AGENT, *settings).ready()
    frames = [roce(psn, payload=1024) for psn in range(300)]
    left.send(*frames)
    wait_for(lambda: agent.status()["counters"]["received"] == 300)
    assert agent.status()["counters"]["held"] > 290
    report = agent.stop()
    assert right.waiting() == frames
    assert (report["counters"]["held"], lost(report)) == (0, {})


def test_a_transfer_loses_nothing_to_sigterm(bridged):
    agent, transfer = under_way(bridged, rate=8 * 10**6)
    report = meanwhile(transfer, agent.stop)
    transfer.finish()
    assert lost(report) == {}
    assert report["counters"]["received"] == report["counters"]["sent"]
    assert report["stats"]["data_packets"] < 4 * STRETCH / 1024, "the bridge carried the rest"
    # Each data packet that was ever sent reached the receiver, over the agent or the bridge.
    assert transfer.receiver.counters().received == transfer.sender.counters().sent


def test_a_transfer_survives_kill_and_a_restart_at_once(rig):
    rig.line()
    agent = rig.start(*CUTTING).ready()
    transfer = rig.transfer(rate=2 * 10**6, size=2**23)
    transfer.advance(2**16)
    agent.kill()
    transfer.advance(2**16)  # over the bridge that the agent had made
    again = meanwhile(transfer, rig.start(*CUTTING).ready)
    transfer.sender.set_link(0, Link(10**9), transfer.loop.now)
    transfer.advance(STRETCH)
    assert again.status()["stats"]["data_packets"] >= STRETCH / 1024 - 64
    again.control.change({"agent.policy": "off"})
    transfer.finish()
    again.stop()
    assert [name for _, name in socket.if_nameindex() if "flowgap" in name] == []


def test_a_stopped_agent_gives_way_within_200_ms(bridged):
    left, right = bridged.wires()
    agent = bridged.start(*AGENT).ready()
    process = psutil.Process(agent.popen.pid)
    process.suspend()
    wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
    time.sleep(0.2)
    left.send(roce(0))
    assert right.receive(1) == [roce(0)]
    process.resume()
    status = agent.status()
    assert (status["counters"]["received"], status["ports"][0]["bypassed"]) == (0, 1)
    left.send(roce(1))
    assert right.receive(1) == [roce(1)]
    assert agent.status()["counters"]["received"] == 1


def test_a_transfer_survives_a_stopped_agent(bridged):
    agent, transfer = under_way(bridged)
    agent.popen.send_signal(signal.SIGSTOP)
    transfer.advance(STRETCH)
    agent.popen.send_signal(signal.SIGCONT)
    (result,) = transfer.finish()
    assert result["timeouts"] > 0


@pytest.mark.parametrize("port", ["af_xdp", "scapy"])
def test_an_interface_goes_down_and_comes_back(rig, port):
    rig.line()
    agent = rig.agent(port=port, agent={"policy": "off"})
    transfer = rig.transfer(size=2 * STRETCH, endpoint={"retries": 1000})
    transfer.advance(STRETCH // 2)
    rig.set_state("fabric", "down")
    wait_for(lambda: lost(agent.status()).get("fabric interface_down"), transfer.step)
    rig.set_state("fabric", "up")
    transfer.finish()


def test_an_interface_that_is_removed_ends_the_daemon_cleanly(rig):
    rig.line()
    agent = rig.start(*AGENT).ready()
    rig.set_state("right", "down")
    wait_for(lambda: "fabric is down" in agent.popen.stderr.readline())
    rig.ip.link("del", index=find_interface("fabric").index)
    agent.report(expect=1)
    assert "the interface fabric is gone" in agent.messages
    assert sorted(name for _, name in socket.if_nameindex()) == ["host", "left", "lo"]


def test_a_transfer_survives_a_switch_that_dies_and_is_restarted(rig):
    with_switch(rig)
    agent, switch = rig.agent(), rig.start(*SWITCH).ready()
    transfer = rig.transfer(size=2 * STRETCH, endpoint={"retries": 1000})
    transfer.advance(STRETCH // 2)
    switch.kill()
    meanwhile(transfer, rig.start(*SWITCH).ready)
    (result,) = transfer.finish()
    assert result["timeouts"] > 0
    wait_for(lambda: agent.status()["counters"]["held"] == 0)


def test_a_full_hold_buffer_gives_up_gaps_and_drops_nothing(rig):
    rig.line()
    left, right = rig.wires()
    agent = rig.agent(agent=HOLDING | {"max_held": "32KiB"})
    frames = [roce(psn, payload=1024) for psn in range(300)]
    left.send(*frames)
    wait_for(lambda: agent.status()["counters"]["received"] == 300)
    status = agent.status()
    assert status["stats"]["gaps_given_up"] > 0
    assert status["stats"]["held_bytes_max"] < 36 * 2**10
    gone = 300 - status["counters"]["held"]
    assert (right.receive(gone), lost(status)) == (frames[:gone], {})


@pytest.mark.footprint
def test_short_lived_qps_overflow_the_table_but_not_memory(rig):
    """FLOWGAP_QPS=1000000 makes it the full test."""
    rig.line()
    agent = rig.agent(agent={"max_flows": 1000})
    count, frame = int(os.environ.get("FLOWGAP_QPS", 50_000)), roce()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.bind(("left", 0))
        for first in range(0, count, 2000):
            for qp in range(first, first + 2000):
                sender.send(frame[:47] + qp.to_bytes(3) + frame[50:])
            sent = first + 2000
            wait_for(lambda sent=sent: agent.status(0, 0)["counters"]["sent"] == sent)
            if first == 10_000:
                memory = psutil.Process().memory_info().rss
    status = agent.status(0, 0)
    assert (status["flow_count"], lost(status)) == (1000, {})
    assert status["stats"]["untracked"] > count / 2
    assert psutil.Process().memory_info().rss - memory < 4 * 2**20


@pytest.mark.parametrize("port", ["af_xdp", "scapy"])
def test_malformed_frames_are_counted_and_pass_untouched(rig, port):
    rig.line()
    left, right = rig.wires()
    agent = rig.agent(port=port, agent={"policy": "periodic", "period": "1B", "repath": "port"})
    whole = roce()
    frames = [whole[:length] for length in range(38, len(whole))]
    frames.append(whole[:16] + (30).to_bytes(2) + whole[18:])  # an IP length with no room for a BTH
    left.send(*frames)
    assert right.receive(len(frames)) == frames
    assert agent.status()["stats"]["malformed"] == len(frames)


@pytest.mark.footprint
@pytest.mark.timeout(0)
def test_soak(rig):
    """New QPs all the time, through an agent and a switch. FLOWGAP_SOAK_SECONDS sets the length."""
    seconds = int(os.environ.get("FLOWGAP_SOAK_SECONDS", 3))
    with_switch(rig)
    daemons = [rig.start(*CUTTING), rig.start(*SWITCH, "--rate", "100Mbps", "--timeout", "5ms")]
    processes = [psutil.Process(daemon.ready().popen.pid) for daemon in daemons]
    starts = np.arange(0, seconds * SECOND, 50 * MS)
    transfer = rig.transfer(
        rate=100 * 10**6,
        flows=len(starts),
        size=2**17,
        start=starts,
        endpoint={"retransmit_timeout": 5 * SECOND},
    )
    memory = []
    for second in range(1, seconds + 1):
        transfer.loop.run(until=second * SECOND, wall=10 * SECOND)
        for daemon in daemons:
            daemon.control.status(flows=100, cuts=0)
        memory.append([process.memory_info().rss for process in processes])
    results = transfer.finish()
    reports = [daemon.stop() for daemon in daemons]
    # A burst takes memory for a moment, so each third of the run is judged by its median.
    _, settled, last = (np.median(third, axis=0) for third in np.array_split(memory, 3))
    print(
        f"{len(starts)} QPs, {reports[0]['counters']['sent']} packets, "
        f"{reports[0]['stats']['gaps_injected']} cuts, {results['naks'].sum()} NAKs, "
        f"{sum(port['bypassed'] for port in reports[0]['ports'])} bypassed; "
        f"KiB of agent and switch from {settled // 1024} to {last // 1024}"
    )
    assert [lost(report) for report in reports] == [{}, {}]
    assert transfer.receiver.counters().received == transfer.sender.counters().sent
    assert (last - settled < 8 * 2**20).all()
