"""However a daemon dies, traffic flows again and its interfaces get their settings back."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from native.base.errors import RunFailed
from native.daemon.ports import has_dpdk
from tests.live.rig import wait_for
from tests.live.test_daemons import WHO_HAS, machine
from tests.support import ROOT, roce
from tests.vm.unit_file import service

pytestmark = pytest.mark.root
DPDK = pytest.param("dpdk", marks=pytest.mark.skipif(not has_dpdk(), reason="needs libdpdk"))


@pytest.fixture
def before(rig, monkeypatch, tmp_path):
    """The state of the operator's bridge and its ports."""
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))  # for DPDK's files
    monkeypatch.setenv("LIBXDP_SKIP_DISPATCHER", "1")
    rig.line(offloads=True, mtu=1500)
    rig.bridge()
    return machine(rig)


def start(rig, port):
    return rig.start("agent", "host", "fabric", "--port", port).ready()


def assert_as_before(rig, before):
    assert machine(rig) == before
    left, right = rig.wires()
    left.send(WHO_HAS, roce())
    assert right.receive(2) == [WHO_HAS, roce()]


@pytest.mark.parametrize("port", ["af_xdp", "scapy", DPDK])
def test_a_killed_agent_leaves_the_bridge_as_it_found_it(rig, before, port):
    agent = start(rig, port)
    assert machine(rig) != before
    agent.popen.kill()
    _, messages = agent.popen.communicate()  # the guardian shares this pipe, so it has ended too
    assert "warning" not in messages and "Traceback" not in messages
    assert_as_before(rig, before)


def test_a_killed_switch_takes_down_what_it_brought_up(rig):
    rig.line(offloads=True)
    rig.set_state("fabric", "down")
    before = machine(rig)
    rig.start("switch", "host", "fabric").ready().kill()
    assert machine(rig) == before


def test_the_guardian_outlasts_what_ends_a_service_or_a_process_group(rig, before):
    agent = start(rig, "scapy")
    (guardian,) = psutil.Process(agent.popen.pid).children()
    assert os.getsid(guardian.pid) == guardian.pid
    assert "flowgap" not in " ".join(guardian.cmdline())
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        guardian.send_signal(number)
    agent.kill()
    assert_as_before(rig, before)


def test_an_agent_that_starts_at_once_waits_for_the_guardian(rig, before):
    first = start(rig, "scapy")
    working = machine(rig)
    first.popen.kill()
    with rig.running_agent(port="scapy"):
        first.popen.communicate()
        assert machine(rig) == working
    assert_as_before(rig, before)


def test_a_second_daemon_is_refused_and_changes_nothing(rig, before, monkeypatch):
    monkeypatch.setattr("native.daemon.guardian._CLAIM_SECONDS", 0)
    rig.agent(port="scapy")
    working = machine(rig)
    with pytest.raises(RunFailed, match="host is in use by another flowgap daemon"):
        rig.agent(port="scapy")
    assert machine(rig) == working


def test_the_next_agent_restores_the_interfaces_if_the_guardian_was_killed_too(rig, before):
    first = start(rig, "scapy")
    (guardian,) = psutil.Process(first.popen.pid).children()
    journal = Path(guardian.environ()["JOURNAL"])
    guardian.kill()
    first.kill()
    assert machine(rig) != before and journal.exists()
    with rig.running_agent(port="scapy"):
        pass
    assert_as_before(rig, before)
    assert not journal.exists()


def test_the_unit_restores_the_interfaces_if_the_guardian_is_killed_too(rig, before, monkeypatch):
    variable, journal = service()["Environment"].partition("=")[0], str(rig.folder / "journal")
    monkeypatch.setenv(variable, journal)
    _, *words = shlex.split(service()["ExecStopPost"].replace(f"${{{variable}}}", journal))
    agent = start(rig, "af_xdp")
    (guardian,) = psutil.Process(agent.popen.pid).children()
    guardian.kill()
    agent.kill()
    wait_for(lambda: not machine(rig)["host"][3])  # the XDP program has gone
    assert machine(rig) != before
    subprocess.run([sys.executable, *words], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert_as_before(rig, before)
