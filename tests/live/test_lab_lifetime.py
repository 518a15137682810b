"""However a lab ends, all that it made goes, and nothing else does."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from pyroute2 import netns

from native.base.errors import RunFailed
from testbed.lab import lab as lab_module
from testbed.lab.namespace import NAMES
from testbed.lab.removal import remove
from testbed.lab.state import LABS, read_record
from testbed.scenario.scenario import load_scenario
from tests.live.rig import wait_for
from tests.support import COMMAND, ROOT, flowgap, flowgap_json

pytestmark = pytest.mark.root

SMALL = {"topology.spines": 1, "topology.hosts_per_leaf": 1}
OPTIONS = [f"--set={key}={value}" for key, value in SMALL.items()]
ENVIRONMENT = {"PYTHONPATH": str(ROOT)}

SERVER = """
import socket
with socket.create_server(("", 5001)) as server:
    print("listening", flush=True)
    print(len(server.accept()[0].makefile("rb").read()))
"""
CLIENT = """
import socket
socket.create_connection((socket.gethostbyname("h1"), 5001), 30).sendall(bytes(1_000_000))
"""
OWNER = f"""
import time
from testbed.lab.lab import temporary_lab
from testbed.scenario.scenario import load_scenario
with temporary_lab(load_scenario("lab", {SMALL})) as lab:
    lab.popen("h0", ["sh", "-c", "sleep 100 &"], start_new_session=True).wait()
    print(lab.record.name, flush=True)
    time.sleep(100)
