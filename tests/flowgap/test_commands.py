"""What holds for every command: help, names, errors, signals and full disks."""

import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from flowgap.cli import build_app
from flowgap.cli.help import EXAMPLES
from native.base.errors import BadInput, suggestion
from testbed.scenario.scenario import load_scenario, scenario_from
from testbed.study.batch import Batch
from testbed.study.sweep import load_sweep
from tests.support import COMMAND, FIXTURES, ROOT, flowgap, flowgap_json

APP = build_app()
ROOT_COMMAND = get_command(APP)
ODD_NAMES = FIXTURES / "faults" / "odd_names.toml"
SMALL = ["incast", "--set", "workload.size=20KB"]


def help_of(*words):
    return CliRunner().invoke(APP, [*words, "--help"]).stdout


def test_help_groups_every_command_with_its_whole_description():
    text = " ".join(help_of().split())
    assert "Examples: flowgap demo" in text
    for name, command in ROOT_COMMAND.commands.items():
        assert f"{name} {' '.join(command.help.splitlines()[0].split())}" in text


def test_each_command_has_examples_and_shows_no_python_type():
    for name in ROOT_COMMAND.commands.keys() - {"bench"}:
        text = help_of(name)
        assert f"Examples:\n    flowgap {name}" in text
        assert not [kind for kind in ("<list", "<str", "<int", "<path", "<float") if kind in text]


def test_the_examples_parse():
    for example in EXAMPLES:
        name, *words = shlex.split(example.partition(" > ")[0].partition(" | ")[0])
        assert not ROOT_COMMAND.commands[name].make_context(name, words).args


def test_names_in_any_letter_case_give_the_same_scenario():
    names = {
        "switch.balancer": "LetFlow",
        "switch.recovery": "Go-Back-N",
        "switch.trust": "DSCP",
        "agent.policy": "HF2T",
        "agent.repath": "None",
        "endpoint.cc": "DCTCP",
        "endpoint.nic": "ConnectX",
        "topology.kind": "Leaf-Spine",
        "workload.kind": "Poisson",
        "workload.distribution": "WebSearch",
        "workload.operation": "WRITE",
    }
    lowered = {key: name.lower() for key, name in names.items()}
    assert load_scenario("Incast", names).resolved() == load_scenario("incast", lowered).resolved()
    jobs = [{"workload": {"jobs": [{"collective": name}]}} for name in ("AllReduce", "allreduce")]
    assert scenario_from(jobs[0], "a").resolved() == scenario_from(jobs[1], "a").resolved()


def test_a_sweep_finds_off_in_any_case():
    sweep = load_sweep("incast")
    sweep.fix({"workload.size": "2KB"})
    sweep.vary("policy", ["OFF", "Drain"])
    off, drain = sweep.run(Batch(seeds=1, jobs=1)).configurations
    assert drain.baseline is off


def test_a_suggestion_comes_with_the_list():
    with pytest.raises(BadInput, match=r"did you mean 'letflow'\? Use one of: .*ecmp.*spray"):
        load_scenario("incast", {"switch.balancer": "LetFlo"})
    assert suggestion("x", [f"h{n}" for n in range(100)]).endswith("h63 and 36 more")


def test_odd_names_stay_text_and_distinct(tmp_path):
    done = flowgap("run", ODD_NAMES, "-o", tmp_path / "out.json")
    assert not set(done.stdout + done.stderr) & {"\x1b", "\x07"}
    assert r"\x1b[31mred" in done.stdout and r"c\nd" in done.stdout
    groups = json.loads((tmp_path / "out.json").read_text())["groups"]
    assert groups[-3:] == ["[bold]\x1b]0;T\x07 日本", "other", "other_2"]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["analyze", "gone\x1b.pcap"], "gone\x1b.pcap: No such file"), (["run", "--sed"], "--sed")],
)
def test_a_failed_command_prints_its_error_as_json(words, message):
    done = flowgap(*words, "--json", expect=2)
    error = json.loads(done.stdout)["error"]
    assert message in error["message"] and error["exit_code"] == 2
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize("name", ["reference", "unknown"])
def test_a_closed_pipe_gives_no_traceback(name):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "flowgap", "scenarios", name, "--json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT, check=False)
    os.close(writer)
    assert done.returncode in (1, 2) and b"Traceback" not in done.stderr


def test_a_full_disk_is_named_and_spoils_no_other_output(tmp_path):
    def limit_files():  # as a disk that fills under the capture alone
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    outputs = ["-o", "/dev/full", "--csv", "flows.csv", "--pcap", "h1=h1.pcap"]
    done = flowgap("run", *SMALL, *outputs, expect=1, cwd=tmp_path, preexec_fn=limit_files)
    assert "h1.pcap: File too large; /dev/full: No space left" in done.stderr
    assert "completed" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["flows.csv"]


@pytest.mark.footprint
def test_stripe_runs_under_a_limit_on_address_space():
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))

    run = "run", "reference", "--policy=stripe", "--threads=2", "--set=workload.duration=50us"
    assert "completed" in flowgap(*run, preexec_fn=limit_memory).stdout


def test_a_command_that_fails_after_its_document_prints_no_second_one():
    assert flowgap_json("run", *SMALL, "--csv", "/dev/full", expect=1)["summary"]["flows"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_partial_file(tmp_path, number):
    long = ["--set", "workload.duration=60s", "--set", "workload.load=0.0001"]
    with subprocess.Popen(
        [*COMMAND, "run", "hf2t-websearch", *long, "--pcap", "h0=h0.pcap"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as running:
        while not any(tmp_path.iterdir()) and running.poll() is None:
            time.sleep(0.01)
        running.send_signal(number)
    assert running.returncode == -number
    assert not any(tmp_path.iterdir())
