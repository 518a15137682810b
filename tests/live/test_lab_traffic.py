"""The kernel's own stack across a lab, and what `status` and `change` make of RoCEv2."""

import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from pyroute2 import IPRoute

from native.base.errors import BadInput
from testbed.lab.lab import temporary_lab
from testbed.lab.layout import HOST_MTU
from testbed.lab.status import reports
from testbed.scenario.scenario import load_scenario
from tests.live.rig import wait_for
from tests.support import flowgap, flowgap_json, roce

pytestmark = pytest.mark.root

FAMILIES = {"ipv4": socket.AF_INET, "ipv6": socket.AF_INET6}
# h0 and h3 have plain links. Each of the others has one thing wrong with its own.
SLOW, FAR, LOSSY = "h1", "h2", "h4"
CHANGES = {
    "agent.policy": "off",
    "topology.spines": 2,
    "topology.hosts_per_leaf": 3,
    "topology.links": [
        {"between": [SLOW, "leaf0"], "rate": "2Mbps"},
        {"between": [FAR, "leaf0"], "delay": "150ms"},
        {"between": [LOSSY, "leaf1"], "loss": 0.25},
    ],
}


@pytest.fixture(scope="module")
def lab():
    with temporary_lab(load_scenario("lab", CHANGES)) as lab:
        yield lab


def open_socket(lab, node, *kind, timeout=20):
    with lab.inside(node):
        opened = socket.socket(*kind)
    opened.settimeout(timeout)
    return opened


def udp_pair(lab, source, destination, version="ipv4"):
    """With the neighbour resolved, so that no datagram waits for that."""
    sender, receiver = (
        open_socket(lab, host, FAMILIES[version], socket.SOCK_DGRAM, timeout=1)
        for host in (source, destination)
    )
    receiver.bind((getattr(lab.hosts[destination], version), 0))
    sender.connect(receiver.getsockname())
    for attempt in range(30):
        sender.send(bytes([attempt]))
        with suppress(TimeoutError):
            while receiver.recv(1) != bytes([attempt]):
                pass
            break
    receiver.settimeout(20)
    return sender, receiver


def send_over_tcp(lab, version, data):
    with open_socket(lab, "h3", FAMILIES[version]) as server, ThreadPoolExecutor() as threads:
        server.bind((getattr(lab.hosts["h3"], version), 0))
        server.listen()

        def receive():
            with server.accept()[0] as connection, connection.makefile("rb") as stream:
                connection.settimeout(20)
                return stream.read()

        received = threads.submit(receive)
        with open_socket(lab, "h0", FAMILIES[version]) as client:
            client.connect(server.getsockname())
            client.sendall(data)
        return received.result()


def test_an_idle_lab_is_silent(lab):
    for status in lab.snapshot()["switches"].values():
        assert status["counters"]["received"] == 0


def test_there_is_no_way_out(lab):
    for node in [*lab.hosts, *lab.record.daemons]:
        with lab.inside(node), IPRoute() as ip:
            routes = [route for family in FAMILIES.values() for route in ip.get_routes(family)]
        assert not [route for route in routes if not route["dst_len"] or route.get("gateway")]
        assert node in lab.hosts or not routes


@pytest.mark.parametrize(
    ("version", "protocol", "request_type", "reply_type"),
    [("ipv4", socket.IPPROTO_ICMP, 8, 0), ("ipv6", socket.IPPROTO_ICMPV6, 128, 129)],
)
def test_icmp_echo(lab, version, protocol, request_type, reply_type):
    with lab.inside("h0"):
        Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 65535")
    with open_socket(lab, "h0", FAMILIES[version], socket.SOCK_DGRAM, protocol) as ping:
        address = getattr(lab.hosts["h3"], version)
        ping.sendto(struct.pack("!B7x", request_type) + b"hello", (address, 0))
        reply, (sender, *_) = ping.recvfrom(100)
    assert (reply[0], reply[8:], sender) == (reply_type, b"hello", address)


