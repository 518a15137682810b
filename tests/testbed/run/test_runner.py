import numpy as np
import pytest

from native.base.errors import RunFailed
from testbed.run import fabric
from testbed.run.runner import Watch, run_virtual
from testbed.scenario.scenario import load_scenario, scenario_from

ACROSS = {"src": "h0", "dst": "h2"}


def run(*flows, watch=None, workload=None, **tables):
    """On two leaves of two hosts and four spines, at 100 Gb/s and 1 us a link."""
    table = {"agent": {"policy": "off"}, "workload": {"flows": list(flows)} | (workload or {})}
    return run_virtual(scenario_from(table | tables, "test"), watch)


def event(at, a, b, **change):
    return {"at": at, "link": [a, b], **change}


def test_leaving_out_the_findings_changes_nothing_else():
    flows = [ACROSS | {"size": "200KB"}, {"src": "h1", "dst": "h2", "size": "200KB"}]
    full, bare = (run(*flows, watch=Watch(findings=wanted)) for wanted in (True, False))
    assert full.summary["findings"] and full.summary["links"]
    assert bare.summary == full.summary | {"findings": [], "links": []}
    assert bare.flows.tolist() == full.flows.tolist()


def test_a_lone_flow_takes_the_time_worked_out_by_hand():
    # At 8 Gb/s a byte takes 1 ns. A frame has 58 bytes of headers, the first 16 more; an ACK 62.
    result = run(ACROSS | {"size": "100KiB"}, topology={"rate": "8Gbps"})
    first_frame, other_frames = 1024 + 58 + 16, 99 * (1024 + 58)
    # The frames behind the first also wait for its 16 more bytes at the receiver's agent.
    by_hand = 4 * (first_frame + 1000) + other_frames + 16 + 4 * (62 + 1000)
    assert result.flows["fct_ns"].tolist() == [by_hand]
    assert result.summary["fct_us"]["p999"] == by_hand / 1000
    assert result.summary["goodput_gbps"] == pytest.approx(102_400 * 8 / by_hand)
    assert (result.summary["flowlets"], result.summary["data_packets"]) == (1, 100)
    assert sorted(path["share"] for path in result.summary["paths"]) == [0, 0, 0, 1]


def test_a_result_repeats_from_its_own_scenario_however_it_is_watched(tmp_path):
    changes = {"workload.duration": "1ms", "workload.distribution": "storage"}
    first = run_virtual(load_scenario("asymmetric", changes))
    seen = []
    watch = Watch(seen.append, {("leaf0", "spine1"): tmp_path / "link.pcap"}, traces=True)
    again = run_virtual(scenario_from(first.scenario, "result"), watch)
    assert again.summary == first.summary
    assert again.flows.tobytes() == first.flows.tobytes()
    assert seen and seen[0].flows == len(first.flows)


def test_a_flow_leaves_a_failed_link_and_only_the_returned_one_is_used():
    events = [event("20us", "leaf1", f"spine{n}", down=True) for n in range(4)]
    events.append(event("100us", "leaf1", "spine2", down=False))
    summary = run(ACROSS | {"size": "2MB"}, events=events).summary
    assert summary["flows_completed"] == 1
    assert summary["drops"] > 0 and summary["wasted_bytes"] > 0
    assert summary["paths"][2]["bytes"] > 1_800_000


def test_a_link_that_slows_slows_the_flow():
    # 100 us at full rate carry 1.25 MB of the 2.5 MB on the wire, and the rest takes 1 ms.
    slowed = [event("100us", "h0", "leaf0", rate="10Gbps")]
    result = run(ACROSS | {"size": "2366KB"}, events=slowed)
    assert result.summary["fct_us"]["mean"] == pytest.approx(1100, rel=0.02)


def test_flows_that_never_finish_are_reported():
    flows = ACROSS | {"size": "1MB"}, {"src": "h1", "dst": "h3", "size": "1MB"}
    result = run(*flows, events=[event("40us", "h2", "leaf1", down=True)])
    summary = result.summary
    assert (summary["flows"], summary["flows_completed"], summary["flows_failed"]) == (2, 1, 1)
    assert summary["job_time_us"] is None
    assert result.flows["fct_ns"][0] == -1
    assert 0 < result.flows["acked_bytes"][0] < 10**6


def test_a_ring_behind_a_dead_host_stalls_and_the_run_ends():
    dead = [event("10us", "h2", "leaf1", down=True)]
    summary = run(workload={"kind": "allreduce"}, events=dead).summary
    assert (summary["ended"], summary["flows_completed"]) == ("stalled", 0)


def test_a_late_flow_is_not_taken_for_a_stall():
    summary = run(ACROSS | {"size": "1KB"}, ACROSS | {"size": "1KB", "start": "10min"}).summary
    assert (summary["ended"], summary["flows_completed"]) == ("finished", 2)


def test_a_long_message_is_not_taken_for_a_stall():
    summary = run(ACROSS | {"size": "2MB"}, topology={"rate": "100Mbps"}).summary
    assert (summary["ended"], summary["flows_completed"]) == ("finished", 1)


def test_the_time_limit_ends_a_run():
    summary = run(ACROSS | {"size": "1GB"}, time_limit="1ms").summary
    assert (summary["ended"], summary["fct_us"]["mean"]) == ("time_limit", None)
    assert summary["goodput_gbps"] == pytest.approx(100 * 1024 / 1082, rel=0.02)


