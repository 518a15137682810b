"""What `tune` tries and concludes, in worlds whose results are made up."""

from collections import Counter

import pytest

from native.base.errors import BadInput
from testbed.scenario.scenario import load_scenario, scenario_from
from testbed.study.batch import Batch, Run
from testbed.study.remedies import Remedies
from testbed.study.tuning import tune

CLUSTER = {"switch": {"balancer": "ecmp"}, "workload": {"jobs": [{"name": "a"}, {"name": "b"}]}}


def advice(time, unfinished=lambda _: 0, table=None, **options):
    """`time(scenario, seed)` decides each run."""

    def run_of(scenario, seed):
        figures = dict.fromkeys(["fct_us.mean", "jobs.time_us"], time(scenario, seed))
        figures |= {"flows_unfinished": unfinished(scenario), "slowdown.p99": 2}
        return Run(seed, figures, ended_us=figures["fct_us.mean"])

    class Imagined(Batch):
        def run(self, scenarios):
            return [[run_of(at, at.seed + n) for n in range(self.seeds)] for at in scenarios]

    scenario = scenario_from(table, "test") if table else load_scenario("collision")
    return tune(scenario, [], [], Imagined(), **options)


def gains(switch=1, qps=1, agent=1):
    """Each of three changes multiplies a job's time."""

    def time(at, _):
        if at.topology.one_switch:
            return 20
        made = {
            "switch": (at.switch.balancer, at.switch.timeout) == ("quality", 64_000),
            "qps": [job.qps for job in at.workload.jobs] == [8, 8],
            "agent": at.agent.policy == "drain",
        }
        return 100 * switch ** made["switch"] * qps ** made["qps"] * agent ** made["agent"]

    return time


def test_tune_recommends_a_lasting_gain():
    found = advice(
        lambda at, _: 50 if (at.agent.policy, at.switch.timeout) == ("hf2t", 25_000) else 90
    )
    assert found.options == {"policy": "hf2t", "timeout": "25us", "repath": "gap"}
    assert found.check.findings[3].endswith("options --policy hf2t --timeout 25us --repath gap")


def test_tune_is_not_fooled_by_lucky_seeds():
    found = advice(lambda at, seed: 50 if at.agent.policy == "drain" and seed <= 3 else 90)
    assert found.options == {"policy": "off", "timeout": "100us"}
    assert found.check.findings[0] == "Keep your present setup."


def test_tune_credits_a_better_timeout_to_the_switch():
    found = advice(lambda at, _: 50 if at.switch.timeout == 25_000 else 90)
    assert found.options == {"policy": "off", "timeout": "25us"}


def test_tune_never_recommends_leaving_flows_unfinished():
    found = advice(
        lambda at, _: 90 if at.agent.policy == "off" else 10, lambda at: at.agent.policy != "off"
    )
    assert found.options["policy"] == "off"


SWITCH, NCCL, AGENT = "a switch setting", "NCCL_IB_QPS_PER_CONNECTION=8", "an agent on each host"


@pytest.mark.parametrize(
    ("world", "options", "needs", "share"),
    [
        (gains(), {}, [], 0.2),
        (gains(switch=0.5), {"balancer": "quality", "timeout": "64us"}, [SWITCH], 0.4),
        (gains(qps=0.4), {"qps": "8"}, [NCCL], 0.5),
        (gains(agent=0.25), {"policy": "drain", "repath": "port"}, [AGENT], 0.8),
        (
            gains(switch=0.5, qps=0.5),
            {"balancer": "quality", "timeout": "64us", "qps": "8"},
            [NCCL, SWITCH],
            0.8,
        ),
        (
            gains(qps=0.5, agent=0.5),
            {"policy": "drain", "repath": "port", "qps": "8"},
            [NCCL, AGENT],
            0.8,
        ),
        # An agent that adds under 3% is not worth its trouble.
        (gains(qps=0.5, agent=0.98), {"qps": "8"}, [NCCL], 0.4),
    ],
)
def test_the_advice_names_the_change_what_it_needs_and_its_share(world, options, needs, share):
    found = advice(world, table=CLUSTER).document()
    assert found["recommended"] == {"policy": "off", "timeout": "100us"} | options
    [entry] = [at for at in found["ranking"] if at["options"] == found["recommended"]]
    assert (entry["needs"], entry["share"]["mean"]) == (needs, pytest.approx(share))
    for listed in found["ranking"], found["tried"]:
        times = [at["goal"]["mean"] for at in listed]
        assert times == sorted(times)


