import numpy as np
import pytest

from native.base.errors import BadInput
from native.base.files import read_text
from native.base.settings import validate
from native.binding.node import Link
from testbed.run.ideal import IdlePaths
from testbed.topology.config import TopologyConfig
from testbed.topology.network import Plan, Topology
from testbed.workload.config import DISTRIBUTIONS, WorkloadConfig
from testbed.workload.distributions import PUBLISHED, published, read_cdf
from testbed.workload.file import flows_in
from testbed.workload.generators import make_schedule

NETWORK = TopologyConfig(leaves=4, hosts_per_leaf=2).build()
FLOWS = "2\n1 3 3 5789 2.000000113\n4 1 3 1882 2.5\n"


def flows(seed=1, **table):
    return make_schedule(validate(WorkloadConfig, table, "test"), NETWORK, seed).flows


def flows_of(path):
    links = [(f"h{at}", "leaf0", Link(10**9)) for at in range(3)]
    return flows_in(
        path, read_text(path, 2**20), Topology(Plan([1, 3, 4], ["leaf0"], links)), WorkloadConfig()
    )


def saved(tmp_path, text):
    path = tmp_path / "input.txt"
    path.write_bytes(text.encode())
    return path


def test_published_distributions_have_their_published_means():
    means = {name: round(published(name).mean) for name in DISTRIBUTIONS}
    assert means == {"websearch": 1_711_250, "hadoop": 120_421, "storage": 40_870}
    assert set(PUBLISHED) == set(DISTRIBUTIONS)


def test_real_cdf_files(shared):
    means = {path.stem: read_cdf(path).mean for path in (shared / "workloads").glob("*.txt")}
    assert means["hpcc_WebSearch_distribution"] == pytest.approx(1_711_250)
    assert means["conweave_Solar2022"] == pytest.approx(39_424, rel=1e-3)
    assert len(means) == 4


@pytest.mark.parametrize(
    "text",
    [
        "100 0.5\n300 1\n",
        "\ufeffbytes\tpercent\r\n\r\n100\t50\r\n300\t100",
        'Sizes\n"size","cdf"\n"100","50%"\n3e2,100%\n,\n',
        "100; 0.5 # half\n300; 1.0\n",
    ],
)
def test_a_cdf_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read_cdf(saved(tmp_path, text)).mean == 150


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("100 50\n300 90\n", "line 2: the last cumulative share is 90"),
        ("300 50\n100 100\n", "line 2: .*must never fall"),
        ("100;0,5\n300;1\n", "line 1: expected a size"),
        ("1,000 50\n3,000 100\n", "line 1: expected a size"),
        ("0.5 10000\n1 20000\n", "line 1: give a size"),
        ("100 50\nnan 100\n", "line 2: give a size"),
        ("bytes,cdf\n#N/A,50\n300,100\n", "line 2: expected a size"),
        ("n/a,50\n300,100\n", "line 1: cannot match the header"),
        ("0 1\n", "under one byte"),
    ],
)
def test_a_bad_cdf_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read_cdf(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        FLOWS,
        FLOWS.replace("5789", "100 5789").replace("1882", "100 1882"),
        "\ufeff" + FLOWS.replace("\n", " \r\n\r\n").replace(" ", "\t").rstrip(),
        "src,dst,priority,bytes,start\n" + FLOWS[2:].replace(" ", ","),
        FLOWS + "1 4 3 10 3\n\nFirst line: number of flows\n",
    ],
)
def test_a_flow_file_reads_the_same_however_it_was_saved(tmp_path, text):
    found = flows_of(saved(tmp_path, text))
    assert found[["src", "dst", "size", "start"]].tolist() == [
        (0, 1, 5789, 113),
        (2, 0, 1882, 500_000_000),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLOWS.replace("2\n1", "3\n1"), "counts 3 flows, but lists 2"),
        (FLOWS.replace("4 1 3", "2 1 3"), "line 3: names a node that is not one of the 3 hosts"),
        (FLOWS.replace("4 1 3", "1 1 3"), "line 3: .*the same host"),
        (FLOWS.replace("1882", "1.882"), "line 3: give the size in whole bytes"),
        (FLOWS.replace("2.5", "nan"), "line 3: give the start"),
        (FLOWS.replace(" 2.5", ""), "line 3: expected 5 plain numbers"),
        # Neither may pass for a sixth column.
        (FLOWS.replace(".", ","), "line 2: expected 5 plain numbers"),
        ('1,3,3,"5,789",2\n', "line 1: expected 5 plain numbers"),
    ],
)
def test_a_bad_flow_file_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        flows_of(saved(tmp_path, text))


