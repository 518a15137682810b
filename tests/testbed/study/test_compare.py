"""`flowgap compare` and the Python API."""

import re
import subprocess
import sys

import pytest

import flowgap as api
from testbed.study.tables import brief_table, table_of
from tests.studies import tiny
from tests.support import ROOT, flowgap, flowgap_json

pytestmark = pytest.mark.slow


def test_compare_reports_what_single_runs_give(tmp_path):
    path = tiny(tmp_path)
    options = "--policy", "off", "--balancer", "ecmp", "--repath", "port", "--seed", 5
    options += "--seeds", 3
    found = flowgap_json("compare", path, *options, "--also", "policy=periodic,timeout=8us")
    off, drain, control, extra = found["configurations"]
    assert [at["name"] for at in (off, drain, control)] == ["off", "drain", "control"]
    assert control["scenario"]["agent"]["repath"] == "none" and control["scenario"]["switch"]["pin"]
    assert extra["scenario"]["switch"]["timeout"] == "8us"

    scenario = api.load_scenario(path, {"balancer": "ecmp", "repath": "port"})

    def total(changes):
        runs = [api.run(scenario, changes | {"seed": seed}) for seed in (5, 6, 7)]
        return sum(run.summary["fct_us"]["mean"] for run in runs)

    without, cut = total({"policy": "off"}), total({"policy": "periodic", "timeout": "8us"})
    assert cut != without
    assert off["means"]["fct_us.mean"]["mean"] == pytest.approx(without / 3)
    assert extra["ratios"]["fct_us.mean"]["mean"] == pytest.approx(cut / without)


def test_compare_says_that_it_does_not_judge_a_balancer(tmp_path):
    options = "--policy", "off", "--balancer", "quality", "--seeds", 1, "--jobs", 1
    printed = " ".join(flowgap("compare", tiny(tmp_path), *options).stdout.split())
    assert "so this tests drain" in printed and "--vary balancer=ecmp,quality" in printed


def test_a_sweep_of_balancers_is_set_against_ecmp(tmp_path):
    vary = {"balancer": ["letflow", "ecmp"]}
    study = api.sweep(tiny(tmp_path), vary, seeds=1, jobs=1)
    assert study["letflow"].baseline is study["ecmp"]


def test_unfinished_flows_are_shown_by_size(tmp_path):
    study = api.compare(api.load_scenario(tiny(tmp_path), {"time_limit": "21us"}), seeds=2)
    rows = {row[0]: row[1] for row in table_of(study).rows}
    assert (rows["Unfinished flows"], rows["Mean FCT"]) == ("4", "-")
    assert rows["Unfinished flows, 100KB to 1MB"] == "2"
    assert "no conclusion" in study.findings[0]
    brief = [row[0] for row in brief_table(study, "fct_us.p99").rows]
    assert brief[0] == "p99 FCT" and "Unfinished flows" in brief
    assert "Drops" in rows and "Drops" not in brief


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"workload.load": 0.9}, "change the flows"), ({"policy": "drian"}, "did you mean 'drain'")],
)
def test_a_bad_configuration_is_refused(tmp_path, changes, message):
    with pytest.raises(api.BadInput, match=message):
        api.compare(api.load_scenario(tiny(tmp_path)), {"extra": changes})


def test_a_policy_that_is_called_control_is_refused(tmp_path):
    class Control(api.Policy):
        def cuts_before(self, flow, packet, gap):
            return False

    with pytest.raises(api.BadInput, match="name of the control"):
        api.compare(api.load_scenario(tiny(tmp_path), {"policy": "control"}))


def test_the_documented_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "reference" / "api.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert (api.load_result("result.json.gz").flows == names["result"].flows).all()
    assert names["ratio"].seeds == 2 and capsys.readouterr().out
    assert all(name in page and getattr(api, name) for name in api.__all__)


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, flowgap, flowgap.cli; flowgap.cli.build_app(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert "flowgap" in loaded and not loaded & {"numpy", "matplotlib", "pydantic", "distributed"}


def test_compare_runs_ten_seeds_unless_told_otherwise():
    scenario = api.load_scenario("perf", {"workload.flows[0].messages": 1})
    assert len(api.compare(scenario)["off"].runs) == 10
    scenario = scenario.changed({"seeds": 2})
    assert len(api.compare(scenario)["off"].runs) == 2
    assert len(api.compare(scenario, seeds=1)["off"].runs) == 1