def pinning_pays(qps, avoid=(), agent=1):
    def time(at, _):
        even = {(job.qps, job.split_data) for job in at.workload.jobs} == {(qps, True)}
        pinned = at.pins and even and at.agent.avoid == avoid
        return 40 if pinned else 100 * agent ** (at.agent.policy == "stripe")

    return time


SIX_SPINES = CLUSTER | {"topology": {"spines": 6}}
PIN = "flowgap pin -- COMMAND  # COMMAND is your program, on every host"
SPLIT = "export NCCL_IB_SPLIT_DATA_ON_QPS=1"


@pytest.mark.parametrize(("agent", "policy"), [(1, "pin"), (0.2, "stripe")])
def test_pinning_with_a_qp_on_each_path_is_advised_for_today(agent, policy):
    found = advice(pinning_pays(6, agent=agent), table=SIX_SPINES)
    assert found.options["policy"] == policy
    assert found.document()["today"]["lines"] == ["export NCCL_IB_QPS_PER_CONNECTION=6", SPLIT, PIN]
    assert "lowers the time per collective by 60.0%" in found.for_today()[0]
    assert any("in the cable" in text for text in found.check.findings) == (policy == "stripe")


@pytest.mark.parametrize("flaw", [{"rate": "50Gbps"}, {"loss": 0.001}])
def test_pinning_is_tried_without_a_weak_uplink(flaw):
    links = [{"between": ["spine1", "leaf0"]} | flaw]
    table = CLUSTER | {"topology": {"leaves": 3, "spines": 4, "links": links}}
    found = advice(pinning_pays(12, ("leaf0:spine1",)), table=table)  # for three paths and for four
    assert (found.options["avoid"], found.options["qps"]) == ("leaf0:spine1", "12")
    assert "--avoid ADDRESSES --" in found.today.lines[-1]


def test_only_the_slow_one_of_two_parallel_cables_is_avoided():
    ends = [(f"gpu{n}:mlx5_0", f"leaf{n}:swp1") for n in (1, 2)]
    ends += [(f"leaf{n}:swp3{k}", f"spine:swp{n}{k}") for n in (1, 2) for k in (1, 2, 3)]
    links = [{"between": at, "rate": "25Gbps" if "spine:swp12" in at else "100Gbps"} for at in ends]
    table = CLUSTER | {"topology": {"kind": "graph", "server_names": "gpu*", "links": links}}
    found = advice(pinning_pays(6, ("leaf1:swp32",)), table=table)  # 2 cables times 3
    assert found.options["avoid"] == "leaf1:swp32"
    assert found.today.lines[-2] == "#   leaf1:swp32 to spine:swp12"


@pytest.mark.parametrize(("hosts", "tried"), [("h0 h2 h1 h3", True), ("h1 h2 h3 h0", False)])
def test_hosts_that_are_scattered_over_the_leaves_are_sorted(hosts, tried):
    def time(at, _):
        return 40 if at.workload.jobs[0].ranks(at.network) == [0, 1, 2, 3] else 100

    found = advice(time, table=CLUSTER | {"workload": {"jobs": [{"hosts": hosts.split()}]}})
    assert any(entry.setting.by_leaf for entry in found.tried) == tried
    assert found.today.lines[1:] == ["#   h0,h1,h2,h3"] * tried


def test_pinning_on_flowlet_switches_needs_them_set_to_ecmp():
    found = advice(pinning_pays(6), table=SIX_SPINES | {"switch": {"balancer": "letflow"}})
    assert found.today.lines[0] == "# First set the switches' load balancing to ecmp."


