"""Users' own algorithms, in C and in Python."""

import hashlib
import json
import os
import re
import subprocess
import sys
import time

import pytest

import flowgap as api
from native.base.errors import BadInput, RunFailed
from testbed.study.batch import Batch
from tests.examples import KINDS, SMALL, TRIED, plugins_in
from tests.hostagent.agent_support import agent_with, flow
from tests.studies import tiny
from tests.support import EXAMPLES, FIXTURES, ROOT, US, drive, flowgap, flowgap_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("forget_plugins"), pytest.mark.tool("cc")]

SEND = FIXTURES / "send.pcap.gz"
C_BALANCER = """#include <flowgap/plugin.h>
static unsigned choose(fg_switch *sw, const fg_transit *transit) { return %s; }
FG_ALGORITHM(mine) = {.name = "mine", .balancer = &(const fg_balancer){.choose = choose}};
"""
PYTHON_BALANCER = """import flowgap
class Mine(flowgap.Balancer):
    def choose(self, packet, ports):
        return %s
"""


@pytest.fixture(autouse=True, scope="module")
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder / "flowgap" / "plugins"


def run(**changes):
    return api.run(api.load_scenario("collision", SMALL | changes))


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize("path", plugins_in(EXAMPLES), ids=lambda path: path.name)
def test_each_example_runs_and_its_parameter_matters(path):
    (algorithm,) = api.load_plugin(path)
    assert (algorithm.name, algorithm.kind) == (path.stem, KINDS[path.parent.name])
    key, values, others = TRIED[path.stem]
    first, second = (run(**{algorithm.kind: path.stem, key: at}, **others) for at in values)
    assert first.summary["flows_completed"] == second.summary["flows_completed"] == 6
    assert first.summary["fct_us"] != second.summary["fct_us"]
    assert first.plugins[0]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert all(first.summary["counters"][algorithm.kind].values())


def test_a_copy_of_a_built_in_gives_the_same_result(tmp_path):
    text = (ROOT / "hostagent/policies/drain.c").read_text()
    api.load_plugin(saved(tmp_path, "mine.c", text.replace('"drain"', '"mine"')))
    copy, built_in = (str(run(policy=name).summary) for name in ("mine", "drain"))
    assert copy.replace("policy mine", "policy drain") == built_in  # the findings name it


@pytest.mark.parametrize(
    "body",
    [
        "return 50000;",
        "fg_change_port(agent, flow); return 0;",
        "flow->source_port = 50000; return 0;",
        "fg_roce_set_source_port(packet, 50000); return 0;",
    ],
)
def test_the_control_keeps_the_source_port_whatever_a_policy_does(body, tmp_path):
    text = f"""#include <flowgap/plugin.h>
    static uint16_t port_of(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
    {{ {body} }}
    FG_ALGORITHM(mine) = {{.name = "mine", .policy = &(const fg_policy){{.port_of = port_of}}}};
    """
    api.load_plugin(saved(tmp_path, "mine.c", text))
    arrivals = flow([US] * 5)
    for repath in "port", "none":
        agent = agent_with(policy="mine", repath=repath)
        unchanged = [sent[2] for sent in drive(agent, arrivals)] == [came[2] for came in arrivals]
        assert unchanged == (repath == "none")
    assert agent.stats().ports_changed == 0


def test_python_and_c_agree_on_the_same_rule():
    class EveryNth(api.Policy):
        def cuts_before(self, flow, packet, gap):
            flow.state["count"] = count = (
                0 if gap > self.timeout else flow.state.get("count", 0) + 1
            )
            if count >= 500:
                flow.state["count"] = 0
            return count >= 500

    api.load_plugin(EXAMPLES / "policies" / "every_nth.c")
    in_c = run(policy="every_nth", **{"agent.every_nth.packets": 500})
    assert (run(policy="everynth").flows == in_c.flows).all()
    assert in_c.summary["gaps_injected"] > 0


def test_a_class_can_be_compared_and_defined_again():
    def define(index):
        class Mine(api.Balancer):
            place = index

            def choose(self, packet, ports):
                return ports[self.place]

        return run(balancer="mine", policy="off")

    first, second = define(0), define(1)
    assert first.plugins[0]["sha256"] != second.plugins[0]["sha256"]
    assert [at["via"] for at in second.summary["paths"] if at["bytes"]] == ["spine1"]
    study = api.compare(api.load_scenario("collision", SMALL | {"balancer": "mine"}), seeds=1)
    assert not study.failures()


