"""Settings, help, metrics and the reference all follow from the algorithms' declarations."""

import pytest

from docs import generate
from hostagent.config import AgentConfig
from native.base.errors import BadInput
from native.binding.algorithms import BUILT_IN
from testbed.scenario.scenario import load_scenario, scenario_from
from tests.support import flowgap, flowgap_json

PARAMETERS = [
    pytest.param(algorithm, parameter, id=f"{algorithm.name}-{parameter.name}")
    for algorithm in BUILT_IN
    for parameter in algorithm.parameters
]


def value_at(table, key):
    for step in key.split("."):
        table = table[step]
    return table


@pytest.mark.parametrize(("algorithm", "parameter"), PARAMETERS)
def test_each_parameter_is_a_key_with_its_default_and_range(algorithm, parameter):
    key, least = algorithm.key(parameter), parameter.shown(parameter.least)
    assert parameter.about.endswith(".")
    assert value_at(load_scenario("perf").resolved(), key) == parameter.shown(parameter.default)
    resolved = load_scenario("perf", {key: least}).resolved()
    assert value_at(resolved, key) == least
    assert scenario_from(resolved, "saved").resolved() == resolved
    with pytest.raises(BadInput, match=key):
        load_scenario("perf", {key: parameter.least - 1})


def test_released_keys_stay_where_they_were_and_have_a_long_form():
    assert AgentConfig(period=4096).period == 4096
    scenario = load_scenario("perf", {"agent.periodic.period": "8KiB"})
    assert scenario.resolved()["agent"]["period"] == "8KiB"
    assert scenario.changed({"agent.period": "1KiB"}).agent.period == 1024
    assert scenario.changed({"agent.periodic.period": "2KiB"}).agent.period == 2048


def test_a_misspelt_parameter_is_named():
    with pytest.raises(BadInput, match=r"agent.drain: unknown key 'windo'; .*'window'"):
        load_scenario("perf", {"agent.drain.windo": 2})


def test_the_command_and_the_help_list_every_algorithm():
    listed = flowgap_json("algorithms")["algorithms"]
    assert {(at["kind"], at["name"]) for at in listed} == {(at.kind, at.name) for at in BUILT_IN}
    drain = next(at for at in listed if at["name"] == "drain")
    assert "agent.drain.small_message" in [parameter["key"] for parameter in drain["parameters"]]
    assert "agent.drain.small_message" in flowgap("algorithms", "drain").stdout
    words = flowgap("run", "--help").stdout.replace(",", " ").replace(".", " ").split()
    assert {algorithm.name for algorithm in BUILT_IN} <= set(words)


def test_the_manual_gives_each_algorithms_source():
    sources = (generate.FOLDER / "sources.md").read_text(encoding="utf-8")
    assert {at.name for at in BUILT_IN if f"| [`{at.name}`](" not in sources} == {"off", "none"}


def test_the_generated_pages_are_current():
    for path, page in generate.pages().items():
        assert path.read_text(encoding="utf-8") == page, f"{path.name} is stale; run `make docs`"
