"""`flowgap perf` in virtual time, against figures worked out by hand and perftest's own text."""

import json
import re
import shutil
import signal
import socket
import subprocess
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx, mark, raises
from typer.main import get_command
from typer.testing import CliRunner

from flowgap.cli.perf import app
from flowgap.cli.perftest_options import screened
from native.base.errors import BadInput, RunFailed
from testbed.perf.figures import fastest_stretch
from testbed.vm.benchmark import goodput_gbps
from tests.perf import BANDWIDTH_GBPS, LATENCY_US
from tests.support import COMMAND, ROOT, flowgap

pytestmark = pytest.mark.slow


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
    assert bandwidth("-t", 1, "-s", "1k", "-q", 3) == approx(3 * 8192 / 8370, rel=0.01)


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


@mark.tool("ib_write_bw", "ib_read_lat", "ib_send_bw")
@mark.parametrize("program", ["ib_write_bw", "ib_read_lat", "ib_send_bw"])
def test_every_option_of_the_real_program_is_taken_or_refused_by_name(program):
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
    listed = re.findall(r"^ +(?:(-\w), +)?(--[\w-]+)", usage, re.MULTILINE)
    assert len(listed) > 25
    known = {name for each in get_command(app).params for name in each.opts} | {"-h", "--help"}
    for name in filter(None, chain(*listed)):
        try:
            assert screened([name], known)[0] in known
        except BadInput as error:
            assert "a test that `flowgap perf` lacks" in str(error)


def test_options_that_tune_a_nic_change_nothing_and_the_rest_warn(capsys):
    idle = "--comm_rdma_cm --perform_warm_up --use_cuda=0 --use_cuda_dmabuf -x3 --report_gbit"
    plain = perf("write_bw", "-n", 5, "--report_gbits")
    assert perf("write_bw", "-n", 5, *idle.split(), "--cpu_util", "--rate_limit", 5) == plain
    screened(["--report-both", "--odp"], ["--odp"])
    [warning] = capsys.readouterr().err.splitlines()
    assert "--report-both has no effect" in warning
    assert perf("-V").startswith("Version: ")


def test_rows_are_spaced_as_perftests():
    def row(*options):
        return re.sub(r"\d", "0", perf("write_bw", "--report_gbits", *options).splitlines()[-2])

    assert (
        row("-n", 100) == " 00000      000              00.00              00.00  \t\t     0.000000"
    )
    assert row("-n", 5, "-s", 2) == " 0          0" + 11 * " " + (12 * " ").join(["0.000000"] * 3)


def test_one_figure_alone_and_limits():
    expected = figures("send_bw", "-n", 50)
    only = ["send_bw", "-n", 50, "--report_gbits", "--output"]
    assert perf(*only, "bandwidth", "-w", 90) == f"{expected['BW_average']:f}\n"
    assert perf(*only, "message_rate") == f"{expected['MsgRate']:f}\n"
    assert figures("send_lat", "--output=latency")["avg_lat"] == approx(4.025, abs=0.005)
    with raises(RunFailed, match="under the limit of 99"):
        perf(*only, "bandwidth", "-w", 99)


def test_outs_limits_the_reads_under_way():
    def bandwidth(*options):
        return figures("read_bw", "-s", 1024, "-n", 200, *options)["BW_average"]

    assert bandwidth("-o", 4) == approx(4 * bandwidth("-o", 1), rel=0.02)
    assert bandwidth("-o", 64) == bandwidth()


def test_an_endless_test_keeps_its_qp_and_ends_well_on_ctrl_c():
    """A new QP would spend the first round trip of every row, 8 us of 50, with nothing ACKed."""
    command = [*COMMAND, "perf", "write_bw", "--run_infinitely", "-D", "50us", "-s", "4K"]
    command += ["--output=bandwidth", "--report_gbits", "--policy", "off"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as test:
        first, *later = (float(test.stdout.readline()) for _ in range(4))
        test.send_signal(signal.SIGINT)
        test.stdout.read()
    line_rate = 100 * 4096 / (4 * 1082 + 16)
    assert (test.returncode, later) == (0, approx([line_rate] * 3, rel=0.01))
    assert first == approx(line_rate * 42 / 50, rel=0.02)


@mark.parametrize(
    ("command", "message"),
    [
        ("write_bv", "did you mean 'write_bw'"),
        ("write_bw -c UD", "only RC"),
        ("write_bw --dualport", "lacks"),
        ("write_bw -o 4", "for the READ tests"),
        ("write_lat --run_infinitely", "needs a bandwidth test"),
        ("write_bw --output latency", "does not measure"),
        ("write_bw -n 4", "iters"),
        ("write_bw -s 0", "size"),
        ("write_bw -s 64x", "-s: '64x' is not a size"),
        ("write_bw -D 5x", "-D: '5x' is not a duration"),
        ("write_bw --dilation 5", "add --live"),
        ("write_bw -D 0", "duration"),
        ("write_bw -m 1500", "256, 512"),
        ("write_bw -a -D 1", "-D cannot"),
        ("read_lat -q 2", "bandwidth tests"),
        ("write_bw --server", "add -d"),
        ("write_bw --server -d nowhere0", "no interface"),
        ("write_bw --server --policy off", "applies only in a scenario"),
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
