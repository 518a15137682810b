"""Failing, changing and capturing the links of a running lab."""

import json
import os
import random
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from threading import Event

import pytest
from pyroute2 import IPRoute

from flowgap.testing import Lab, flowgap_lab  # noqa: F401
from native.base.errors import BadInput, RunFailed
from native.binding.mirror import BUFFER_BYTES
from testbed.lab.capture import LinkCapture
from testbed.lab.lab import temporary_lab
from testbed.scenario.scenario import load_scenario
from tests.live.rig import wait_for
from tests.support import COMMAND, ROOT, flowgap, flowgap_json, roce

pytestmark = [pytest.mark.root, pytest.mark.tool("tshark")]

# With no agent and so long a timeout, only a failure moves a flow.
SMALL = {"topology.spines": 2, "topology.hosts_per_leaf": 1}
SMALL |= {"switch.timeout": "1000s", "agent.policy": "off"}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
TCP_PORT = 5001


@pytest.fixture(scope="module")
def running():
    with temporary_lab(load_scenario("lab", SMALL)) as made:
        yield made


@pytest.fixture
def lab(running):
    lab = Lab(running)
    yield lab
    for cable in running.scenario.network.cables:
        lab.link(cable.a, cable.b, down=False, rate="100Mbps", delay="1ms", loss=0)


def tshark(path, *fields):
    command = ["tshark", "-r", path, "-T", "fields", *(f"-e{field}" for field in fields)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return [line.split("\t") for line in done.stdout.splitlines()]


def routes(running):
    return {
        name: status["config"]["routes"] for name, status in running.snapshot()["switches"].items()
    }


def ways(running, switch, host):
    return routes(running)[switch][int(host[1:])]["via"]


def send_roce(lab, count, payload=1024):
    ends = {"src": lab.hosts["h0"].ipv4, "dst": lab.hosts["h1"].ipv4}
    with lab.inside("h0"), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        for psn in range(count):
            raw.sendto(roce(psn, payload=payload, **ends), ("eth0", 0))


@contextmanager
def tcp_stream(lab):
    """From h0 to h1. Gives what has arrived, which in the end is all that was sent."""
    with lab.inside("h1"):
        server = socket.create_server(("", TCP_PORT))
    with lab.inside("h0"):
        client = socket.create_connection((lab.hosts["h1"].ipv4, TCP_PORT), 60)
    sent, arrived, over, dice = bytearray(), bytearray(), Event(), random.Random(1)

    def send():
        with client:
            while not over.wait(0.005):
                sent.extend(block := dice.randbytes(1000))
                client.sendall(block)

    def receive():
        with server, server.accept()[0] as connection:
            connection.settimeout(60)
            while block := connection.recv(2**16):
                arrived.extend(block)

    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(send), threads.submit(receive)]
        try:
            yield arrived
        finally:
            over.set()
    assert [job.result() for job in jobs] == [None, None]
    assert arrived == sent


@contextmanager
def rdma_stream(lab):
    """`perf` from h0 to h1, which must not give up meanwhile."""
    perf = [*COMMAND, "perf", "write_bw", "-s", "1024", "-t", "4", "-D", "250"]
    ends = [lab.popen("h1", [*perf, "--server", "-d", "eth0"], env=ENVIRONMENT, **PIPES)]
    try:
        assert b"Waiting" in ends[0].stderr.readline()
        ends.append(lab.popen("h0", [*perf, lab.hosts["h1"].ipv4], env=ENVIRONMENT, **PIPES))
        yield
        assert [end.poll() for end in ends] == [None, None]
    finally:
        for end in ends:
            end.kill()
            end.communicate()


