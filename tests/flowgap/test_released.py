"""Files that the releases saved open whole, and what the last one offered still works."""

import csv
import gzip
import json
import shutil
from collections import Counter

import pytest

import flowgap
from hostagent.removed_parameters import REMOVED
from native.base import console
from native.daemon.config import load_config
from testbed.study.goals import judged_by
from testbed.study.ordinary import ordinary_scenario
from testbed.study.sweep import load_sweep
from tests import released, support
from tests.released import DAEMONS, FIRST, LAST, leaves

releases = pytest.mark.parametrize("saved", [FIRST, LAST], ids=lambda folder: folder.name)


def saved_json(path):
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)


OFFERED = saved_json(LAST / "offered.json.gz")


def lost(old, new):
    return list(Counter(leaves(old)) - Counter(leaves(new)))


def lost_settings(old, new):
    """Besides the parameters that no longer exist."""
    removed = {f".agent.{policy}.{name}" for policy in ("drain", "stripe") for name in REMOVED}
    return [(key, value) for key, value in lost(old, new) if key not in removed]


def missing_keys(old, new):
    """A key that was null may have become a table."""
    removed = tuple(f"agent.{policy}.{name}" for policy in ("drain", "stripe") for name in REMOVED)
    gone = {
        line: [
            key
            for key in keys
            if not any(f"{at}.".startswith((f"{key}.", f"{key}[")) for at in new[line])
            and not key.endswith((*removed, ".swamped_packets"))
        ]
        for line, keys in old.items()
    }
    return {line: keys for line, keys in gone.items() if keys}


@releases
def test_typed_settings_mean_what_they_did(saved):
    for name, now in released.settings(saved).items():
        changed = set(lost_settings(saved_json(saved / f"{name}.json"), now))
        # That daemon's file has neither a timeout nor a repath, which now means port.
        assert changed == (
            {(".agent.repath", "gap")} if (saved, name) == (LAST, "agent") else set()
        )


@releases
@pytest.mark.parametrize("daemon", DAEMONS)
def test_a_daemons_saved_settings_open_whole(saved, daemon):
    path = saved / f"{daemon}.json"
    now = load_config(DAEMONS[daemon], path, {}).model_dump(mode="json")
    assert not lost_settings(saved_json(path), now)


@releases
def test_a_result_opens_whole_and_its_scenario_runs_again(saved, tmp_path):
    path = saved / "result.json.gz"
    result, old = flowgap.load_result(path), saved_json(path)
    result.save(tmp_path / "copy.json")
    assert not lost(old, saved_json(tmp_path / "copy.json"))
    result.save_csv(tmp_path / "flows.csv")
    assert (tmp_path / "flows.csv").read_text() == (saved / "flows.csv").read_text()

    again = support.flowgap_json("run", path)
    assert not lost_settings(old["scenario"], again["scenario"])
    assert again["summary"]["flows_completed"] == old["summary"]["flows_completed"] == 4


@pytest.mark.parametrize(
    "saved",
    [FIRST / "sweep", LAST / "sweep", LAST / "comparison"],
    ids=lambda folder: f"{folder.parent.name}-{folder.name}",
)
def test_a_studys_folder_opens_whole_and_is_reported(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "study")
    study = flowgap.load_study(folder)
    assert not lost(saved_json(saved / "study.json"), study.document())
    assert {len(study.results(each)) for each in study.configurations} == {1}
    study.save(folder)
    old, new = (
        csv.DictReader((at / "runs.csv").read_text().splitlines()) for at in (saved, folder)
    )
    assert not lost(list(old), list(new))

    support.flowgap("report", folder, "-o", tmp_path / "page.html", "--plot", "sweep")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(label in page for each in study.configurations for label in each.labels.values())


@pytest.fixture
def warnings(capsys):
    console.warned.clear()
    return lambda: capsys.readouterr().err.splitlines()


@pytest.mark.parametrize("name", ["scenario.toml", "agent.toml", "agent.json"])
def test_a_file_with_removed_parameters_draws_one_warning(name, warnings):
    if name == "scenario.toml":
        flowgap.load_scenario(LAST / name).changed({"seed": 2})
    else:
        load_config(DAEMONS["agent"], LAST / name, {})
    (warning,) = warnings()
    assert all(at in warning for at in (name, "agent.drain.step", "agent.stripe.mark_at"))


