"""Training jobs, against arithmetic by hand on one big switch."""

import random

import numpy as np
import pytest
from pytest import approx, mark, raises

from native.base.errors import BadInput
from testbed.run.runner import run_virtual
from testbed.scenario.scenario import load_scenario, scenario_from
from testbed.study.goals import judged_by
from testbed.study.measures import figures_of

MIB = 2**20
# Microseconds for a MiB at 100 Gb/s, with 58 bytes of headers on every 4,096.
WIRE = MIB * (4096 + 58) / 4096 * 8 / 100e3


def scenario(servers=4, gpus=1, changes=None, **training):
    topology = {"kind": "rails", "servers": servers, "gpus_per_server": gpus, "one_switch": True}
    table = {
        "topology": topology | {"delay": "100ns"},
        "agent": {"policy": "off"},
        "endpoint": {"mtu": 4096},
        "workload": {"training": training},
    }
    return scenario_from(table, "test", changes)


def figures(*shape, **training):
    job = run_virtual(scenario(*shape, **training)).summary["training"]
    assert sum(job["parts_us"].values()) == approx(job["time_us"])
    return job["parts_us"] | {"time": job["time_us"]}


def test_data_parallelism_follows_the_computing():
    got = figures(dp_bytes="8MiB", layers=3, microbatches=2, forward="50us", iterations=2)
    assert got["compute"] == 3 * 2 * (50 + 100)
    assert got["dp"] == approx(2 * 3 / 4 * 8 * WIRE, rel=0.02)
    assert got["tp"] == got["ep"] == got["pp"] == 0
    assert got["idle"] < 1


def test_each_kind_of_parallelism_has_its_own_part():
    sizes = {"tp_bytes": "1MiB", "ep_bytes": "4MiB", "dp_bytes": "8MiB", "expert_dp_bytes": "2MiB"}
    got = figures(8, tp=2, ep=2, forward="10us", backward="30us", **sizes)
    assert got["compute"] == 40
    assert got["tp"] == approx(4 * 1 * WIRE, rel=0.05)
    assert got["ep"] == approx(4 * 4 / 2 * WIRE, rel=0.03)
    assert got["dp"] == approx((2 * 3 / 4 * 8 + 2) * WIRE, rel=0.03)


