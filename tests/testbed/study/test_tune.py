"""`flowgap tune`, on real runs and captures."""

import pytest

from tests.studies import tiny
from tests.support import FIXTURES, flowgap, flowgap_json

pytestmark = pytest.mark.slow

# Every hop of the ring crosses one of two spines.
CLUSTER = """
topology = { leaves = 2, spines = 2, hosts_per_leaf = 2 }
switch.balancer = "ecmp"
endpoint.mtu = 4096
workload.jobs = [{ hosts = ["h0", "h2", "h1", "h3"], size = "2MiB", channels = 1 }]
"""
CHOICES = "--policy", "drain", "--mode", "quality", "--timeout", "16us", "--qps", 4, "--seeds", 2
QPS_ALONE = {"policy": "off", "timeout": "100us", "qps": "4"}


@pytest.fixture
def cluster(tmp_path):
    (path := tmp_path / "cluster.toml").write_text(CLUSTER)
    return path


def test_a_row_is_what_its_options_give_when_run(cluster):
    found = flowgap_json("tune", cluster, *CHOICES)
    assert found["goal"] == "jobs.time_us"
    checked = {at["name"]: at for at in found["check"]["configurations"]}

    def time(*options):
        return flowgap_json("run", cluster, "--seed", 3, *options)["summary"]["jobs"][0]["time_us"]

    [entry] = [at for at in found["ranking"] if at["options"] == QPS_ALONE]
    flags = [part for key, value in entry["options"].items() for part in (f"--{key}", value)]
    assert time(*flags) == checked[entry["name"]]["runs"][0]["figures"]["jobs.time_us"]
    one_switch = time("--policy", "off", "--set", "topology.one_switch=true")
    for entry in found["ranking"]:
        assert entry["share"]["mean"] == pytest.approx(one_switch / entry["goal"]["mean"], rel=0.01)


def test_a_pinned_row_is_what_its_options_give_when_run(cluster):
    choices = "--policy", "pin", "--mode", "ecmp", "--qps", 2, "--seeds", 2
    found = flowgap_json("tune", cluster, *choices)
    [row] = [at for at in found["tried"] if at["name"] == "pin with 2 QPs, split"]
    [runs] = [at["runs"] for at in found["search"]["configurations"] if at["name"] == row["name"]]
    flags = [part for key, value in row["options"].items() for part in (f"--{key}", value)]
    [job] = flowgap_json("run", cluster, *flags)["summary"]["jobs"]
    assert job["time_us"] == runs[0]["figures"]["jobs.time_us"]


def test_the_tables_say_what_each_needs(cluster):
    printed = flowgap("tune", cluster, *CHOICES).stdout
    for words in "quality, 16us", "switch setting", "NCCL variable", "agents", "Vs. one switch  ":
        assert words in printed
    assert printed.startswith(("In simulation, ", "Without an agent, "))
    assert "Round 1:" not in printed and "\nquality  Chooses the least loaded" in printed
    assert max(map(len, printed.splitlines())) <= 100


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["tune", "ai-ring", "--qps", "2,many"], "'many' is not a number of QPs"),
        (["tune", FIXTURES / "send.pcap.gz", "--mode", "quality"], "only to a scenario"),
        (["run", "collision", "--qps", 4], "there are no workload.jobs"),
    ],
)
def test_options_that_cannot_apply_are_refused(arguments, complaint):
    assert complaint in flowgap(*arguments, expect=2).stderr


def test_tune_leaves_the_agent_off_where_it_cannot_help(tmp_path):
    lone = "--set", 'workload.flows=[{src="h0", dst="h4", size="600KB"}]'
    choices = "--policy", "periodic", "--timeout", "16us", "--seeds", 2
    printed = flowgap("tune", tiny(tmp_path), *lone, *choices, "--all").stdout
    assert "Keep your present setup." in printed and "Round 1:" in printed


def test_tune_on_a_capture_agrees_with_shape(tmp_path):
    capture = FIXTURES / "send.pcap.gz"
    rows = flowgap_json("tune", capture, "--timeout", "50ms,100us")["timeouts"]
    shaped = flowgap_json("shape", capture, tmp_path / "out.pcap", "--timeout", "50ms")["summary"]
    assert [row["timeout_us"] for row in rows] == [100, 50_000]
    assert shaped["gaps_injected"] and rows[1].items() >= shaped.items()


def test_flowlets_in_a_capture_recommend_no_policy():
    arguments = FIXTURES / "send.pcap.gz", "--timeout", "8ms", "--policy", "hf2t,drain"
    hf2t, drain, _ = flowgap_json("tune", *arguments)["findings"]
    assert "from 1 to 2" in hf2t and "no reason to deploy" in hf2t and "slower" in hf2t
    assert "cannot show" in drain
