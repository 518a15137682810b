"""Flow files and files of sizes are read as they were meant, or refused with the cause."""

import random

import numpy as np
import pytest

import flowgap
from native.base.errors import BadInput
from testbed.scenario.scenario import scenario_from
from testbed.study.comparison import goal_of
from testbed.workload.distributions import read_cdf
from testbed.workload.flows import BACKLOGGED
from tests.support import ROOT, US

FAULTS = ROOT / "tests" / "fixtures" / "faults"
MB = 10**6
TWO = [(0, 2, MB, 0), (1, 3, 2 * MB, 15 * US)]


def scenario(file, **keys):
    return scenario_from({"workload": {"file": FAULTS / file, **keys}}, "test")


def read(file, columns=("src", "dst", "size", "start"), **keys):
    return scenario(file, **keys).flows()[list(columns)].tolist()


@pytest.fixture
def saved(tmp_path):
    def save(text, name="input.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("file", "flows", "unused"),
    [
        ("column_order.csv", [(0, 2, MB, 0), (1, 3, 2 * MB, 10 * US)], "'priority'"),
        ("start_stop.csv", [(0, 2, MB, 0), (1, 3, 2 * MB, 0)], "'priority', 'stop'"),
        ("dst_src.csv", [(2, 0, MB, 0), (3, 1, 2 * MB, 0)], "'priority'"),
        ("start_us.csv", TWO, "'priority'"),
    ],
)
def test_columns_go_by_the_header(file, flows, unused, saved, capsys):
    assert read(saved((FAULTS / file).read_text())) == flows
    assert f"not used: {unused}\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "Source;Destination;Size (MB);Start [µs]\n0;2;1;0\n1;3;2;15\n",
        "Of 2 May\n\nname,startTimeNs,srcHost,dst,sizeKB\na b,0,h0,h2,1000\n,15000,h1,h3,2e3",
        "# dst src bytes start (ms)\n2 0 1000000 0\n3 1 2000000 0.015\n",
        "Flow Size\tStart Time\tFrom\tTo\n1MB\t0\t0\t2\n2 MB\t15us\t1\t3\n",
        "| src | dst | MB | t_us |\n|---|---|---|---|\n| 0 | 2 | 1 | 0 |\n| 1 | 3 | 2 | 15 |\n",
        "SRCHOST,DSTHOST,Size Mbytes,STARTTIMEUS,hosts\n0,2,1,0,4\n1,3,2,15,4\n",
        "2\nsrc dst MB start_us\n0 2 1 0\n1 3 2 15\n",
        "src dst MB start_us\n2\n0 2 1 0\n1 3 2 15\n",
        ",src,dst,MB,start_us,\n0,0,2,1,0,\n,,,,,\n,src,dst,MB,start_us,\n1,1,3,2,15,\n",
    ],
)
def test_headers_as_people_write_them(text, saved):
    assert read(saved(text)) == TWO


@pytest.mark.parametrize("seed", range(10))
def test_any_order_and_units_give_the_same_flows(seed, saved):
    dice = random.Random(seed)
    size, per_size = dice.choice([("B", 1), ("KB", 1e3), ("KiB", 1024), ("MiB", 2**20)])
    time, per_time = dice.choice([("s", 1e9), ("msec", 1e6), ("microseconds", 1e3), ("ps", 1e-3)])
    table = [("src", "dst", f"size_{size}", f"start_{time}")]
    table += [(src, dst, size / per_size, at / per_time) for src, dst, size, at in TWO]
    order, between = dice.sample(range(4), 4), dice.choice(",;\t ")
    assert (
        read(saved("\n".join(between.join(str(row[at]) for at in order) for row in table))) == TWO
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src,dst,pg,size_bits,start\n0,2,3,8,0", "line 1: cannot match the header"),
        ("src,dst,pg,size_Mb,start\n0,2,3,8,0", "line 1: cannot match the header"),
        ("a,b,c,d,e\n0,2,3,8,0", "among them src, dst, size"),
        ("src,dst,bytes,start_min\n0,2,8,1", "no column is the start"),
        ("src,dst,bytes,size,start\n0,2,8,9,0", "both 'bytes' and 'size'"),
        ("src,dst,packets,start\n0,2,8,0", "workload.size_unit"),
        ("src,dst,bytes,start\n0,2,8,0\n0,2,8,000,0", "line 3: expected the 4 columns"),
        ("src,dst,bytes,start\n0,2,,0", "line 2: expected a size"),
        ("src;dst;bytes;start\n0;2;8.000;0", "line 2: .*between thousands"),
        ("src;dst;KB;start_us\n0;2;8;1.500", "line 2: .*between thousands"),
        ("src,dst,size,start\n,,KB,us\n0,2,8,1", "line 2: there is no host ''"),
        ("src,dst,size,start\nh0,h4,8,1", "line 2: there is no host 'h4'"),
        ('{"flows": []}', "A flow file is a CSV .* HPCC.* htsim"),
        ("1 2 3\n", "A flow file is"),
    ],
)
def test_what_is_unclear_is_refused(text, message, saved):
    with pytest.raises(BadInput, match=message):
        read(saved(text))


