"""The agent's and the switch's forwarding rate, beside testpmd's.

Sending a frame on a veth costs about as much as forwarding it, so a generator on one core cannot
saturate a forwarder on another. The forwarder is therefore stopped while its rings are filled,
and timed while it clears them. It is busy for all of that time, whether it polls or sleeps.

A shared machine changes speed from one second to the next. So both forwarders are up at once, each
on a harness of its own, and take turns burst by burst. They swap harnesses after each round.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import islice
from statistics import median

from native.base.console import note
from native.base.errors import RunFailed
from native.binding.traffic import Traffic
from native.daemon.ports import has_dpdk
from testbed.bench import testpmd
from testbed.bench.contest import Row, Spread
from testbed.bench.harness import Harness, Process, await_arrivals, new_harnesses
from testbed.bench.report import Report

QPS = 1000
PAYLOADS = {"66 B frames": 8, "1 KiB frames": 1024}
BURST = 2000  # testpmd's rings hold 2,048
BURSTS, WARM_UP = 40, 8
# A flow's packets come a burst apart, and must be in one flowlet as they would be at full rate.
TIMEOUT = "200ms"
_SPARE_BURSTS = 40  # for those that cannot be timed
_LOOK_EVERY = 0.005  # seconds; seldom, so as not to disturb the forwarder

Forwarder = Callable[[Harness], AbstractContextManager[Process]]

_METHOD = (
    f"The forwarder has one CPU, and is stopped while {BURST:,} data packets of {QPS:,} QPs and "
    "each QP's ACK for the burst before are put in its rings. It is timed from "
    "being continued until the kernel stamps the last frame at the far end of its veth. The two "
    f"take turns, on veths that are alike. A round is the median of {BURSTS} pairs of bursts, and "
    "fails if a frame is lost, damaged or reordered."
)


def measure_agent(rounds: int) -> Report:
    testpmd.find()
    with new_harnesses(2) as harnesses:
        rows = _contest(harnesses, "AF_XDP", partial(_agent, "af_xdp"), rounds)
        ratio = _worst(rows)
        if has_dpdk():
            rows += _contest(harnesses, "DPDK", partial(_agent, "dpdk"), rounds)
        else:
            note("this flowgap was built without libdpdk, so its DPDK port is left out")
    return _report("forward", "The agent, with its default policy and a rate set.", rows, ratio)


def measure_switch(rounds: int) -> Report:
    testpmd.find()
    with new_harnesses(2) as harnesses:
        rows = _contest(harnesses, "AF_XDP", _switch, rounds)
    return _report("switch", "The switch, with letflow over two uplinks.", rows, _worst(rows))


@contextmanager
def _agent(port: str, harness: Harness) -> Iterator[Process]:
    with harness.agent(port, timeout=TIMEOUT) as agent:
        yield agent.process


@contextmanager
def _switch(harness: Harness) -> Iterator[Process]:
    with harness.switch(balancer="letflow", timeout=TIMEOUT) as switch:
        yield switch.process


def _contest(harnesses: list[Harness], port: str, ours: Forwarder, rounds: int) -> list[Row]:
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


def _worst(rows: list[Row]) -> float:
    return min(row.ratio.median for row in rows if row.ratio)


def _report(name: str, subject: str, rows: list[Row], ratio: float) -> Report:
    return Report(name, f"{subject} {_METHOD}", rows, testpmd.NAME, {"ratio_to_testpmd": ratio})


def _round(harnesses: list[Harness], ours: Forwarder, payload: int) -> tuple[float, float, float]:
    """The medians of our rate, of the peer's, and of their ratio in neighbouring bursts."""
    with ExitStack() as stack:
        turns = []
        # The peer starts first, or the agent would be stopped for long enough to lose its traffic.
        for harness, forwarder in zip(harnesses, (testpmd.forwarding, ours), strict=True):
            process = stack.enter_context(forwarder(harness))
            _stop(process)
            turns.append(partial(_time_burst, harness.traffic(QPS, payload), process))
        pairs = ([turn() for turn in turns] for _ in range(WARM_UP + BURSTS + _SPARE_BURSTS))
        good = (
            (our, peer, our / peer) for peer, our in islice(pairs, WARM_UP, None) if our and peer
        )
        timed = list(islice(good, BURSTS))
    if len(timed) < BURSTS:
        raise RunFailed("this machine is too busy to time the bursts; try again when it is idle")
    our, peer, ratio = map(median, zip(*timed, strict=True))
    return our, peer, ratio


def _stop(process: Process) -> None:
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def _time_burst(traffic: Traffic, process: Process) -> float | None:
    """The forwarder is stopped before, and again after."""
    faulty = traffic.counts().faulty
    traffic.offer(BURST)
    start = time.monotonic_ns()
    process.send_signal(signal.SIGCONT)
    times = await_arrivals(traffic, _LOOK_EVERY)
    _stop(process)
    if min(times) < start:  # the agent was stopped for so long that its bridge took over
        return None
    if faulty := traffic.counts().faulty - faulty:
        raise RunFailed(f"{faulty} frames of a burst came damaged or out of order")
    return len(times) * 1e9 / (max(times) - start)
