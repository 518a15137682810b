"""A result depends on neither threads nor windows. `.ci/sanitize` runs these under TSan too."""

import io
import threading

import pytest
from scapy.utils import RawPcapReader

import flowgap
from native.base.errors import BadInput
from native.binding.node import Tap
from testbed.run.fabric import Fabric
from testbed.run.runner import Watch, drive, run_virtual
from testbed.run.traffic import Traffic
from testbed.scenario.scenario import load_scenario, scenario_from
from tests.support import BALANCERS, MS, POLICIES, assert_conserved

SMALL = {"topology.hosts_per_leaf": 4, "workload.duration": "60us", "workload.load": 0.8}
SMALL |= {"time_limit": "100us", "switch.buffer": "256KiB", "switch.timeout": "2us"}
UPLINK, OTHER_UPLINK = ["leaf0", "spine1"], ["leaf2", "spine0"]
CASES = {
    **{name: {"agent.policy": name} for name in POLICIES},
    **{name: {"switch.balancer": name} for name in BALANCERS},
    "in the NIC": {"agent.policy": "periodic", "agent.period": "8KB", "agent.placement": "nic"},
    "loss": {"topology.loss": 0.01, "switch.recovery": "lightning"},
    "telemetry": {"endpoint.cc": "hpcc"},
    "short links": {"topology.delay": "100ns"},
    "long links": {"topology.delay": "9us"},
    "mixed links": {
        "topology.links": [
            {"between": UPLINK, "delay": "0ns"},
            {"between": OTHER_UPLINK, "delay": "7us", "rate": "10Gbps"},
        ]
    },
    "events": {
        "events": [
            {"at": "9us", "link": UPLINK, "delay": "6us"},
            {"at": "17us", "link": OTHER_UPLINK, "down": True},
            {"at": "25us", "link": UPLINK, "delay": "300ns"},
            {"at": "33us", "link": OTHER_UPLINK, "down": False},
            {"at": "41us", "link": UPLINK, "delay": "0ns"},
        ]
    },
}


def set_up(changes):
    traffic = Traffic(load_scenario("reference", SMALL | changes))
    return traffic, Fabric(traffic.scenario, traffic.connections)


def whole(result):
    return result.summary, result.flows.tobytes(), result.traces


@pytest.mark.parametrize("changes", CASES.values(), ids=CASES)
def test_any_number_of_threads_gives_what_one_queue_of_events_does(changes):
    def run(threads, as_one_group=False):
        traffic, fabric = set_up(changes)
        for node in fabric.nodes.values() if as_one_group else ():
            node.tap(0, Tap(io.BytesIO(), 1))  # nodes with taps run together
        result = drive(traffic, fabric, fabric.simulator(threads), Watch(traces=True), "virtual")
        for node in fabric.nodes.values():
            assert_conserved(node)
        return whole(result)

    expected = run(1, as_one_group=True)
    assert expected[0]["data_packets"] > 1000
    for threads in 1, 3:
        assert run(threads) == expected


def test_a_budget_changes_nothing_and_every_packet_comes_back():
    def run(threads, budget):
        traffic, fabric = set_up({"workload.duration": "20us"})
        simulator = fabric.simulator(threads)
        while simulator.now < MS:
            simulator.run(MS, budget)
        assert fabric.pool.in_use == 0
        return traffic.outcomes().tobytes(), [at.counters() for at in fabric.nodes.values()]

    assert run(1, 2**62) == run(1, 1) == run(2, 3000)


def test_a_thread_that_only_receives_does_not_hoard_packets():
    flows = [{"src": f"h{at}", "dst": f"h{at + 32}", "size": "2MB"} for at in range(32)]
    table = {"topology": {"leaves": 1, "spines": 1, "hosts_per_leaf": 64}}
    table |= {"endpoint": {"mtu": 1024}, "workload": {"flows": flows}}
    traffic = Traffic(scenario_from(table, "test"))
    fabric = Fabric(traffic.scenario, traffic.connections)
    fabric.simulator(2).run(MS // 4)
    made = sum(endpoint.counters().made for endpoint in fabric.endpoints.values())
    assert sum(pool.touched for pool in fabric.pool.for_threads(2)) < 15_000 < made / 3


def test_a_capture_is_in_order_and_the_same(tmp_path):
    scenario, files = load_scenario("reference", SMALL), [tmp_path / "1", tmp_path / "2"]
    for threads, file in enumerate(files, 1):
        run_virtual(scenario, Watch(pcaps={tuple(UPLINK): file}), threads)
    times = [(meta.sec, meta.usec) for _, meta in RawPcapReader(io.BytesIO(files[1].read_bytes()))]
    assert len(times) > 100
    assert times == sorted(times)
    assert files[0].read_bytes() == files[1].read_bytes()


@pytest.mark.usefixtures("forget_plugins")
def test_python_hooks_keep_to_the_calling_thread():
    callers = set()

    class Nosy(flowgap.Balancer):
        def choose(self, packet, ports):
            callers.add(threading.get_ident())
            return ports[0]

    flowgap.run(load_scenario("reference", SMALL), {"balancer": "nosy"}, threads=2)
    assert callers == {threading.get_ident()}


@pytest.mark.parametrize("threads", [-1, 0, 65])
def test_an_impossible_number_of_threads_is_refused(threads):
    with pytest.raises(BadInput, match="between 1 and 64"):
        run_virtual(load_scenario("collision"), threads=threads)