@pytest.mark.parametrize("version", FAMILIES)
def test_udp_of_any_size_arrives_intact(lab, version):
    sender, receiver = udp_pair(lab, "h0", "h3", version)
    with sender, receiver:
        for size in 1, 1472, HOST_MTU - 48, HOST_MTU - 28, 20_000:
            data = random.Random(size).randbytes(size)
            sender.send(data)
            assert receiver.recv(2**16) == data


@pytest.mark.parametrize("version", FAMILIES)
def test_tcp_arrives_intact(lab, version):
    data = random.Random(1).randbytes(2_000_000)
    assert send_over_tcp(lab, version, data) == data


@pytest.mark.parametrize("ends", [(SLOW, "h3"), ("h3", SLOW)])
def test_a_link_keeps_its_rate_both_ways(lab, ends):
    sender, receiver = udp_pair(lab, *ends)
    with sender, receiver:
        start = time.monotonic()
        for _ in range(60):
            sender.send(bytes(2000 - 42))
        for _ in range(60):
            receiver.recv(2000)
    on_the_wire = 60 * 2000 * 8 / 2e6
    assert on_the_wire <= time.monotonic() - start < 10 * on_the_wire


@pytest.mark.parametrize("ends", [(FAR, "h3"), ("h3", FAR)])
def test_a_link_adds_its_delay_once_each_way(lab, ends):
    sender, receiver = udp_pair(lab, *ends)
    times = []
    with sender, receiver:
        for _ in range(4):
            start = time.monotonic()
            sender.send(b"?")
            receiver.recv(1)
            times.append(time.monotonic() - start)
    assert 0.153 <= min(times) < 0.3


@pytest.mark.parametrize("ends", [(LOSSY, "h3"), ("h3", LOSSY)])
def test_a_link_loses_its_share_once_each_way(lab, ends):
    sender, receiver = udp_pair(lab, *ends)
    arrived = 0
    with sender, receiver, suppress(TimeoutError):
        receiver.setsockopt(socket.SOL_SOCKET, 33, 2**22)  # SO_RCVBUFFORCE
        receiver.settimeout(1)
        for number in range(1000):
            sender.send(b"?")
            time.sleep(0 if number % 50 else 0.01)
        while receiver.recv(1):
            arrived += 1
    assert 680 < arrived < 820  # five standard deviations; losing twice would leave 563


def send_roce(lab, qp, psns):
    ends = {"src": lab.hosts["h0"].ipv4, "dst": lab.hosts["h3"].ipv4}
    frames = [roce(psn, qp, payload=1024, **ends) for psn in psns]
    with open_socket(lab, "h0", socket.AF_PACKET, socket.SOCK_RAW) as raw:
        for frame in frames:
            raw.sendto(frame, ("eth0", 0))
    return sum(map(len, frames))


def test_status_shows_each_qp_and_path(lab):
    name = lab.record.name
    size = send_roce(lab, 77, range(10))
    time.sleep(0.5)
    size += send_roce(lab, 77, range(10, 20))
    status = flowgap_json("status", name)
    assert status["naks"].keys() == lab.hosts.keys()
    (flow,) = [flow for flow in status["flows"] if flow["qp"] == 77]
    assert (flow["host"], flow["packets"], flow["bytes"]) == ("h0", 20, size)
    assert flow["flowlets"] >= 2
    uplinks = [at for at in status["paths"] if at["from"] == "leaf0" and "spine" in at["to"]]
    assert len(uplinks) == 2 and sum(path["bytes"] for path in uplinks) >= size
    assert (flow["activity"], flow["source_port"], flow["port_changes"]) == ("watching", 49152, 0)
    assert {path["via"] for path in flow["paths"]} <= {path["to"] for path in uplinks}
    assert sum(path["share"] for path in flow["paths"]) == 1
    assert re.search(r" 77 +spine\d \d+%.* 49152 +0 +watching", flowgap("status", name).stdout)