def test_a_plugin_is_compiled_once_for_each_text(tmp_path, cache):
    path = saved(tmp_path, "my plug-in.c", "\ufeff" + C_BALANCER.replace("\n", "\r\n") % "7")
    flowgap("algorithms", "--plugin", path)
    before = {file: file.stat().st_mtime_ns for file in cache.iterdir()}
    assert "mine" in flowgap("algorithms", "--plugin", path).stdout
    assert {file: file.stat().st_mtime_ns for file in cache.iterdir()} == before
    api.load_plugin(saved(tmp_path, "my plug-in.c", C_BALANCER % "8"))
    assert len(list(cache.iterdir())) == len(before) + 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.c", C_BALANCER % "nonsense", r"does not compile:\n(.|\n)*a\.c:2:.*nonsense"),
        ("a.c", "#define FG_PLUGIN_VERSION 2\n" + C_BALANCER % 0, "has version 1 of the plug-in"),
        ("a.c", "int x;", "declares no algorithm"),
        ("a.c", (C_BALANCER % 0).replace(".choose = choose", "0"), "needs the hook .choose"),
        ("a.c", (C_BALANCER % 0).replace('"mine"', '"ecmp"'), "taken by a built-in"),
        ("a.c", (C_BALANCER % 0).replace('"mine"', '"a.b"'), "is not a valid name"),
        ("a.py", "def (", "SyntaxError"),
        ("a.py", "\nimport nothing_such", r"ModuleNotFoundError .*a\.py, line 2"),
        ("a.py", "x = 1", "declares no algorithm"),
        ("a.py", PYTHON_BALANCER % 0 + "    n = flowgap.Parameter(9, most=3)", "outside its own"),
        ("a.txt", "", "ends in .c or .py"),
    ],
)
def test_a_bad_plugin_is_refused_with_the_cause(name, text, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        api.load_plugin(saved(tmp_path, name, text))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.c", C_BALANCER % "-1", "chose port -1, which is not one of those offered"),
        ("a.c", C_BALANCER % "0", "chose port 0,"),
        (
            "a.py",
            PYTHON_BALANCER % "999",
            r"returned 999 from choose \(.*a\.py, line 3\), which must return one of",
        ),
        ("a.py", PYTHON_BALANCER % "None", "returned None from choose"),
        ("a.py", PYTHON_BALANCER % "1 / 0", r"ZeroDivisionError in choose \(.*a\.py, line 4\)"),
        ("a.py", PYTHON_BALANCER % "exit(3)", "raised SystemExit"),
    ],
)
def test_a_hook_that_fails_ends_the_run(name, text, message, tmp_path):
    api.load_plugin(saved(tmp_path, name, text))
    with pytest.raises(RunFailed, match=f"the balancer 'mine' .*{message}"):
        run(balancer="mine")


USES = """#include <flowgap/plugin.h>
void policy(fg_agent *agent, fg_flow *flow, fg_partner *partner) { %(policy)s }
void balancer(fg_switch *sw, fg_transit *transit, fg_switch_flow *flow) { %(balancer)s }
void congestion(fg_endpoint *endpoint, fg_congestion *qp) { %(congestion)s }
FG_ALGORITHM(mine) = {.name = "mine", .policy = &(const fg_policy){0}};
"""
HEADINGS = {"policy": "A policy", "balancer": "A balancer", "congestion": "A congestion control"}


def test_all_that_the_reference_lists_compiles(tmp_path):
    guide = (ROOT / "docs/reference/plugins.md").read_text()
    bodies = {}
    for kind, heading in HEADINGS.items():
        section = guide.split(f"### {heading} in C\n")[1].split("\n#")[0]
        listed = re.findall(r"`(.*?)`", "".join(re.findall(r"(?m)^\| `[^|]*", section)))
        assert listed
        bodies[kind] = "".join(f"(void){use};" for use in listed)
    text = "typedef char type; enum { number, now }; void *packet;\n" + USES % bodies
    api.load_plugin(saved(tmp_path, "mine.c", text))


@pytest.mark.parametrize(
    ("kind", "holder", "field"),
    [
        ("policy", "agent->", "stats"),
        ("policy", "flow->", "entry"),
        ("balancer", "sw->", "config"),
        ("balancer", "sw->ports[0].", "queues"),
        ("balancer", "transit->", "holding_flow"),
        ("balancer", "flow->", "held"),
        ("congestion", "endpoint->", "qps"),
    ],
)
def test_an_undocumented_field_does_not_compile(kind, holder, field, tmp_path):
    bodies = dict.fromkeys(HEADINGS, "") | {kind: f"(void){holder}{field};"}
    with pytest.raises(BadInput, match=f"no member named .{field}."):
        api.load_plugin(saved(tmp_path, "mine.c", USES % bodies))