def test_a_key_cannot_contradict_a_header():
    with pytest.raises(BadInput, match="'start_us' has another unit"):
        read("start_us.csv", start_unit="ms")


def test_the_csv_of_a_run_is_a_flow_file(tmp_path):
    flowgap.run(scenario("start_us.csv")).save_csv(tmp_path / "flows.csv")
    assert read(tmp_path / "flows.csv") == TWO


def test_ns3_rdma_counts_packets():
    with pytest.raises(BadInput, match=r"ns3-rdma.*workload\.size_unit"):
        read("ns3_rdma.flows")
    assert read("ns3_rdma.flows", size_unit="1000B") == [(0, 2, 70 * MB, 0), (1, 3, 90 * MB, 0)]


def test_small_starts_in_a_matrix_need_their_unit():
    with pytest.raises(BadInput, match=r"line 4: .*workload\.start_unit"):
        read("microseconds.cm")
    assert read("microseconds.cm", ["start"], start_unit="us") == [(0,), (25 * US,)]


def test_a_run_saved_without_a_start_unit_keeps_its_picoseconds():
    table = scenario("microseconds.cm").resolved()
    del table["workload"]["start_unit"]
    assert scenario_from(table, "saved").flows()["start"].tolist() == [0, 0]


def test_size_0_is_backlogged():
    endless = scenario("endless.cm").changed({"workload.duration": "200us"})
    assert endless.flows()["messages"].tolist() == [BACKLOGGED] * 2
    assert goal_of(endless) == "goodput_gbps"
    listed = [
        {"src": f"h{at}", "dst": f"h{at + 2}", "size": "1MiB", "backlogged": True} for at in (0, 1)
    ]
    alike = scenario_from({"workload": {"flows": listed, "duration": "200us"}}, "test")
    assert flowgap.run(endless).summary == flowgap.run(alike).summary


def test_a_huge_flow_is_several_messages(saved):
    assert read("huge.flows", ["size", "messages"]) == [(10**9, 500)] * 2
    total = 2**33 + 1
    [(size, messages)] = read(saved(f"0->1 start 0 size {total}"), ["size", "messages"])
    assert size <= 2**31
    assert 0 <= size * messages - total < messages


def test_msg_lines_are_one_qp(saved):
    assert read("messages.cm", ["src", "dst", "size", "messages"]) == [(0, 2, 3000, 3)]
    assert flowgap.run(scenario("messages.cm")).flows["acked_bytes"].tolist() == [9000]
    paced = "".join(f"0->2 id 5 msg {at} start {7 * at} size 10\n" for at in (1, 2, 3))
    assert read(saved(paced), ["start", "interval"], start_unit="us") == [(7 * US, 7 * US)]
    with pytest.raises(BadInput, match="line 4: shares a connection with line 1"):
        read(saved(paced + "0->2 id 5 msg start 28 size 11"), start_unit="us")


def test_homas_sizes_are_steps(saved):
    sizes = read_cdf(FAULTS / "mean_first.cdf")
    assert sizes.mean == 3650
    drawn, counts = np.unique(sizes.sample(np.random.default_rng(1), 10_000), return_counts=True)
    assert drawn.tolist() == [200, 1200, 12000]
    assert counts / 10_000 == pytest.approx([0.25, 0.5, 0.25], abs=0.02)
    with pytest.raises(BadInput, match="line 1: a number alone is the mean"):
        read_cdf(saved("2\n100 0.5\n300 1\n"))


def test_homas_dctcp_sizes_need_their_unit(saved, tmp_path):
    (named := tmp_path / "DCTCP_mine.txt").write_text("1600\n200 0.5\n3000 1\n")
    for path in named, saved("1622.94\n200 0.5\n3000 1\n"):
        with pytest.raises(BadInput, match=r"line 1: .*packets; set workload\.size_unit"):
            read_cdf(path)
        assert read_cdf(path, 1460).mean == 1600 * 1460


def test_a_share_that_dips_in_homas_format_adds_no_flows(saved):
    assert read_cdf(saved("200\n100 0.5\n150 0.45\n300 1\n")).mean == 200


def test_three_columns_need_their_unit():
    workload = {"kind": "poisson", "cdf": FAULTS / "three_columns.cdf"}
    with pytest.raises(BadInput, match=r"pFabric.*workload\.size_unit"):
        scenario_from({"workload": workload}, "test").flows()
    sizes = scenario_from({"workload": workload | {"size_unit": "1460B"}}, "test").flows()["size"]
    assert sizes.min() == 2920
    assert sizes.mean() == pytest.approx(1460 * (0.4 * 2 + 0.5 * 16 + 0.1 * 365), rel=0.1)


def test_a_cdf_goes_by_its_header(saved):
    assert read_cdf(saved("CDF (%),Size (KB)\n50,1\n100,3\n")).mean == 1500


def test_an_unknown_file_is_told_the_formats(saved):
    with pytest.raises(BadInput, match=r"Homa.*pFabric"):
        read_cdf(saved("1 2 3 4\n"))
    with pytest.raises(BadInput, match=r"A topology file is .*HPCC"):
        scenario_from({"topology": {"file": saved("nothing here")}}, "test")
