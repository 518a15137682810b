"""Flows that one cause has slowed, and what must hold of any flow's parts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowgap
from testbed.scenario.scenario import scenario_from
from tests.support import BALANCERS, POLICIES

PLAIN = {"agent.policy": "off", "switch.balancer": "ecmp", "endpoint.cc": "none"}
ONE_FLOW = [{"src": "h0", "dst": "h2", "size": "500KB"}]
INCAST = [{"src": host, "dst": "h2", "size": "500KB"} for host in ("h0", "h1", "h3")]


def uplinks(**link):
    """Changes every path of a flow from leaf0 alike."""
    return {"topology.spines": 1, "topology.links": [{"between": ["leaf0", "spine0"], **link}]}


def result_of(changes, flows=ONE_FLOW):
    table = {"workload": {"flows": flows}}
    return flowgap.run(scenario_from(table, "test", PLAIN | changes, shared=True))


def explained(changes, flows=ONE_FLOW, flow=0):
    result = result_of(changes, flows)
    found = flowgap.explain(result, flow)
    check_adds_up(found, result)
    return found


def check_adds_up(found, result):
    timeline, row = found.timeline, result.flows[found.flow]
    if found.status == "completed":
        assert found.time_ns == row["fct_ns"]
        assert found.packets["accepted_bytes"].sum() == row["size_bytes"]
    assert found.parts["time_ns"].sum() == sum(found.causes.values()) == found.time_ns
    assert (timeline["start_ns"][0], timeline["end_ns"][-1]) == (row["start_ns"], found.end_ns)
    assert (timeline["start_ns"][1:] == timeline["end_ns"][:-1]).all()
    lengths = timeline["end_ns"] - timeline["start_ns"]
    assert (lengths > 0).all()
    assert (np.bincount(timeline["part"], lengths) == found.parts["time_ns"]).all()


PAUSING = {"agent.policy": "periodic", "agent.period": "128KiB", "switch.balancer": "letflow"}
SLOWED = {
    "pacing": ({"endpoint.cc": "dcqcn", "switch.ecn_min": "5KB", "switch.ecn_max": "10KB"}, INCAST),
    "a small window": ({"endpoint.window": "8KiB"}, ONE_FLOW),
    "holds": (PAUSING, ONE_FLOW),
    "holds in the NIC": (PAUSING | {"agent.placement": "nic"}, ONE_FLOW),
    "holds that pause the NIC": (PAUSING | {"agent.pause_nic_at": "32KiB"}, ONE_FLOW),
    "holds that fill a window": (PAUSING | {"endpoint.window": "256KiB"}, ONE_FLOW),
    "a slow link": (uplinks(rate="20Gbps") | {"switch.pfc_alpha": 8}, ONE_FLOW),
    "a slow link and a window": (uplinks(rate="20Gbps") | {"endpoint.window": "128KiB"}, ONE_FLOW),
    "an incast": ({"switch.pfc_alpha": 8}, INCAST),
    "neighbours in the NIC": ({}, [{**ONE_FLOW[0], "qps": 4}]),
    "pauses of the NIC": (uplinks(rate="20Gbps") | {"switch.buffer": "256KiB"}, ONE_FLOW),
    "pauses of a switch": (
        {"topology.spines": 1, "topology.hosts_per_leaf": 4, "switch.buffer": "1MiB"},
        [
            {"src": "h0", "dst": "h4", "size": "20KB", "start": "100us"},
            *({"src": host, "dst": "h5", "size": "1MB"} for host in ("h1", "h6", "h7")),
        ],
    ),
    "a late packet": (
        {
            "agent.policy": "off",
            "agent.resequence": True,
            "agent.resequence_wait": "500us",
            "switch.balancer": "spray",
            "topology.spines": 8,
            "topology.links": [{"between": ["leaf0", "spine0"], "delay": "200us"}],
        },
        ONE_FLOW,
    ),
    "NAKs": (uplinks(loss=0.03), ONE_FLOW),
    "a timeout": (
        {
            "events": [
                {"at": at, "link": ["h0", "leaf0"], "down": at == "20us"} for at in ("20us", "1ms")
            ]
        },
        ONE_FLOW,
    ),
    "slow posting": ({}, [{**ONE_FLOW[0], "size": "10KB", "messages": 5, "interval": "50us"}]),
}
BLAMED = {
    "pacing": ("rate_limit", "pacing"),
    "a small window": ("rate_limit", "window"),
    "holds": ("agent", "h0"),
    "holds in the NIC": ("agent", "h0"),
    "holds that pause the NIC": ("agent", "h0"),
    "holds that fill a window": ("agent", "h0"),
    "a slow link": ("queue", "leaf0 → spine0"),
    "a slow link and a window": ("queue", "leaf0 → spine0"),
    "an incast": ("queue", "leaf1 → h2"),
    "neighbours in the NIC": ("queue", "h0 → leaf0"),
    "pauses of the NIC": ("pfc", "h0 → leaf0"),
    "pauses of a switch": ("pfc", "leaf0 → spine0"),
    "a late packet": ("resequencing", "h2"),
    "NAKs": ("recovery", "sending again"),
    "a timeout": ("recovery", "awaiting a NAK or a timeout"),
    "slow posting": ("application", "no message posted"),
}


@pytest.mark.parametrize("case", SLOWED)
def test_the_cause_that_slowed_a_flow_gets_the_largest_part(case):
    found = explained(*SLOWED[case])
    assert tuple(found.parts[0])[:2] == BLAMED[case]
    assert max(found.causes, key=found.causes.get) == BLAMED[case][0]


@pytest.mark.parametrize("case", [case for case, (_, flows) in SLOWED.items() if flows is ONE_FLOW])
def test_a_lone_cause_gets_what_the_flow_took_beyond_a_run_without_it(case):
    found, alone = explained(*SLOWED[case]), result_of({}).flows["fct_ns"][0]
    assert found.causes[BLAMED[case][0]] == pytest.approx(found.time_ns - alone, rel=0.05)


@pytest.mark.parametrize("operation", ["write", "send", "read", ["write", "read"]])
@pytest.mark.parametrize("size", ["1B", "100KB"])
def test_a_flow_on_an_idle_fabric_is_only_sending(operation, size):
    found = explained({}, [{**ONE_FLOW[0], "size": size, "messages": 2, "operation": operation}])
    assert found.causes["sending"] == pytest.approx(found.time_ns, rel=0.002)


def test_a_read_is_slowed_at_its_destination():
    flows = [{"src": "h2", "dst": "h0", "size": "500KB", "operation": "read"}]
    found = explained(SLOWED["pauses of the NIC"][0], flows)
    assert tuple(found.parts[0])[:2] == ("pfc", "h0 → leaf0")
    assert [path.nodes[0] for path in found.paths if path.carries == "data"] == ["h0"]


def test_only_the_responses_that_a_read_repeats_are_recovery():
    outage = [
        {"at": at, "link": ["h2", "leaf1"], "loss": loss} for at, loss in (("8us", 1), ("9us", 0))
    ]
    flows = [{**ONE_FLOW[0], "size": "1MB", "operation": "read"}]
    found, alone = explained({"events": outage}, flows), result_of({}, flows).flows["fct_ns"][0]
    assert found.causes["recovery"] == pytest.approx(found.time_ns - alone, rel=0.01)


def test_timeouts_that_a_flow_did_not_need_cost_it_nothing():
    found = explained(uplinks(delay="200us") | {"endpoint.retransmit_timeout": "100us"})
    assert found.packets["resent"].any()
    assert found.causes["sending"] == found.time_ns


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"time_limit": "20us"}, "unfinished", "sending"),
        (uplinks(loss=1) | {"endpoint.retries": 1}, "failed", "recovery"),
    ],
)
def test_a_flow_that_did_not_complete_is_explained_as_far_as_it_came(changes, status, cause):
    found = explained(changes)
    assert (found.status, found.parts["cause"][0]) == (status, cause)
    assert found.overview()["fct_ns"] is None


@pytest.mark.slow
@settings(max_examples=20)
@given(
    st.fixed_dictionaries(
        {
            "seed": st.integers(0, 99),
            "agent.policy": st.sampled_from(POLICIES),
            "agent.timeout": st.just("10us"),
            "switch.balancer": st.sampled_from(BALANCERS),
            "switch.recovery": st.sampled_from(["pfc", "go-back-n", "lightning", "selective"]),
            "switch.buffer": st.just("256KiB"),
            "endpoint.cc": st.sampled_from(["none", "dcqcn", "dctcp", "hpcc", "swift", "timely"]),
            "endpoint.ack_delay": st.sampled_from(["0ns", "2us"]),
            "endpoint.retransmit_timeout": st.just("300us"),
            "topology.loss": st.sampled_from([0, 0.002]),
            "workload.operation": st.sampled_from(["write", "read", ["send", "read"]]),
        }
    ),
    st.integers(0, 2),
)
def test_the_parts_add_up_and_agree_with_the_result(changes, flow):
    flows = [{**each, "size": "100KB", "messages": 3} for each in INCAST]
    result = result_of(changes, flows)
    found, row = flowgap.explain(result, flow), result.flows[flow]
    check_adds_up(found, result)
    texts = found.decisions["text"].tolist()
    assert sum(text.startswith("Times out") for text in texts) == row["timeouts"]
    if not row["naks"] and not row["timeouts"]:
        assert found.causes["recovery"] == 0
    if changes["agent.policy"] == "off":
        assert found.causes["agent"] == 0
    assert found.causes["application"] == 0
    if changes["workload.operation"] == "write":
        assert texts.count("The NIC receives a CNP.") == row["cnps"]
        assert found.packets["resent"].any() == (row["retransmitted_bytes"] > 0)
