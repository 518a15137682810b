"""`flowgap sweep`: its grid, resuming, and failed runs."""

import csv
import os
import signal
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from native.base.errors import BadInput
from testbed.study import batch, executors
from testbed.study.batch import Batch
from testbed.study.study import load_study
from testbed.study.sweep import load_sweep
from tests.studies import tiny
from tests.support import COMMAND, ROOT, flowgap, flowgap_json

pytestmark = pytest.mark.slow

SWEEP = """
scenario = "tiny.toml"
seeds = 2
baseline = { variant = "plain" }

[vary]
timeout = ["8us", "32us"]

[variants]
plain = { policy = "off", timeout = "16us" }
"=cut" = { policy = "periodic", agent.period = "64KiB" }
"""


@pytest.fixture
def sweep_file(tmp_path):
    tiny(tmp_path)
    path = tmp_path / "grid.toml"
    path.write_text(SWEEP)
    return path


def run(path, folder=None, progress=lambda _: None):
    return load_sweep(str(path)).run(Batch(2, folder=folder, progress=progress))


def test_options_make_a_grid_that_is_saved(tmp_path):
    grid = "--vary", "policy=off,periodic", "--vary", "switch.ecn_probability=0.1, 1"
    found = flowgap_json("sweep", tiny(tmp_path), *grid, "--seeds", 2, cwd=tmp_path)
    listed = found["configurations"]
    names = ["off, 0.1", "off, 1", "periodic, 0.1", "periodic, 1"]
    assert [at["name"] for at in listed] == names
    assert [at["baseline"] for at in listed] == [None, None, 0, 1]
    assert [at["scenario"]["switch"]["ecn_probability"] for at in listed] == [0.1, 1, 0.1, 1]
    assert load_study(tmp_path / "tiny-sweep").document() == found


def test_equal_runs_happen_once_and_names_stay_text(sweep_file, tmp_path):
    run(sweep_file, tmp_path / "out").save(tmp_path / "out")
    assert len(list((tmp_path / "out" / "runs").iterdir())) == 6
    rows = list(csv.DictReader((tmp_path / "out" / "runs.csv").read_text().splitlines()))
    assert [row["variant"] for row in rows] == ["plain", "plain", "'=cut", "'=cut"] * 2


def test_it_resumes_and_repeats_only_what_is_missing_or_damaged(sweep_file, tmp_path):
    def interrupt(tally):
        if tally.done == 3:
            raise KeyboardInterrupt

    before = psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        run(sweep_file, tmp_path / "out", interrupt)
    assert psutil.Process().children() == before
    next((tmp_path / "out" / "runs").iterdir()).write_bytes(b"cut short")
    tallies = []
    resumed = run(sweep_file, tmp_path / "out", tallies.append)
    assert [(at.reused, at.done) for at in tallies] == [(2, done) for done in range(2, 7)]
    assert resumed == run(sweep_file, tmp_path / "whole")


def test_a_changed_input_file_is_run_again(tmp_path):
    flows, sweep = tmp_path / "a.flows", load_sweep(str(tiny(tmp_path)))
    sweep.fix({"workload.file": flows})
    times = []
    for size in 10_000, 90_000:
        flows.write_text(f"1\n0 4 3 {size} 0\n")
        (only,) = sweep.run(Batch(1, folder=tmp_path / "out")).configurations
        times.append(only.mean("fct_us.mean").mean)
    assert times[0] < times[1]


def test_a_killed_run_costs_no_other_and_is_tried_again(sweep_file, tmp_path, monkeypatch):
    def dying(scenario, watch, real=executors.run_virtual):
        if scenario.seed == 2 and scenario.switch.timeout == 8000:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(scenario, watch)

    with monkeypatch.context() as patch:
        patch.setattr(executors, "run_virtual", dying)
        study = run(sweep_file, tmp_path / "out")
    (failure,) = study.failures()
    assert failure.startswith("8us, =cut, seed 2: its process was killed")
    assert study["8us, =cut"].ratio("fct_us.mean").seeds == 1
    assert not run(sweep_file, tmp_path / "out").failures()


def test_a_failed_run_is_named_and_sets_the_exit_code(tmp_path):
    varied = "--vary", "workload.flows[0].dst=h4,h99", "--seeds", 1
    done = flowgap("sweep", tiny(tmp_path), *varied, cwd=tmp_path, expect=1)
    assert "Failed runs" in done.stdout and "h99, seed 1:" in done.stderr


def test_runs_end_with_a_sweep_that_is_killed(tmp_path):
    endless = "tenants", "--set", "workload.duration=100s", "--seeds", "1"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with ExitStack() as stack:
        sweep = psutil.Popen([*COMMAND, "sweep", *endless], cwd=tmp_path, env=environment)
        stack.callback(end, sweep)
        (child,) = until(sweep.children)
        stack.callback(end, child)
        sweep.kill()
        sweep.wait()
        until(lambda: has_ended(child))


def until(condition):
    for _ in range(2400):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("it never happened")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def end(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[vary]", "[varry]", "did you mean 'vary'"),
        ("timeout = [", "timout = [", "grid.toml: unknown key 'timout'; did you mean 'timeout'"),
        (
            'policy = "off"',
            'polcy = "off"',
            "grid.toml: unknown key 'polcy'; did you mean 'policy'",
        ),
        ('["8us", "32us"]', '"8us"', "give the values to try"),
        ('"32us"', '"8us"', "listed twice"),
        ('"32us"', "32", "write a number and a unit"),
        ('variant = "plain"', 'variant = "plan"', "did you mean 'plain'"),
        ("[vary]", '[vary]\nflows = ["~nobody-at-all/f"]', "is not a file"),
        ("[vary]", "[vary]\nseed = [1, 2]", "give `seeds`"),
        (
            "[vary]",
            "[vary]\n" + "".join(f"agent.k{n} = [1, 2]\n" for n in range(40)),
            "over the limit",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_sweep_is_refused_before_any_run(sweep_file, tmp_path, old, new, message):
    sweep_file.write_text(SWEEP.replace(old, new))
    with pytest.raises(BadInput, match=message):
        run(sweep_file, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "row", "baseline"),
    [("hf2t", "hf2t", "LetFlow"), ("hf2t-fabrics", "hf2t, conga", "off, conga")],
)
def test_the_papers_experiment_runs(name, row, baseline):
    sweep = load_sweep(name)
    sweep.fix({"workload.duration": "200us", "time_limit": "200us"})
    sweep.vary("scenario", ["hf2t-hadoop"])
    study = sweep.run(Batch(1))
    assert not study.failures()
    assert study[row].baseline.name == baseline
    assert study[row].mean("gaps_injected").mean > 0


def test_runs_are_not_reused_after_the_python_changes(tmp_path, monkeypatch):
    (tmp_path / "testbed").mkdir()
    monkeypatch.setattr(batch, "ROOT", tmp_path)
    identities = []
    for code in "old", "new", "old":
        (tmp_path / "testbed" / "model.py").write_text(code)
        identities.append(batch._code_identity.__wrapped__())
    assert identities[0] == identities[2] != identities[1]
