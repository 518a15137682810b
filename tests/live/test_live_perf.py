"""`flowgap perf`, selective repeat and Palos on AF_XDP."""

import json
import socket
import subprocess
from contextlib import contextmanager

import numpy as np
from pytest import approx, fixture, mark

from testbed.lab.lab import temporary_lab
from testbed.lab.runner import run_live
from testbed.scenario.scenario import load_scenario
from tests.perf import BANDWIDTH_GBPS, LATENCY_US
from tests.support import COMMAND, flowgap, flowgap_json

pytestmark = mark.root

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def live_figures(*arguments):
    document = flowgap_json("perf", *arguments, "--live", "--report_gbits")
    assert (document["mode"], document["live"]["port"]) == ("live", "af_xdp")
    return document["results"]


@mark.parametrize("test", BANDWIDTH_GBPS)
def test_bandwidth_across_a_lab(test):
    measured = live_figures(test, "-n", 30)["BW_average"]
    assert measured == approx(BANDWIDTH_GBPS[test](30), rel=0.15)


@mark.parametrize("test", LATENCY_US)
def test_latency_across_a_lab(test):
    assert live_figures(test, "-n", 30)["t_typical"] == approx(LATENCY_US[test], rel=0.25)


def test_a_duration_that_would_take_hours_is_refused():
    assert "try -D" in flowgap("perf", "write_bw", "-D", 60, "--live", expect=2).stderr


def test_selective_repeat_mends_losses():
    lossy = {"topology.loss": 0.005, "workload.flows[0].messages": 10}
    recovery = {"endpoint.recovery": "selective", "endpoint.retransmit_timeout": "100us"}
    result = run_live(load_scenario("perf", lossy | recovery))
    (flow,) = result.flows
    assert result.notes["live"]["port"] == "af_xdp"
    assert flow["acked_bytes"] == 10 * 65536 and flow["naks"] > 0
    assert 0 < flow["retransmitted_bytes"] < flow["acked_bytes"] / 4


def test_palos_gives_tenants_their_shares():
    result = run_live(load_scenario("tenants", {"workload.duration": "300us"}))
    goodputs = np.array([group["goodput_gbps"] for group in result.summary["groups"]])
    assert result.notes["live"]["port"] == "af_xdp"
    assert goodputs / goodputs.sum() == approx([0.5, 0.3, 0.2], rel=0.03)


@fixture(scope="module")
def lab():
    small = {"topology.spines": 1, "topology.hosts_per_leaf": 1}
    with temporary_lab(load_scenario("lab", small)) as running:
        yield running


@contextmanager
def perf_on(lab, host, *arguments):
    with lab.popen(host, [*COMMAND, "perf", *map(str, arguments), "--json"], **PIPES) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def server(lab, *arguments):
    with perf_on(lab, "h1", *arguments, "--server", "-d", "eth0") as process:
        assert "Waiting for a client" in process.stderr.readline()
        yield process


def outcome(process):
    output, messages = process.communicate(timeout=60)
    assert "Traceback" not in messages
    return process.returncode, json.loads(output)


@mark.parametrize(("test", "ipv6"), [("read_bw -b -q 2 -s 8K", False), ("send_lat", True)])
def test_a_server_and_a_client_on_lab_hosts(lab, test, ipv6):
    words = [*test.split(), "-n", 10, "--report_gbits", *["--ipv6"] * ipv6]
    address = lab.hosts["h1"].ipv6 if ipv6 else lab.hosts["h1"].ipv4
    with server(lab, *words) as listening, perf_on(lab, "h0", *words, address) as client:
        (code, document), other = outcome(client), outcome(listening)
    assert code == 0 and other == (0, document)
    assert document["test_info"]["Mtu"] == 4096
    if "lat" in test:
        assert document["results"]["t_min"] > 4000  # four links of 1 ms
    else:
        assert 0 < document["results"]["BW_average"] < 0.2  # 100 Mb/s each way


def test_an_endless_test_between_hosts_keeps_its_qp(lab):
    def flows():
        return {flow["qp"] for flow in lab.snapshot()["agents"]["h0"]["flows"]}

    before, words = flows(), ["write_bw", "--run_infinitely", "-D", "200ms", "--report_gbits"]
    command = [*COMMAND, "perf", *words, "--output=bandwidth", lab.hosts["h1"].ipv4]
    with server(lab, *words), lab.popen("h0", command, **PIPES) as client:
        rows = [float(client.stdout.readline()) for _ in range(3)]
        client.kill()
    assert all(0 < row < 0.2 for row in rows)
    assert len(flows() - before) == 1


def test_both_ends_say_so_if_they_run_different_tests(lab):
    address = lab.hosts["h1"].ipv4
    with server(lab, "send_bw") as listening, perf_on(lab, "h0", "read_bw", address) as client:
        for code, document in outcome(client), outcome(listening):
            assert code == 2 and "run the same at both ends" in document["error"]["message"]


def test_a_server_refuses_another_program(lab):
    with server(lab, "write_bw") as listening, lab.inside("h0"):
        with socket.create_connection((lab.hosts["h1"].ipv4, 18515), 10) as connection:
            connection.sendall(b"6.06".ljust(16, b"\0"))  # how perftest begins
            code, document = outcome(listening)
        assert code == 1 and "is not this version of 'flowgap perf'" in document["error"]["message"]
