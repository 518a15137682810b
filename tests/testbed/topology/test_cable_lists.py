"""A cluster from its cable list, under its own names."""

import csv
import random
import re
from collections import Counter

import pytest

import flowgap
from native.base.errors import BadInput
from native.base.settings import validate
from testbed.scenario.scenario import scenario_from
from testbed.topology.config import TopologyConfig
from tests.support import GBPS, ROOT, flowgap_json

SONIC = ROOT / "tests/fixtures/topologies/cables.csv"
ROWS = [row[:5] for row in csv.reader(SONIC.read_text().splitlines()[1:])]
HEADER = "From,From Port,To,To Port,Speed"
PLAIN = (
    "\n".join([HEADER, *(f"{a},{p},{b},{q},{int(r) // 1000}G" for a, p, b, q, r in ROWS)]) + "\n"
)
OFF = {"agent": {"policy": "off"}, "switch": {"balancer": "ecmp"}, "endpoint": {"mtu": 4096}}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="cables.csv"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return save


def build(file, **table):
    return validate(TopologyConfig, {"file": str(file), **table}, "test").build()


def shape(network):
    return network.hosts, network.cables, list(network.switches), network.servers


def table(header, row):
    return "\n".join([header, *(row.format(*at, gbps=int(at[4]) // 1000) for at in ROWS)])


def job(topology, seed=1, **keys):
    table = OFF | {"seed": seed, "topology": topology, "workload": {"jobs": [keys]}}
    return flowgap.run(scenario_from(table, "test"))


def busbw(result):
    return result.summary["jobs"][0]["busbw_gbytes_s"]


def test_sonics_list_has_its_servers_and_switches_under_their_names():
    network = build(SONIC)
    assert [(host.name, host.server, host.rail, host.leaf) for host in network.hosts] == [
        (f"gpu-0{at}.mlx5_{rail}", f"gpu-0{at}", rail, f"rail{rail}-leaf{at // 2}")
        for at in range(4)
        for rail in range(2)
    ]
    assert network.switches.keys() - set(network.leaves) == {"spine-0", "spine-1"}
    assert Counter(cable.link.rate // GBPS for cable in network.cables) == {400: 15, 100: 1}
    [slow] = network.between("rail1-leaf0", "spine-1")
    assert slow.link.rate == 100 * GBPS
    assert [network.port_name(*end) for end in slow.ends] == ["Ethernet72", "Ethernet16"]


def test_an_allreduce_meets_the_slow_uplink():
    mended = [{"between": ["rail1-leaf0", "spine-1"], "rate": "400Gbps"}]
    slow, healthy = (
        busbw(job({"file": str(SONIC), "links": links}, size="8MiB", qps=4))
        for links in ([], mended)
    )
    assert slow < 0.7 * healthy


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "Hall 2, as built\n\n" + PLAIN.replace(",", ";").replace("\n", "\n;;;;\n") + "Checked;;;;",
        PLAIN + table("# the way back", "{2},{3},{0},{1},{gbps}GbE"),
        PLAIN + "rail0-leaf0,Ethernet99,,,\nGPU-00,MLX5_0,Rail0-Leaf0,ethernet0,400 Gb/s\n",
        PLAIN.replace("gpu-00", "\x1b[32mgpu-00\x1b[0m", 1) + "Total,,,,6100G",
        PLAIN + "gpu-00,bmc,oob,1,1G\nrail0-leaf0,mgmt0,oob,2,1G\nrail1-leaf0,mgmt0,oob,3,1G\n",
        table(
            "#,Speed (Gbps),Z-End Port,A-End Device,Z-End Device,A-End Port",
            "7,{gbps},{3},{0},{2},{1}",
        ),
        table("A end,,B end,,\nDevice,Port,Device,Port,Rate", "{0},{1},{2},{3},{4}"),
        table("switch\tport\thost\tnic\tspeed\tnote", "{0}\t{1}\t{2}\t{3}\t{gbps}\t#1, new"),
        table("src dst bw", "{0}:{1} {2}:{3} {gbps}g"),
        table(
            "| Device 1 | Port 1 | Device 2 | Port 2 | Mbps |\n|--|--|--|--|--|",
            "|{0}|{1}|{2}|{3}|{gbps},000|",
        ),
    ],
)
def test_a_list_reads_the_same_however_it_was_written(saved, text):
    assert shape(build(saved(text))) == shape(build(SONIC))


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_rows_and_of_ends_does_not_matter(saved, seed):
    dice = random.Random(seed)
    rows = [at if dice.random() < 0.5 else [*at[2:4], *at[:2], at[4]] for at in ROWS * 2]
    dice.shuffle(rows)
    assert shape(build(saved("\n".join([HEADER, *map(",".join, rows)])))) == shape(build(SONIC))


def test_without_ports_a_row_each_way_is_one_cable_and_two_rows_one_way_are_two(saved):
    text = "from,to\nhost1,leaf1\nleaf1,host1\nhost2,leaf2\nleaf1,leaf2\nleaf1,leaf2\nleaf2,leaf1"
    network = build(saved(text), rate="200Gbps")
    assert [host.name for host in network.hosts] == ["host1", "host2"]
    assert [cable.link.rate for cable in network.between("leaf1", "leaf2")] == [200 * GBPS] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("spine-0", "upper", None),  # its ports show what it is
        ("gpu-00,mlx5_0", "box,p0", "whether box is a server or a switch.*server_names"),
        ("gpu-00,mlx5_1", "gpu-00,mlx5_0", "line 3: gpu-00:mlx5_0 already has the cable of line 2"),
        ("Ethernet8,gpu-01", "Ethernet0,gpu-01", "line 4: .*breakout"),
        ("gpu-00,mlx5_1", "gpu-00,", "line 3: 'gpu-00' lacks its port"),
        ("gpu-00,mlx5_1", "#REF!,mlx5_1", "line 3: #REF! is a spreadsheet's error"),
        ("gpu-00,mlx5_1", "g" * 65 + ",mlx5_1", "line 3: .* over 64 characters"),
        ("100G", "", "line 15: '' is not a cable's rate"),
        ("100G", "4x100G", "line 15: '4x100G' is not a cable's rate"),
        ("100G", "50GB/s", "line 15: '50GB/s' is not a cable's rate"),
        ("100G", "1000", "unit is unclear"),
        ("100G", "100,000", "line 15: expected the 5 columns"),
        ("Speed", "Optics", "'Optics' seems to hold the rates"),
        (",To,", ",Whither,", "line 1: the header needs a column for the device"),
        ("Speed", "Switch", "each of From, To, Switch may be the device"),
        ("mlx5_1,400G", "mlx5_1,25G", "gpu-00:mlx5_1 run at 25Gbps .* another network"),
        ("100G\n", "100G\nspine-1,Ethernet16,rail1-leaf0,Ethernet72,400G\n", "line 15 gives this"),
        ("100G\n", "100G\ngpu-00,mlx5_5,gpu-01,mlx5_5,400G\n", "line 16: .*two servers"),
        ("rail0-leaf0,Ethernet0", "rail0-leaf9,Ethernet0", "no route from gpu-00.mlx5_0"),
    ],
)
def test_what_is_wrong_or_unclear_is_refused(saved, old, new, message):
    file = saved(PLAIN.replace(old, new))
    if not message:
        assert len(build(file).hosts) == 8
        return
    with pytest.raises(BadInput, match=message):
        build(file)


def test_too_long_a_list_is_refused_before_it_is_read(saved):
    with pytest.raises(BadInput, match="100,001 rows, over the limit"):
        build(saved("from,to\n" + "x\n" * 100_001))


def test_server_names_choose_the_servers_and_their_ports(saved):
    storage = "".join(f"gpu-0{at},ens1,store,{at},25G\n" for at in range(4))
    network = build(saved(PLAIN + storage), server_names="GPU-*:mlx5_[0-1]")
    assert shape(network) == shape(build(SONIC))
    renamed = build(saved(PLAIN.replace("gpu-", "r").replace("mlx5_", "p")), server_names="r0?")
    assert renamed.hosts[3].name == "r01.p1"
    with pytest.raises(BadInput, match=r"'dgx\*' matches none of gpu-00"):
        build(SONIC, server_names="dgx*")


def test_a_server_that_is_not_chosen_does_not_become_a_switch(saved):
    for text in PLAIN, PLAIN.replace("mlx5_", "eth"):
        network = build(saved(text), server_names="gpu-0[0,2]")
        assert {host.server for host in network.hosts} == {"gpu-00", "gpu-02"}
        assert network.switches.keys() == build(SONIC).switches.keys()


def test_a_server_that_lacks_a_cable_keeps_its_rails_and_runs_jobs(saved):
    file = saved(re.sub(".*gpu-01,mlx5_0.*\n", "", PLAIN))
    network = build(file)
    assert network.server_of == (0, 0, 1, 2, 2, 3, 3)
    assert network.rail_of == (0, 1, 1, 0, 1, 0, 1)
    ring = job({"file": file}, size="256KiB").flows
    assert {network.rail_of[at] for at in ring["src"]} == {1}
    assert busbw(job({"file": file}, size="256KiB", collective="alltoall")) > 0


def test_dual_homed_makes_one_nic_of_two_ports(saved):
    for text, name in (PLAIN, "mlx5_0"), (re.sub(r"mlx5_\d", "bond0", PLAIN), "bond0"):
        network = build(saved(text), dual_homed=True)
        assert [host.name for host in network.bonded] == ["gpu-00", "gpu-01", "gpu-02", "gpu-03"]
        assert network.hosts[0].leaves == ["rail0-leaf0", "rail1-leaf0"]
        assert network.port_name("gpu-00", 0) == name


@pytest.mark.slow
@pytest.mark.large
def test_a_list_of_256_gpus_runs_exactly_as_the_equal_rails(saved):
    rows = [
        f"gpu-{server},mlx5_{rail},su{server // 8}-leaf{rail},swp{server % 8},400G"
        for server in range(32)
        for rail in range(8)
    ] + [
        f"spine{spine},swp{leaf},su{leaf // 8}-leaf{leaf % 8},swp{32 + spine},400G"
        for spine in range(8)
        for leaf in range(32)
    ]
    random.Random(1).shuffle(rows)
    rails = {"kind": "rails", "servers": 32, "servers_per_leaf": 8, "spines": 8, "rate": "400Gbps"}
    listed, generated = (
        job(topology, size="1MiB", channels=1)
        for topology in ({"file": saved("\n".join([HEADER, *rows]))}, rails)
    )
    assert listed.summary["jobs"][0]["ranks"] == 256
    assert busbw(listed) == busbw(generated)
    assert (listed.flows == generated.flows).all()


@pytest.mark.parametrize(
    ("entry", "hosts"),
    [
        ("h3", [3]),
        ("GPU-01/mlx5_1", [3]),
        ("gpu-02", [4, 5]),
        ("h5-h3", [5, 4, 3]),
        ("gpu-01-gpu-02", [2, 3, 4, 5]),
        ("gpu-01.mlx5_1 - gpu-02", [3, 4, 5]),
        ("gpu-[03,00-01]", [6, 7, 0, 1, 2, 3]),
        ("*.mlx5_1", [1, 3, 5, 7]),
    ],
)
def test_an_entry_may_name_several_hosts(entry, hosts):
    assert build(SONIC).names.hosts(entry) == hosts


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("gpu-[02-04]", "no host 'gpu-04'"),
        ("gpu-[0-999999999]", "1 to 16,384 names"),
        ("h6-h8", "no host 'h8'"),
        ("dgx*", "no host 'dgx"),
    ],
)
def test_an_entry_that_names_no_host_is_refused(entry, message):
    with pytest.raises(BadInput, match=message):
        build(SONIC).names.hosts(entry)