def test_tcp_and_rocev2_outlive_a_link_and_show_on_the_other_uplink(lab, running, tmp_path):
    def delivered():
        return running.agent("h1").status()["ports"][0]["packets"]

    def both_advance():
        tcp, rdma = len(arrived), delivered()
        wait_for(lambda: len(arrived) > tcp + 30_000 and delivered() > rdma + 100, patience=60)

    lab.link("leaf0", "spine1", down=True)  # so that both start on spine0
    other, own = tmp_path / "other.pcap", tmp_path / "own.pcap"
    with lab.capture("h0", own), rdma_stream(lab), tcp_stream(lab) as arrived:
        both_advance()
        lab.link("leaf0", "spine1", down=False)
        with lab.capture("leaf0:spine1", other) as capture:
            both_advance()
            failed = time.time()
            said = flowgap("link", "leaf0", "spine0", "--down", "--name", lab.name).stdout
            both_advance()
    assert said.startswith("link leaf0:spine0 is down")
    assert "link leaf0:spine0 is down" in flowgap("status", lab.name).stdout

    fields = "frame.time_epoch", "ip.src", "tcp.dstport", "infiniband.bth.psn", "_ws.malformed"
    frames = tshark(other, *fields)
    assert (len(frames), capture.missed) == (capture.frames, {})
    assert not any(malformed for *_, malformed in frames)
    times = [float(frame[0]) for frame in frames]
    assert times == sorted(times) and times[-1] < time.time()
    assert {frame[1] for frame in frames} >= {host.ipv4 for host in lab.hosts.values()}
    from_h0 = [frame for frame in frames if frame[1] == lab.hosts["h0"].ipv4]
    tcp = [float(at) for at, _, port, *_ in from_h0 if port == str(TCP_PORT)]
    rdma = [(float(at), int(psn)) for at, _, _, psn, _ in from_h0 if psn]
    assert min(tcp) > failed and min(rdma)[0] > failed
    assert len({psn for _, psn in rdma}) > 50  # new packets, not the same few sent again
    at_h0 = tshark(own, *fields)
    assert {int(frame[3]) for frame in at_h0 if frame[3]} > {psn for _, psn in rdma}
    assert any(frame[2] == str(TCP_PORT) and float(frame[0]) < failed for frame in at_h0)


def test_routes_follow_a_link_that_is_set_down_by_hand(lab, running):
    at_first = routes(running)
    with lab.inside("spine0"), IPRoute() as ip:
        ip.link("set", ifname="p1", state="down")
    assert [at["between"] for at in lab.status()["links"] if at["down"]] == [["leaf1", "spine0"]]
    wait_for(lambda: ways(running, "spine0", "h1") == ["p0"], patience=60)
    assert ways(running, "leaf0", "h1") == ["p2"]  # though both of its own uplinks are up
    with lab.inside("spine0"), IPRoute() as ip:
        ip.link("set", ifname="p1", state="up")
    wait_for(lambda: routes(running) == at_first, patience=60)


def test_a_hosts_link_changes_both_ways_and_comes_back(lab):
    def round_trip(timeout):
        for end in near, far:
            end.settimeout(timeout)
        start = time.monotonic()
        near.sendto(bytes(1000 - 42), (lab.hosts["h1"].ipv4, 7))
        far.sendto(*far.recvfrom(1000))
        near.recv(1000)
        return time.monotonic() - start

    with lab.inside("h0"):
        near = socket.socket(type=socket.SOCK_DGRAM)
    with lab.inside("h1"):
        far = socket.socket(type=socket.SOCK_DGRAM)
    with near, far:
        far.bind(("", 7))
        round_trip(30)
        options = "--rate", "100Kbps", "--delay", "50ms", "--name", lab.name
        (link,) = flowgap_json("link", "h0", *options)["links"]
        assert (link["rate_bps"], link["delay_us"], link["changed"]) == (10**5, 50_000, True)
        assert round_trip(30) > 2 * (0.08 + 0.05)
        for broken, mended in ({"down": True}, {"down": False}), ({"loss": 1}, {"loss": 0}):
            lab.link("leaf0", "h0", **broken)
            with pytest.raises(TimeoutError):
                round_trip(0.4)
            lab.link("leaf0", "h0", **mended)
            assert round_trip(30) > 2 * (0.08 + 0.05)


