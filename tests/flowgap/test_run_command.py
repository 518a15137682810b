import os
import pty
import select
import signal
import subprocess
from collections import Counter

import pytest

from testbed.scenario.scenario import load_scenario
from testbed.study.sweep import load_sweep
from tests.support import COMMAND, ROOT, flowgap, flowgap_json

STAR = "4 1 3\n0\n0 1 100Gbps 1us 0\n0 2 100Gbps 1us 0\n0 3 100Gbps 1us 0\n"
FLOWS = "2\n1 3 3 100 5000 2\n2 3 3 100 7000 2.000001\n"


def test_options_reach_the_scenario_and_a_saved_result_runs_again(tmp_path):
    (tmp_path / "star.txt").write_text(STAR)
    (tmp_path / "flows.txt").write_text(FLOWS)
    options = "--topology star.txt --flows flows.txt --balancer drill --policy hf2t --repath none"
    options += " --timeout 9us --recovery selective --scheduler palos --max-delay 2ms --seed 5"
    options += " --set endpoint.mtu=4096 --output run.json --csv run.csv"
    printed = flowgap_json("run", "collision", *options.split(), cwd=tmp_path)
    agent, switch, endpoint = (printed["scenario"][at] for at in ("agent", "switch", "endpoint"))
    assert (printed["mode"], printed["scenario"]["seed"]) == ("virtual", 5)
    assert agent.items() >= {"policy": "hf2t", "timeout": "9us", "max_delay": "2ms"}.items()
    assert switch.items() >= {"balancer": "drill", "timeout": "9us", "pin": True}.items()
    assert endpoint.items() >= {"recovery": "selective", "scheduler": "palos", "mtu": 4096}.items()
    assert printed["summary"]["flows_completed"] == 2
    assert (tmp_path / "run.csv").read_text().splitlines()[2].startswith("h1,h2,")

    (tmp_path / "flows.txt").write_text(FLOWS + "\n")
    again = flowgap("run", tmp_path / "run.json")
    assert "2 of 2 completed" in again.stdout
    assert "flows.txt has changed" in again.stderr


def test_a_built_in_can_be_listed_and_copied(tmp_path):
    assert "Three tenants" in flowgap("scenarios").stdout
    copy = tmp_path / "incast.toml"
    copy.write_text(flowgap("scenarios", "incast").stdout)
    assert load_scenario(copy).resolved() == load_scenario("incast").resolved()


@pytest.mark.slow
def test_a_built_in_sweep_can_be_listed_and_copied(tmp_path):
    listed = flowgap_json("scenarios")
    sweeps, scenarios = ({at["name"] for at in listed[key]} for key in ("sweeps", "scenarios"))
    assert "league" in sweeps and not sweeps & scenarios
    copy = tmp_path / "league.toml"
    copy.write_text(flowgap("scenarios", "league").stdout)
    assert load_sweep(str(copy)) == load_sweep("league")
    assert flowgap_json("scenarios", copy)["sweep"]["seeds"] == load_sweep("league").seeds


@pytest.mark.tool("tshark")
def test_tshark_decodes_a_capture_of_a_host_and_a_fabric_link(tmp_path):
    pcaps = ["--pcap", "h0=host.pcap", "--pcap", "leaf0:spine0=fabric.pcap"]
    flowgap(
        "run",
        "incast",
        "--balancer",
        "conga",
        "--timeout",
        "1ms",
        "--policy",
        "off",
        *pcaps,
        cwd=tmp_path,
    )
    fields = ["-e", "infiniband.bth.opcode", "-e", "macc.opcode", "-e", "_ws.malformed"]
    subprocess.run(["mergecap", "-w", "both", "host.pcap", "fabric.pcap"], cwd=tmp_path, check=True)
    decoded = subprocess.check_output(["tshark", "-r", tmp_path / "both", "-T", "fields", *fields])
    kinds = Counter(decoded.decode().split())
    assert set(kinds) == {"6", "7", "8", "17", "129", "0x0101"}
    assert kinds["6"] == kinds["8"] > 2


def test_flows_that_fail_give_figures_and_then_exit_1():
    dead = 'events=[{at = "5us", link = ["h15", "leaf1"], down = true}]'
    done = flowgap("run", "incast", "--set", dead, expect=1)
    assert "3 of 15 completed" in done.stdout
    assert "12 of 15 flows did not complete" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--output mine.toml", "is also an input"),
        ("--output a --csv ./a", "two outputs"),
        ("--pcap h0:spine0=a", "no link joins"),
        ("--set workload.kind=flows", "there are no flows"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(tmp_path, options, message):
    (tmp_path / "mine.toml").write_text('workload.kind = "incast"')
    done = flowgap("run", "mine.toml", *options.split(), expect=2, cwd=tmp_path)
    assert message in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ['workload.kind = "incast"']


def test_a_terminal_shows_progress_and_ctrl_c_leaves_no_file(tmp_path):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "run", "tenants", "--set", "workload.duration=1h", "--pcap", "h1=h1.pcap"]
    env = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([*command, "-o", "a"], stderr=terminal, cwd=tmp_path, env=env) as process:
        try:
            shown = b""
            while b"0 of 11 flows" not in shown:
                assert select.select([screen], [], [], 60)[0], shown
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    assert not list(tmp_path.iterdir())
