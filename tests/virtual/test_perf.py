"""`flowgap perf` in virtual time, against figures worked out by hand and perftest's own text."""

import json
import shutil
import socket
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx, mark, raises
from typer.testing import CliRunner

from flowgap.cli.perf import app
from native.base.errors import BadInput, RunFailed
from testbed.perf.figures import fastest_stretch
from testbed.vm.benchmark import goodput_gbps
from tests.perf import BANDWIDTH_GBPS, LATENCY_US
from tests.support import flowgap


def perf(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def figures(*arguments):
    return json.loads(perf(*arguments, "--report_gbits", "--json"))["results"]


@mark.parametrize("test", BANDWIDTH_GBPS)
def test_bandwidth_on_an_idle_fabric(test):
    results = figures(test, "-n", 200)
    assert results["BW_average"] == approx(BANDWIDTH_GBPS[test](200), rel=1e-4)
    assert results["BW_peak"] == results["BW_average"]
    assert results["MsgRate"] == approx(results["BW_average"] * 1000 / 8 / 65536, rel=1e-4)


@mark.parametrize("test", LATENCY_US)
def test_latency_on_an_idle_fabric(test):
    results = figures(test)
    assert (results["MsgSize"], results["n_iterations"]) == (2, 1000)
    for name in "t_min", "t_typical", "t_max", "percentile_99.9":
        assert results[name] == approx(LATENCY_US[test], abs=0.005)


def test_options_change_what_they_should():
    def bandwidth(*options):
        return figures("send_bw", "-n", 100, *options)["BW_average"]

    plain = bandwidth()
    assert bandwidth("--reversed") == plain
    assert bandwidth("-m", 4096) == approx(plain * 1082 / 1024 * 4096 / 4154, rel=0.01)
    assert bandwidth("--ipv6") == approx(plain * 1082 / 1102, rel=0.01)
    assert bandwidth("-b") == approx(2 * plain * 1082 / (1082 + 62), rel=0.01)
    assert bandwidth("-t", 1, "-s", "1K", "-q", 3) == approx(3 * 8192 / 8370, rel=0.01)


def test_a_timed_test_counts_what_completed():
    results = figures("write_bw", "-D", "2ms")
    assert (results["BW_peak"], results["BW_average"]) == (0, approx(94.2, rel=0.005))
    assert figures("send_lat", "-D", "2ms")["t_avg"] == approx(LATENCY_US["send_lat"], rel=0.01)


def test_all_sizes():
    rows = json.loads(perf("read_lat", "-a", "-n", 5, "--json"))["rows"]
    assert [row["MsgSize"] for row in rows] == [2**power for power in range(1, 24)]


def test_a_pasted_command_runs_and_its_outputs_agree(tmp_path):
    pasted = "ib_write_bw -d mlx5_0 -x 3 -F -c RC -p 18000 -s 4096 -n 100 --out_json"
    printed = flowgap("perf", *pasted.split(), cwd=tmp_path).stdout
    saved = json.loads((tmp_path / "perftest_out.json").read_text())["results"]
    assert goodput_gbps(printed) == approx(saved["BW_average"] * 2**20 * 8e-9, rel=1e-5)


@mark.tool("ib_write_bw", "ib_write_lat")
@mark.parametrize("command", ["write_bw --report_gbits -n 5", "write_lat", "write_lat -D 1ms"])
def test_headings_and_keys_are_in_the_real_program(command):
    program = Path(shutil.which(f"ib_{command.split()[0]}")).read_bytes()
    assert perf(*command.split()).splitlines()[-3].encode() in program
    for key in figures(*command.split()):
        assert key.encode() + b": " in program


@mark.parametrize(
    ("command", "message"),
    [
        ("write_bv", "did you mean 'write_bw'"),
        ("write_bw -c UD", "only RC"),
        ("write_bw -n 4", "iters"),
        ("write_bw -s 0", "size"),
        ("write_bw -D 0", "duration"),
        ("write_bw -m 1500", "256, 512"),
        ("write_bw -a -D 1", "-D cannot"),
        ("read_lat -q 2", "bandwidth tests"),
        ("write_bw --server", "add -d"),
        ("write_bw --server -d nowhere0", "no interface"),
        ("write_bw --server --policy off", "belongs to a lab"),
        ("write_bw --out_json_file /nowhere/out.json", "does not exist"),
    ],
)
def test_bad_input(command, message):
    with raises(BadInput, match=message):
        perf(*command.split())


@mark.parametrize("side", ["--server -d lo", "127.0.0.1"])
def test_a_peer_without_root_says_so_before_it_waits(side, monkeypatch):
    class Unprivileged(socket.socket):
        def __init__(self, family=-1, *rest, **options):
            if family == socket.AF_PACKET:
                raise PermissionError
            super().__init__(family, *rest, **options)

    monkeypatch.setattr(socket, "socket", Unprivileged)
    monkeypatch.setattr(socket, "create_server", None)
    monkeypatch.setattr(socket, "create_connection", None)
    with raises(RunFailed, match="run it as root"):
        perf("write_bw", *side.split())


def test_a_dead_path_fails_the_run():
    with raises(RunFailed, match="out of retries"):
        perf("write_lat", "--set", "topology.loss=1")


@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(1, 1000)), min_size=1, max_size=30))
def test_the_peak_is_the_best_of_every_stretch(messages):
    posted, took = np.array(messages).T
    posted, completed = np.sort(posted), np.sort(posted + took)
    pairs = [(i, j) for j in range(len(posted)) for i in range(j + 1)]
    expected = min((completed[j] - posted[i]) / (j - i + 1) for i, j in pairs)
    assert fastest_stretch(posted, completed) == approx(expected)