def test_a_capture_feeds_analyze_until_ctrl_c(lab, running):
    command = [*COMMAND, "capture", "h0:h0-agent", "-w", "-", "--name", lab.name]
    capture = subprocess.Popen(command, env=ENVIRONMENT, **PIPES)
    command = [*COMMAND, "analyze", "-", "--json"]
    analyze = subprocess.Popen(command, stdin=capture.stdout, env=ENVIRONMENT, **PIPES)
    capture.stdout.close()
    assert b"Capturing" in capture.stderr.readline()
    with pytest.raises(RunFailed, match="running already"), lab.capture("h0:h0-agent", os.devnull):
        pass
    before = running.agent("h0").status()["stats"]["data_packets"]
    send_roce(lab, 200)
    wait_for(lambda: running.agent("h0").status()["stats"]["data_packets"] == before + 200)
    capture.send_signal(signal.SIGINT)
    assert b"200 frames captured, 0 missed" in capture.stderr.read()
    (flow,) = json.loads(analyze.communicate(timeout=60)[0])["flows"]
    assert (capture.wait(), analyze.returncode, flow["data_packets"]) == (0, 0, 200)


def test_a_capture_stops_at_its_count_and_says_what_it_missed(lab, running, tmp_path):
    """While nothing reads it, more crosses the link than the daemon can keep."""

    def received():
        return running.switch("leaf0").status()["counters"]["received"]

    def cross(count):
        wanted = received() + count
        send_roce(lab, count, payload=4096)
        wait_for(lambda: received() >= wanted, patience=60)

    lab.link("h0", "leaf0", rate="10Gbps")
    for spine in "spine0", "spine1":  # so that only one switch has work to do
        lab.link("leaf0", spine, down=True)
    counted, path = LinkCapture.of(running, "h0"), tmp_path / "five.pcap"
    chunks = counted.chunks(lambda: False, most=5)
    header = next(chunks)
    cross(20)
    path.write_bytes(header + b"".join(chunks))
    assert len(tshark(path, "frame.number")) == counted.frames == 5

    stalled, over = LinkCapture.of(running, "h0"), Event()
    chunks, rounds = stalled.chunks(over.is_set), 2 * BUFFER_BYTES // (4096 * 400) + 1
    next(chunks)
    for _ in range(rounds):
        cross(400)
    over.set()
    assert sum(map(len, chunks)) > BUFFER_BYTES - 5000
    assert stalled.frames + stalled.missed["unread"] >= 400 * rounds > stalled.frames
    assert "not read fast enough" in next(stalled.warnings())


@pytest.mark.parametrize(
    ("a", "b", "changes", "message"),
    [
        ("laef0", "spine0", {"down": True}, "did you mean 'leaf0'"),
        ("leaf0", "leaf1", {"down": True}, "no link joins"),
        ("leaf0", "spine0", {"down": True, "rate": "5"}, "not a rate"),
    ],
)
def test_a_bad_change_of_a_link_changes_nothing(lab, running, a, b, changes, message):
    with pytest.raises(BadInput, match=message):
        lab.link(a, b, **changes)
    assert not any(link["changed"] for link in lab.status()["links"])


def test_a_lab_plays_events_in_order_and_watch_prints_a_line_each_time(flowgap_lab):  # noqa: F811
    events = [
        {"at": "300ms", "link": ["leaf0", "spine1"], "down": False, "rate": "5Mbps"},
        {"at": "100ms", "link": ["leaf0", "spine1"], "down": True},
        {"at": "400ms", "link": ["leaf1", "spine0"], "down": True},
        {"at": "1000s", "link": ["h0", "leaf0"], "down": True},
    ]
    lab = flowgap_lab("lab", SMALL | {"events": events}, events=True)
    wanted = {("leaf0", "spine1"): (False, 5 * 10**6), ("leaf1", "spine0"): (True, 10**8)}
    command = [*COMMAND, "status", lab.name, "--watch", "--json"]
    with subprocess.Popen(command, env=ENVIRONMENT, **PIPES) as watch:
        for line in islice(watch.stdout, 60):
            links = [at for at in json.loads(line)["links"] if at["changed"]]
            found = {tuple(at["between"]): (at["down"], at["rate_bps"]) for at in links}
            if found == wanted:
                break
        watch.kill()
    assert found == wanted
