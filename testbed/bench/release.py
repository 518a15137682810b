"""How long after its deadline a held packet leaves the agent."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from native.base.errors import RunFailed
from testbed.bench.contest import Row, Spread
from testbed.bench.harness import Harness, await_arrivals, new_harness
from testbed.bench.report import Report

PACKETS = 500
GAPS = {"1 ms": 1_000_000, "110 µs": 110_000}  # the second is that of the default timeout

Microseconds = NDArray[np.float64]

_METHOD = (
    f"The agent holds each of {PACKETS} packets of 1 KiB until a deadline, a pause after the call "
    "that sent the one before returned. A packet arrives when the kernel stamps it at the far end "
    "of the veth, so its lateness includes the wake-up, the system call and the veth."
)
_RANKS = {"least": 0, "median": 50, "99th percentile": 99}


def measure(rounds: int) -> Report:
    with new_harness() as harness:
        results = [[_hold_packets(harness, gap) for gap in GAPS.values()] for _ in range(rounds)]
    rows, early = [], 0
    for pause, held in zip(GAPS, zip(*results, strict=True), strict=True):
        lateness, excess = zip(*held, strict=True)
        rows += _rows(f"{pause} pause: arrival after deadline", lateness)
        rows += _rows(f"{pause} pause: gap beyond it", excess)
        early += sum(int(np.sum((late < 0) | (over < 0))) for late, over in held)
    return Report("release", _METHOD, rows, extra={"early": early})


def _rows(what: str, rounds: Sequence[Microseconds]) -> list[Row]:
    return [
        Row(f"{what}, {name}", "µs", Spread.of([float(np.percentile(one, rank)) for one in rounds]))
        for name, rank in _RANKS.items()
    ]


def _hold_packets(harness: Harness, gap: int) -> tuple[Microseconds, Microseconds]:
    """Each packet's lateness, and its gap's excess, which the kernel alone times."""
    every_packet = {"policy": "periodic", "period": "1B", "max_delay": "60s"}
    pause = {"timeout": f"{gap - gap // 10}ns", "guard": f"{gap // 10}ns"}
    with harness.agent("af_xdp", **pause, **every_packet) as agent:
        traffic = harness.traffic(qps=1, payload=1024)
        traffic.offer(PACKETS)
        # Looking before the last has left would disturb the agent.
        arrivals = np.array(await_arrivals(traffic, pause=1.2 * PACKETS * gap / 1e9))
        status = agent.control.status(flows=0)
    # A packet that came after a gap of its own was not held.
    held = np.array([cut["psn"] for cut in status["cuts"]])
    deadlines = np.array([status["epoch"] + cut["time"] for cut in status["cuts"]])
    if len(held) < PACKETS / 2:
        raise RunFailed(f"the agent held only {len(held)} of {PACKETS} packets")
    return (arrivals[held] - deadlines) / 1000, (arrivals[held] - arrivals[held - 1] - gap) / 1000