def test_rates_are_of_the_time_between_two_looks(lab):
    looks = reports(lab, first_wait=0, wait=0.5)
    start = time.monotonic()
    next(looks)
    size = send_roce(lab, 78, range(50))
    busy, seconds, idle = next(looks), time.monotonic() - start, next(looks)
    assert busy["flows"][0]["qp"] == 78
    assert 8 * size / seconds <= busy["flows"][0]["rate_bps"] <= 8 * size / 0.5
    assert max(path["load"] for path in busy["paths"]) > 0
    assert {flow["rate_bps"] for flow in idle["flows"]} == {0}


def test_settings_change_everywhere_under_traffic_and_nothing_is_lost(lab):
    def at_h3():
        return lab.agent("h3").status()["ports"][0]["packets"]

    before = at_h3()
    lab.change({"agent.policy": "periodic", "agent.period": "8KiB", "agent.max_delay": "1s"})
    send_roce(lab, 79, range(100))
    wait_for(lambda: lab.agent("h0").status()["stats"]["gaps_injected"])
    lab.change({"agent.policy": "off"})
    flowgap("change", lab.record.name, "--timeout", "20ms", "--repath", "none")
    send_roce(lab, 79, range(100, 200))
    deadline = time.monotonic() + 20
    while at_h3() < before + 200 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert at_h3() == before + 200
    daemons = lab.snapshot()
    assert daemons["agents"]["h0"]["stats"]["gaps_injected"] > 0
    for status in daemons["agents"].values():
        assert (status["config"]["agent"]["policy"], status["config"]["agent"]["timeout"]) == (
            "off",
            "20ms",
        )
    for status in daemons["switches"].values():
        assert (status["config"]["switch"]["timeout"], status["config"]["switch"]["pin"]) == (
            "20ms",
            True,
        )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("switch.balancer", "letflwo", "did you mean 'letflow'"),
        ("agent.max_flows", 5, "cannot change"),
        ("switch.max_flows", 5, "cannot change"),
        ("topology.spines", 3, r"only agent\.\* and switch"),
    ],
)
def test_a_bad_change_changes_nothing(lab, key, value, message):
    def settings():
        return [each["config"] for group in lab.snapshot().values() for each in group.values()]

    before = settings()
    with pytest.raises(BadInput, match=message):
        lab.change({"agent.timeout": "33ms", "switch.timeout": "33ms", key: value})
    assert settings() == before


def test_the_scapy_port_carries_each_frame_once():
    small = {"topology.spines": 1, "topology.rate": "5Mbps"}
    with temporary_lab(load_scenario("lab", small), port="scapy") as lab:
        assert {status["port"] for status in lab.snapshot()["agents"].values()} == {"scapy"}
        data = random.Random(2).randbytes(50_000)
        assert send_over_tcp(lab, "ipv6", data) == data
        sender, receiver = udp_pair(lab, "h0", "h3")
        with sender, receiver:
            for number in range(20):
                sender.send(bytes([number]))
                assert receiver.recv(1) == bytes([number])


def test_hosts_without_an_agent_stay_off_through_a_change():
    with temporary_lab(load_scenario("lab", {"agent.hosts": ["h1"], "topology.spines": 1})) as lab:
        assert (
            lab.change({"agent.policy": "hf2t", "agent.timeout": "20ms"})["agent"]["policy"]
            == "hf2t"
        )
        agents = [status["config"]["agent"] for status in lab.snapshot()["agents"].values()]
        assert [agent["policy"] for agent in agents] == ["off", "hf2t", "off", "off"]
        assert {agent["timeout"] for agent in agents} == {"20ms"}
        status = flowgap_json("status", "--name", lab.record.name)
        assert status["agent"]["policy"] == "hf2t"
        assert [host["agent"] for host in status["hosts"]] == [False, True, False, False]
        with pytest.raises(BadInput, match="cannot change while a lab runs"):
            lab.change({"agent.hosts": 1})