@pytest.mark.parametrize("changes", [{"switch.hash": "qp"}, {"topology.spines": 1}])
def test_pinning_is_not_tried_where_no_port_chooses_a_path(changes):
    remedies = Remedies(scenario_from(CLUSTER, "test", changes), ["pin"])
    assert {at.policy for at in remedies.single()} == {"off"}


def test_splitting_is_tried_without_pinning_too():
    def time(at, _):
        job = at.workload.jobs[0]
        return 100 - (job.qps == 8) * (30 + 30 * job.split_data)

    found = advice(time, table=CLUSTER)
    assert found.today.lines == ["export NCCL_IB_QPS_PER_CONNECTION=8", SPLIT]


def test_a_flowlet_mode_that_pays_only_with_the_agent_is_found():
    def time(at, _):
        gapped = at.agent.policy == "drain" and at.agent.repath == "gap"
        return (
            40 if gapped and at.switch.balancer == "quality" else 100 - (at.agent.policy == "drain")
        )

    assert advice(time, table=CLUSTER).options.items() >= {("balancer", "quality")}


@pytest.mark.parametrize(("noise", "of_plb"), [(0, 2), (6, 3)])
def test_a_loser_runs_only_while_chance_could_still_let_it_win(noise, of_plb):
    runs, times = Counter(), {"drain": 50, "plb": 55, "stepwise": 80, "periodic": 99, "hf2t": 200}

    def time(at, seed):
        if at.switch.balancer == "ecmp" and at.workload.jobs[0].qps == 1 and seed <= 3:
            runs[at.agent.policy] += 1
        return times.get(at.agent.policy, 100) - noise * (seed == 2)

    tried = {at.configuration.name: at for at in advice(time, table=CLUSTER).tried}
    assert [runs[policy] for policy in times] == [3, of_plb, 2, 1, 1]
    assert tried["hf2t at 100us"].configuration.ratio("jobs.time_us").mean == 2


@pytest.mark.parametrize(("together", "seeds"), [(0.98, 2), (0.9, 3)])
def test_a_pair_of_changes_runs_on_only_if_it_may_clearly_beat_its_parts(together, seeds):
    tried = advice(gains(qps=0.5, agent=together), table=CLUSTER).tried
    [pair] = [at for at in tried if at.setting.qps and at.setting.has_agent]
    assert pair.seeds == seeds


@pytest.mark.parametrize(("noise", "runs", "share"), [(0, 3, 0.2), (1, 9, 0.265)])
def test_one_switch_is_run_on_new_seeds_only_if_seeds_matter_there(noise, runs, share):
    seeds = []

    def time(at, seed):
        seeds.extend([seed] * at.topology.one_switch)
        return 20 + noise * seed if at.topology.one_switch else 100

    assert advice(time, table=CLUSTER).ranking[0].share("jobs.time_us").mean == pytest.approx(share)
    assert seeds == list(range(1, runs + 1))


def test_only_the_search_cuts_long_runs_short():
    limits = set()

    def time(at, seed):
        if at.agent.policy != "off":
            limits.add((seed, at.time_limit))
        return 10 * seed

    advice(time, table=CLUSTER)
    assert limits == {(n, 30_000 * n if n <= 3 else None) for n in range(1, 10)}


@pytest.mark.parametrize(("delay", "least"), [("1us", 16_000), ("10us", 128_000)])
def test_idle_times_for_an_ecmp_fabric_start_above_its_round_trip(delay, least):
    remedies = Remedies(scenario_from(CLUSTER, "test", {"topology.delay": delay}))
    found = [at.timeout for at in remedies.single() if at.balancer == "quality"]
    assert found == [least, 4 * least, 16 * least]


@pytest.mark.parametrize(
    ("table", "options", "complaint"),
    [
        (None, {"qps": [4]}, "collision has none"),
        (CLUSTER, {"qps": [1000]}, "qps"),
        (CLUSTER, {"modes": ["qualty"]}, "--mode.*did you mean 'quality'"),
    ],
)
def test_bad_choices_are_refused_before_any_run(table, options, complaint):
    with pytest.raises(BadInput, match=complaint):
        advice(lambda *_: pytest.fail("it ran"), table=table, **options)
