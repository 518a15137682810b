"""A run's warnings, and what it says of flows that did not complete."""

import pytest

import flowgap as api
from testbed.run.advice import describe_unfinished
from testbed.run.display import print_result
from testbed.scenario.scenario import scenario_from
from tests.studies import tiny
from tests.support import flowgap

pytestmark = pytest.mark.slow

FLOW = {"src": "h0", "dst": "h2", "size": "1MB"}


def warnings(agent, **endpoint):
    table = {"agent": agent, "endpoint": endpoint, "workload": {"flows": [FLOW | {"qps": 2}]}}
    summary = api.run(scenario_from(table, "test")).summary
    assert bool(summary["gaps_masked"]) == ("masked" in str(summary["warnings"]))
    return summary["warnings"]


def test_masked_gaps_are_named_with_their_remedy():
    agent = {"policy": "periodic", "period": "100KB"}
    [warning] = warnings(agent, source_ports="per-host")
    assert "--repath port" in warning
    assert not warnings(agent | {"repath": "port"}, source_ports="per-host")
    assert not warnings(agent)


@pytest.mark.parametrize("policy", ["hf2t", "stepwise"])
def test_a_threshold_that_was_never_learned_is_named(policy):
    [warning] = warnings({"policy": policy})
    assert f"{policy} never learned its threshold on 1 of 1 sending hosts" in warning
    for remedy in {"training": 100}, {"threshold": "5us"}, {"hosts": ["h1"]}:
        assert not warnings({"policy": policy} | remedy)


def test_run_and_compare_pass_warnings_on(tmp_path):
    assert "warning: hf2t never" in flowgap("run", tiny(tmp_path), "--policy", "hf2t").stderr
    study = api.compare(api.load_scenario(tiny(tmp_path), {"policy": "hf2t"}), seeds=1)
    [finding] = [text for text in study.findings if "never learned" in text]
    assert finding.startswith("A note on one of the runs (hf2t, seed 1): ")


def message(**table):
    scenario = scenario_from({"agent": {"policy": "off"}} | table, "test")
    return describe_unfinished(api.run(scenario).summary)


def test_a_stall_without_pfc_is_blamed_on_its_drops():
    text = message(
        topology={"links": [{"between": ["h2", "leaf1"], "loss": 1}]},
        switch={"recovery": "go-back-n"},
        workload={"kind": "allreduce", "size": "100KB"},
    )
    assert "4 of 4 flows did not complete: 2 ran out of retries, 2 waited for another" in text
    assert "link loss" in text
    assert "PFC" not in text and "deadlock" not in text


def deadlocking(**switch):
    # Each flow goes two hops round a ring, so each link's buffer waits for the next one's.
    ring = [[f"s{at}", f"s{(at + 1) % 5}"] for at in range(5)]
    links = [{"between": ends} for ends in ring + [[f"h{at}", f"s{at}"] for at in range(5)]]
    flows = [{"src": f"h{at}", "dst": f"h{(at + 2) % 5}", "size": "10MB"} for at in range(5)]
    return {
        "agent": {"policy": "off"},
        "topology": {"kind": "graph", "switches": [at for at, _ in ring], "links": links},
        "switch": {"buffer": "1MiB"} | switch,
        "endpoint": {"cc": "none"},
        "workload": {"flows": flows},
    }


def test_a_deadlock_is_called_one():
    text = message(**deadlocking())
    assert "5 switch ports held packets and sent none" in text and "deadlock" in text
    assert "switch.watchdog_detection" in text


def test_a_deadlocks_finding_names_its_circle():
    found = api.run(scenario_from(deadlocking(), "test")).summary["findings"][0]
    circle = found["text"].partition("deadlock: ")[2].partition(".")[0].split(" → ")
    assert found["cause"] == "pfc" and circle[0] == circle[-1] and len(set(circle)) == 5


def test_a_run_waits_for_a_slow_watchdog(capsys):
    scenario = scenario_from(deadlocking(watchdog_detection="2s"), "test")
    assert scenario.switch.watchdog_detection > 4 * scenario.endpoint.failure_timeout
    result = api.run(scenario)
    assert result.summary["ended"] == "finished" and result.summary["pfc_storms"]
    print_result(result)
    assert f"{result.summary['pfc_storms']} PFC storms" in capsys.readouterr().out


def test_a_link_that_stays_down_is_named():
    down = [{"at": "5us", "link": ["h2", "leaf1"], "down": True}]
    text = message(workload={"flows": [FLOW]}, events=down)
    assert "1 ran out of retries. Links still down: h2:leaf1." in text


def test_a_time_limit_tells_late_flows_from_slow_ones():
    text = message(workload={"flows": [FLOW, FLOW | {"start": "1s"}]}, time_limit="20us")
    assert text == (
        "2 of 2 flows did not complete: 1 had yet to start, 1 had not finished when the time limit "
        "ended the run. Completion times cover only the flows that completed"
    )


def test_timeouts_without_drops_point_to_the_timeout():
    text = message(workload={"flows": [FLOW]}, endpoint={"retransmit_timeout": "500ns"})
    assert "dropped nothing" in text and "endpoint.retransmit_timeout" in text
