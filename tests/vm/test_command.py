"""`flowgap vm`, as a user runs it."""

import json
import os
import subprocess
import time

import psutil
import pytest

from flowgap.cli.vm import DEFAULT_SCENARIO, _check, _scenario
from native.base.errors import RunFailed
from testbed.scenario.scenario import load_scenario
from testbed.vm.benchmark import Benchmark
from testbed.vm.exchange import exchange
from tests.support import COMMAND, FIXTURES, ROOT, flowgap
from tests.vm.guests import CLIENT, SERVER

SMALL = ("--set", "topology.spines=1", "--set", "topology.links=[]")


@pytest.mark.root
def test_a_command_runs_and_is_reported(guest_packages, tmp_path):
    saved = tmp_path / "it's $(a) file.json"
    words = ["ib_read_bw", "-q", 2, "-n", 6, "-u", 22, "--out_json", "--out_json_file", saved]
    document = json.loads(flowgap("vm", "--json", "--ipv6", "--", *words, timeout=280).stdout)
    summary = document["summary"]
    assert (document["mode"], document["scenario"]["name"]) == ("live", "softroce")
    assert summary.keys() >= {"goodput_gbps", "flowlets", "gaps_injected", "naks", "drops"}
    assert summary["data_packets"] == 2 * 6 * (1 + 65536 // 4096)
    assert document["guests"]["h1"]["received_ipv6"] == 2 * 6
    assert "RDMA_Read BW Test" in document["client"]["output"]
    average = float(saved.read_text().partition("BW_average")[2].strip('": ').partition(",")[0])
    assert summary["goodput_gbps"] == pytest.approx(average * 8 * 2**20 / 1e9)


@pytest.mark.root
def test_an_endless_command_is_stopped(lab):
    benchmark = Benchmark.from_words(["ib_write_bw", "--run_infinitely", "-u", "22"])
    done = exchange(lab, benchmark, CLIENT, SERVER, seconds=1)
    with pytest.raises(RunFailed, match="still running after 1s"):
        _check(done, benchmark, 10**9)
    for guest in lab.guests.values():
        guest.run("busybox", "sh", "-c", "while pidof ib_write_bw; do usleep 100000; done")


@pytest.mark.root
def test_any_client_and_server_run(lab, monkeypatch):
    monkeypatch.setattr("testbed.vm.exchange.SERVER_GRACE_SECONDS", 0.1)
    server = ["busybox", "nc", "-ll", "-p", "5001", "-e", "hostname"]
    benchmark = Benchmark.from_words(["bash", "-c", f"cat </dev/tcp/{SERVER}/5001"], server=server)
    done = exchange(lab, benchmark, CLIENT, SERVER, seconds=120)
    assert (done.client.status, done.client.output, done.server.status) == (0, f"{SERVER}\n", None)
    _check(done, benchmark, 10**9)


@pytest.mark.root
def test_guests_die_with_their_owner(guest_packages):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    owner = psutil.Popen([*COMMAND, "vm", *SMALL], env=environment, stderr=subprocess.DEVNULL)
    guests = []
    try:
        while len(guests) < 2:
            assert owner.poll() is None
            time.sleep(0.1)
            guests = [child for child in owner.children() if child.name().startswith("qemu")]
    finally:
        owner.kill()
        owner.wait()
    _, alive = psutil.wait_procs(guests, timeout=30)
    assert all(guest.status() == psutil.STATUS_ZOMBIE for guest in alive)


def test_the_default_policy_is_that_of_any_lab():
    assert _scenario(DEFAULT_SCENARIO, {}).agent.policy == load_scenario("lab").agent.policy


@pytest.mark.parametrize("name", ["cables.csv", "htsim.topo", "lab.clab.yml"])
def test_a_topology_file_replaces_the_whole_default_network(name):
    given = {"topology.file": FIXTURES / "topologies" / name}
    assert _scenario(DEFAULT_SCENARIO, given).network.cables == (
        load_scenario("lab", given).network.cables
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "ib_wirte_bw"], "cannot run 'ib_wirte_bw'"),
        (["--server", "'qperf"], "--server: no closing quotation"),
        (["--time-limit", "5"], "not a duration"),
        (["--", "ib_send_bw", "--out_json", "--out_json_file=absent/x"], "does not exist"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(arguments, message):
    assert message in flowgap("vm", *arguments, expect=2).stderr