def test_a_group_inside_a_server_takes_time_and_sends_no_data():
    given = {"tp": 4, "tp_bytes": "36MB", "dp_bytes": "1MiB", "layers": 5, "microbatches": 3}
    # Each of 6 steps passes 9 MB on at 3,600 Gb/s, after 1 µs.
    assert figures(2, 4, **given)["tp"] == approx(4 * 5 * 3 * 6 * (20 + 1))
    flows = scenario(2, 4, **given).flows()
    assert (flows["src"] // 4 != flows["dst"] // 4).all()
    assert (flows["size"] * flows["messages"]).sum() == 8 * MIB


@mark.parametrize(("stages", "batches"), [(2, 1), (4, 2), (4, 4), (4, 9)])
def test_the_pipelines_bubble_is_idle_time(stages, batches):
    got = figures(stages, pp=stages, microbatches=batches, forward="10ms", pp_bytes="64B")
    assert got["compute"] == batches * 30_000
    assert got["idle"] == approx((stages - 1) * 30_000, rel=0.001)
    assert got["time"] == approx((batches + stages - 1) * 30_000, rel=0.001)


def test_a_pipelines_transfers_are_told_from_its_bubble():
    got = figures(2, pp=2, forward="1ms", pp_bytes="4MiB")
    assert got["pp"] == approx(2 * 4 * WIRE, rel=0.02)
    assert got["idle"] == approx(3000, abs=2)


def test_overlap_leaves_only_the_last_layers_gradients_exposed():
    given = {"dp_bytes": "8MiB", "layers": 4, "forward": "1ms", "dp_overlap": True}
    assert figures(2, **given)["dp"] == approx(8 / 4 * WIRE, rel=0.03)
    # Now the network is the slower, and is busy from the first layer's end on.
    assert figures(2, **given | {"forward": "10us"})["dp"] == approx(8 * WIRE - 60, rel=0.03)


def test_a_slow_nic_holds_back_its_whole_tensor_parallel_group():
    given = {"tp": 2, "tp_bytes": "1KB", "dp_bytes": "1MiB", "iterations": 4}
    slow = {"topology.links": [{"between": ["h0", "leaf0"], "rate": "25Gbps"}]}
    got = figures(2, 2, slow, **given)
    # Half of the GPUs finish their rings early, and wait in the next iteration's first all-reduce.
    assert got["tp"] == approx((got["time"] - WIRE) / 2 * 3 / 4, rel=0.1)


def test_scale_shrinks_bytes_and_times_alike():
    whole = figures(dp_bytes="1MiB", forward="100us")
    assert figures(dp_bytes="8MiB", forward="800us", scale=0.125) == whole


def test_the_options_of_jobs_reach_it():
    changes = {f"workload.jobs[*].{key}": at for key, at in [("qps", 4), ("split_data", True)]}
    whole, split = (scenario(2, 1, at, dp_bytes="8MiB").flows() for at in ({}, changes))
    assert len(split) == 4 * len(whole)
    assert (split["size"] == whole["size"][0] // 4).all()
    on_time = figures(dp_bytes="1MiB", iterations=2)
    late = figures(4, 1, {"workload.jobs[*].skew": "1ms"}, dp_bytes="1MiB", iterations=2)
    assert 100 < late["time"] - on_time["time"] < 1000
    assert late["compute"] == 0


@mark.slow
@mark.parametrize("seed", range(25))
def test_any_layout_finishes_and_sends_what_it_should(seed):
    draw = random.Random(seed)
    tp, pp, ep, rest = (draw.choice(at) for at in [(1, 2, 3), (1, 2, 3), (1, 2), (2, 3)])
    dp, gpus = ep * rest, draw.choice([1, 1, 2, 3, 4])
    count = tp * pp * dp
    gpus = min(gpus, count // pp - 1)
    layers, batches, iterations = (draw.randint(1, 3) for _ in range(3))
    sizes = dict.fromkeys([f"{at}_bytes" for at in ("tp", "ep", "pp", "dp", "expert_dp")], "14400B")
    hosts = [f"h{at}" for at in range(count)]
    if seed % 3 == 0:
        draw.shuffle(hosts)
    made = scenario(
        -(-count // gpus),
        gpus,
        **sizes | {"tp": tp, "pp": pp, "ep": ep, "hosts": hosts, "forward": "5us"},
        **{"layers": layers, "microbatches": batches, "iterations": iterations},
        **{"dp_overlap": seed % 2 == 0, "skew": draw.choice(["0us", "9us"]), "start": "7us"},
    )
    result = run_virtual(made)
    job = result.summary["training"]
    assert job["iterations_completed"] == iterations
    assert job["parts_us"]["compute"] == approx(15 * layers * batches)
    assert min(job["parts_us"].values()) >= 0
    if gpus == 1:
        in_layer = 4 * (2 * (tp - 1) / tp + (ep - 1) / ep)
        each = batches * (layers * in_layer + 2 * (pp - 1) / pp) + 4 - 2 / dp - 2 / rest
        assert result.flows["acked_bytes"].sum() == approx(14400 * each * count * iterations)


def test_groups_are_laid_out_as_in_megatron():
    def peers(**sizes):
        none = dict.fromkeys(["tp_bytes", "ep_bytes", "dp_bytes"], "0B")
        flows = scenario(16, tp=2, pp=2, ep=2, pp_bytes="1B", **none | sizes).flows()
        return set(flows["dst"][flows["src"] == 3].tolist()) - {11}  # its peer in the next stage

    assert peers() == set()
    assert peers(tp_bytes="1MB") == {2}
    assert peers(ep_bytes="1MB") == {1}
    assert peers(dp_bytes="1MB") == {5}
    assert peers(expert_dp_bytes="1MB") == {7}


def test_set_up_grows_with_the_gpus_and_not_with_the_bytes():
    def rows(servers, size):
        changes = {"topology.one_switch": False, "topology.servers_per_leaf": 4}
        sizes = dict.fromkeys(["tp_bytes", "ep_bytes", "pp_bytes", "dp_bytes"], size)
        made = scenario(servers, 8, changes, tp=8, pp=2, ep=2, **sizes).schedule()
        return np.array([len(made.all_flows), len(made.tasks.rows)])

    assert (rows(32, "1GB") == 4 * rows(8, "1MB")).all()


def test_an_unfinished_job_has_no_time():
    made = scenario(2, 1, {"time_limit": "5ms"}, dp_bytes="1KB", forward="1ms", iterations=3)
    result = run_virtual(made)
    job = result.summary["training"]
    assert (job["iterations_completed"], job["time_us"], job["parts_us"]) == (1, None, None)
    assert figures_of(result)["training.parts_us.dp"] is None


def test_long_computing_is_no_stall():
    assert figures(3, pp=3, pp_bytes="1KB", forward="20s")["time"] == approx(180e6)


@mark.slow
def test_the_built_in_job_is_judged_by_its_iteration():
    made = load_scenario("ai-training", {"workload.training.scale": 0.05})
    measured = figures_of(run_virtual(made))
    assert judged_by(made.resolved()["workload"]) == "training.time_us"
    assert all(measured[f"training.parts_us.{at}"] > 0 for at in ("tp", "ep", "pp", "dp"))


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"tp": 3}, "8 GPUs cannot be split with tp 3"),
        ({"ep": 3}, "ep must divide dp"),
        ({"tp": 2}, "tp is 2, so give tp_bytes"),
        ({"dp": 16}, "has 16 GPUs, but there are only 8 hosts"),
        ({"dp": 4}, "nothing would cross the network"),
        ({"dp_bytes": "0B"}, "nothing would cross the network"),
        ({"layers": 10**4, "microbatches": 10**4}, "steps, over the limit of 2,000,000"),
        ({"forward": "1000000s", "layers": 10**4}, "the job lasts over"),
    ],
)
def test_a_job_that_cannot_run_is_refused(training, message):
    with raises(BadInput, match=message):
        scenario(2, 4, **{"dp_bytes": "1MB"} | training).schedule()


@mark.slow
def test_too_many_collectives_are_refused_before_their_tasks_are_made():
    with raises(BadInput, match="over 5,000,000 collectives"):
        sizes = {"ep_bytes": "1MB", "dp_bytes": "1MB", "layers": 100, "microbatches": 32}
        scenario(400, ep=2, **sizes).schedule()
