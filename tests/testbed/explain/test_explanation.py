"""Paths, decisions, the trace and the command; and runs that do not repeat their result."""

import gzip
import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from scapy.utils import RawPcapReader

import flowgap
from testbed.explain import recording
from testbed.explain.display import print_explanation
from testbed.explain.explanation import slowest_flow
from testbed.run.runner import Watch, run_virtual
from tests import support

SMALL = {"workload.flows[*].size": "1MB"}
NOTING = """
import flowgap

open("loaded", "w").close()

class Noting(flowgap.Policy):
    def cuts_before(self, flow, packet, gap):
        if flow.packets == 100:
            self.note(f"QP {flow.qp} is here.\\x1b[2J")
        return flow.packets == CUT_AT
"""
IN_C = {
    "policy": """
static void hook(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    FG_NOTE(agent, flow, "Mine, at %ld.", (long)now);
}
FG_ALGORITHM(mine) = {.name = "mine", .policy = &(const fg_policy){.departs = hook}};
""",
    "balancer": """
static unsigned hook(fg_switch *sw, const fg_transit *transit)
{
    FG_NOTE(sw, transit, "Mine, at %ld.", (long)transit->now);
    return fg_hashed_port(transit);
}
FG_ALGORITHM(mine) = {.name = "mine", .balancer = &(const fg_balancer){.choose = hook}};
""",
    "cc": """
static void hook(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    FG_NOTE(endpoint, qp, "Mine, at %ld.", (long)now);
    qp->timer = now + 777;
}
FG_ALGORITHM(mine) = {
    .name = "mine",
    .congestion_control = &(const fg_congestion_control){.on_start = hook, .on_timer = hook},
};
""",
}

pytestmark = pytest.mark.usefixtures("forget_plugins")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(changes=None, name="collision"):
    return flowgap.run(flowgap.load_scenario(name, SMALL | (changes or {})))


@pytest.fixture(scope="module")
def moved():
    """A flow with a window, whose pauses let its leaf move it."""
    return flowgap.explain(run({"policy": "periodic", "cc": "dctcp"}))


def test_the_packets_on_a_path_are_those_that_a_capture_of_its_link_shows():
    scenario = flowgap.load_scenario("collision", SMALL | {"balancer": "ecmp", "policy": "stripe"})
    result = run_virtual(scenario, Watch(pcaps={("spine3", "leaf1"): Path("link.pcap")}))
    found, qp = flowgap.explain(result, 2), int(result.flows["qp"][2])
    address = bytes(map(int, scenario.network.host("h8").ipv4.split(".")))
    with RawPcapReader("link.pcap") as capture:
        frames = [frame for frame, _ in capture if len(frame) > 500 and frame[30:34] == address]
    captured = [int.from_bytes(at[51:54]) for at in frames if int.from_bytes(at[47:50]) == qp]
    (path,) = (n for n, at in enumerate(found.paths) if "spine3 → leaf1" in at.links)
    assert captured and captured == found.packets["psn"][found.packets["path"] == path].tolist()
    assert found.paths[path].nodes == ["h2", "leaf0", "spine3", "leaf1", "h8"]
    assert found.paths[path].packets == len(captured)


