"""What users are told when a policy leaves most of the traffic alone."""

import pytest

import flowgap as api
from hostagent.standing_aside import aside_warnings, daemons_aside_warnings
from native.algorithms.reference import document
from tests.support import FIXTURES

SHY = FIXTURES / "shy.c"
SMALL = {"workload.flows[*].size": "100KB"}


@pytest.fixture
def shy(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "shy"))
    return api.load_plugin(SHY)[0]


@pytest.mark.tool("cc")
@pytest.mark.parametrize("hosts", [1.0, ["h0", "h1"]])
def test_a_run_gives_the_share_and_the_main_reason(shy, hosts):
    def warnings(changes):
        changes = SMALL | {"policy": "shy", "agent.hosts": hosts} | changes
        return api.run(api.load_scenario("collision", changes)).summary["warnings"]

    (warning,) = warnings({"workload.flows[*].size": "100KiB", "endpoint.mtu": 1024})
    assert warning == (
        "shy stood aside for 75% of the data packets, most often for this reason: The PSN is odd"
    )
    assert not warnings({"agent.shy.odd": False})


@pytest.mark.tool("cc")
def test_the_reference_says_what_such_a_counter_counts(shy):
    odd, _ = document(shy)["counters"]
    assert odd["type"] == "counter"
    assert odd["description"] == "Data packets for which the policy stood aside. The PSN is odd."


def test_a_policy_in_python_can_stand_aside():
    class Idle(api.Policy):
        left = api.Counter("It never cuts.", stood_aside=True)

        def cuts_before(self, flow, packet, gap):
            self.left += 1
            return False

    result = api.run(api.load_scenario("collision", SMALL | {"policy": "idle"}))
    (warning,) = result.summary["warnings"]
    assert warning.endswith("of the data packets, for this reason: It never cuts")


def test_such_a_counter_needs_its_reason():
    with pytest.raises(api.BadInput, match="must give the reason"):

        class Mute(api.Policy):
            left = api.Counter(stood_aside=True)

            def cuts_before(self, flow, packet, gap):
                return False


def test_half_is_not_most():
    assert not aside_warnings("p", {"A.": 30, "B.": 20}, 100)
    assert not aside_warnings("p", {"A.": 0}, 0)
    assert aside_warnings("p", {"A.": 30, "B.": 21}, 100)


def test_a_labs_agents_are_judged_together():
    def status(packets, reasons):
        counted = {"data_packets": packets, "reasons": reasons}
        return {"algorithm": {"name": "p"}, "stood_aside": counted}

    first, second = status(10, {"A.": 10, "B.": 0}), status(90, {"A.": 0, "B.": 60})
    assert not daemons_aside_warnings([first, status(90, {"A.": 0})])
    assert daemons_aside_warnings([first, second]) == [
        "p stood aside for 70% of the data packets, most often for this reason: B"
    ]