def test_a_files_own_h1_wins_over_the_number(saved):
    network = build(saved("from,to\nh1,leaf\nh2,leaf"))
    assert network.host("h1").index == 0
    with pytest.raises(BadInput, match="no host 'h0'"):
        network.host("h0")


def test_names_are_made_safe_for_paths_commands_and_spreadsheets(saved):
    network = build(saved(PLAIN.replace("gpu-00", "=../gpu $(0)")))
    assert network.host("=../gpu $(0)/mlx5_1").name == "gpu_0.mlx5_1"


def test_a_graph_takes_the_same_names():
    links = [
        {"between": [f"{a}:{p}", f"{b}:{q}"], "rate": f"{rate}Mbps"} for a, p, b, q, rate in ROWS
    ]
    graph = validate(TopologyConfig, {"kind": "graph", "server_names": "gpu-*", "links": links}, "")
    assert shape(graph.build()) == shape(build(SONIC))


def test_a_key_that_the_list_overrules_is_refused():
    for key, value in ("rate", "1Gbps"), ("hosts_per_server", 2), ("planes", 2):
        with pytest.raises(BadInput, match=f"topology.{key} has no effect"):
            flowgap.load_scenario("collision", {"topology": str(SONIC), f"topology.{key}": value})


@pytest.mark.slow
def test_names_go_in_and_come_out_and_the_result_needs_no_file(saved, tmp_path):
    flows = saved("src,dst,size\ngpu-00.mlx5_1,GPU-03:mlx5_1,100KB\nh0,gpu-02/mlx5_0,50KB", "f.csv")
    scenario = saved(
        'trace = ["gpu-00.mlx5_1:h7"]\n[agent]\nhosts = ["gpu-00"]\n'
        '[[events]]\nat = "0us"\nlink = ["h1", "Rail1-Leaf0"]\nrate = "10Gbps"\n',
        "own.toml",
    )
    result, table = tmp_path / "result.json", tmp_path / "flows.csv"
    first = flowgap_json(
        *("run", scenario, "--topology", saved(PLAIN), "--flows", flows, "-o", result),
        *("--pcap", f"gpu-00.mlx5_1={tmp_path / 'link.pcap'}"),
    )
    assert first["summary"]["job_time_us"] > 70  # the event took effect
    assert (tmp_path / "link.pcap").stat().st_size > 1000
    (tmp_path / "cables.csv").unlink()

    opened = flowgap.load_result(result)
    opened.save_csv(table)
    assert "\ngpu-00.mlx5_1,gpu-03.mlx5_1," in table.read_text()
    assert flowgap.plots(opened)
    assert flowgap_json("run", result)["summary"] == first["summary"]