def test_a_move_is_listed_with_its_reasons_in_order(moved):
    lines = iter(f"{node} {text}" for _, _, node, text in moved.decisions.tolist())
    for words in "pauses the flow", "send again", "begins a flowlet on port", "moves to":
        assert any(words in line for line in lines), words
    assert (np.diff(moved.decisions["time_ns"]) >= 0).all()
    spine = moved.paths[0].nodes[2]
    assert any(f"(to {spine})" in text for text in moved.decisions["text"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"policy": "drain"}, "limits the flow's packets in flight"),
        ({"policy": "hf2t", "agent.threshold": "100ns"}, "stretches a gap"),
        ({"policy": "stripe", "balancer": "ecmp"}, "this flow is now 'striping'"),
        (
            {"policy": "drain", "agent.drain.small_message": "2MB"},
            "leaves the flow alone. The QP sends too little",
        ),
        ({"balancer": "conga"}, "the least cost"),
        ({"balancer": "conweave"}, "reroutes the flow"),
        ({"balancer": "drill"}, "prefers port"),
        ({"cc": "dcqcn"}, "DCQCN cuts the rate"),
        ({"cc": "hpcc"}, "utilisation is"),
        ({"cc": "none", "switch.buffer": "512KiB"}, "PFC pauses the NIC"),
        ({"recovery": "go-back-n", "switch.buffer": "64KiB"}, "because the buffer is full"),
        ({"topology.loss": 0.002}, "loses the packet with PSN"),
    ],
)
def test_each_node_says_what_it_decided(changes, words):
    found = flowgap.explain(run({"policy": "off"} | changes))
    assert any(words in text for text in found.decisions["text"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", IN_C)
def test_a_plug_in_in_c_adds_lines_at_their_own_time_for_the_watched_flow_alone(kind):
    Path("mine.c").write_text("#include <flowgap/plugin.h>\n" + IN_C[kind])
    flowgap.load_plugin("mine.c")
    flows = [{"src": "h0", "dst": "h6", "size": "50KB", "qps": 2}]
    changes = {"policy": "off", kind: "mine", "workload.flows": flows}
    found = flowgap.explain(flowgap.run(flowgap.load_scenario("collision", changes)), 1)
    lines = [(time, text) for time, _, _, text in found.decisions.tolist() if "Mine" in text]
    assert [text for _, text in lines] == [f"Mine, at {time}." for time, _ in lines]
    assert len({time for time, _ in lines}) == len(lines) > 5
    assert kind == "cc" or len(lines) == len(found.packets)


def test_the_short_list_of_decisions_has_the_lowest_rate(capsys):
    found = flowgap.explain(run({"policy": "off", "cc": "dcqcn"}))
    print_explanation(found, everything=False)
    printed = capsys.readouterr().out
    lowest = found.limits["rate_bps"].min() / 1e9
    assert "more like this" in printed and f"cuts the rate to {lowest:.4g} Gb/s" in printed
    assert " agent  " not in printed.partition("What was decided")[0]  # where no packet waited


def test_threads_give_the_same_explanation():
    result = flowgap.run(flowgap.load_scenario("reference", {"workload.duration": "50us"}))
    one, two = (flowgap.explain(result, threads=threads) for threads in (1, 2))
    assert one.overview() == two.overview()
    assert np.array_equal(one.timeline, two.timeline)


def test_a_collectives_flow_is_told_apart_from_the_notices_on_its_qp():
    table = {"workload.flows": [], "workload.jobs": [{"hosts": ["h0", "h6"], "size": "4MiB"}]}
    result = flowgap.run(flowgap.load_scenario("collision", table))
    found = flowgap.explain(result)
    assert found.packets["accepted_bytes"].sum() == found.size_bytes
    assert {path.nodes[0] for path in found.paths if path.carries == "data"} == {found.src}


def test_nodes_and_ports_have_the_users_names():
    Path("cables.csv").write_text(
        "a,a_port,b,b_port\ngpu-a,mlx5_0,tor-1,Ethernet0\ngpu-b,mlx5_0,tor-2,Ethernet0\n"
        "tor-1,Ethernet8,tor-2,Ethernet16\n"
    )
    Path("mine.toml").write_text(
        '[topology]\nfile = "cables.csv"\n[workload]\nkind = "permutation"\nsize = "10KB"\n'
    )
    found = flowgap.explain(flowgap.run(flowgap.load_scenario("mine.toml")), 0)
    assert found.src.startswith("gpu-a") and found.paths[0].nodes[1:3] == ["tor-1", "tor-2"]
    assert found.paths[0].links[1] == "tor-1 (Ethernet8) → tor-2"


def test_the_slowest_flow_is_the_slowest_for_its_size_unless_one_was_stuck():
    result = run()
    result.flows["fct_ns"] = 10, 90, 30, 10, 10, -1
    result.flows["ideal_ns"] = 10, 90, 10, 10, 10, 10
    assert slowest_flow(result) == 5
    result.summary["ended"] = "time_limit"
    assert slowest_flow(result) == 2


def test_the_trace_keeps_to_the_trace_event_format(moved):
    """Its slices must nest or follow each other, and its times are microseconds."""
    moved.save_perfetto("trace.json.gz")
    events = json.loads(gzip.decompress(Path("trace.json.gz").read_bytes()))["traceEvents"]
    needed = {
        "M": {"args"},
        "X": {"tid", "ts", "dur"},
        "i": {"tid", "ts", "s"},
        "C": {"ts", "args"},
    }
    assert all({"name", "pid", *needed[event["ph"]]} <= event.keys() for event in events)
    tracks = {at["args"]["name"]: at["tid"] for at in events if at["name"] == "thread_name"}
    causes = Counter()
    for name in "Where the time went", "Path":
        slices = [at for at in events if at["ph"] == "X" and at["tid"] == tracks[name]]
        spans = [(round(at["ts"] * 1e3), round(at["dur"] * 1e3)) for at in slices]
        assert all(start + length == after for (start, length), (after, _) in pairwise(spans))
        for each, (_, length) in zip(slices, spans, strict=True):
            causes[each["cat"]] += length
    assert causes == Counter(moved.causes | {"path": moved.time_ns})
    counters = [event for event in events if event["ph"] == "C"]
    assert {event["name"] for event in counters} == {"Rate", "Window", "RTT", "One-way delay"}
    assert all(isinstance(v, int | float) for event in counters for v in event["args"].values())
    assert sum(event["ph"] == "i" for event in events) == len(moved.decisions)


@pytest.mark.slow
def test_the_figure_has_a_panel_for_each_series(moved):
    labels = [axes.get_ylabel() for axes in moved.figure().axes]
    assert labels == ["Share of time (%)", "Rate (Gb/s)", "Window (KiB)", "RTT (µs)", "Path"]
    lost = flowgap.explain(run({"topology.loss": 1, "endpoint.retries": 0}))
    assert lost.figure()._repr_png_() and not lost.paths


@pytest.mark.slow
def test_the_command_runs_only_the_plug_in_that_the_user_names():
    Path("noting.py").write_text(NOTING.replace("CUT_AT", "200"))
    flowgap.load_plugin("noting.py")
    result = run({"policy": "noting"})
    result.save("result.json")
    Path("loaded").unlink()
    refused = support.flowgap("explain", "result.json", expect=2).stderr
    assert "noting.py" in refused and "--plugin" in refused and not Path("loaded").exists()

    command = "explain", "result.json", "--plugin", "noting.py", "--flow", "3"
    shown = support.flowgap(*command, "--perfetto", "trace.json").stdout
    assert shown.count("is here") == 1 and f"QP {result.flows['qp'][3]} is here.\\x1b" in shown
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    document = support.flowgap_json(*command)
    assert sum(part["time_ns"] for part in document["parts"]) == result.flows["fct_ns"][3]


def test_a_changed_plug_in_is_named_if_it_changes_the_run():
    Path("noting.py").write_text(NOTING.replace("CUT_AT", "200"))
    flowgap.load_plugin("noting.py")
    result = run({"policy": "noting", "workload.flows[*].size": "300KB"})
    Path("noting.py").write_text(NOTING.replace("CUT_AT", "200").replace("is here", "has come"))
    flowgap.load_plugin("noting.py")
    assert any("has come" in text for text in flowgap.explain(result).decisions["text"])
    Path("noting.py").write_text(NOTING.replace("CUT_AT", "0"))
    flowgap.load_plugin("noting.py")
    with pytest.raises(flowgap.RunFailed, match=r"does not repeat.*plug-in 'noting' has changed"):
        flowgap.explain(result)


@pytest.mark.parametrize("flows", ["h0,h2,20KB\nh1,h3,10KB\n", "h0,h2,10KB\n"])
def test_a_changed_flow_file_is_named(flows):
    file = Path("flows.csv")
    file.write_text("src,dst,size\nh0,h2,10KB\nh1,h3,10KB\n")
    result = flowgap.run(flowgap.load_scenario("lab", {"flows": file}))
    file.write_text(f"src,dst,size\n{flows}")
    with pytest.raises(flowgap.RunFailed, match=r"does not repeat.*flows\.csv has changed"):
        flowgap.explain(result, 1)
    file.unlink()
    with pytest.raises(flowgap.BadInput, match=r"flows\.csv, which is gone"):
        flowgap.explain(result)


def test_a_run_of_another_version_is_explained_only_if_it_repeats():
    result = run()
    result.version = "0.0.1"
    assert flowgap.explain(result, 0).flow == 0
    result.flows["fct_ns"][5] += 1
    with pytest.raises(flowgap.RunFailed, match=r"1 of its 6 flows.*flowgap 0\.0\.1 made it"):
        flowgap.explain(result, 0)


def test_what_cannot_be_explained_is_refused(monkeypatch):
    result = run()
    for flow in -1, 6:
        with pytest.raises(flowgap.BadInput, match="has 0 to 5"):
            flowgap.explain(result, flow)
    late = run({"time_limit": "10us", "workload.flows[1].start": "1ms"})
    with pytest.raises(flowgap.BadInput, match="had not begun"):
        flowgap.explain(late, 1)
    monkeypatch.setattr(recording, "MAX_RECORDS", 1000)
    with pytest.raises(flowgap.BadInput, match="too many packets"):
        flowgap.explain(result)
    result.mode = "live"
    with pytest.raises(flowgap.BadInput, match="live run"):
        flowgap.explain(result)


def test_a_full_list_counts_what_it_leaves_out(monkeypatch):
    result = run()
    whole = flowgap.explain(result)
    monkeypatch.setattr(recording, "MAX_NOTES", 3)
    cut = flowgap.explain(result)
    assert 0 < cut.decisions_left_out == len(whole.decisions) - len(cut.decisions)
