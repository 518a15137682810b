import math
import random
from itertools import accumulate, pairwise

import pytest

from hostagent.config import AgentConfig
from native.binding.capture import open_capture
from native.binding.packet import parse
from testbed.capture.shaping import shape
from testbed.capture.survey import Survey
from testbed.capture.tradeoff import weigh
from tests.support import MS, SECOND, US, ack, cnp, flowgap, flowgap_json, roce
from tests.testbed.capture.captures import (
    SEND,
    analyzed,
    cooked,
    flows,
    long_gaps,
    pcap,
    pcapng,
    records,
    saved,
)

PACKETS = records(SEND)
CUTTING = {"policy": "periodic", "period": 8000, "timeout": 50 * MS, "max_delay": SECOND}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.pcap"


def shaped(path, out, rate=None, **settings):
    config = AgentConfig(**settings)
    with open_capture(path) as capture, out.open("wb") as file:
        return shape(capture, Survey(capture, config.timeout), config, file, rate)


def test_off_changes_nothing(shared, out):
    for path in sorted(shared.glob("captures/*/*.pcap")):
        if "cut_short" not in path.name:
            found = shaped(path, out, policy="off")
            assert found.flowlets == found.flowlets_before
            times, frames = zip(*records(path), strict=True)
            in_order = zip(accumulate(times, max), frames, strict=True)
            assert sorted(records(out)) == sorted(in_order), path


def test_analyze_finds_each_cut(shared, out):
    path = shared / "captures/softroce/write_2qp.pcap"
    found = flowgap_json("shape", path, out, "--timeout", "50ms", "--max-delay", "1s")
    cuts = {(cut["src"], cut["dst"], cut["qp"], cut["psn"]) for cut in found["cuts"]}
    assert cuts == long_gaps(records(out), 50 * MS)
    summary = found["summary"]
    after = sum(flow["flowlets"] for flow in analyzed(out, 50 * MS)["flows"])
    assert after == summary["flowlets"] == summary["flowlets_before"] + len(cuts)
    assert after >= 3 * summary["flowlets_before"]

    times = [[time for time, *_ in flow] for flow in flows(records(path)).values()]
    gaps = sorted(later - time for flow in times for time, later in pairwise(flow))
    exact = gaps[math.ceil(0.99 * len(gaps)) - 1]
    assert found["thresholds_us"] == {"192.0.2.2": pytest.approx(exact / 1000, rel=0.01)}


@pytest.mark.parametrize("policy", ["hf2t", "stepwise", "periodic"])
@pytest.mark.parametrize(
    "name", ["softroce/write_lossy", "softroce/read", "public/rxe_nccl_ring_node1"]
)
def test_frames_order_and_bounds_hold(shared, out, name, policy):
    path = shared / f"captures/{name}.pcap"
    found = shaped(
        path, out, policy=policy, period=8000, percentile=90, timeout=20 * MS, max_delay=60 * MS
    )
    before, after = records(path), records(out)
    assert sorted(frame for _, frame in after) == sorted(frame for _, frame in before)
    assert [time for time, _ in after] == sorted(time for time, _ in after)
    assert {p for p in before if parse(p[1]).kind in ("ip", "other")} <= set(after)
    for key, flow in flows(after).items():
        for (came, _, frame), (left, _, same) in zip(flows(before)[key], flow, strict=True):
            assert frame == same
            assert 0 <= left - came <= 65 * MS  # the bound, and a backlog's time on the link
    assert found.flowlets == len(flows(after)) + sum(
        later[0] - time > 20 * MS
        for flow in flows(after).values()
        for (time, *_), later in pairwise(flow)
    )
    assert {(c.src, c.dst, c.qp, c.psn) for c in found.cuts} <= long_gaps(after, 20 * MS)


@pytest.mark.parametrize("form", ["sll", "sll2", "erspan", "fcs", "snap128"])
def test_records_keep_their_wrapping(shared, out, form):
    path = shared / f"captures/forms/send_{form}.pcap"
    found = shaped(path, out, **CUTTING)
    assert sorted(frame for _, frame in records(out)) == sorted(frame for _, frame in records(path))
    assert analyzed(out, 50 * MS)["flows"][0]["flowlets"] == 1 + len(found.cuts) > 5


def test_mixed_link_types_become_ethernet(tmp_path, out):
    packets = [(t, cooked(f), 1) if n % 2 else (t, f, 0) for n, (t, f) in enumerate(PACKETS)]
    found = shaped(saved(tmp_path, pcapng(packets, [(1, 9), (113, 9)])), out, **CUTTING)
    assert sorted(frame[12:] for _, frame in records(out)) == sorted(f[12:] for _, f in PACKETS)
    assert "mixes link types" in found.warnings[0]


def test_new_source_ports_come_with_valid_icrcs(out):
    shaped(SEND, out, repath="port", **CUTTING)
    [flow] = flows(records(out)).values()
    assert len({parse(frame).source_port for *_, frame in flow}) > 5
    assert all(parse(frame).icrc_valid for *_, frame in flow)


