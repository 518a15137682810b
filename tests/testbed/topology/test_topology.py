from collections import Counter

import pytest

from native.base.errors import BadInput
from native.base.settings import validate
from native.binding.node import Link
from testbed.topology.config import TopologyConfig
from tests.support import GBPS, US

STAR = "4 1 3\n0\n0 1 100Gbps 0.001ms 0\n0 2 100Gbps 1000ns 0\n0 3 25Gbps 2us 0.01\n"


def build(**table):
    return validate(TopologyConfig, table, "test").build()


def from_text(tmp_path, text):
    path = tmp_path / "net.txt"
    path.write_bytes(text.encode())
    return build(file=str(path))


def joined(network):
    return Counter((frozenset((cable.a, cable.b)), cable.link) for cable in network.cables)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("leaf_spine_32", {"leaves": 4, "spines": 4, "hosts_per_leaf": 8}),
        ("fat_tree_16", {"kind": "fat-tree", "k": 4}),
    ],
)
def test_generated_networks_equal_the_reference_files(shared, name, table):
    assert joined(build(**table)) == joined(build(file=f"{shared}/reference/{name}.topology"))


def test_ports_face_each_other_and_addresses_are_unique():
    network = build(kind="fat-tree", k=8)
    assert (len(network.hosts), len(network.switches)) == (128, 80)
    for name, ports in network.switches.items():
        assert len(ports) == 8
        for number, port in enumerate(ports):
            if port.peer in network.switches:
                back = network.switches[port.peer][port.peer_port]
                assert (back.peer, back.peer_port) == (name, number)
            else:
                host = network.host(port.peer)
                assert (host.leaf, host.leaf_port) == (name, number)
    assert len({at for host in network.hosts for at in (host.ipv4, host.ipv6, host.mac)}) == 3 * 128


def test_a_change_touches_only_its_link_and_what_it_names():
    network = build(host_rate="25Gbps", links=[{"between": ["spine1", "leaf0"], "rate": "10Gbps"}])
    assert network.between("leaf0", "spine1")[0].link == Link(10 * GBPS, US)
    assert Counter(cable.link.rate // GBPS for cable in network.cables) == {25: 4, 100: 7, 10: 1}


def test_a_graph_may_have_parallel_links():
    ends = [["h0", "a"], ["a", "b"], ["a", "b"], ["b", "h1"]]
    network = build(kind="graph", switches=["a", "b"], links=[{"between": at} for at in ends])
    assert [cable.a_port for cable in network.between("b", "a")] == [1, 2]
    assert network.leaves == ("a", "b")


def graph(*ends):
    links = [{"between": pair.split()} for pair in ends]
    return {"kind": "graph", "switches": ["a", "b"], "links": links}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"leaves": 1000, "hosts_per_leaf": 1000}, "1,000,000 hosts"),
        ({"kind": "fat-tree", "k": 10**9}, "hosts; give it 2 to"),
        ({"kind": "fat-tree", "k": 5}, "multiple of 2"),
        ({"hosts_per_leaf": 600}, "more than 512 links"),
        ({"rate": "0Gbps"}, "rate: .*more than 0"),
        ({"links": [{"between": ["leaf0", "leaf1"]}]}, "no link joins"),
        ({"links": [{"between": ["laef0", "spine1"]}]}, "did you mean 'leaf0'"),
        (graph("h0 a", "h1 b"), "no route from h0 to h1"),
        (graph("h0 a", "h2 a", "a b"), "h1 is joined to nothing"),
        (graph("h0 a", "h0 b", "h1 b"), "no route from a to h1"),
        (graph("h0 a", "h0 b", "h0 b", "h1 b"), "h0 is joined to a, b, b"),
        (graph("h0 a", "h1 c"), "'c' is neither a host"),
        (graph("h0 a", "h1 a", "a a"), "to itself"),
        (graph("h0 a", "h999999999 a"), "1,000,000,000 hosts"),
    ],
)
def test_impossible_networks_are_refused(table, message):
    with pytest.raises(BadInput, match=message):
        build(**table)


@pytest.mark.parametrize(
    "text",
    [
        STAR,
        "\ufeff" + STAR.replace("\n", "\r\n\r\n").replace(" ", "\t").rstrip(),
        "nodes,switches,links\n" + STAR.replace(" ", ","),
        "# a star\n" + STAR + "0 4 1Gbps 1us 0\n\nFirst line: counts\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    network = from_text(tmp_path, text)
    assert list(network.host_ids) == [1, 2, 3]
    assert [host.link for host in network.hosts] == [
        Link(100 * GBPS, US),
        Link(100 * GBPS, US),
        Link(25 * GBPS, 2 * US, 0.01),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4 1 3", "4 1 4", "counts 4 links, but lists 3"),
        ("4 1 3", "4 2 3", "line 2: expected the ids of 2 switches"),
        ("4 1 3", "1000001 1 3", "line 1: the network has 1,000,000 hosts"),
        ("0 3 25", "0 4 25", "line 5: there are 4 nodes"),
        ("25Gbps", "25", "line 5: '25' is not a rate"),
        ("25Gbps", "0Gbps", "line 5: give a rate above 0"),
        ("0.01", "0,01", "line 5: expected a link"),
        (STAR, "", "is empty"),
        (STAR, "notes", "no line starts with a number"),
    ],
)
def test_a_bad_file_is_refused_by_line(tmp_path, old, new, message):
    with pytest.raises(BadInput, match=message):
        from_text(tmp_path, STAR.replace(old, new))