def test_each_step_of_a_ring_waits_for_the_one_before():
    # Four hosts take six steps, each of one packet over two links of 10 us; then the last ACK.
    topology = {"leaves": 1, "hosts_per_leaf": 4, "delay": "10us"}
    summary = run(workload={"kind": "allreduce", "size": "400B"}, topology=topology).summary
    assert summary["job_time_us"] == pytest.approx(6 * 20 + 20, abs=1)


def test_a_weight_that_changes_halfway_gives_the_mean_of_both_shares():
    flows = [ACROSS | {"size": "64KiB", "backlogged": True, "group": name} for name in "ab"]
    summary = run(
        *flows,
        workload={"duration": "2ms", "groups": [{"name": "a"}, {"name": "b"}]},
        endpoint={"scheduler": "palos"},
        events=[{"at": "1ms", "group": "a", "weight": 9}],
    ).summary
    shares = [group["goodput_gbps"] / summary["goodput_gbps"] for group in summary["groups"]]
    assert shares == pytest.approx([0.7, 0.3], abs=0.01)


def test_tenants_get_their_weights_shares():
    summary = run_virtual(load_scenario("tenants", {"workload.duration": "3ms"})).summary
    for group in summary["groups"]:
        share = group["goodput_gbps"] / summary["goodput_gbps"]
        assert share == pytest.approx(group["weight"] / 10, rel=0.03)


def test_latency_sensitive_messages_are_timed():
    probe = ACROSS | {"size": "64B", "messages": 10, "interval": "50us", "latency_sensitive": True}
    (group,) = run(probe | {"group": "a"}, workload={"groups": [{"name": "a"}]}).summary["groups"]
    assert group["message_latency_us"]["p99"] == pytest.approx(8, abs=0.1)
    assert group["slowdown"]["mean"] == 1


def test_an_exhausted_pool_fails_the_run(monkeypatch):
    monkeypatch.setattr(fabric, "_MAX_HEADERS", 20)
    with pytest.raises(RunFailed, match="more packets than fit"):
        run(ACROSS | {"size": "1MB"})


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"time_limit": "130us"},
        {"events": [event("50us", "h0", "leaf0", rate="400Gbps")]},
        {"events": [event("50us", "h2", "leaf1", down=True)], "endpoint": {"retries": 0}},
    ],
    ids=["plain", "time limit", "faster link", "failure"],
)
def test_traces_change_no_result(changes):
    """A run with traces stops far more often on its way."""
    flows = ACROSS | {"size": "3MB"}, {"src": "h3", "dst": "h2", "size": "1MB"}
    plain, traced = (run(*flows, watch=Watch(traces=on), **changes) for on in (False, True))
    assert plain.summary == traced.summary
    if not changes:
        assert 0 <= plain.summary["ended_us"] - plain.flows["fct_ns"].max() / 1e3 <= 4


def test_traces_agree_with_the_summary():
    agent = {"policy": "periodic", "timeout": "10us"}
    result = run(ACROSS | {"size": "4MB"}, agent=agent, watch=Watch(traces=True))
    summary, (timeline,), load = result.summary, result.traces["timelines"], result.traces["load"]
    assert len(timeline["cuts"]) == summary["gaps_injected"] > 5
    assert len(timeline["bursts"]) == summary["flowlets"]
    assert sum(burst["packets"] for burst in timeline["bursts"]) == summary["data_packets"]
    assert sum(result.traces["gaps"]["count"]) == summary["data_packets"] - 1
    sent = {at["via"]: at["bytes"][-1] for at in load["uplinks"] if at["leaf"] == "leaf0"}
    assert sent == {path["via"]: path["bytes"] for path in summary["paths"]}
    assert (np.diff(load["time_ns"]) > 0).all()


@pytest.mark.parametrize("balancer", ["ecmp", "letflow"])
def test_collision_collides_for_most_seeds(balancer):
    changes = {"agent.policy": "off", "switch.balancer": balancer, "time_limit": "8us"}
    runs = [run_virtual(load_scenario("collision", changes | {"seed": n})) for n in range(12)]
    used = [sum(path["bytes"] > 0 for path in result.summary["paths"]) for result in runs]
    assert sum(count < 6 for count in used) >= 9


@pytest.mark.parametrize("name", ["allreduce", "hf2t-hadoop", "hf2t-websearch", "reference"])
def test_a_short_form_of_each_large_built_in_completes(name):
    short = {"workload.size": "256KiB"} if name == "allreduce" else {"workload.duration": "200us"}
    summary = run_virtual(load_scenario(name, short)).summary
    assert summary["flows_completed"] == summary["flows"]
    assert summary["drops"] == 0


@pytest.mark.parametrize("name", ["hf2t-hadoop", "hf2t-websearch"])
def test_the_papers_scenarios_run_the_papers_policy(name):
    assert load_scenario(name).agent.policy == "hf2t"


@pytest.mark.footprint
def test_conga_agrees_with_conweave_ns3_on_its_inputs(shared):
    inputs = {
        "topology.file": shared / "reference" / "leaf_spine_32.topology",
        "workload.file": shared / "reference" / "alistorage_40.flows",
    }
    summary = run_virtual(load_scenario("reference", inputs | {"switch.balancer": "conga"})).summary
    assert (summary["flows_completed"], summary["drops"]) == (39_155, 0)
    assert summary["fct_us"]["mean"] == pytest.approx(39.3, rel=0.2)
    assert summary["slowdown"]["mean"] == pytest.approx(2.12, rel=0.2)
    assert summary["fct_us"]["p99"] == pytest.approx(845, rel=0.3)
