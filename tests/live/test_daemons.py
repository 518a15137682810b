"""The agent and the switch as their users run them."""

import os
import signal
import socket
import stat
from contextlib import closing
from http.client import HTTPConnection
from itertools import pairwise

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pyroute2.ethtool.ioctl import IoctlEthtool
from scapy.layers.l2 import ARP, Ether

from hostagent.daemon import AgentDaemon, AgentDaemonConfig
from native.base.errors import BadInput
from native.base.interfaces import find_interface
from native.binding.packet import parse
from native.daemon.report import print_status
from tests.live.rig import lost, wait_for
from tests.support import MS, ack, flowgap, flowgap_json, pfc, roce
from tests.switches import routed

pytestmark = pytest.mark.root
CUTTING = {"policy": "periodic", "period": "8KiB", "timeout": "5ms", "max_delay": "10s"}
WHO_HAS = bytes(
    Ether(src="02:00:00:00:00:01", dst="ff:ff:ff:ff:ff:ff")
    / ARP(hwsrc="02:00:00:00:00:01", psrc="192.0.2.1", pdst="192.0.2.2")
)


def machine(rig):
    """All that a daemon might change."""

    def describe(link):
        name = link.get("IFLA_IFNAME")
        with closing(IoctlEthtool(name)) as ethtool:
            # A bridge's own features follow those of its ports.
            features = [] if name == "br0" else list(ethtool.get_features())
        return name, (
            find_interface(name).up,
            link.get("IFLA_MASTER"),
            link.get("IFLA_PROMISCUITY"),
            link.get_nested("IFLA_XDP", "IFLA_XDP_PROG_ID"),
            link.get_nested("IFLA_LINKINFO", "IFLA_INFO_SLAVE_DATA", "IFLA_BRPORT_ISOLATED"),
            features,
        )

    return dict(map(describe, rig.ip.get_links()))


@pytest.mark.parametrize("port", ["af_xdp", "scapy"])
@pytest.mark.parametrize("own_bridge", [False, True])
def test_every_frame_crosses_once_and_the_machine_is_left_as_found(rig, port, own_bridge):
    rig.line(offloads=True)
    if own_bridge:
        rig.bridge()
    rig.set_state("fabric", "down")
    left, right = rig.wires()
    before = machine(rig)
    daemon = AgentDaemon(AgentDaemonConfig(host="host", fabric="fabric", port=port))
    daemon.start()
    try:
        assert machine(rig) != before
        wait_for(lambda: left.send(WHO_HAS) or right.waiting())
        frames = [WHO_HAS + b"once", roce(), pfc(0)]
        left.send(*frames)
        right.send(ack())
        assert left.receive(1) == [ack()]
    finally:
        status = daemon.stop()
    assert sorted(frame for frame in right.waiting() if frame != WHO_HAS) == sorted(frames)
    assert status["port"] == port
    assert machine(rig) == before


@pytest.mark.parametrize("port", ["af_xdp", "scapy"])
def test_each_reported_cut_is_a_gap_on_the_wire(rig, port):
    rig.line()
    left, right = rig.wires()
    agent = rig.agent(port=port, agent=CUTTING)
    frames = [roce(psn, payload=1024) for psn in range(200)]
    left.send(*frames)
    assert right.receive(200) == frames
    gaps = [after - before for before, after in pairwise(right.times)]
    cuts = agent.status()["cuts"]
    assert len(cuts) > 10
    assert min(gaps[cut["psn"] - 1] for cut in cuts) > 0.005


@pytest.mark.parametrize(("rate", "warns"), [("1Gbps", False), ("25Gbps", True)])
def test_the_agent_warns_of_a_link_that_is_too_fast_for_it(rig, capsys, rate, warns):
    rig.line()
    rig.agent(port="af_xdp", fabric_link={"rate": rate})
    assert ("the agent may drop frames" in capsys.readouterr().err) == warns


