"""A run's findings and its table of links, against faults that are planted and arithmetic."""

import pytest

import flowgap as api
from testbed.run.display import print_result
from testbed.scenario.scenario import scenario_from
from tests import planted

pytestmark = pytest.mark.slow


def run(flows, traces=False, **changes):
    table = {
        "topology": {"leaves": 2, "spines": 2, "hosts_per_leaf": 4},
        "agent": {"policy": "off"},
        "switch": {"balancer": "ecmp"},
        "workload": {"flows": flows},
    }
    return api.run(scenario_from(table, "test"), changes, traces=traces)


def flow(src, dst, size="1MB", **more):
    return {"src": f"h{src}", "dst": f"h{dst}", "size": size, **more}


def first(result):
    found = result.summary["findings"][0]
    return found["cause"], found["link"]


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("cause", [*planted.CAUSES, "healthy"])
def test_the_first_finding_names_the_planted_fault(cause, seed):
    case = planted.case(cause, seed)
    findings = case.run().summary["findings"]
    assert case.is_answered_by(findings), findings
    assert all(bool(at["advice"]) == (cause != "healthy") for at in findings)
    weights = [at["weight_us"] for at in findings]
    assert weights == sorted(weights, reverse=True)


def test_a_slow_uplink_is_found_among_a_rings_collisions(capsys):
    slow = [{"between": ["leaf0", "spine1"], "rate": "100Gbps"}]
    changes = {"topology.links": slow, "workload.jobs[0].size": "64MiB"}
    result = api.run(api.load_scenario("ai-ring", changes))
    assert first(result) == ("slow_link", ["leaf0", "spine1"])
    assert "collision" in [at["cause"] for at in result.summary["findings"]]
    print_result(result)
    printed = capsys.readouterr().out
    assert printed.index("busbw") < printed.index("Goodput") < printed.index("1. Slow link: leaf0")
    assert "Slowdown" not in printed


def test_a_collision_names_its_flows_and_no_others():
    result = api.run(api.load_scenario("collision", {"policy": "off"}), traces=True)
    found = result.summary["findings"][0]
    slow = (result.flows["fct_ns"] > 1.5 * result.flows["ideal_ns"]).nonzero()[0].tolist()
    assert sorted(found["flows"]) == slow and len(slow) == 2
    assert [at for at in range(6) if f"h{at} → h{at + 6}" in found["text"]] == slow
    (link,) = [at for at in result.summary["links"] if at["link"] == found["link"]]
    assert (link["flows"], link["ecn_marks"]) == (2, result.summary["ecn_marks"])
    taken = [at["bursts"][0]["via"] for at in result.traces["timelines"][:2]]
    assert taken == [found["link"][1]] * 2


@pytest.mark.parametrize("balancer", ["ecmp", "letflow"])
def test_advice_on_a_collision_leaves_out_what_the_run_already_does(balancer):
    flows = [flow(at, at + 4) for at in range(2)]
    runs = (run(flows, balancer=balancer, seed=seed).summary["findings"][0] for seed in range(20))
    found = next(at for at in runs if at["cause"] == "collision")
    hashed = balancer == "ecmp"
    assert found["text"].startswith("Hash collision" if hashed else "Shared link")
    assert ("adaptive routing" in found["advice"]) == ("flowgap pin" in found["advice"]) == hashed
    assert "--policy drain" in found["advice"]


def test_a_slow_link_that_is_shut_down_is_not_reported():
    link = ["leaf0", "spine1"]
    changes = {"topology.links": [{"between": link, "rate": "25Gbps"}]}
    events = [{"at": "0us", "link": link, "down": True}]
    result = run([flow(0, 4), flow(1, 5)], events=events, **changes)
    assert first(result)[0] == "uplink_capacity"
    assert "slow_link" not in [at["cause"] for at in result.summary["findings"]]


def test_a_run_prints_no_line_about_what_it_lacks(capsys):
    print_result(run([flow(0, 4, "10KB")]))
    plain = capsys.readouterr().out
    assert "flowlet" not in plain and "Agent" not in plain and "in the first" not in plain
    print_result(api.run(api.load_scenario("reference", {"workload.duration": "10us"})))
    assert "Queues    in the first 10us, " in capsys.readouterr().out


@pytest.mark.parametrize("avoid", ["leaf0:spine1", "spine1"])
def test_an_avoided_link_gives_no_room(avoid):
    flows = [flow(at, at + 4, qps=3) for at in range(4)]
    result = run(flows, policy="pin", avoid=avoid, **{"topology.spines": 4})
    findings = {at["cause"]: at["text"] for at in result.summary["findings"]}
    assert "collision" not in findings
    assert "can carry 300Gbps with 1 avoided" in findings["uplink_capacity"]


RANKS = {"hosts": ["h0", "h4", "h1", "h5"], "iterations": 3}
SHORT_OF_UPLINKS = {
    "jobs": [RANKS | {"size": "1MiB", "compute": "10ms"}],
    "training": RANKS | {"dp_bytes": "1MiB", "layers": 1, "forward": "3ms", "dp_overlap": False},
}


@pytest.mark.parametrize("kind", SHORT_OF_UPLINKS)
def test_a_job_that_is_cut_short_is_not_charged_for_its_computing(kind):
    def findings(iterations, **more):
        job = SHORT_OF_UPLINKS[kind]
        job = [job[0] | iterations] if kind == "jobs" else job | iterations
        topology = {"leaves": 2, "spines": 1, "hosts_per_leaf": 4}
        table = {"topology": topology, "agent": {"policy": "off"}, "workload": {kind: job}}
        return api.run(scenario_from(table | more, "test")).summary["findings"]

    whole = findings({"iterations": 2})
    cut = findings({}, time_limit="19ms" if kind == "jobs" else "25ms")
    assert [at["cause"] for at in cut] == [at["cause"] for at in whole] != ["healthy"]
    assert cut[0]["weight_us"] == pytest.approx(whole[0]["weight_us"], rel=0.1)


