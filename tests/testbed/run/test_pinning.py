"""The policy `pin`, judged by where the switches then really send the packets."""

import random
from statistics import mean

import pytest

from hostagent.config import read_agent_config
from native.base.errors import BadInput
from testbed.run.fabric import Fabric
from testbed.run.pinning import path_counts
from testbed.run.runner import Watch, drive, run_virtual
from testbed.run.traffic import Traffic
from testbed.scenario.cautions import cautions
from testbed.scenario.scenario import load_scenario, scenario_from
from testbed.scenario.shorthands import expanded
from tests.support import flowgap

LEAF_SPINE = {"leaves": 2, "spines": 4, "hosts_per_leaf": 4}
SPINES = [f"spine{at}" for at in range(4)]
SEEDS = range(1, 6)


def pinned(flows, topology=LEAF_SPINE, **changes):
    """Each flow is its source, its destination and its number of QPs, which send a packet each."""
    listed = [{"src": f"h{a}", "dst": f"h{b}", "qps": qps, "size": "8B"} for a, b, qps in flows]
    table = {
        "topology": topology,
        "agent": {"policy": "pin"},
        "switch": {"balancer": "ecmp"},
        "workload": {"flows": listed},
    }
    changes = {key.replace("__", "."): at for key, at in changes.items()}
    return scenario_from(table, "pinned", expanded(changes))


def sent(scenario):
    """The data packets on each link between switches that had any, by sender and receiver."""
    traffic = Traffic(scenario)
    fabric = Fabric(scenario, traffic.connections)
    summary = drive(traffic, fabric, fabric.simulator(), Watch(), "virtual").summary
    assert summary["flows_completed"] == summary["flows"]
    return {
        (name, port.peer, number): packets
        for name, ports in scenario.network.switches.items()
        for number, port in enumerate(ports)
        if port.peer in fabric.switches
        and (packets := fabric.switches[name].port_stats(number).data_packets)
    }


def uplinks(scenario, leaf="leaf0"):
    return {to: packets for (name, to, _), packets in sent(scenario).items() if name == leaf}


def source_ports(scenario):
    connections = Traffic(scenario).connections
    Fabric(scenario, connections)
    hosts, _, ports = connections.ends()
    return [ports[hosts == host.index].tolist() for host in scenario.network.hosts]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_hosts_qps_to_a_peer_are_even_over_the_spines(seed):
    assert uplinks(pinned([(0, 5, 12)], seed=seed)) == dict.fromkeys(SPINES, 3)


@pytest.mark.parametrize("peers", [(4, 5, 6, 7), (5, 6, 7, 4), (6, 6, 6, 6)])
def test_a_leafs_hosts_with_one_qp_each_start_apart(peers):
    flows = [(host, peer, 1) for host, peer in enumerate(peers)]
    assert uplinks(pinned(flows)) == dict.fromkeys(SPINES, 1)


def test_the_six_flows_of_collision_get_a_spine_each():
    changes = {"policy": "pin", "balancer": "ecmp", "workload.flows[*].size": "8B"}
    assert list(uplinks(load_scenario("collision", expanded(changes))).values()) == 6 * [1]


def test_three_tiers_get_a_qp_on_each_core():
    scenario = pinned([(0, 53, 9)], {"kind": "fat-tree", "k": 6})
    assert path_counts(scenario) == {9}
    assert sorted(sent(scenario).values()) == 18 * [1] + 6 * [3]


def test_a_polarised_hash_is_dealt_over_the_paths_that_it_leaves():
    scenario = pinned([(0, 15, 4)], {"kind": "fat-tree", "k": 4}, switch__hash_seed=7)
    assert path_counts(scenario) == {2}
    assert set(sent(scenario).values()) == {2}


def test_a_bond_deals_over_both_of_its_leaves():
    scenario = pinned([(0, 7, 16)], LEAF_SPINE | {"leaves": 4, "dual_homed": True})
    scenario = scenario.changed({"workload.flows[0].dst": scenario.network.hosts[-1].name})
    assert path_counts(scenario) == {16}
    assert list(sent(scenario).values()) == 16 * [2]


