"""Each congestion control on a fabric: fair shares, its queue, every hazard, and conweave-ns3."""

import random

import numpy as np
import pytest

from softswitch.config import RECOVERIES
from testbed.run.fabric import Fabric
from testbed.run.runner import run_virtual
from testbed.run.traffic import Traffic
from testbed.scenario.scenario import load_scenario, scenario_from
from tests.support import BALANCERS, MS, POLICIES, ROOT, SECOND, US, assert_conserved, flowgap_json

pytestmark = pytest.mark.slow

CONTROLS = {cc: {"cc": cc} for cc in ("hpcc", "timely", "dctcp", "swift")}
CONTROLS["bdp"] = {"window": "bdp"}
SENDERS = 8


def bottleneck(control, gbps=100, senders=SENDERS, operation="write", span=12 * MS, **endpoint):
    """Flows join one by one, through one spine. Of the last third of the span, returns each flow's
    share of the link, and the queue's mean delay in microseconds."""
    ends = [(f"h{at}", f"h{SENDERS + at}") for at in range(senders)]
    flows = [
        {"src": src, "dst": dst, "size": "1MB", "backlogged": True, "start": f"{100 * at}us"}
        for at, (src, dst) in enumerate(at[::-1] if operation == "read" else at for at in ends)
    ]
    tables = {
        "topology": {"spines": 1, "hosts_per_leaf": SENDERS, "rate": f"{gbps}Gbps"},
        "agent": {"policy": "off"},
        "switch": {"buffer": "256MiB"},
        "endpoint": CONTROLS[control] | endpoint,
        "workload": {"flows": flows, "duration": "1s", "operation": operation},
    }
    scenario = scenario_from(tables, "test")
    traffic = Traffic(scenario)
    fabric = Fabric(scenario, traffic.connections)
    simulator, queue, begin = fabric.simulator(), [], span * 2 // 3
    ports = fabric.ports_between("leaf0", "spine0")
    simulator.run(begin)
    before = traffic.outcomes()["bytes"]
    for now in np.linspace(begin, span, 500):
        simulator.run(int(now))
        queue.append(max(switch.port_stats(port).queued_bytes for switch, port in ports))
    moved = traffic.outcomes()["bytes"] - before
    return moved * 8 / gbps / (span - begin), np.mean(queue) * 8 / gbps / US


def fairness(shares):
    """Jain's index."""
    return shares.sum() ** 2 / len(shares) / (shares**2).sum()


PAYLOAD = 1024 / 1082  # of a frame's bytes
# The share of the link that is payload, and the least and most queue in microseconds.
SETTLES_AT = {
    "hpcc": (0.95 * 1024 / (1082 + 42), 0, 1),  # its target, less the trailer
    "dctcp": (PAYLOAD, 21, 25),  # 300 KB at 100 Gb/s is 24 us
    "swift": (PAYLOAD, 20, 32),  # a target of 29 us and more, less a round trip of 8 or 9
}


@pytest.mark.parametrize("control", SETTLES_AT)
@pytest.mark.parametrize(
    "variant",
    [
        {"gbps": 25, "span": 30 * MS},
        {"gbps": 100, "span": 15 * MS},
        {"gbps": 400, "span": 10 * MS},
        {"span": 15 * MS, "operation": "read"},
        {"span": 15 * MS, "nic": "connectx"},
    ],
    ids=str,
)
def test_flows_that_join_late_get_fair_shares_at_the_intended_queue(control, variant):
    shares, queue = bottleneck(control, **variant)
    total, least, most = SETTLES_AT[control]
    assert shares.sum() == pytest.approx(total, rel=0.015)
    assert fairness(shares) > 0.9
    assert least <= queue <= most


@pytest.mark.parametrize("gbps", [25, 100, 400])
def test_dcqcn_with_the_window_shares_fairly_at_the_first_threshold(gbps):
    shares, queue = bottleneck("bdp", gbps)
    assert shares.sum() == pytest.approx(PAYLOAD, rel=0.015)
    assert fairness(shares) > 0.9
    assert 80_000 < queue * US * gbps / 8 < 150_000


@pytest.mark.parametrize("gbps", [25, 100, 400])
def test_timely_bounds_the_queue_by_its_upper_threshold(gbps):
    """Its rule has no one fixed point, so neither the shares nor the queue settle."""
    shares, queue = bottleneck("timely", gbps)
    assert shares.sum() > 0.7 and shares.min() > 0.009
    assert queue < 550


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("operation", ["write", "read"])
def test_a_lone_flow_fills_its_link_though_the_nic_seldom_asks_for_acks(control, operation):
    shares, queue = bottleneck(control, senders=1, operation=operation, span=MS, nic="connectx")
    assert shares.sum() == pytest.approx(SETTLES_AT.get(control, [PAYLOAD])[0], rel=0.02)
    assert queue < 1


