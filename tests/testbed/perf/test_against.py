"""`perf all_reduce --against`. The outputs follow the format strings of nccl-tests' versions."""

import json

from pytest import approx, fixture, mark, raises
from typer.testing import CliRunner

from flowgap.cli.perf_collectives import collectives
from native.base.errors import BadInput
from testbed.perf.against import verdict
from testbed.perf.nccl_output import Measured, read_output

LOG = "node-1:4711:4720 [0] NCCL INFO Channel 00/02 :    0   1   2   3\n"
NEW = """\
# nccl-tests version 2.17.8 nccl-headers=22803 nccl-library=22803
# Collective test starting: all_reduce_perf
# nThread 1 nGpus 1 minBytes 8 maxBytes 8388608 step: 2(factor) warmup iters: 1 iters: 20
#
# Using devices
#  Rank  0 Group  0 Pid   4711 on     node-1 device  0 [0000:18:00] NVIDIA H100 80GB HBM3
#  Rank  1 Group  0 Pid   4712 on     node-1 device  1 [0000:2a:00] NVIDIA H100 80GB HBM3
#  Rank  2 Group  0 Pid    815 on     node-0 device  0 [0000:18:00] NVIDIA H100 80GB HBM3
#  Rank  3 Group  0 Pid    816 on     node-0 device  1 [0000:2a:00] NVIDIA H100 80GB HBM3
#
#       size    count   type  redop  root     time   algbw   busbw  #wrong     time   algbw   busbw
#        (B) (elements)                       (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
           0        0  float    sum    -1     0.31    0.00    0.00       0     0.30    0.00    0.00
           8        2  float    sum    -1    31.00    0.00    0.00       0    30.10    0.00    0.00
     8388608  2097152  float    sum    -1    10000    0.84    1.26       0   9000.0    0.93    1.40
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 0.44
"""
WITHOUT_ROOT = NEW.replace("    -1", "").replace("root", "").replace("Group  0 ", "")
IN_MILLISECONDS = """\
#   Rank  0 on     node-1 device  0 [0x05] Tesla V100
#   Rank  1 on     node-1 device  1 [0x06] Tesla V100
#   Rank  2 on     node-0 device  0 [0x05] Tesla V100
#   Rank  3 on     node-0 device  1 [0x06] Tesla V100
#      bytes             N    type      op     time  algbw  busbw      res     time  algbw  busbw
           8             2   float     sum    0.031   0.00   0.00    0e+00    0.030   0.00   0.00
     8388608       2097152   float     sum   10.000   0.84   1.26    2e-07    9.000   0.93   1.40
"""
BROKEN = NEW.replace("    -1", f"    -1{LOG}{LOG}NCCL version 2.28.3+cuda12.9\n")
OF_GATHER = NEW.replace("all_reduce", "all_gather").replace("10000", "  5.0")


def tagged(tag, text):
    return "".join(tag + line for line in text.splitlines(keepends=True))


@fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "nccl.log").write_bytes(text.encode())
        return path

    return save


@mark.parametrize(
    "text",
    [
        NEW,
        WITHOUT_ROOT,
        IN_MILLISECONDS,
        BROKEN,
        WITHOUT_ROOT.replace("sum", f"sum{LOG}"),
        NEW.replace("1.26       0", f"1.26       0{LOG}"),
        tagged("[1,0]<stdout>:", NEW),
        tagged("[1,0]<stdout>:", BROKEN),
        tagged(" 0: ", BROKEN),
        tagged("2026-03-01T10:00:00.123Z ", BROKEN),
        "\ufeff" + NEW.replace("\n", "\r\n"),
        OF_GATHER + NEW + OF_GATHER,
        NEW + NEW.replace("10000", "99999") + NEW,
    ],
)
def test_every_form_of_the_output_gives_the_same_rows(saved, text):
    output = read_output(saved(text), "allreduce")
    assert list(output.servers.items()) == [("node-1", 2), ("node-0", 2)]
    assert output.sizes == {8: Measured(31, 0), 2**23: Measured(10_000, 1.26)}