@pytest.mark.parametrize("avoid", ["spine2", "leaf0:spine2", "leaf1:spine2", " Spine2 : leaf0 ,"])
def test_an_avoided_switch_or_link_gets_no_qp(avoid):
    assert uplinks(pinned([(0, 5, 6)], avoid=avoid)) == {"spine0": 2, "spine1": 2, "spine3": 2}


def parallel(tmp_path):
    """Two leaves, each with three cables to one spine."""
    rows = [f"gpu{n},mlx5_0,leaf{n},Eth1/1" for n in (1, 2)]
    rows += [f"leaf{n},Eth3{k}/1,spine,Eth{n}{k}/1" for n in (1, 2) for k in (1, 2, 3)]
    (tmp_path / "cables.csv").write_text("\n".join(["From,From Port,To,To Port", *rows]))
    return {"file": str(tmp_path / "cables.csv")}


@pytest.mark.parametrize(
    "change",
    [
        {"avoid": "leaf1:Eth32/1"},
        {"avoid": "spine:eth12/1"},
        {"events": [{"at": "0s", "link": ["spine", "leaf1:Eth32/1"], "down": True}]},
    ],
)
def test_a_port_names_one_of_several_parallel_cables(tmp_path, change):
    packets = sent(pinned([(0, 1, 6)], parallel(tmp_path), **change))
    assert {port: n for (at, _, port), n in packets.items() if at == "leaf1"} == {1: 3, 3: 3}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"avoid": "leaf1:Eth34/1"}, "leaf1 has no port 'Eth34/1'"),
        ({"avoid": "leaf1:Eth1/1"}, "leads to the host gpu1"),
        ({"topology__links": [{"between": ["leaf1:Eth31/1", "spine:Eth12/1"]}]}, "another cable"),
    ],
)
def test_a_wrong_port_is_refused(tmp_path, change, complaint):
    with pytest.raises(BadInput, match=complaint):
        pinned([(0, 1, 1)], parallel(tmp_path), **change)


def test_an_avoided_link_leaves_its_spine_to_other_leaves():
    scenario = pinned([(0, 5, 4)], LEAF_SPINE | {"leaves": 3}, avoid=["leaf2:spine2"])
    assert uplinks(scenario) == dict.fromkeys(SPINES, 1)


def test_a_link_that_is_down_at_first_is_not_among_the_paths():
    events = [{"at": "0s", "link": ["leaf1", "spine1"], "down": True}]
    assert uplinks(pinned([(0, 5, 6)], events=events)) == {"spine0": 2, "spine2": 2, "spine3": 2}


def test_a_later_failure_is_not_foreseen_and_hashes_the_qps_anew():
    events = [{"at": "1us", "link": ["leaf0", "spine1"], "down": True}]
    spreads = set()
    for seed in SEEDS:
        healthy = pinned([(0, 5, 12)], seed=seed, **{"workload.flows[0].start": "10us"})
        failing = healthy.changed({"events": events})
        assert source_ports(failing) == source_ports(healthy)
        spreads.add(tuple(uplinks(failing).values()))
    assert len(spreads) > 1


def test_a_host_takes_no_account_of_what_the_others_do():
    flows = [(1, 4, 3), (0, 5, 2), (2, 5, 1)]
    alone = pinned(flows, agent__hosts=["h0"])
    assert source_ports(alone)[0] == source_ports(pinned(flows))[0]
    unpinned = source_ports(pinned(flows, policy="off"))
    assert source_ports(alone)[1:] == unpinned[1:] and source_ports(alone)[0] != unpinned[0]


@pytest.mark.parametrize(
    ("changes", "caution"),
    [
        ({"balancer": "letflow"}, "Add --balancer ecmp"),
        ({"switch__hash": "qp"}, "hash each QP's number"),
        ({"avoid": SPINES}, None),
        ({"repath": "none"}, None),
    ],
)
def test_qps_that_cannot_be_pinned_connect_as_they_would_have(changes, caution):
    scenario = pinned([(0, 5, 8)], **changes)
    assert source_ports(scenario) == source_ports(scenario.changed({"agent.policy": "off"}))
    assert [caution in text for text in cautions([scenario])] == [True] * bool(caution)


