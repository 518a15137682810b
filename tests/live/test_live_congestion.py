"""Congestion controls that need the fabric's help, on real frames."""

import pytest

from testbed.lab.runner import run_live
from testbed.run.runner import run_virtual
from testbed.scenario.scenario import load_scenario

pytestmark = pytest.mark.root


@pytest.mark.parametrize(("cc", "operation"), [("hpcc", "write"), ("swift", "read")])
def test_live_and_virtual_agree_on_an_incast_that_needs_no_pause(cc, operation):
    ends = [(f"h{at}", "h3")[:: -1 if operation == "read" else 1] for at in range(3)]
    settings = {
        "agent.policy": "off",
        "topology.hosts_per_leaf": 2,
        "endpoint.cc": cc,
        "workload.operation": operation,
        "workload.flows": [{"src": src, "dst": dst, "size": "1MB"} for src, dst in ends],
    }
    scenario = load_scenario("collision", settings)
    live, virtual = run_live(scenario).summary, run_virtual(scenario).summary
    assert (live["flows_completed"], live["pfc_pauses"], live["timeouts"]) == (3, 0, 0)
    assert live["fct_us"]["mean"] == pytest.approx(virtual["fct_us"]["mean"], rel=0.15)
    unchecked = run_virtual(scenario.changed({"endpoint.cc": "none"})).summary
    assert unchecked["pfc_pauses"] > 0
