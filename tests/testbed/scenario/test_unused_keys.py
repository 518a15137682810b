"""A key that has no effect is refused in --set, and draws a warning in a file."""

import tomllib

import pytest

from native.base.errors import BadInput
from native.base.overrides import flattened
from testbed.scenario.scenario import built_ins, load_scenario, scenario_from
from testbed.scenario.unused_keys import keys_in, unused_among
from testbed.study.batch import Batch
from testbed.study.search import search
from testbed.study.sweep import load_sweep
from tests.support import ROOT

FAULTS = ROOT / "tests" / "fixtures" / "faults"
FLOWS = f"workload.file = '{FAULTS / 'start_us.csv'}'"
GRAPH = """[topology]
kind = "graph"
switches = ["a"]
links = [{ between = ["h0", "a"] }, { between = ["h1", "a"] }]
"""


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("topology = { kind = 'fat-tree', dual_homed = true }", "topology.dual_homed"),
        (GRAPH + "gpus_per_server = 8", "topology.gpus_per_server"),
        ("topology.k = 8", "topology.k"),
        (
            f"topology = {{ file = '{FAULTS / 'dual_homed.topology'}', rate = '1Gbps' }}",
            "topology.rate",
        ),
        ("workload = { kind = 'incast', load = 0.3 }", "workload.load"),
        (
            "workload = { kind = 'poisson', cdf = 'a', distribution = 'hadoop' }",
            "workload.distribution",
        ),
        ("workload = { kind = 'poisson', size_unit = '1KB' }", "workload.size_unit"),
        (FLOWS + "\nworkload.duration = '1ms'", "workload.duration"),
        (FLOWS + "\nworkload.groups = [{ name = 'a' }]", "workload.groups"),
        ("workload = { operation = 'read', jobs = [{}] }", "workload.operation"),
        ("workload.jobs = [{ pxn = false }]", "workload.jobs.pxn"),
        ("switch.watchdog_restoration = '1ms'", "switch.watchdog_restoration"),
        ("agent = { trust = 'pcp', priority_map = { 26 = 5 } }", "agent.priority_map"),
    ],
)
def test_a_key_with_no_effect_is_named(text, key, tmp_path, capsys):
    for name, changes in ("mine.toml", {}), ("changed.toml", {"seed": 2}):
        (path := tmp_path / name).write_text(text)
        load_scenario(path, changes)
        assert f"warning: {path}: {key} has no effect" in capsys.readouterr().err
    with pytest.raises(BadInput, match=f"{key} has no effect"):
        scenario_from({}, "options", dict(flattened(tomllib.loads(text))))


def test_an_option_may_replace_a_files_keys_and_the_result_runs_again():
    changes = {"topology.kind": "fat-tree", "workload.file": FAULTS / "start_us.csv"}
    scenario = load_scenario("reference", changes)
    assert len(scenario.network.switches) == 20
    assert scenario_from(scenario.resolved(), "saved", {"seed": 2}).flows().size == 2


def test_a_resolved_scenario_opens_as_a_file(tmp_path):
    (path := tmp_path / "all.toml").write_text(
        "topology = { kind = 'leaf-spine', leaves = 3, k = 6, switches = [] }\n"
        "workload = { kind = 'incast', distribution = 'hadoop', load = 0.3, "
        "size = '1KB', flows = [] }"
    )
    assert len(load_scenario(path).flows()) == 5


@pytest.mark.parametrize("name", built_ins())
def test_built_in_scenarios_have_no_such_key(name):
    scenario = load_scenario(name)
    assert unused_among(keys_in(scenario.given), scenario) == {}


def test_a_sweeps_key_must_have_an_effect_somewhere():
    sweep = load_sweep("incast")
    sweep.fix({"workload.size": "2KB", "topology.k": 2})
    with pytest.raises(BadInput, match=r"topology\.k has no effect"):
        sweep.run(Batch(seeds=1, jobs=1))
    sweep.vary("topology.kind", ["leaf-spine", "fat-tree"])
    assert len(sweep.run(Batch(seeds=1, jobs=1)).configurations) == 2


def test_in_a_sweeps_file_it_draws_a_warning(tmp_path, capsys):
    (path := tmp_path / "grid.toml").write_text(
        "scenario = 'incast'\nset = { workload.size = '2KB', topology.k = 2 }\n"
        "vary = { workload.load = [0.3] }"
    )
    assert len(load_sweep(str(path)).run(Batch(seeds=1, jobs=1)).configurations) == 1
    said = capsys.readouterr().err
    assert all(f"{path}: {key} has no effect" in said for key in ("topology.k", "workload.load"))


def test_a_searchs_key_must_have_an_effect_somewhere():
    with pytest.raises(BadInput, match=r"topology\.servers has no effect"):
        search(1, 2, {"topology.servers": 4}, Batch(seeds=1, jobs=1))