def test_links_count_what_crossed_them_at_the_rates_that_they_had():
    halved = [{"at": "0us", "link": ["leaf0", "h1"], "rate": "50Gbps"}]
    result = run([flow(0, 1, "4MB"), flow(2, 3, "1MB")], events=halved, cc="none")
    links = {tuple(at["link"]): at for at in result.summary["links"]}
    slow, sender, other = links["leaf0", "h1"], links["h0", "leaf0"], links["leaf0", "h3"]
    assert slow["load"] == pytest.approx(1, abs=0.02) and slow["rate_gbps"] == 50
    assert (sender["load"], other["load"]) == pytest.approx((0.5, 0.125), abs=0.01)
    assert slow["queue_bytes"]["max"] > 400_000 and other["queue_bytes"]["max"] < 2000
    assert sender["pfc_pauses"] == result.summary["pfc_pauses"] > 0 == slow["pfc_pauses"]
    assert (slow["flows"], sender["flows"]) == (1, 1)


@pytest.mark.parametrize("operation", ["write", "read"])
def test_an_incast_is_where_the_data_arrives(operation):
    ends = [(at, 7) if operation == "write" else (7, at) for at in range(4, 7)]
    result = run([flow(*own, operation=operation) for own in ends])
    assert first(result) == ("incast", ["leaf1", "h7"])
    assert "3 hosts (h4, h5 and h6)" in result.summary["findings"][0]["text"]


@pytest.mark.parametrize(
    ("flows", "changes", "cause"),
    [
        ([flow(0, 4, qps=8)], {"topology.spines": 1}, "healthy"),  # they share only their own NIC
        ([flow(0, 4, "10KB", messages=5, interval="100us")], {}, "healthy"),
        ([flow(0, 4, "10MB")], {"time_limit": "100us"}, "healthy"),
        ([flow(0, 4)], {"time_limit": "8us"}, "healthy"),  # before the first ACK
        ([flow(0, 4)], {"endpoint.window": "8KiB"}, "unknown"),
        (
            [flow(0, 4)],
            {
                "balancer": "spray",
                "topology.links": [{"between": ["leaf0", "spine0"], "delay": "3us"}],
            },
            "reordering",
        ),
        ([flow(0, 4)], {"events": [{"at": "20us", "link": ["h4", "leaf1"], "down": True}]}, "loss"),
    ],
)
def test_other_runs_get_a_true_verdict(flows, changes, cause):
    assert first(run(flows, **changes))[0] == cause


def test_drops_from_a_full_buffer_are_put_down_to_their_port():
    changes = {"recovery": "go-back-n", "switch.buffer": "64KiB"}
    summary = run([flow(at, 3, "100KB") for at in range(3)], **changes).summary
    causes = {at["cause"]: at["link"] for at in summary["findings"]}
    assert causes["loss"] == ["leaf0", "h3"]
    assert sum(at["drops"] for at in summary["links"]) == summary["drops"] > 0


def test_traces_follow_the_slowest_flows_and_the_busiest_leaf():
    """The largest flows are fast, and the first leaves' uplinks fill the trace."""
    flows = [flow(at, at + 40, "300KB") for at in range(20)] + [flow(79, 20, "200KB")]
    shape = {"topology.leaves": 80, "topology.hosts_per_leaf": 1}
    slow = [{"between": ["leaf79", f"spine{at}"], "rate": "5Gbps"} for at in range(2)]
    events = [{"at": "0us", "link": at["between"], "rate": at["rate"]} for at in slow]
    traces = run(flows, traces=True, events=events, **shape | {"topology.links": slow[:1]}).traces
    assert 20 in [at["flow"] for at in traces["rates"]["flows"]]
    assert traces["timelines"][0]["flow"] == 20 and traces["timelines"][0]["bursts"]
    assert "leaf79" in [at["leaf"] for at in traces["load"]["uplinks"]]


def test_a_cable_lists_links_are_named_with_their_ports(tmp_path):
    rows = ["From,From Port,To,To Port,Speed"]
    rows += [f"gpu-{at},eth0,tor,swp{at},{25 if at == 2 else 100}G" for at in range(4)]
    (tmp_path / "cables.csv").write_text("\n".join(rows))
    table = {"topology": {"file": str(tmp_path / "cables.csv"), "server_names": "gpu-*"}}
    result = api.run(scenario_from(table | {"workload": {"flows": [flow(0, 2)]}}, "test"))
    name = result.hosts[2]
    assert first(result) == ("slow_link", ["tor", name])
    assert f"tor:swp2 → {name} ran at 25Gbps" in result.summary["findings"][0]["text"]


def test_one_sender_and_the_receivers_own_notices_make_no_incast():
    """At its longest, the queue toward h6 has h4's data and the clear-to-sends of h6's flows."""
    sizes = {"tp_bytes": "4MiB", "ep_bytes": "512KiB", "pp_bytes": "1MiB", "dp_bytes": "8MiB"}
    model = {"tp": 2, "pp": 2, "ep": 2, "layers": 2, "microbatches": 4, "forward": "200us"}
    table = {
        "topology": {"kind": "rails", "servers": 8, "gpus_per_server": 2, "servers_per_leaf": 2},
        "workload": {"training": model | sizes},
    }
    changes = {"policy": "off", "switch.balancer": "ecmp"}
    findings = api.run(scenario_from(table, "test"), changes).summary["findings"]
    assert "incast" not in [finding["cause"] for finding in findings]
