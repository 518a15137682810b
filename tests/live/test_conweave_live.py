"""ConWeave's tags, messages and timers on real frames."""

import pytest

from testbed.lab.runner import run_live
from testbed.scenario.scenario import load_scenario

pytestmark = pytest.mark.root


def test_flows_move_and_no_host_sees_reordering():
    flows = load_scenario("collision").resolved()["workload"]["flows"]
    changes = {
        "agent.policy": "off",
        "switch.balancer": "conweave",
        "workload.flows": [flow | {"size": "1MB"} for flow in flows],
    }
    summary = run_live(load_scenario("collision", changes)).summary
    assert summary["flows_completed"] == summary["flows"]
    assert (summary["naks"], summary["drops"]) == (0, 0)
    assert summary["counters"]["balancer"]["held_packets"] > 0
