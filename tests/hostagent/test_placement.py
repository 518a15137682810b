"""`agent.placement = "nic"`: a flow that the agent holds stops at its QP."""

import io

import numpy as np
import pytest
from scapy.utils import RawPcapReader

import flowgap as api
from hostagent.binding import FABRIC
from native.binding.node import Tap
from testbed.run.fabric import Fabric
from testbed.run.runner import Watch, drive
from testbed.run.traffic import Traffic
from tests.studies import tiny
from tests.support import POLICIES, assert_conserved, flowgap

pytestmark = pytest.mark.slow

FRAME = 1082
PAUSE = 17_600  # tiny's timeout and its guard
ALONE = {"workload.flows": [{"src": "h0", "dst": "h4", "size": "1MB"}]}
PERIODIC = {"policy": "periodic", "agent.period": "100KB"}
# A slow last hop and DCQCN's floor hold the flow at a quarter of its link's rate.
PACED = ALONE | {
    "topology.links": [{"between": ["h4", "leaf1"], "rate": "24Gbps"}],
    "switch.ecn_min": "1KB",
    "switch.ecn_max": "1KB",
    "endpoint.dcqcn.min_rate": "25Gbps",
    "endpoint.dcqcn.raise_interval": "1s",
}


def run(folder, placement, changes):
    """The result, the agents' stats, and the gaps between the frames that h0 sent."""
    traffic = Traffic(api.load_scenario(tiny(folder), changes | {"agent.placement": placement}))
    fabric = Fabric(traffic.scenario, traffic.connections)
    file = io.BytesIO()
    tap = Tap(file)
    fabric.agents["h0"].tap(FABRIC, tap)
    result = drive(traffic, fabric, fabric.simulator(), Watch(), "virtual")
    tap.flush()
    for node in fabric.nodes.values():
        assert_conserved(node)
    times = [at.sec * 10**9 + at.usec for _, at in RawPcapReader(io.BytesIO(file.getvalue()))]
    return result, [agent.stats() for agent in fabric.agents.values()], np.diff(times)


@pytest.mark.parametrize(("placement", "gap"), [("wire", FRAME * 8 / 100), ("nic", FRAME * 8 / 25)])
def test_after_a_pause_the_flow_bursts_or_keeps_its_pace(tmp_path, placement, gap):
    *_, gaps = run(tmp_path, placement, PACED | PERIODIC)
    pauses = np.flatnonzero(gaps > PAUSE)[3:]
    assert len(pauses) >= 5
    for later in 1, 2, 10:
        assert gaps[pauses + later] == pytest.approx(gap, abs=6)


def test_a_lone_flow_pays_for_each_pause_in_full(tmp_path):
    off, *_ = run(tmp_path, "nic", ALONE | {"policy": "off"})
    cut, *_ = run(tmp_path, "nic", ALONE | PERIODIC)
    assert cut.summary["gaps_injected"] == 10
    assert cut.flows["fct_ns"][0] - off.flows["fct_ns"][0] == pytest.approx(10 * PAUSE, abs=20)


def test_the_hosts_other_qps_use_the_pause(tmp_path):
    flows = [{"src": "h0", "dst": "h4", "size": "150KB"}]
    flows += [{"src": "h0", "dst": "h5", "size": "90KB", "start": "10us"}]
    off, *_ = run(tmp_path, "nic", {"policy": "off", "workload.flows": flows[1:]})
    cut, *_ = run(tmp_path, "nic", PERIODIC | {"workload.flows": flows})
    assert cut.summary["gaps_injected"] == 1
    assert cut.flows["fct_ns"][1] == off.flows["fct_ns"][0]


def test_hf2t_does_not_take_its_own_pause_for_a_gap(tmp_path):
    flow = {"src": "h0", "dst": "h4", "size": "50KB"}  # two windows, with a gap between them
    changes = {"policy": "hf2t", "agent.alpha": False, "agent.threshold": "1us"}
    changes |= {"workload.flows": [flow], "endpoint.window": "30KB"}
    result, *_ = run(tmp_path, "nic", changes)
    assert result.summary["gaps_injected"] == 1


@pytest.mark.parametrize("policy", sorted(set(POLICIES) - {"off", "plb"}))
def test_no_policy_builds_a_backlog(tmp_path, policy):
    changes = {"policy": policy, "agent.threshold": "200ns", "topology.spines": 1}
    changes["agent.stripe.window"] = True  # or it would hold nothing
    _, on_wire, _ = run(tmp_path, "wire", changes)
    result, in_nic, _ = run(tmp_path, "nic", changes)
    assert result.summary["flows_completed"] == 4
    assert sum(stats.packets_delayed for stats in in_nic) > 0
    assert max(stats.held_bytes_max for stats in on_wire) > 50 * FRAME
    assert max(stats.held_bytes_max for stats in in_nic) < 3 * FRAME


@pytest.mark.parametrize(
    "changes",
    [
        {"workload.operation": ["read", "write"]},
        {"topology.loss": 0.01, "recovery": "selective"},
        {"topology.loss": 0.002, "recovery": "go-back-n", "cc": "swift"},
        {"max_delay": "10us"},
        {
            "topology.dual_homed": True,
            "events": [
                {"at": "15us", "link": ["h0", "leaf0"], "down": True},
                {"at": "15us", "link": ["h1", "leaf1"], "down": True},
            ],
        },
    ],
    ids=lambda changes: next(reversed(changes)),
)
def test_every_stopped_qp_goes_again(tmp_path, changes):
    result, agents, _ = run(tmp_path, "nic", PERIODIC | {"agent.period": "20KB"} | changes)
    assert result.summary["flows_completed"] == 4
    assert sum(stats.gaps_injected + stats.gaps_given_up for stats in agents) > 50


def test_a_live_run_refuses_it():
    refused = flowgap("run", "collision", "--live", "--set", "agent.placement=nic", expect=2)
    assert "agent.placement: a live agent is outside the NIC" in refused.stderr
