"""Jobs: NCCL's traffic on the wire, its figures, and rails."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import rdpcap

from native.base.errors import BadInput
from softswitch.config import RECOVERIES
from testbed.nic.tasks import Tasks
from testbed.run.runner import Watch, run_virtual
from testbed.run.traffic import Traffic
from testbed.scenario.scenario import load_scenario, scenario_from
from testbed.study.batch import Batch
from testbed.study.comparison import compare
from testbed.study.measures import figures_of
from testbed.study.tables import table_of
from tests.support import flowgap, flowgap_json

pytestmark = pytest.mark.slow

MIB = 2**20
# A 100 Gb/s link, less the 58 bytes of headers that go with each 4,096 of payload.
LINK_GBYTES_S = 12.5 * 4096 / (4096 + 58)
RAILS = {"kind": "rails", "servers": 3, "gpus_per_server": 4, "spines": 2}
ACROSS_LEAVES = ["h0", "h2", "h1", "h3"]


def cluster(*jobs, topology=None, **changes):
    table = {
        "topology": topology or {},
        "agent": {"policy": "off"},
        "switch": {"balancer": "ecmp", "timeout": "16us"},
        "endpoint": {"nic": "connectx", "mtu": 4096},
        "workload": {"jobs": list(jobs)},
    }
    return scenario_from(table, "jobs", {key.replace("__", "."): at for key, at in changes.items()})


def job_of(scenario):
    return run_virtual(scenario).summary["jobs"][0]


@pytest.mark.parametrize(
    ("collective", "sent"),
    [
        ("allreduce", 4 / 3),
        ("allgather", 2 / 3),
        ("reducescatter", 2 / 3),
        ("alltoall", 2 / 3),
        ("sendrecv", 1),
    ],
)
def test_on_one_switch_bus_bandwidth_is_the_links(collective, sent):
    """`sent` is the share of the size that each of three ranks must send."""
    job = {"collective": collective, "size": "1GiB", "hosts": ["h0-h2"]}
    result = run_virtual(cluster(job).on_one_switch())
    [job] = result.summary["jobs"]
    assert result.flows["acked_bytes"].sum() == approx(3 * sent * 2**30, rel=1e-5)
    assert 0.99 * LINK_GBYTES_S < job["busbw_gbytes_s"] < LINK_GBYTES_S
    assert job["algbw_gbytes_s"] == approx(LINK_GBYTES_S / sent, rel=0.01)
    assert job["time_us"] == approx(sent * 2**30 / LINK_GBYTES_S / 1e3, rel=0.01)


def test_a_small_ring_takes_a_hop_for_each_step():
    """Two links of 1 us a hop: the first go-ahead, 2(n - 1) steps, and the last ACK."""
    scenario = cluster({"size": "8B"}, endpoint__ack_jitter="0").on_one_switch()
    assert job_of(scenario)["time_us"] == approx(2 * (1 + 6 + 1), rel=0.03)


@pytest.mark.parametrize(
    ("collective", "size", "slice_bytes", "depth"),
    [("sendrecv", "1536KiB", 128 * 1024, 8), ("allreduce", "8MiB", MIB, 4)],
)
def test_slices_follow_go_aheads_and_take_qps_in_turn(
    collective, size, slice_bytes, depth, tmp_path
):
    job = {"collective": collective, "size": size, "hosts": ["h0", "h2"], "channels": 1, "qps": 3}
    scenario = cluster(job, topology={"delay": "100us"})
    result = run_virtual(scenario, Watch(pcaps={("h0", "leaf0"): tmp_path / "h0.pcap"}))
    own = result.flows["src"] == 0
    qps, back = result.flows["qp"][own].tolist(), Traffic(scenario).connections.src_qp[0]
    slices, go_aheads, before_first = [], 0, None
    for frame in rdpcap(str(tmp_path / "h0.pcap")):
        bth, outgoing = frame[BTH], frame[IP].src == scenario.network.hosts[0].ipv4
        length = int.from_bytes(bytes(bth.payload)[12:16])
        if outgoing and bth.opcode == 0x06:  # WRITE First
            slices.append((bth.dqpn, length))
            assert len(slices) <= go_aheads
        elif not outgoing and bth.opcode == 0x0A:  # WRITE Only
            assert (bth.dqpn, length) == (back, 64)
            go_aheads += 1
            before_first = go_aheads if len(slices) <= 1 else before_first
    count = scenario.workload.jobs[0].size // slice_bytes
    assert slices == [(qps[index % 3], slice_bytes) for index in range(count)]
    assert (go_aheads, before_first) == (count, depth)


def test_split_data_sends_a_part_of_every_slice_on_each_qp(tmp_path):
    job = {"collective": "sendrecv", "size": "512KiB", "hosts": ["h0", "h2"], "channels": 1}
    scenario = cluster(job | {"qps": 8, "split_data": True})
    result = run_virtual(scenario, Watch(pcaps={("h0", "leaf0"): tmp_path / "h0.pcap"}))
    writes = [
        (frame[BTH].dqpn, int.from_bytes(bytes(frame[BTH].payload)[12:16]))
        for frame in rdpcap(str(tmp_path / "h0.pcap"))
        if frame[IP].src == scenario.network.hosts[0].ipv4 and frame[BTH].opcode == 0x06
    ]
    qps = result.flows["qp"][result.flows["src"] == 0].tolist()
    assert sorted(writes) == sorted(4 * [(qp, 16 * 1024) for qp in qps]) and len(qps) == 8
    assert result.summary["jobs"][0]["iterations_completed"] == 1


def test_skew_delays_every_iteration_until_its_last_rank_has_begun():
    job = {"size": "64KiB", "iterations": 3, "compute": "50us"}
    in_step = job_of(cluster(job).on_one_switch())["time_us"]
    lasts = set()
    for seed in 1, 2, 3:
        result = run_virtual(cluster(job | {"skew": "1ms"}, seed=seed).on_one_switch())
        last = result.flows["start_ns"].max() / 1e3
        assert len(set(result.flows["start_ns"] // 5000)) > 1 and last < 1010
        assert result.summary["jobs"][0]["time_us"] == approx(last + in_step, abs=in_step)
        lasts.add(last)
    assert len(lasts) == 3


def test_iterations_wait_for_compute_which_is_not_timed():
    once = job_of(cluster({"size": "1MiB"}).on_one_switch())["time_us"]
    job = {"size": "1MiB", "iterations": 3, "compute": "100ms", "start": "1ms"}
    summary = run_virtual(cluster(job).on_one_switch()).summary
    assert summary["jobs"][0]["time_us"] == approx(once, rel=0.05)
    assert summary["job_time_us"] == approx(3 * once + 200_000, abs=20)
    assert summary["ended_us"] > 201_000


def test_memory_follows_neither_size_nor_iterations():
    def planned(**job):
        plan = Traffic(cluster(job, topology=RAILS)).connections.plan(0)
        return len(plan.streams), len(plan.tasks.tasks), len(plan.tasks.waits)

    assert planned(size="1MiB", iterations=2) == planned(size="64GiB", iterations=10**6)
    endless = cluster({"size": "64GiB", "iterations": 10**6}, time_limit="100us")
    summary = run_virtual(endless).summary
    assert summary["data_packets"] > 500
    assert (summary["jobs"][0]["iterations_completed"], summary["jobs"][0]["time_us"]) == (0, None)


def test_a_slow_hop_holds_up_the_whole_ring():
    slow = {
        "leaves": 1,
        "hosts_per_leaf": 4,
        "links": [{"between": ["h1", "leaf0"], "rate": "10Gbps"}],
    }
    job = {"size": "16MiB", "hosts": ["h0-h3"]}
    result = run_virtual(cluster(job, topology=slow, endpoint__cc="none"))
    assert result.summary["jobs"][0]["busbw_gbytes_s"] == approx(LINK_GBYTES_S / 10, rel=0.05)
    assert result.flows["fct_ns"].min() > 0.5 * result.flows["fct_ns"].max()


def test_a_ring_inside_a_leaf_costs_the_same_with_the_agent():
    """All but the few more ACKs that the agent asks for, which share the links with data."""
    job = {"size": "32MiB", "iterations": 2, "qps": 2}
    scenario = cluster(job, topology={"leaves": 1, "hosts_per_leaf": 4})
    for repath in "gap", "port":
        agent = scenario.changed({"agent.policy": "drain", "agent.repath": repath})
        assert job_of(agent)["time_us"] == approx(job_of(scenario)["time_us"], rel=0.005)


@pytest.mark.parametrize("policy", ["off", "drain"])
@pytest.mark.parametrize("recovery", RECOVERIES)
@pytest.mark.parametrize("collective", ["allreduce", "alltoall"])
def test_jobs_finish_under_loss_and_across_a_link_failure(collective, recovery, policy):
    job = {
        "collective": collective,
        "size": "4MiB",
        "hosts": ACROSS_LEAVES,
        "iterations": 2,
        "channels": 4,
    }
    common = {"switch__recovery": recovery, "endpoint__recovery": recovery, "agent__policy": policy}
    lossy = cluster(job, topology={"loss": 0.001}, **common)
    link = {"link": ["leaf0", "spine0"]}  # it loses all for a while before routes change
    failure = [link | {"at": "100us", "loss": 1.0}, link | {"at": "150us", "down": True}]
    failing = cluster(job, topology={"spines": 2}, events=failure, **common)
    for scenario in lossy, failing:
        summary = run_virtual(scenario).summary
        assert summary["jobs"][0]["iterations_completed"] == 2
        assert summary["flows_completed"] == summary["flows"]
        assert summary["drops"] and summary["wasted_bytes"]


def test_a_cut_ring_says_that_it_waits():
    cut = [{"at": "50us", "link": ["h0", "leaf0"], "down": True}]
    summary = run_virtual(cluster({"size": "64MiB"}, events=cut).on_one_switch()).summary
    assert summary["ended"] == "stalled"
    assert summary["jobs"][0]["busbw_gbytes_s"] is None
    assert summary["unfinished"]["waiting"] and summary["flows_failed"]


def test_rings_on_rails_keep_to_their_rail_and_use_every_nic():
    result = run_virtual(cluster({"size": "96MiB"}, topology=RAILS))
    assert sorted(result.flows[["src", "dst"]].tolist()) == sorted(
        2 * [(host, (host + 4) % 12) for host in range(12)]
    )
    assert not any(path["bytes"] for path in result.summary["paths"])
    assert result.summary["jobs"][0]["busbw_gbytes_s"] == approx(4 * LINK_GBYTES_S, rel=0.02)


def test_a_slow_path_inside_the_server_limits_a_ring():
    topology = RAILS | {"server_rate": "80Gbps"}
    assert job_of(cluster({"size": "48MiB"}, topology=topology))["busbw_gbytes_s"] == approx(
        10, rel=0.02
    )


def test_servers_with_unequal_shares_have_the_rings_of_the_least():
    result = run_virtual(
        cluster({"size": "12MiB", "hosts": ["h9", "h0-h3", "h11"]}, topology=RAILS)
    )
    assert set(result.flows[["src", "dst"]].tolist()) == {(9, 1), (1, 9), (11, 3), (3, 11)}
    assert result.summary["jobs"][0]["busbw_gbytes_s"] == approx(2 * LINK_GBYTES_S, rel=0.05)


@pytest.mark.parametrize("pxn", [True, False])
def test_an_all_to_all_on_rails_sends_only_to_other_servers(pxn):
    job = {"collective": "alltoall", "size": "12MiB", "pxn": pxn}
    flows = run_virtual(cluster(job, topology=RAILS)).flows
    assert (flows["src"] // 4 != flows["dst"] // 4).all()
    assert (flows["src"] % 4 == flows["dst"] % 4).all() == pxn
    for end in "src", "dst":
        assert np.bincount(flows[end], flows["acked_bytes"]).tolist() == 12 * [8 * MIB]


def test_a_servers_rails_begin_each_iteration_together():
    """Rail 0 is slow in the first iteration, and rail 1 in the second, so the delays add up."""
    topology = RAILS | {"servers": 2, "gpus_per_server": 2}
    job = {"size": "1MiB", "iterations": 2, "compute": "1ms"}
    events = [
        {"at": "0s", "link": ["h0", "leaf0"], "rate": "10Gbps"},
        {"at": "900us", "link": ["h0", "leaf0"], "rate": "100Gbps"},
        {"at": "900us", "link": ["h1", "leaf1"], "rate": "10Gbps"},
    ]
    slow = 0.75 * MIB / (LINK_GBYTES_S / 10) / 1e3
    scenario = cluster(job, topology=topology, events=events, endpoint__cc="none")
    assert job_of(scenario)["time_us"] == approx(slow, rel=0.08)


def test_one_switch_keeps_the_traffic_and_the_hosts_events():
    events = [
        {"at": "1us", "link": ["leaf0", "spine0"], "down": True},
        {"at": "1us", "link": ["leaf0", "h1"], "rate": "1Gbps"},
    ]
    scenario = load_scenario("allreduce", {"events": events})
    ideal = scenario.on_one_switch()
    assert (len(ideal.network.switches), ideal.agent.policy) == (1, "off")
    assert ideal.flows().tobytes() == scenario.flows().tobytes()
    assert [event.link for event in ideal.events_in_force] == [("h1", "switch")]


def test_jobs_run_beside_other_flows_and_are_measures():
    jobs = [
        {"name": "a", "size": "2MiB", "hosts": ["h0", "h2"]},
        {"name": "b", "collective": "sendrecv", "size": "1MiB", "hosts": ["h3-h1"]},
    ]
    scenario = cluster(*jobs, workload__kind="incast", workload__size="100KB")
    result = run_virtual(scenario)
    figures, (a, b) = figures_of(result), result.summary["jobs"]
    assert len(result.flows) == 3 + 2 * 2 + 3 * 2
    assert figures["jobs.b.busbw_gbytes_s"] == b["busbw_gbytes_s"]
    assert figures["jobs.time_us"] == approx((a["time_us"] + b["time_us"]) / 2)
    study = compare(scenario, {}, Batch(1, 1), "jobs.a.busbw_gbytes_s")
    assert "busbw, GB/s, a" in study.findings[0]
    assert table_of(study).rows[0][0] == "Iteration time, a"
    with pytest.raises(BadInput, match="is no measure here"):
        study.showing(["jobs.c.time_us"])


@pytest.mark.parametrize(
    ("jobs", "complaint"),
    [
        ([{"hosts": ["h0", "h0-h1"]}], "h0 is listed twice"),
        ([{"hosts": ["h0-h3"]}], "GPUs of two servers"),
        ([{"hosts": ["h0-h12"]}], "no host 'h12'"),
        ([{"size": "65GiB"}], "size"),
        ([{"collective": "all_reduce"}], "allreduce"),
        ([{}, {}], "'allreduce' is listed twice"),
    ],
)
def test_jobs_that_cannot_be_are_refused(jobs, complaint):
    with pytest.raises(BadInput, match=complaint):
        cluster(*jobs, topology=RAILS)


@pytest.mark.parametrize("name", ["ai-ring", "ai-alltoall", "ai-two-jobs"])
def test_built_in_clusters_finish(name):
    jobs = range(len(load_scenario(name).workload.jobs))
    scenario = load_scenario(name, {f"workload.jobs[{at}].size": "1MiB" for at in jobs})
    summary = run_virtual(scenario).summary
    assert sum(job["ranks"] for job in summary["jobs"] if job["time_us"]) == 64
    assert all(path["bytes"] for path in summary["paths"])


def test_perf_prints_the_columns_of_nccl_tests():
    options = "-b", "4K", "-e", "16m", "-f", "64", "-g", "8", "--scenario", "perf"
    lines = flowgap("perf", "./build/all_gather_perf", *options).stdout.splitlines()
    assert (
        "#       size         count      type   redop    root"
        + 2 * "     time   algbw   busbw #wrong"
    ) in lines
    table = [line.split() for line in lines if not line.startswith("#")]
    assert [row[:5] for row in table] == [
        [str(size), str(size // 8), "float", "none", "-1"] for size in (2**12, 2**18, 2**24)
    ]
    time, algbw, busbw = map(float, table[-1][5:8])
    assert (algbw, busbw) == approx((2**24 / time / 1e3, algbw / 2), rel=0.002)
    assert float(lines[-2].split(":")[1]) == approx(sum(float(at[7]) for at in table) / 3, abs=0.01)

    options = "-b", "1M", "-e", "3M", "-n", "2", "--qps", "2", "--scenario", "perf"
    document = flowgap_json("perf", "sendrecv", *options)
    assert [row["size_bytes"] for row in document["rows"]] == [MIB, 2 * MIB, 3 * MIB]
    assert document["scenario"]["workload"]["jobs"][0]["qps"] == 2
    assert "give -f 2" in flowgap("perf", "alltoall", "-e", "8G", expect=2).stderr


@pytest.mark.parametrize(("servers", "limit"), [(256, "flows, over"), (128, "dependencies")])
def test_too_large_an_alltoall_is_refused_before_memory_is_spent(servers, limit):
    rails = {"kind": "rails", "servers": servers, "gpus_per_server": 8, "servers_per_leaf": 32}
    scenario = cluster({"collective": "alltoall", "size": "8MiB"}, topology=rails)
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=limit):
            scenario.schedule()
        assert tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("qps", [1, 3])
def test_a_job_is_not_expected_to_have_more_dependencies_than_it_has(qps, monkeypatch):
    scenario = cluster({"collective": "alltoall", "size": "16MiB", "qps": qps}, topology=RAILS)
    expected = []
    monkeypatch.setattr(Tasks, "expect_waits", lambda _, waits: expected.append(waits))
    monkeypatch.setattr(Tasks, "drop_needless_waits", lambda _: None)
    waits = len(scenario.schedule().tasks._waits)
    assert 0.95 * waits < max(expected) <= waits
