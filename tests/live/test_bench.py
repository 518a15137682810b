"""The live benchmarks run and agree with themselves. Nothing here asserts a speed."""

import os
import sys
import time
from functools import partial
from statistics import median

import pytest

from native.base.errors import BadInput, RunFailed
from native.daemon.ports import has_dpdk
from testbed.bench import forward, harness, shared_memory
from testbed.bench.traffic import Traffic, TrafficCounts
from tests.support import ROOT, flowgap, flowgap_json

pytestmark = pytest.mark.root


@pytest.mark.tool("dpdk-testpmd")
@pytest.mark.parametrize("name", ["forward", "switch"])
def test_the_headline_is_the_worse_ratio_on_af_xdp(name, monkeypatch):
    monkeypatch.setattr(forward, "BURSTS", 1)
    monkeypatch.setattr(forward, "WARM_UP", 1)
    on_veths = partial(forward.measure_agent, only="veth")
    report = {"forward": on_veths, "switch": forward.measure_switch}[name](rounds=1)
    assert len(report.rows) == (4 if name == "forward" and has_dpdk() else 2)
    for row in report.rows:
        assert row.ratio.median == pytest.approx(row.ours.median / row.peer.median)
        assert row.ratio.median > 0
    on_af_xdp = [row.ratio.median for row in report.rows if row.case.startswith("AF_XDP")]
    assert report.extra == {"ratio_to_testpmd": min(on_af_xdp)}


@pytest.mark.tool("dpdk-testpmd")
def test_a_machine_that_fills_the_rings_slowly_gets_shorter_bursts(monkeypatch, capsys):
    def slow_offer(traffic, packets, offer=Traffic.offer):
        time.sleep(0.17 * (packets > 50))  # the agent's heartbeat ends meanwhile
        offer(traffic, packets)

    monkeypatch.setattr(Traffic, "offer", slow_offer)
    for name, value in {"BURSTS": 1, "WARM_UP": 0, "BURST": 100, "PAYLOADS": {"": 8}}.items():
        monkeypatch.setattr(forward, name, value)
    monkeypatch.setattr(forward, "has_dpdk", lambda: False)
    assert forward.measure_agent(rounds=1).extra["ratio_to_testpmd"] > 0
    assert "bursts go on with 50 packets" in capsys.readouterr().err


@pytest.mark.tool("dpdk-testpmd")
@pytest.mark.skipif(not has_dpdk(), reason="built without libdpdk")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_every_job_is_done_whole_and_in_order_on_memif(monkeypatch):
    """The benchmark itself fails on a lost, damaged or overtaken frame, and on an idle policy."""
    for name in ("TURNS", "BURSTS", "WARM_UP"):
        monkeypatch.setattr(shared_memory, name, 1)
    report = forward.measure_agent(rounds=1, only="memif")
    ratios = {row.case: row.ratio.median for row in report.rows}
    assert len(ratios) == 12
    for row in report.rows:
        assert row.unit == "Gb/s"
        assert ratios[row.case] == pytest.approx(row.ours.median / row.peer.median)
    drain = [ratios[f"memif, drain, {size} KiB"] for size in (1, 4)]
    assert report.extra["ratio_to_testpmd_memif"] == min(drain)


@pytest.mark.skipif(not has_dpdk(), reason="built without libdpdk")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_another_release_can_be_the_peer(monkeypatch, tmp_path):
    program, called = tmp_path / "flowgap", tmp_path / "called"
    command = f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m flowgap "$@"'
    program.write_text(f'#!/bin/sh\ntouch "{called}"\n{command}\n')
    program.chmod(0o755)
    short = {"TURNS": 1, "BURSTS": 1, "WARM_UP": 1, "MODES": {"memif": False}}
    for name, value in short.items():
        monkeypatch.setattr(shared_memory, name, value)
    report = forward.measure_agent(rounds=1, against=program)
    assert called.exists()
    assert len(report.rows) == 6
    assert not report.extra  # its keys are ratios to testpmd
    with pytest.raises(BadInput, match="not a program"):
        forward.measure_agent(rounds=1, against=called)


def test_a_missing_peer_is_named():
    done = flowgap("bench", "forward", expect=1, env={"PATH": "", "PYTHONPATH": str(ROOT)})
    assert "dpdk-testpmd" in done.stderr


def test_a_missing_root_is_named(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(RunFailed, match="root"), harness.new_harness():
        pass


def test_drain_times_the_round_trip_of_every_qp():
    with harness.new_harness() as place, place.agent(timeout=forward.TIMEOUT) as agent:
        traffic = place.traffic(qps=50, payload=8)
        for _ in range(6):
            traffic.offer(100)
            harness.await_arrivals(traffic, pause=0.001)
        flows = agent.control.status()["flows"]
    assert traffic.counts() == TrafficCounts(sent=850, arrived=850, acks=250, faulty=0)
    assert len(flows) == 50
    assert all(flow["rtt"] > 0 for flow in flows)


def test_lost_frames_fail_a_run(monkeypatch):
    monkeypatch.setattr(harness, "LOST_AFTER", 0.05)
    with harness.new_harness() as place:
        traffic = place.traffic(qps=1, payload=8)
        traffic.offer(3)
        with pytest.raises(RunFailed, match="3 of 3 frames were lost"):
            harness.await_arrivals(traffic, pause=0.01)


def test_no_packet_is_released_early():
    report = flowgap_json("bench", "release", "--rounds", 1)
    least, middle, tail = (row["ours"]["median"] for row in report["rows"][:3])
    assert report["early"] == 0
    assert 0 <= least <= middle <= tail


def test_idle_measures_both_daemons():
    rows = flowgap_json("bench", "idle", "--rounds", 1)["rows"]
    assert [row["case"] for row in rows] == ["agent", "switch"]
    assert all(0 < median(row["ours"]["rounds"]) <= 100 for row in rows)