def test_the_time_follows_from_algbw_where_the_column_is_the_cpus(saved):
    text = NEW.replace("    time", " cputime").replace("10000", " 4.20")
    assert read_output(saved(text), "allreduce").sizes[2**23].time_us == approx(1e4, rel=0.01)


def against(path, *options, test="all_reduce"):
    words = [test, "--against", str(path), *options]
    return CliRunner().invoke(collectives, words, catch_exceptions=False)


@mark.slow
def test_the_file_stands_beside_the_simulation_and_one_switch(saved):
    slow = 'topology.links=[{between=["leaf0","spine0"],rate="40Gbps"}]'
    options = "--set", "topology.spines=1", "--set", slow
    document = json.loads(against(saved(BROKEN), "--json", *options).stdout)
    assert document["scenario"]["workload"]["jobs"][0]["hosts"] == ["h0", "h1", "h32", "h33"]
    assert document["scenario"]["agent"]["policy"] == "off"
    assert [row["size_bytes"] for row in document["rows"]] == [8, 2**23]
    busbw = {at: own["busbw_gbytes_s"] for at, own in document["rows"][1].items() if "_b" not in at}
    # Each of two rails carries half of the data: at 400 Gb/s, or one of them at 40.
    assert busbw["measured"] == approx(1.26, abs=0.005)
    assert busbw["one_switch"] == approx(2 * 50, rel=0.2)
    assert 5 < busbw["simulated"] < 2 * 5
    assert document["verdict"]["kind"] == "below_simulation"


@mark.slow
def test_ranks_run_on_the_servers_that_the_file_names(saved):
    named = saved(NEW.replace("node-1", "Server5").replace("node-0", "server2.example.org"))
    document = json.loads(against(named, "--json", "-e", "1K").stdout)
    assert document["scenario"]["workload"]["jobs"][0]["hosts"] == ["h40", "h41", "h16", "h17"]
    assert "says nothing about the network" in " ".join(against(named, "-e", "1K").stdout.split())


@mark.slow
def test_our_own_table_agrees_with_the_simulation(saved):
    options = "--scenario", "collision", "--policy", "off"
    own = CliRunner().invoke(collectives, ["all_reduce", "-b", "1M", "-e", "1M", *options])
    [row] = json.loads(against(saved(own.stdout), "--json", *options).stdout)["rows"]
    assert row["measured"] == approx(row["simulated"], rel=0.001)


@mark.parametrize(
    ("measured", "simulated", "ideal", "kind"),
    [
        (480, 300, 390, "above_one_switch"),
        (370, 200, 390, "network_not_the_problem"),
        (300, 200, 390, "above_simulation"),
        (190, 200, 390, "explained"),
        (190, 200, None, "explained"),
        (100, 200, 390, "below_simulation"),
        (100, 385, 390, "below_simulation"),
    ],
)
def test_the_verdict(measured, simulated, ideal, kind):
    assert verdict(2**30, measured, simulated, ideal)[0] == kind


@mark.parametrize(
    ("text", "options", "message"),
    [
        (LOG, [], "has no row of nccl-tests' table"),
        (OF_GATHER, [], "has the output of all_gather_perf, but no row of allreduce"),
        (NEW.replace("1.26", "0.63"), [], "allreduce among 4 ranks would give 1.26"),
        (NEW.replace("#  Rank", "#"), [], "allreduce among 64 ranks would give 1.65"),
        (NEW.replace("0.84", "0,84").replace("1.26", "1,26"), [], "line 15: expected a time"),
        (NEW.replace("node-0", "node-1"), [], "ran inside one server"),
        (NEW.replace("Rank  2", "Rank  0"), [], "build nccl-tests with MPI=1"),
        (NEW.replace("Rank  2", "Rank  7"), [], "some ranks are missing"),
        (NEW.replace("3 Group  0", "3 Group  1"), [], "without NCCL_TESTS_SPLIT"),
        (NEW, ["--scenario", "perf"], "2 servers with up to 2 GPUs each, but perf has"),
        (NEW, ["-b", "1G"], "has 0 sizes from"),
        (NEW, ["-f", "2"], "leave out -i, -f"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_cause(saved, text, options, message):
    with raises(BadInput, match=message):
        against(saved(text), *options)
