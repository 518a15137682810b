"""The agent's and the switch's forwarding rate, beside testpmd's. This file times it on veths.

Sending a frame on a veth costs about as much as forwarding it, so a generator on one core cannot
saturate a forwarder on another. The forwarder is therefore stopped while its rings are filled,
and timed while it clears them. It is busy for all of that time, whether it polls or sleeps.

A shared machine changes speed from one second to the next. So both forwarders are up at once, each
on a harness of its own, and take turns burst by burst. They swap harnesses after each round.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from native.base.console import note
from native.base.errors import BadInput, RunFailed
from native.daemon.ports import has_dpdk
from testbed.bench import shared_memory, testpmd
from testbed.bench.contest import Row, Spread
from testbed.bench.harness import Harness, Process, await_arrivals, new_harnesses, resumed, stop
from testbed.bench.report import Report
from testbed.bench.traffic import Traffic

QPS = 1000
PAYLOADS = {"66 B frames": 8, "1 KiB frames": 1024}
BURST = 2000  # testpmd's rings hold 2,048
BURSTS, WARM_UP = 40, 8
# A flow's packets come a burst apart, and must be in one flowlet as they would be at full rate.
TIMEOUT = "200ms"
_TRIES = 3  # after this many bursts in a row that cannot be timed, bursts are halved
_POLL_SECONDS = 0.005  # seldom, so as not to disturb the forwarder

Forwarder = Callable[[Harness], AbstractContextManager[Process]]

_SUBJECT = "The agent, with a rate set."
_METHOD = (
    f"The forwarder has one CPU, and is stopped while {BURST:,} data packets of {QPS:,} QPs and "
    "each QP's ACK for the burst before are put in its rings. It is timed from "
    "being continued until the kernel stamps the last frame at the far end of its veth. The two "
    f"take turns, on veths that are alike. A round is the median of {BURSTS} pairs of bursts, and "
    "fails if a frame is lost, damaged or reordered."
)


def measure_agent(rounds: int, only: str | None = None, against: Path | None = None) -> Report:
    """`only` is "veth" or "memif". `against` is the command of a release that replaces testpmd."""
    if against:
        if only == "veth":
            raise BadInput("--against measures only on memif; leave out --only veth")
        return _compare_with_release(rounds, against)
    testpmd.find()
    lack = _memif_lack()
    if lack and only == "memif":
        raise RunFailed(lack)
    if lack:
        note(f"{lack}, so some rows are left out")
    rows: list[Row] = []
    extra: dict[str, float] = {}
    method = _SUBJECT
    with new_harnesses(2) as harnesses:
        if only != "memif":
            rows += _compare_with_testpmd(harnesses, "AF_XDP", partial(_agent, "af_xdp"), rounds)
            extra["ratio_to_testpmd"] = _lowest_ratio(rows)
            if has_dpdk():
                rows += _compare_with_testpmd(harnesses, "DPDK", partial(_agent, "dpdk"), rounds)
            method += f" On veths it has its default policy. {_METHOD}"
        if only != "veth" and not lack:
            more, ratios = shared_memory.measure(harnesses, rounds)
            rows += more
            extra |= ratios
            method += f" {shared_memory.METHOD}"
    return Report("forward", method, rows, testpmd.NAME, extra)


def _compare_with_release(rounds: int, program: Path) -> Report:
    if not (found := shutil.which(program)):
        raise BadInput(f"--against: {program} is not a program that can be run")
    if lack := _memif_lack():
        raise RunFailed(lack)
    with new_harnesses(2) as harnesses:
        rows, _ = shared_memory.measure(harnesses, rounds, Path(found).absolute())
    return Report("forward", f"{_SUBJECT} {shared_memory.METHOD}", rows, "Other release")


def _memif_lack() -> str | None:
    if not has_dpdk():
        return "this flowgap was built without libdpdk"
    return "timing on memif takes two CPUs" if len(os.sched_getaffinity(0)) < 2 else None


def measure_switch(rounds: int) -> Report:
    testpmd.find()
    with new_harnesses(2) as harnesses:
        rows = _compare_with_testpmd(harnesses, "AF_XDP", _switch, rounds)
    method = f"The switch, with letflow over two uplinks. {_METHOD}"
    return Report("switch", method, rows, testpmd.NAME, {"ratio_to_testpmd": _lowest_ratio(rows)})


@contextmanager
def _agent(port: str, harness: Harness) -> Iterator[Process]:
    with harness.agent(port, timeout=TIMEOUT) as agent:
        yield agent.process


@contextmanager
def _switch(harness: Harness) -> Iterator[Process]:
    with harness.switch(balancer="letflow", timeout=TIMEOUT) as switch:
        yield switch.process


def _compare_with_testpmd(
    harnesses: list[Harness], port: str, ours: Forwarder, rounds: int
) -> list[Row]:
    rows = []
    for frames, payload in PAYLOADS.items():
        note(f"{port}, {frames}: {rounds} rounds")
        results = [
            _round(harnesses[:: -1 if number % 2 else 1], ours, payload) for number in range(rounds)
        ]
        rows.append(
            Row(f"{port}, {frames}", "packets/s", *map(Spread.of, zip(*results, strict=True)))
        )
    return rows


def _lowest_ratio(rows: list[Row]) -> float:
    return min(row.ratio.median for row in rows if row.ratio)


def _round(harnesses: list[Harness], ours: Forwarder, payload: int) -> tuple[float, float, float]:
    """The medians of our rate, of the peer's, and of their ratio in neighbouring bursts."""
    with ExitStack() as stack:
        turns = []
        for harness, forwarder in zip(harnesses, (testpmd.forwarding, ours), strict=True):
            process = stack.enter_context(forwarder(harness))
            stop(process)
            turns.append(partial(_time_burst, harness.traffic(QPS, payload), process))
        timed: list[tuple[float, float, float]] = []
        packets, misses = BURST, 0
        while len(timed) < WARM_UP + BURSTS:
            peer, our = (turn(packets) for turn in turns)
            if our and peer:
                timed.append((our, peer, our / peer))
                misses = 0
            elif (misses := misses + 1) % _TRIES == 0:
                packets = _halved(packets)
    our, peer, ratio = map(median, zip(*timed[WARM_UP:], strict=True))
    return our, peer, ratio


def _halved(packets: int) -> int:
    if packets == 1:
        raise RunFailed("the agent's bridge carried every burst, so there was nothing to time")
    note(f"this machine is slow to fill the rings, so bursts go on with {packets // 2} packets")
    return packets // 2


def _time_burst(traffic: Traffic, process: Process, packets: int) -> float | None:
    """Packets per second in one burst, or None if the agent's bridge carried it instead.

    The forwarder must be stopped before the call, and is stopped again after it.
    """
    with resumed(process):  # renews the heartbeat, so that it lasts while the rings fill
        time.sleep(_POLL_SECONDS)
    faulty = traffic.counts().faulty
    traffic.offer(packets)
    start = time.monotonic_ns()
    with resumed(process):
        times = await_arrivals(traffic, _POLL_SECONDS)
    if min(times) < start:
        return None
    if faulty := traffic.counts().faulty - faulty:
        raise RunFailed(f"{faulty} frames of a burst came damaged or out of order")
    return len(times) * 1e9 / (max(times) - start)