def test_poisson_offers_its_load_at_random_times():
    made = flows(kind="poisson", distribution="storage", load=0.4, duration="100ms")
    assert made["size"].sum() * 8 / 0.1 / (8 * 100e9) == pytest.approx(0.4, rel=0.05)
    assert np.mean(made["size"] <= 8000) == pytest.approx(0.6921, abs=0.01)
    waits = np.diff(made["start"])
    assert waits.std() == pytest.approx(waits.mean(), rel=0.05)
    assert len(np.unique(made[["src", "dst"]])) == 8 * 7
    assert (made["src"] != made["dst"]).all()


def test_the_seed_decides_the_flows():
    first, again, other = (flows(seed, kind="poisson").tobytes() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", range(5))
def test_in_a_permutation_each_host_sends_and_receives_once(seed):
    made = flows(seed, kind="permutation")
    assert sorted(made["src"]) == sorted(made["dst"]) == list(range(8))
    assert (made["src"] != made["dst"]).all()


def test_alltoall_joins_every_pair():
    pairs = flows(kind="alltoall")[["src", "dst"]].tolist()
    assert sorted(pairs) == [(a, b) for a in range(8) for b in range(8) if a != b]


def test_each_step_of_a_ring_waits_for_what_its_host_receives():
    made = flows(kind="allreduce", size="8MB")
    assert made[["size", "messages"]].tolist() == [(10**6, 14)] * 8
    assert (made["dst"][made["after"]] == made["src"]).all()
    assert (made["src"] // 2 != made["dst"] // 2).all()


def test_listed_flows_run_beside_an_incast_in_their_own_group():
    bystander = {"src": "h0", "dst": "h2", "size": "1KB", "qps": 2, "group": "bystander"}
    made = flows(kind="incast", senders=9, flows=[bystander], groups=[{"name": "bystander"}])
    assert made["dst"].tolist() == [7] * 9 + [2] * 2
    assert made["group"].tolist() == [1] * 9 + [0] * 2


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "poisson", "duration": "1h"}, "over the limit"),
        ({"kind": "incast", "senders": 10**12}, "over the limit"),
        ({"kind": "poisson", "load": 70}, "load: .*at most 1"),
        ({"flows": [{"src": "h0", "dst": "h8", "size": "1B"}]}, "no host 'h8'; use h0 to h7"),
        ({"flows": [{"src": "h0", "dst": "h1", "size": "1B", "group": "a"}]}, "no group 'a'"),
    ],
)
def test_impossible_workloads_are_refused(table, message):
    with pytest.raises(BadInput, match=message):
        flows(**table)


def test_ideal_time_is_base_round_trip_plus_sending_time():
    listed = [{"src": "h0", "dst": dst, "size": "1KB"} for dst in ("h1", "h7")]
    times = IdlePaths(NETWORK, mtu=1000).times(flows(flows=listed), np.array([12_500, 12_500]))
    assert times.tolist() == [2 * 2080 + 1000, 4 * 2080 + 1000]


def test_a_pasted_file_keeps_its_fence_and_a_decimal_comma_is_named(tmp_path):
    path = tmp_path / "sizes.txt"
    path.write_text("```text\n0 0\n1000 100\n```\n")
    assert read_cdf(path).mean == 500
    path.write_text("0;0\n1000;0,5\n2000;1\n")
    with pytest.raises(BadInput, match=r"line 2: .*write 1234\.5"):
        read_cdf(path)