def test_a_status_drops_a_qp_that_has_ended(rig, monkeypatch, capsys):
    rig.line()
    left, right = rig.wires()
    agent = rig.agent(agent={"policy": "drain"})
    left.send(roce())
    right.receive(1)
    print_status(agent.status())
    assert "standing aside: The QP sends too little" in capsys.readouterr().out
    monkeypatch.setattr("hostagent.daemon.ENDED_AFTER", MS)
    wait_for(lambda: not agent.status()["flows"])
    assert agent.status()["flow_count"] == 0


def test_settings_change_under_traffic_with_no_loss(rig):
    rig.line()
    agent = rig.agent(agent={"policy": "off"})
    transfer = rig.transfer(size=2**20, endpoint={"retransmit_timeout": 5000 * MS})
    for changes in (CUTTING, {"policy": "drain", "repath": "port"}, {"timeout": "1ms"}):
        transfer.advance(2**17)
        agent.change({"agent": changes})
    with pytest.raises(BadInput, match=r"agent\.max_flows cannot change"):
        agent.change({"agent.max_flows": 5})
    (result,) = transfer.finish()
    status = agent.status()
    assert (result["retransmitted_bytes"], lost(status)) == (0, {})
    assert status["stats"]["gaps_injected"] > 0
    assert status["config"]["agent"]["timeout"] == "1ms"


def test_threads_share_queues_and_each_sees_its_flows_acks(rig):
    rig.line(queues=4)
    left, right = rig.wires()
    agent = rig.agent(threads=3, agent={"policy": "drain"})
    hosts = range(10, 42)
    data = [
        roce(psn, src=f"192.0.2.{host}", sport=50000 + host, ackreq=1)
        for psn in range(10)
        for host in hosts
    ]
    left.send(*data)
    arrived = right.receive(len(data))
    assert sorted(arrived, key=lambda frame: parse(frame).src) == sorted(
        data, key=lambda frame: parse(frame).src
    )
    right.send(*(ack(9, dst=f"192.0.2.{host}", sport=60000 + 7 * host) for host in hosts))
    left.receive(len(hosts))

    status = agent.status()
    assert (status["threads"], status["flow_count"], lost(status)) == (3, len(hosts), {})
    assert all(flow["rtt"] > 0 for flow in status["flows"])
    assert all(worker.node.flow_count for worker in agent.workers)
    with closing(IoctlEthtool("host")) as ethtool:
        counts = dict(ethtool.get_statistics())
    assert all(counts[f"rx_queue_{queue}_xdp_redirect"] for queue in range(4))


def test_a_pause_stops_every_thread_and_is_relayed_once(rig):
    rig.line(queues=2)
    left, right = rig.wires()
    # A whole pause then lasts half a minute.
    agent = rig.agent(threads=2, fabric_link={"rate": "1Mbps"}, agent={"policy": "off"})
    pause, resume = pfc(0xFFFF, priority=0), pfc(0, priority=0)
    right.send(pause)
    wait_for(lambda: agent.status()["counters"]["received"] == 2)
    left.send(*(roce(src=f"192.0.2.{host}", sport=host) for host in range(10, 30)))
    wait_for(lambda: agent.status()["counters"]["held"] == 20)
    assert right.waiting() == []
    right.send(resume)
    right.receive(20)
    assert left.receive(2) == [pause, resume]
    assert agent.status()["stats"]["pfc_relayed"] == 2


@pytest.mark.parametrize("hosts", [1, 24])
def test_threads_divide_the_links_rate(rig, hosts):
    rig.line(queues=2)
    left, right = rig.wires()
    rig.agent(threads=2, fabric_link={"rate": "4Mbps"}, agent={"policy": "off"})
    frames = [roce(n, src=f"192.0.2.{10 + n % hosts}", payload=1000 - 58) for n in range(480)]
    left.send(*frames)
    right.receive(len(frames))
    # The emulated link sets this time, not the machine's speed.
    assert right.times[-1] - right.times[0] == pytest.approx(480 * 0.002, rel=0.2)