@pytest.mark.parametrize("control", SETTLES_AT)
def test_constants_fit_a_fabric_a_thousand_times_slower(control):
    def figures(slower):
        links = {"topology.rate": f"{100_000 // slower}Mbps", "topology.delay": f"{slower}us"}
        flows = [{"src": f"h{at}", "dst": "h3", "size": "5MB"} for at in range(3)]
        settings = links | {"endpoint.cc": control, "workload.flows": flows, "agent.policy": "off"}
        summary = run_virtual(load_scenario("lab", settings)).summary
        assert summary["timeouts"] == 0
        return summary["slowdown"]["mean"]

    assert figures(1000) == pytest.approx(figures(1), rel=0.1)


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("operation", ["write", "read"])
def test_a_little_loss_leaves_no_flow_crawling(control, operation):
    ends = [(f"h{at}", "h8")[:: -1 if operation == "read" else 1] for at in range(4)]
    flows = [{"src": src, "dst": dst, "size": "1MB", "messages": 4} for src, dst in ends]
    tables = {
        "topology": {"hosts_per_leaf": 8, "loss": 0.001},
        "agent": {"policy": "off"},
        "endpoint": CONTROLS[control] | {"recovery": "go-back-n"},
        "workload": {"flows": flows, "operation": operation},
    }
    summary = run_virtual(scenario_from(tables, "test")).summary
    assert summary["naks"] > 0
    assert summary["fct_us"]["p99"] < 20_000  # the link needs 1,350, and a timeout 4,000


def test_the_manuals_plug_in_reads_the_hops(tmp_path):
    page = (ROOT / "docs" / "internals" / "endpoint.md").read_text()
    source = page.split("```c\n")[1].split("```")[0]
    (tmp_path / "shy.c").write_text(source)
    flows = ",".join(f'{{src="h{at}",dst="h3",size="5MB"}}' for at in range(2))
    (tmp_path / "two.toml").write_text(f"agent.policy = 'off'\nworkload.flows = [{flows}]")
    run = "run", tmp_path / "two.toml", "--plugin", tmp_path / "shy.c"
    shy, none = (flowgap_json(*run, "--cc", cc)["summary"] for cc in ("shy", "none"))
    assert shy["flows_completed"] == shy["flows"]
    assert shy["pfc_pauses"] == 0 < none["pfc_pauses"]


def hazardous(control, recovery, seed):
    chance = random.Random(f"{control} {recovery} {seed}")
    flows = [
        {
            "src": f"h{chance.randrange(8)}",
            "dst": f"h{chance.randrange(8, 10)}",
            "size": f"{chance.choice([1, 1000, 5000, 300_000])}B",
            "messages": chance.randint(1, 6),
            "operation": chance.choices(["write", "send", "read"], k=chance.choice([1, 1, 3])),
        }
        for _ in range(10)
    ]
    switch = {"recovery": recovery, "balancer": chance.choice(BALANCERS), "timeout": "2us"}
    endpoint = {"nic": chance.choice(["ideal", "connectx"]), "retries": 100}
    tables = {
        "topology": {"kind": "fat-tree", "k": 4, "loss": chance.choice([0, 0.001, 0.005])},
        "switch": switch | ({} if recovery == "pfc" else {"buffer": "200KB"}),
        "endpoint": CONTROLS[control] | endpoint,
        "agent": {"policy": chance.choice(POLICIES), "repath": chance.choice(["gap", "port"])},
    }
    return scenario_from(tables | {"seed": seed, "workload": {"flows": flows}}, "test")


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("recovery", RECOVERIES)
@pytest.mark.parametrize("seed", range(3))
def test_every_byte_arrives_whatever_the_nic_agent_balancer_and_loss(control, recovery, seed):
    scenario = hazardous(control, recovery, seed)
    traffic = Traffic(scenario)
    fabric = Fabric(scenario, traffic.connections, payloads=seed % 2 == 0)
    assert not fabric.simulator().run(20 * SECOND, budget=20_000_000)
    fabric.check()
    sizes = [flow.size * flow.messages for flow in scenario.workload.flows]
    assert traffic.outcomes()["bytes"].tolist() == sizes
    assert sum(at.stats()["received_bytes"] for at in fabric.endpoints.values()) == sum(sizes)
    assert not {"bad_icrc", "malformed"} & fabric.drops().keys()
    assert fabric.pool.in_use == 0
    for node in fabric.nodes.values():
        assert_conserved(node)


@pytest.mark.parametrize(
    ("control", "fct", "slowdown"),
    [("hpcc", 50.7, 1.44), ("dctcp", 40.1, 1.81), ("timely", 60.1, 2.94), ("bdp", 45.6, 1.61)],
)
def test_one_seed_agrees_with_conweave_ns3_on_its_inputs(shared, control, fct, slowdown):
    settings = {
        "topology.file": shared / "reference" / "leaf_spine_32.topology",
        "workload.file": shared / "reference" / "hadoop_40.flows",
        **{f"endpoint.{key}": value for key, value in CONTROLS[control].items()},
    }
    summary = run_virtual(load_scenario("reference", settings)).summary
    assert (summary["flows_completed"], summary["drops"]) == (10_462, 0)
    assert summary["fct_us"]["mean"] == pytest.approx(fct, rel=0.2)
    assert summary["slowdown"]["mean"] == pytest.approx(slowdown, rel=0.2)