def test_a_plugin_finds_the_switchs_fields_where_a_built_in_does(tmp_path):
    text = (ROOT / "softswitch/balancers/drill.c").read_text().replace('"drill"', '"mine"')
    text = text.replace("sw->directory->leaf_count", "1024")
    api.load_plugin(saved(tmp_path, "mine.c", text))
    assert (run(balancer="mine").flows == run(balancer="drill").flows).all()


def test_a_timer_that_stands_still_is_a_fault_and_no_hang(tmp_path):
    text = """#include <flowgap/plugin.h>
    static void again(fg_endpoint *endpoint, fg_congestion *qp, fg_time now) { qp->timer = now; }
    FG_ALGORITHM(mine) = {.name = "mine",
        .congestion_control = &(const fg_congestion_control){.on_start = again, .on_timer = again}};
    """
    api.load_plugin(saved(tmp_path, "a.c", text))
    with pytest.raises(RunFailed, match="congestion control 'mine' set its timer"):
        run(cc="mine")


def test_shape_takes_a_policy_and_reports_its_failure(tmp_path):
    options = SEND, tmp_path / "out.pcap", "--timeout", "50ms", "--max-delay", "1s"
    plugin = "--plugin", EXAMPLES / "policies" / "every_nth.c", "--policy", "every_nth"
    shaped = flowgap_json("shape", *options, *plugin, "--set", "every_nth.packets=20")
    assert shaped["summary"]["gaps_injected"] > 0
    text = "import flowgap\nclass Bad(flowgap.Policy):\n def cuts_before(self, *all): len(1)"
    plugin = "--plugin", saved(tmp_path, "bad.py", text), "--policy", "bad"
    assert "TypeError" in flowgap("shape", *options, *plugin, expect=1, traceback=True).stderr


def test_a_result_names_its_plugin_but_never_loads_it(tmp_path):
    marker, result = tmp_path / "loaded", tmp_path / "result.json"
    text = PYTHON_BALANCER % "ports[0]" + f"open({str(marker)!r}, 'w').close()"
    plugin = saved(tmp_path, "mine.py", text)
    flowgap("run", "lab", "--plugin", plugin, "--balancer", "mine", "-o", result)
    assert json.loads(result.read_text())["plugins"][0]["name"] == "mine"
    marker.unlink()
    assert "--plugin" in flowgap("run", result, expect=2).stderr
    flowgap("report", result, "-o", tmp_path / "report.html")
    assert not marker.exists()
    plugin.write_text(text + "\n")
    assert "has changed" in flowgap("run", result, "--plugin", plugin).stderr


def test_a_plugin_that_is_not_chosen_leaves_no_trace():
    done = flowgap("run", "perf", "--plugin", EXAMPLES / "congestion" / "aimd.c", "--json")
    assert "aimd" not in done.stdout
    assert "add --cc aimd" in done.stderr


def test_a_sweep_runs_again_when_its_plugin_has_changed(tmp_path):
    def shares(choice):
        plugin = saved(tmp_path, "mine.py", PYTHON_BALANCER % choice)
        options = "--plugin", plugin, "--balancer", "mine", "--seeds", 1, "-o", tmp_path / "out"
        flowgap("sweep", "lab", "--vary", "policy=off", *options)
        return len(list((tmp_path / "out" / "runs").iterdir()))

    assert [shares("ports[0]"), shares("ports[0]"), shares("ports[1]")] == [1, 1, 2]


def spines_of_a_sweep(folder):
    """Those that carried data, and whether the run was one that had been saved."""
    tallies = []
    scenario = api.load_scenario(
        tiny(folder), {"balancer": "mine", "workload.flows[*].size": "1KB"}
    )
    [[found]] = Batch(1, folder=folder / "out", progress=tallies.append).run([scenario])
    paths = api.load_result(folder / "out" / found.file).summary["paths"]
    return [at["via"] for at in paths if at["bytes"]], bool(tallies[0].reused)