def test_the_agent_from_a_file_with_control_metrics_and_reload(rig):
    rig.line()
    rig.set_state("lo", "up")
    left, right = rig.wires()
    file = rig.folder / "agent.toml"
    file.write_text('host = "host"\nfabric = "fabric"\n[agent]\npolicy = "off"\n')
    agent = rig.start("agent", "--config", file, "--timeout", "7ms", "--metrics", 9464).ready()
    left.send(roce(0), roce(1))
    right.receive(2)

    assert stat.S_IMODE(agent.control.path.stat().st_mode) == 0o600
    process = psutil.Process(agent.popen.pid)
    listening = [each.laddr for each in process.net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", 9464)]
    connection = HTTPConnection("127.0.0.1", 9464, timeout=10)
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["flowgap_agent_sent_packets_total"].value == 2
    assert samples["flowgap_agent_flow_packets_total"].labels["qp"] == "17"

    shown = flowgap("control", agent.control.path, "policy=hf2t").stdout
    assert "hf2t, flowlet timeout 7ms" in shown and "192.0.2.1" in shown
    with pytest.raises(BadInput, match="use gap or port"):
        agent.control.change({"agent.repath": "none"})

    file.write_text(file.read_text().replace("off", "periodic"))
    agent.popen.send_signal(signal.SIGHUP)
    wait_for(lambda: agent.status()["config"]["agent"]["policy"] == "periodic")
    assert agent.stop()["config"]["agent"]["timeout"] == "7ms"
    assert not agent.control.path.exists()


def test_the_switch_from_options_and_a_change_of_route(rig, monkeypatch):
    for number in range(3):
        rig.cable(f"far{number}", f"p{number}")
    source, first, second = rig.wires("far0", "far1", "far2")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(rig.folder / "notify"))
        manager.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", manager.getsockname())
        switch = rig.start(
            *("switch", "p0", "p1", "p2", "--balancer", "spray", "--route", "192.0.2.1=p0"),
            *("--route", "192.0.2.2@02:00:00:00:00:02=p1,p2"),
        )
        assert manager.recv(100) == b"READY=1"
    source.send(WHO_HAS)
    assert Ether(source.receive(1)[0])[ARP].hwsrc == "02:00:00:00:00:02"

    frames = [roce(psn) for psn in range(60)]
    source.send(*frames)
    wait_for(lambda: sum(port["data_packets"] for port in switch.status()["ports"]) == 60)
    shares = first.waiting(), second.waiting()
    assert all(shares) and sorted(shares[0] + shares[1]) == sorted(map(routed, frames))

    switch.control.change({"routes[1].via": ["p2"]})
    source.send(*frames)
    assert (second.receive(60), first.waiting()) == ([*map(routed, frames)], [])
    with pytest.raises(BadInput, match="restart it to add"):
        switch.control.change({"routes[1].to": "192.0.2.9"})
    assert flowgap_json("control", switch.control.path)["counters"]["sent"] == 121
    assert lost(switch.stop()) == {}


def test_interfaces_that_are_in_use_are_refused_untouched(rig):
    rig.line(offloads=True)
    rig.ip.addr("add", index=find_interface("host").index, address="192.0.2.7", prefixlen=24)
    rig.ip.link("add", kind="bridge", ifname="br0")
    rig.ip.link("set", ifname="right", master=find_interface("br0").index)
    before = machine(rig)
    for host, fabric, message in [
        ("host", "fabric", "has no IP address"),
        ("left", "right", "not ports of one bridge"),
        ("left", "left", "named twice"),
        ("left", "fabrik", "did you mean 'fabric'"),
    ]:
        with pytest.raises(BadInput, match=message):
            rig.agent(host=host, fabric=fabric)
    assert machine(rig) == before


def test_an_idle_daemon_sleeps(rig):
    rig.line()
    process = psutil.Process(os.getpid())
    rig.agent()
    assert process.cpu_percent(interval=1) < 10