def test_each_host_has_its_own_threshold(tmp_path, out):
    paces = {"192.0.2.1": US, "192.0.2.3": 9 * US}
    packets = sorted((n * pace, roce(n, src=src)) for src, pace in paces.items() for n in range(9))
    found = shaped(saved(tmp_path, pcap(packets)), out, policy="hf2t")
    assert {host: stats.threshold for host, stats in found.agents.items()} == pytest.approx(
        paces, rel=0.01
    )


def test_a_backlog_leaves_at_the_given_rate(out):
    shaped(SEND, out, rate=10**7, **CUTTING)
    [flow] = flows(records(out)).values()
    assert all(
        later[0] - time >= 800 * len(frame) - 1 for (time, _, frame), later in pairwise(flow)
    )


def test_drain_sees_the_recorded_acks_and_says_what_that_means(tmp_path, out):
    data = [(n * 10 * US, roce(n, ackreq=1, payload=1024)) for n in range(300)]
    answers = [(n * 10 * US + (25 if n < 100 else 95) * US, ack(n)) for n in range(300)]
    answers += [(n * 50 * US + 1, cnp()) for n in range(21, 60)]
    found = shaped(saved(tmp_path, pcap(sorted(data + answers))), out, policy="drain")
    stats = found.agents["192.0.2.1"]
    assert stats.cnps > 0
    assert stats.packets_delayed > 0
    assert "flowgap run" in found.warnings[-1]


def test_every_cut_is_reported_however_many(tmp_path, out):
    frame = roce(opcode=0x0A, payload=0)
    packets = [
        (n * 200 * US + n % 2 * 190 * US, frame[:51] + n.to_bytes(3) + frame[54:])
        for n in range(20_000)
    ]
    found = shaped(saved(tmp_path, pcap(packets)), out, policy="hf2t", threshold=US, alpha=False)
    assert len(found.cuts) == found.agents["192.0.2.1"].gaps_injected > 9000


def test_timestamps_out_of_order_lose_nothing(tmp_path, out):
    found = shaped(saved(tmp_path, pcap(PACKETS[60:] + PACKETS[:60])), out, policy="off")
    assert len(records(out)) == len(PACKETS)
    assert "60 timestamps are out of order" in found.warnings[0]


def test_the_input_is_never_replaced(tmp_path):
    path = saved(tmp_path, pcap(PACKETS))
    assert "is also an input" in flowgap("shape", path, path, expect=2).stderr
    with path.open("rb") as redirected:
        assert "is also an input" in flowgap("shape", "-", path, expect=2, stdin=redirected).stderr


def test_settings_on_the_command_line(out):
    done = flowgap(
        "shape", SEND, out, "--timeout", "50ms", "--set", "threshold=2ms", "--set", "alpha=false"
    )
    assert "Gap threshold: 2ms" in done.stdout
    assert "Gap before PSN" in done.stdout
    assert "did you mean 'alpha'" in flowgap("shape", SEND, out, "--set", "alfa=1", expect=2).stderr


def bursts_of_hosts(hosts, lost=0.0):
    """Each sends bursts at the same times as the others, and the capture misses some packets."""
    draw, time, packets = random.Random(1), 0, []
    for psn in range(300):
        time += draw.choice([US, 2 * US, 6 * US, 40 * US])
        sent = [roce(psn, src=f"10.0.0.{host}", payload=1024) for host in range(1, hosts + 1)]
        packets += [(time, frame) for frame in sent if draw.random() >= lost]
    return packets


def test_every_hosts_cuts_are_listed_in_order(tmp_path, out):
    path = saved(tmp_path, pcap(bursts_of_hosts(20)))
    found = shaped(path, out, policy="periodic", period=16_000, timeout=50 * US, max_delay=MS)
    made = {host: stats.gaps_injected for host, stats in found.agents.items()}
    assert len(made) == 20 and all(made.values())
    assert made == {host: sum(cut.src == host for cut in found.cuts) for host in made}
    assert found.cuts == sorted(found.cuts, key=lambda cut: cut.time)


@pytest.mark.parametrize("policy", ["hf2t", "stripe"])
def test_tune_gives_what_shape_writes_at_each_timeout(tmp_path, out, policy):
    """It keeps no payloads, and learns a threshold again only if there are more stand-ins."""
    path = saved(tmp_path, pcap(bursts_of_hosts(3, lost=0.3)))
    timeouts = [US, 4 * US, 16 * US, 64 * US, 128 * US]
    with open_capture(path) as capture:
        rows = weigh(capture, [AgentConfig(policy=policy)], timeouts).rows
    for timeout, row in zip(timeouts, rows, strict=True):
        assert row.items() >= shaped(path, out, policy=policy, timeout=timeout).summary().items()