@pytest.mark.parametrize(
    ("name", "text", "other", "its_text"),
    [
        (
            "a.c",
            '#include "HERE/my header.h"\n' + C_BALANCER % "transit->group->ports[N]",
            "my header.h",
            "#define N %d",
        ),
        ("a.py", "N = int(open('HERE/n').read())\n" + PYTHON_BALANCER % "ports[N]", "n", "%d"),
        (
            "a.py",
            PYTHON_BALANCER.replace("return", "import outer; return") % "ports[outer.N]",
            "inner.py",
            "N = %d",
        ),
    ],
    ids=["header", "data", "import"],
)
def test_a_sweep_runs_again_when_a_file_of_its_plugin_has_changed(
    name, text, other, its_text, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    os.utime(saved(tmp_path, "outer.py", "from inner import N"), (0, 0))
    plugin = saved(tmp_path, name, text.replace("HERE", str(tmp_path)))

    def sweep(index, saved_at=0):
        os.utime(saved(tmp_path, other, its_text % index), (saved_at, saved_at))
        api.load_plugin(plugin)
        return spines_of_a_sweep(tmp_path)

    assert [sweep(0), sweep(1), sweep(1)] == [
        (["spine0"], False),
        (["spine1"], False),
        (["spine1"], True),
    ]
    assert sweep(1, saved_at=time.time()) == (["spine1"], False)


def test_a_sweep_reuses_no_run_of_a_class_without_a_file(tmp_path):
    class Mine(api.Balancer):
        def choose(self, packet, ports):
            return ports[index]

    for index in 0, 1:
        assert spines_of_a_sweep(tmp_path) == ([f"spine{index}"], False)


ON_DASK = """
import sys, flowgap
from distributed import LocalCluster
from testbed.study.batch import Batch

def main():
    class Mine(flowgap.Balancer):
        place = flowgap.Parameter(1)
        def choose(self, packet, ports):
            return ports[self.place]

    flowgap.load_plugin(sys.argv[1])
    scenario = flowgap.load_scenario("lab", {"balancer": "mine", "cc": "aimd"})
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        far = Batch(1, cluster=cluster.scheduler_address).run([scenario])
    assert far == Batch(1).run([scenario]) and not far[0][0].error, far

if __name__ == "__main__":
    main()
"""


def test_dask_workers_get_files_and_classes(tmp_path):
    pytest.importorskip("distributed")
    script = saved(tmp_path, "study.py", ON_DASK)
    subprocess.run(
        [sys.executable, script, EXAMPLES / "congestion" / "aimd.c"], check=True, timeout=120
    )


def balancer(name, **members):
    first = {"name": name, "choose": lambda self, packet, ports: ports[0]}
    return type("Mine", (api.Balancer,), first | members)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "key"), [("my-own", "copy"), ("json", "schema"), ("a", "json")])
def test_awkward_names_work(name, key):
    def choose(self, packet, ports):
        self.seen = getattr(self, key)
        return ports[0]

    balancer(name, choose=choose, seen=api.Counter(gauge=True), **{key: api.Parameter(3)})
    result = run(balancer=name, **{f"switch.{name}.{key}": 5})
    assert result.summary["counters"]["balancer"] == {"seen": 5}


@pytest.mark.parametrize(("name", "key"), [("timeout", "a"), ("model_dump", "a"), ("a", "kind")])
def test_a_name_that_cannot_work_is_refused_and_spoils_no_other_run(name, key):
    with pytest.raises(BadInput, match="rename it"):
        balancer(name, **{key: api.Parameter(3)})
        run(balancer=name)
    assert api.load_scenario("collision").switch.timeout


@pytest.mark.parametrize("value", ["many", None, float("nan")])
def test_a_counter_must_stay_a_number(value):
    def choose(self, packet, ports):
        self.picks = value
        return ports[0]

    balancer("mine", choose=choose, picks=api.Counter())
    with pytest.raises(RunFailed, match=f"'mine' set its counter 'picks' to {value!r}"):
        run(balancer="mine")


def test_a_file_that_fails_after_its_class_fails_each_time(tmp_path):
    path = saved(tmp_path, "mine.py", PYTHON_BALANCER % "ports[0]" + "1 / 0")
    for _ in range(2):
        with pytest.raises(BadInput, match="ZeroDivisionError"):
            api.load_plugin(path)


def test_a_hook_may_be_wrapped_by_a_library(tmp_path):
    text = PYTHON_BALANCER.replace(
        "    def", "    @contextlib.contextmanager(lambda: (yield))()\n    def"
    )
    path = saved(tmp_path, "my plug-in.py", "import contextlib\n" + text % "ports[0]")
    assert api.load_plugin(path)[0].identity()["file"] == str(path)


@pytest.mark.parametrize(("flowlets", "repath"), [(True, "gap"), (False, "port")])
def test_an_unset_repath_follows_a_plugged_in_balancer(flowlets, repath):
    class First(api.Balancer):
        per_flowlet = flowlets

        def choose(self, packet, ports):
            return ports[0]

    assert api.load_scenario("collision", {"balancer": "first"}).agent.repath == repath