"""


class Trial:
    """Names labs, and finds what is left of them. Their processes inherit a mark."""

    def __init__(self):
        self.mark = f"test{os.urandom(4).hex()}"
        self.names = [f"{self.mark}a", f"{self.mark}b"]
        self._interfaces = socket.if_nameindex()

    def start(self, *arguments, command=COMMAND):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [*command, *arguments], env=os.environ | ENVIRONMENT, start_new_session=True, **pipes
        )

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("LAB_TRIAL") == self.mark and process.pid != os.getpid():
                    found.append(process)
        return found

    def remains(self):
        files = [path for name in self.names for path in NAMES.glob(f"flowgap.{name}.*")]
        files += [LABS / name for name in self.names if (LABS / name).exists()]
        return [*files, *self.processes(), *set(socket.if_nameindex()) - set(self._interfaces)]

    def assert_nothing_left(self):
        with suppress(AssertionError):
            wait_for(lambda: not self.remains(), patience=60)
        assert self.remains() == []


@pytest.fixture
def trial(monkeypatch):
    trial = Trial()
    monkeypatch.setenv("LAB_TRIAL", trial.mark)
    yield trial
    for process in trial.processes():
        with suppress(psutil.Error):
            process.kill()
    for record in filter(None, map(read_record, trial.names)):
        remove(record.name, record.token)


def daemon_pid(name, node):
    return int(read_record(name).daemons[node].partition("@")[0])


def test_two_labs_coexist_and_go_even_after_kill_9(trial):
    one, other = trial.names
    for starting in [trial.start("up", *OPTIONS, "--name", name, "--json") for name in trial.names]:
        output, errors = starting.communicate(timeout=120)
        assert (starting.returncode, errors) == (0, "")
        assert json.loads(output)["port"] == "af_xdp"
    assert (LABS / one).stat().st_mode & 0o077 == 0
    assert "several labs" in flowgap("down", expect=2).stderr
    assert "already" in flowgap("up", *OPTIONS, "--name", one, expect=2).stderr

    for daemon in flowgap_json("status", other)["daemons"]:
        os.kill(daemon["pid"], signal.SIGKILL)
    assert "has died" in flowgap("status", other, expect=1).stderr
    flowgap("down", "--name", other)

    server = trial.start("exec", "--name", one, "h1", "--", sys.executable, "-c", SERVER)
    assert server.stdout.readline() == "listening\n"
    flowgap("exec", "--name", one, "h0", "--", sys.executable, "-c", CLIENT)
    assert server.communicate(timeout=60) == ("1000000\n", "")
    flowgap("down", "--name", one)
    trial.assert_nothing_left()


def test_exec_watch_and_down_on_a_standing_lab(trial):
    name = trial.names[0]
    lab_module.standing_lab(load_scenario("lab", SMALL), name)
    on_h0 = "exec", "--name", name, "h0", "--"
    script = "cat; ls /sys/class/net; yes | head -1; sleep 100 >&- 2>&- & exit 7"
    done = flowgap(*on_h0, "sh", "-c", script, input="typed\n", expect=7)
    assert (done.stdout.split(), done.stderr) == (["typed", "eth0", "lo", "y"], "")
    threads = flowgap(*on_h0, "sh", "-c", "echo $OPENBLAS_NUM_THREADS").stdout.strip()
    assert threads == os.environ.get("OPENBLAS_NUM_THREADS", "")  # flowgap sets it for itself
    assert "cannot run 'nosuch'" in flowgap(*on_h0, "nosuch", expect=127).stderr
    assert "did you mean 'leaf0'" in flowgap("exec", "--name", name, "laef0", expect=2).stderr

    watch = trial.start("status", name, "--watch")
    titles = (line for line in watch.stdout if line.startswith(f"Lab '{name}' on af_xdp"))
    assert next(titles) == next(titles)
    os.kill(daemon_pid(name, "leaf0"), signal.SIGSTOP)
    assert "leaf0 is stopped" in flowgap("status", name, expect=1).stderr

    # Someone else's namespace, which has taken one of the lab's names.
    stranger = f"flowgap.{name}.h1"
    netns.remove(stranger)
    netns.create(stranger)
    try:
        flowgap("down", name)
        assert stranger in netns.listnetns()
        assert "exists already" in flowgap("up", *OPTIONS, "--name", name, expect=1).stderr
        assert stranger in netns.listnetns()
    finally:
        netns.remove(stranger)
    assert "is down" in watch.communicate(timeout=60)[1]
    trial.assert_nothing_left()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("stage", ["lab.json", "daemons/leaf0.sock"])
def test_an_interrupted_start_leaves_nothing(trial, number, stage):
    name = trial.names[0]
    starting = trial.start("up", "--name", name)
    wait_for((LABS / name / stage).exists, patience=120)
    os.killpg(starting.pid, signal.SIGSTOP)
    too_late = read_record(name).kept
    os.killpg(starting.pid, number)
    os.killpg(starting.pid, signal.SIGCONT)
    assert "Traceback" not in starting.communicate(timeout=60)[1]
    if too_late:
        flowgap("down", name)
    else:
        assert starting.returncode in (130, -signal.SIGKILL)
    trial.assert_nothing_left()


def test_a_daemon_that_fails_to_start_is_named_and_nothing_is_left(trial, monkeypatch):
    files = list(lab_module.daemon_files(load_scenario("lab", SMALL), "af_xdp"))
    files[0][2]["host"] = "absent"
    monkeypatch.setattr(lab_module, "daemon_files", lambda *_: files)
    with pytest.raises(RunFailed, match=r"h0-agent has died \(there is no interface 'absent'"):
        lab_module.standing_lab(load_scenario("lab", SMALL), trial.names[0])
    trial.assert_nothing_left()


def test_a_switch_that_dies_is_named_and_nothing_is_left(trial):
    descriptors = psutil.Process().num_fds()
    with (
        pytest.raises(RunFailed, match="the daemon of spine0 has died"),
        lab_module.temporary_lab(load_scenario("lab", SMALL)) as lab,
    ):
        trial.names.append(lab.record.name)
        os.kill(daemon_pid(lab.record.name, "spine0"), signal.SIGKILL)
        wait_for(lambda: not lab.snapshot())
    trial.assert_nothing_left()
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.parametrize("everything", [False, True])
def test_a_temporary_lab_goes_when_its_owner_is_killed(trial, everything):
    owner = trial.start("-c", OWNER, command=[sys.executable])
    trial.names.append(name := owner.stdout.readline().strip())
    wait_for(lambda: "sleep" in [process.name() for process in trial.processes()])
    if everything:
        assert "private to a command" in flowgap("down", name, expect=1).stderr
        doomed = trial.processes()
        for number in signal.SIGSTOP, signal.SIGKILL:
            for process in doomed:
                process.send_signal(number)
        owner.communicate()
        lab_module.remove_abandoned()  # as the next lab to start does
    else:
        os.killpg(owner.pid, signal.SIGKILL)
        owner.communicate()
    trial.assert_nothing_left()


def test_an_unset_repath_follows_a_labs_balancer():
    with lab_module.temporary_lab(load_scenario("lab", SMALL)) as lab:
        for change, repath in [
            ({"switch.balancer": "ecmp"}, "port"),
            ({"agent.timeout": "20ms"}, "port"),
            ({"switch.balancer": "quality"}, "gap"),
            ({"agent.repath": "gap"}, "gap"),
            ({"switch.balancer": "ecmp"}, "gap"),
        ]:
            assert lab.change(change)["agent"]["repath"] == repath
            agents = lab.snapshot()["agents"].values()
            assert {status["config"]["agent"]["repath"] for status in agents} == {repath}