@pytest.mark.parametrize(
    ("avoid", "complaint"),
    [
        ("spnie1", "no switch 'spnie1'; did you mean 'spine1'"),
        ("h0:leaf0", "no switch 'h0'"),
        ("leaf0:leaf1", "no link joins"),
        ([["leaf0", "spine0"]], "avoid"),
    ],
)
def test_what_cannot_be_avoided_is_refused(avoid, complaint):
    with pytest.raises(BadInput, match=complaint):
        pinned([(0, 5, 1)], avoid=avoid)


@pytest.mark.slow
def test_an_agent_cannot_pin_and_says_what_can():
    with pytest.raises(BadInput, match="flowgap pin -- COMMAND"):
        read_agent_config({"policy": "pin"})
    assert "flowgap pin -- COMMAND" in flowgap("up", "--policy", "pin", expect=2).stderr


def bandwidths(scenario, seeds):
    """Of each job, over the seeds."""
    runs = [run_virtual(scenario.changed({"seed": seed})).summary["jobs"] for seed in seeds]
    return [mean(job["busbw_gbytes_s"] for job in own) for own in zip(*runs, strict=True)]


def small(name, **changes):
    """A built-in cluster with one GPU in each server, and the advised settings."""
    scenario = load_scenario(name)
    jobs = [
        job.model_dump(mode="json", exclude={"pxn"})
        | {"hosts": [f"h{rank // 8}" for rank in job.ranks(scenario.network)[::8]], "size": "16MiB"}
        for job in scenario.workload.jobs
    ]
    advised = {"policy": "pin", "qps": 4, "split_data": True, "skew": "20us"}
    smaller = {"topology.gpus_per_server": 1, "workload.jobs": jobs}
    return scenario.changed(smaller | expanded(advised | changes))


def random_ring(spines):
    hosts = random.Random(spines).sample([f"h{at}" for at in range(3 * spines)], 3 * spines)
    job = {"hosts": hosts, "collective": "sendrecv", "size": "4MiB"}
    changes = {
        "topology": {"leaves": 3, "spines": spines, "hosts_per_leaf": spines, "rate": "200Gbps"},
        "workload.jobs": [job | {"channels": 1, "qps": spines, "split_data": True, "skew": "20us"}],
    }
    return small("ai-ring").changed(changes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ai-ring", "ai-alltoall", "ai-two-jobs", 6, 16, 32])
def test_pinned_jobs_are_nearly_as_fast_as_on_one_big_switch(name):
    scenario = small(name) if isinstance(name, str) else random_ring(name)
    ideal, ours = bandwidths(scenario.on_one_switch(), [1]), bandwidths(scenario, [1])
    assert all(own >= 0.95 * best for own, best in zip(ours, ideal, strict=True))
    if name != "ai-alltoall":  # whose many QPs even out the hash by themselves
        assert bandwidths(scenario.changed({"agent.policy": "off"}), [1])[0] < 0.98 * ours[0]


@pytest.mark.slow
def test_a_ring_that_avoids_a_slow_uplink_gets_what_the_others_allow():
    slow = {"topology.links": [{"between": ["leaf0", "spine0"], "rate": "200Gbps"}]}
    changes = slow | {"qps": 12, "workload.jobs[0].size": "4MiB"}  # with ai-ring's own slices
    share = {"topology.host_rate": "300Gbps"}  # three uplinks for four hosts
    [allowed] = bandwidths(small("ai-ring", **changes | share).on_one_switch(), [1])
    assert bandwidths(small("ai-ring", **changes, avoid="leaf0:spine0"), [1])[0] > 0.9 * allowed
    assert bandwidths(small("ai-ring", **changes), [1])[0] < 0.9 * allowed


@pytest.mark.slow
def test_after_a_link_fails_pinned_qps_are_as_good_as_unpinned_ones():
    events = [{"at": "1us", "link": ["leaf0", "spine0"], "down": True}]
    scenario = small("ai-ring", events=events, **{"workload.jobs[0].size": "4MiB"})
    [unpinned] = bandwidths(scenario.changed({"agent.policy": "off"}), SEEDS)
    assert unpinned / bandwidths(scenario, SEEDS)[0] < 1.10