def test_a_result_with_removed_parameters_runs_again_without_a_warning():
    assert "step" in saved_json(LAST / "result.json.gz")["scenario"]["agent"]["drain"]
    assert "no longer" not in support.flowgap("run", LAST / "result.json.gz").stderr


def test_a_sweep_opens_with_removed_parameters_in_any_place(tmp_path, warnings):
    (path := tmp_path / "old.toml").write_text(
        """scenario = "collision"
        set = { agent.drain.step = 3, "agent.stripe.flowlet" = "2KiB" }
        vary = { "agent.drain.growth" = [0.1, 0.2], policy = ["off", "drain"] }
        baseline = { agent.drain.growth = 0.1 }
        variants = { usual = {}, "v1.5" = { agent.stripe.patience = 9, cc = "none" } }"""
    )
    sweep = load_sweep(str(path))
    assert (sweep.fixed, sweep.baseline) == ({"agent.stripe.flowlet": "2KiB"}, {})
    assert list(sweep.axes) == ["scenario", "policy", "variant"]
    assert sweep.axes["variant"] == {"usual": {}, "v1.5": {"endpoint.cc": "none"}}
    assert len(warnings()) == 1


def test_a_removed_parameter_is_refused_as_an_option():
    with pytest.raises(flowgap.BadInput, match="unknown key 'step'"):
        flowgap.load_scenario("collision", {"agent.drain.step": 3})


def test_an_old_study_of_a_collective_gains_its_job_times(tmp_path):
    folder = shutil.copytree(FIRST / "sweep", tmp_path / "sweep")
    index = folder / "study.json"
    index.write_text(index.read_text().replace('"permutation"', '"alltoall"'))
    study = flowgap.load_study(folder)
    for each in study.configurations:
        (result,) = study.results(each)
        assert each.values(judged_by(each.scenario["workload"])) == [result.summary["job_time_us"]]


def test_a_scenario_opens_despite_keys_without_effect(warnings):
    """It has both `load` and `size`, and no kind of workload reads both."""
    (path,) = (LAST / "search").iterdir()
    workload = flowgap.load_scenario(path).workload
    assert (workload.load, workload.size) == (0.3, 20_000)
    assert any("has no effect" in warning for warning in warnings())


def test_the_api_keeps_its_names_and_their_parameters():
    now = released.api()
    assert {name: now[name][: len(old)] for name, old in OFFERED["api"].items()} == OFFERED["api"]


def test_every_command_and_flag_is_still_there():
    withdrawn = {flag for flag in OFFERED["flags"] if flag.startswith("flowgap bench node")}
    assert set(OFFERED["flags"]) - set(released.flags()) == withdrawn


def test_released_commands_run_and_print_their_keys(tmp_path):
    printed = released.virtual_keys(tmp_path)
    # A scenario's own keys depend on the draw, so these need only be in one of many.
    drawn = [{"scenario": ordinary_scenario(1, index)} for index in range(100)]
    [search] = [line for line in printed if line.startswith("search")]
    printed[search] += {path for path, _ in released.leaves({"scenarios": drawn})}
    assert not missing_keys(OFFERED["keys"], printed)


@pytest.mark.root
def test_a_labs_commands_print_their_keys(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(support.ROOT))
    assert not missing_keys(OFFERED["live_keys"], released.live_keys())


def test_the_released_manuals_program_runs():
    scenario = flowgap.load_scenario(FIRST / "scenario.toml", {"balancer": "quality"})
    result = flowgap.run(scenario, {"policy": "drain", "timeout": "16us", "seed": 2}, traces=True)
    assert (flowgap.slowdowns(result.flows[result.flows["size_bytes"] <= 20_000]) >= 1).sum() == 4
    also = {"spray": {"policy": "off", "balancer": "spray"}}
    study = flowgap.compare(scenario, also, seeds=2, jobs=1)
    assert [each.name for each in study.configurations] == ["off", "drain", "control", "spray"]
    ratio = study["drain"].ratio("fct_us.mean")
    assert ratio.low <= ratio.mean <= ratio.high
