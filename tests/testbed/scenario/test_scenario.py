import json

import pytest

from native.base.errors import BadInput
from testbed.scenario.scenario import built_ins, load_scenario, scenario_from
from tests.support import FIXTURES, US


def from_text(tmp_path, text, overrides=None):
    path = tmp_path / "mine.toml"
    path.write_bytes(text.encode())
    return load_scenario(path, overrides)


@pytest.mark.parametrize("name", built_ins())
def test_a_resolved_scenario_loads_as_itself(name):
    scenario = load_scenario(name)
    again = scenario_from(json.loads(json.dumps(scenario.resolved())), "result")
    assert scenario.name == name
    assert again.model_dump() == scenario.model_dump()


def test_a_scenario_of_format_1_still_opens():
    scenario = load_scenario(FIXTURES / "scenario_format_1.toml")
    assert scenario.network.between("left", "right")[1].link.delay == 3 * US
    assert scenario.events[0].down
    assert len(scenario.flows()) == 6


def test_flows_do_not_depend_on_what_is_under_test():
    changes = {"switch.balancer": "conga", "agent.policy": "hf2t", "endpoint.mtu": 4096}
    scenario = load_scenario("asymmetric")
    assert scenario.flows().tobytes() == scenario.changed(changes).flows().tobytes()
    assert scenario.flows().tobytes() != scenario.changed({"seed": 2}).flows().tobytes()


def test_paths_start_from_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    scenario = from_text(
        tmp_path, 'workload = { kind = "poisson", cdf = "a.txt" }', {"workload.file": "b.txt"}
    )
    assert set(scenario.files) == {tmp_path / "a.txt", tmp_path / "work" / "b.txt"}


def test_the_home_of_an_unknown_user_is_a_missing_file(tmp_path):
    with pytest.raises(BadInput, match=r"~nobody-here/net\.txt: No such file"):
        from_text(tmp_path, '[topology]\nfile = "~nobody-here/net.txt"')


def test_what_one_table_says_holds_for_the_other_unless_it_has_its_own(tmp_path):
    scenario = from_text(tmp_path, 'switch.timeout = "7us"\nendpoint.recovery = "lightning"')
    assert (scenario.agent.timeout, scenario.switch.recovery) == (7 * US, "lightning")
    scenario = from_text(tmp_path, 'switch.timeout = "7us"\nagent.timeout = "9us"')
    assert (scenario.switch.timeout, scenario.agent.timeout) == (7 * US, 9 * US)


def test_switches_are_pinned_for_the_control_and_only_for_it():
    control = load_scenario("collision", {"agent.repath": "none"})
    assert control.switch.pin
    assert control.changed({"seed": 2}).switch.pin
    assert not control.changed({"agent.repath": "gap"}).switch.pin
    assert not load_scenario("collision").switch.pin
    assert not load_scenario("collision", {"agent.policy": "drain"}).switch.pin


CHANGES = [
    {"endpoint.cc": "dctcp"},
    {"endpoint.nic": "connectx"},
    {"endpoint.nic": "ideal"},
    {"agent.repath": "none"},
    {"switch.pfc_priority": 5},
]


@pytest.mark.parametrize("change", [*CHANGES, {"switch.timeout": "7us"}], ids=str)
@pytest.mark.parametrize("name", ["incast", "ai-ring"])
def test_a_later_change_acts_as_an_option_does(name, change):
    assert load_scenario(name).changed(change).resolved() == load_scenario(name, change).resolved()


@pytest.mark.parametrize("first", CHANGES, ids=str)
def test_a_stored_scenario_stays_the_same_and_its_defaults_follow_a_change(first):
    stored = load_scenario("incast", first).resolved()
    assert scenario_from(stored, "saved").resolved() == stored
    for change in *CHANGES, {"endpoint.cc": "dcqcn"}, {"agent.repath": "gap"}:
        expected = load_scenario("incast", first | change).resolved()
        assert scenario_from(stored, "saved", change).resolved() == expected


@pytest.mark.parametrize(
    ("balancer", "repath"),
    [("letflow", "gap"), ("Quality", "gap"), ("conga", "gap"), ("ECMP", "port"), ("spray", "port")],
)
def test_an_unset_repath_follows_the_balancer(balancer, repath):
    change = {"switch.balancer": balancer}
    for name in "collision", "incast":
        assert load_scenario(name).changed(change).agent.repath == repath
        for given in "gap", "port":
            scenario = load_scenario(name, {"agent.repath": given})
            assert scenario.changed(change).agent.repath == given


@pytest.mark.parametrize("repath", ["gap", "port"])
@pytest.mark.parametrize("name", ["collision", "incast"])
def test_a_stored_scenario_keeps_its_repath(name, repath):
    stored = load_scenario(name, {"agent.repath": repath}).resolved()
    for change in {}, {"switch.balancer": "ecmp"}, {"switch.balancer": "letflow"}:
        assert scenario_from(stored, "saved", change).agent.repath == repath


def test_a_stored_scenario_keeps_both_its_timeouts():
    stored = load_scenario("incast").resolved()
    assert scenario_from(stored, "saved", {"switch.timeout": "7us"}).agent.timeout == 16 * US


def test_a_given_key_holds_though_it_equals_its_default(tmp_path):
    scenario = from_text(tmp_path, 'endpoint.ack_request_every = 1\nswitch.ecn_max = "400KB"')
    changed = scenario.changed({"endpoint.nic": "connectx", "endpoint.cc": "dctcp"})
    assert (changed.endpoint.ack_request_every, changed.switch.ecn_max) == (1, 400_000)


def test_a_file_from_windows_reads_the_same(tmp_path):
    text = built_ins()["incast"].read_text()
    windows = from_text(tmp_path, "\ufeff" + text.replace("\n", "\r\n").rstrip())
    assert windows.resolved() == from_text(tmp_path, text).resolved()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\nnovelty = 1", "reads format 1, not 2"),
        ("[topolgy]", "did you mean 'topology'"),
        ("topology.delay = 1", "topology.delay: '1' is not a duration"),
        ("topology.delay = 1us", "not valid TOML.*line 1"),
        ("topology = 3", "topology: "),
        ("switch = 3", "switch: "),
        ("seed = -1", "seed: "),
        ('topology.file = "absent.txt"', "topology: .*absent.txt: No such file"),
        (
            'events = [{at = "1ms", link = ["leaf0", "spine9"], down = true}]',
            r"events\[0\]: no link",
        ),
        ('events = [{at = "1ms", link = ["leaf0", "spine0"]}]', r"events\[0\]: an event changes"),
        ('events = [{at = "1ms", link = ["leaf0", "spine0"], rate = "0bps"}]', r"\[0\].rate"),
        ('events = [{at = "1ms", group = "a", weight = 2}]', "no group 'a'"),
    ],
)
def test_a_bad_scenario_is_refused_by_file_and_field(tmp_path, text, message):
    with pytest.raises(BadInput, match=f"mine.toml.*{message}"):
        from_text(tmp_path, text)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(BadInput, match="did you mean 'collision'"):
        load_scenario("colision")
