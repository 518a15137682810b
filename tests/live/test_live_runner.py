"""`run --live` beside the same scenario in virtual time, and `doctor`."""

import json
import os
import subprocess

import pytest

from testbed.lab.runner import run_live
from testbed.run.runner import run_virtual
from testbed.scenario.scenario import load_scenario
from tests.support import COMMAND, ROOT, flowgap, flowgap_json

pytestmark = pytest.mark.root

TINY = {
    "agent.policy": "off",
    "topology.spines": 2,
    "topology.hosts_per_leaf": 1,
    "workload.flows": [{"src": "h0", "dst": "h1", "size": "200KB"}],
}


def short_collision(policy):
    flows = load_scenario("collision").resolved()["workload"]["flows"]
    shorter = [flow | {"size": "2MB"} for flow in flows]
    return load_scenario("collision", {"agent.policy": policy, "workload.flows": shorter})


def test_live_and_virtual_agree_on_a_collision():
    scenario = short_collision("off")
    live, virtual = run_live(scenario), run_virtual(scenario)
    assert (live.mode, live.notes["live"]["port"]) == ("live", "af_xdp")
    assert live.summary["ecn_marks"] > 0
    assert live.summary["paths"] == virtual.summary["paths"]
    assert live.summary["goodput_gbps"] == pytest.approx(virtual.summary["goodput_gbps"], rel=0.15)


def test_an_incast_through_agents_pauses_and_drops_nothing():
    result = flowgap_json("run", "incast", "--live")
    summary = result["summary"]
    assert (result["live"]["port"], result["live"]["frames_lost"]) == ("af_xdp", 0)
    assert summary["flows_completed"] == summary["flows"]
    assert summary["pfc_pauses"] > 0
    assert (summary["drops"], summary["naks"], summary["timeouts"]) == (0, 0, 0)


def test_a_run_that_the_cpu_cannot_keep_up_with_says_so_and_is_still_lossless():
    done = flowgap("run", "incast", "--live", "--dilation", "20", "--policy", "off", "--json")
    result = json.loads(done.stdout)
    assert "CPU could not keep up" in done.stderr
    assert result["live"]["cpu_bound"] and result["live"]["dilation"] == 20
    assert result["summary"]["pfc_pauses"] > 0 and result["summary"]["drops"] == 0


@pytest.mark.parametrize("mtu", [1024, 4096])
def test_a_lone_flow_takes_as_long_as_in_virtual_time(mtu):
    scenario = load_scenario("collision", TINY | {"endpoint.mtu": mtu})
    live = run_live(scenario, dilation=20_000)
    assert not live.notes["live"]["cpu_bound"]
    assert live.flows["fct_ns"] == pytest.approx(run_virtual(scenario).flows["fct_ns"], rel=0.03)


def test_a_link_fails_at_its_time():
    down = [{"at": "5us", "link": ["leaf0", spine], "down": True} for spine in ("spine0", "spine1")]
    back = [event | {"at": "10us", "down": False} for event in down]
    summary = run_live(load_scenario("collision", TINY | {"events": down + back})).summary
    assert summary["flows_completed"] == 1
    assert summary["drops"] > 0 and summary["naks"] > 0


def states(report):
    return {check["name"]: check["state"] for check in report["checks"]}


def test_doctor_finds_what_the_other_tests_rely_on():
    found = states(flowgap_json("doctor", "--require", "af_xdp,Virtual-Time"))
    for name in "virtual time", "namespaces", "veth", "bridge", "IPv6", "AF_XDP", "Scapy port":
        assert found[name] == "ok"


def unshared(flags, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = ["unshare", flags, *COMMAND, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)


@pytest.mark.tool("unshare")
def test_without_root_doctor_works_and_labs_say_what_they_need():
    done = unshared("-U", "doctor", "--json", "--require", "AF_XDP", "--require", "virtual time")
    report = json.loads(done.stdout)
    assert (done.returncode, report["unmet"]) == (1, ["AF_XDP"])
    expected = {"virtual time": "ok", "namespaces": "missing", "AF_XDP": "untested"}
    assert expected.items() <= states(report).items()
    assert all(check["fix"] for check in report["checks"] if check["state"] == "missing")
    for arguments in ["up"], ["status"], ["run", "incast", "--live"]:
        done = unshared("-U", *arguments)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "sudo" in done.stderr


@pytest.mark.tool("unshare")
def test_where_bpf_is_refused_the_fallback_is_announced_and_recorded():
    """Root of a user namespace may make veths, but not load an XDP program."""
    found = states(json.loads(unshared("-Urn", "doctor", "--json").stdout))
    assert (found["AF_XDP"], found["Scapy port"]) == ("missing", "ok")
    flows = '--set=workload.flows=[{src="h0", dst="h2", size="10KB"}]'
    done = unshared("-Urn", "run", "lab", flows, "--live", "--json")
    assert done.stderr.count("falling back to the Scapy port") == 1
    result = json.loads(done.stdout)
    assert (result["live"]["port"], result["summary"]["flows_completed"]) == ("scapy", 1)
