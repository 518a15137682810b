"""Lightning among real endpoints, with every hazard at once, and against go-back-N."""

import random
from collections import Counter

import pytest

from testbed.run.fabric import Fabric
from testbed.run.runner import run_virtual
from testbed.run.traffic import Traffic
from testbed.scenario.scenario import load_scenario, scenario_from
from tests.support import BALANCERS, POLICIES, SECOND, assert_conserved

SENDERS, RECEIVERS = range(8), range(8, 16)
SEEDS = range(12)


def hazardous(seed, loss, **switch):
    """A fat tree with slow links anywhere. Each receiver has one flow, which its counts tell of."""
    chance = random.Random(seed)
    topology = {"kind": "fat-tree", "k": 4, "loss": loss}
    cables = scenario_from({"topology": topology}, "test").network.cables
    topology["links"] = [
        {"between": [cable.a, cable.b], "rate": f"{chance.choice([5, 20, 40])}Gbps"}
        for cable in chance.sample(cables, 16)
    ]
    flows = [
        {
            "src": f"h{chance.choice(SENDERS)}",
            "dst": f"h{receiver}",
            "size": f"{chance.choice([1, 1000, 5000, 60_000])}B",
            "messages": chance.randint(1, 6),
            "start": f"{chance.randrange(5000)}ns",
        }
        for receiver in RECEIVERS
    ]
    switch = {"recovery": "lightning", "buffer": "16KiB", "timeout": "300ns"} | switch
    endpoint = {
        "retransmit_timeout": "1ms",
        "retries": 30,
        "ack_request_every": chance.choice([1, 1, 16]),
        "nak_interval": chance.choice(["0us", "4us"]),
        "nak_cuts_rate": chance.choice([True, False]),
    }
    agent = {"policy": chance.choice(POLICIES), "repath": chance.choice(["gap", "port"])}
    tables = {"topology": topology, "switch": switch, "endpoint": endpoint, "agent": agent}
    return scenario_from(tables | {"seed": seed, "workload": {"flows": flows}}, "test")


def run_checked(scenario):
    """With payloads, which the receivers verify. Returns what happened, for the caller to check."""
    traffic = Traffic(scenario)
    fabric = Fabric(scenario, traffic.connections, payloads=True)
    simulator, flows = fabric.simulator(), scenario.workload.flows
    receivers = [fabric.endpoints[flow.dst] for flow in flows]
    while simulator.run(budget=400):
        assert simulator.now < SECOND
        for receiver, acked in zip(receivers, traffic.outcomes()["bytes"], strict=True):
            assert acked <= receiver.stats()["received_bytes"]
    fabric.check()
    outcomes = traffic.outcomes()
    for flow, receiver, acked in zip(flows, receivers, outcomes["bytes"], strict=True):
        assert acked == receiver.stats()["received_bytes"] == flow.size * flow.messages
        assert receiver.stats()["received_messages"] == flow.messages
    assert fabric.pool.in_use == 0

    seen = Counter(timeouts=int(outcomes["timeouts"].sum()), **fabric.drops())
    for switch in fabric.switches.values():
        assert_conserved(switch)
        seen.update(vars(switch.stats()))
        seen["dropping_switches"] += switch.counters().drops["queue_full"] > 0
    return seen


@pytest.mark.parametrize(
    ("loss", "max_flows", "hazard"),
    [(0, 100, "probes"), (0.02, 100, "link_loss"), (0, 1, "table_full")],
    ids=["bottlenecks", "lost notices", "full tables"],
)
def test_every_message_arrives_intact_and_none_is_confirmed_early(loss, max_flows, hazard):
    seen = Counter()
    for seed in SEEDS:
        balancer = BALANCERS[seed % len(BALANCERS)]
        seen += run_checked(hazardous(seed, loss, balancer=balancer, max_flows=max_flows))
    assert seen["dropping_switches"] > 2 * len(SEEDS)
    assert min(seen[count] for count in (hazard, "notices", "naks", "filtered", "flowlets")) > 20
    assert seen["pfc_pauses"] == 0


def test_congestion_alone_hardly_ever_needs_a_timeout():
    """Of 300 seeds only the first has one, in a flow that is sent back 257 times."""
    scenarios = [hazardous(seed, 0, balancer="ecmp") for seed in SEEDS]
    runs = [run_checked(each.changed({"agent.policy": "off"})) for each in scenarios]
    assert sum(run["timeouts"] for run in runs) <= 1


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_lightning_cuts_the_tail_of_an_incast_fivefold(seed):
    def summary(recovery):
        overrides = {"switch.recovery": recovery, "agent.policy": "off", "seed": seed}
        return run_virtual(load_scenario("incast", overrides)).summary

    lightning, plain = summary("lightning"), summary("go-back-n")
    assert lightning["flows_completed"] == lightning["flows"]
    assert (lightning["pfc_pauses"], lightning["timeouts"]) == (0, 0)
    assert plain["slowdown"]["p999"] >= 5 * lightning["slowdown"]["p999"]
