"""The agent's rate on DPDK's memif beside testpmd's, with no kernel in the way."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from hostagent.config import AgentConfig, make_agent
from native.base.console import note
from native.base.errors import RunFailed
from native.binding.packet import Pool
from native.daemon.config import DpdkConfig
from native.daemon.control import Control, Document
from testbed.bench import memif, testpmd
from testbed.bench.bursts import Bursts, Load, Rings
from testbed.bench.contest import Row, Spread
from testbed.bench.harness import LOST_AFTER, PATIENCE, Harness, Process, resumed, stop

QPS, BURST = 64, 1920
PAYLOADS = {"1 KiB": 1024, "4 KiB": 4096}
MODES = {"memif": False, "memif zero copy": True}
TURNS, BURSTS, WARM_UP = 5, 7, 3  # the last two in each turn
MTU = 4200
_EAL = (*DpdkConfig().eal, "--single-file-segments")  # for zero copy
# testpmd is slower with its default burst of 32 frames.
_PEER_OPTIONS = ("--burst=128", f"--mbuf-size={memif.BUFFER_BYTES + 128}")
_LINK = {"rate": "800Gbps"}  # never the limit
# So that an agent which loses its CPU in the middle of a burst gives up no hole.
_LONG_WAITS = {"max_delay": "10s", "resequence_wait": "10s"}

METHOD = (
    f"On memif, a burst of {BURST:,} packets of {QPS} QPs is shown to the running forwarder at "
    "once, and timed until the last has left. ACKs flow back meanwhile. Gb/s counts the data "
    f"frames. A round is the median of {TURNS} turns of {BURSTS} bursts."
)


@dataclass(frozen=True)
class Job:
    policy: str
    done: Callable[[Document], bool]  # whether a status shows that the agent really did it
    striped: bool = False
    resequencing: bool = False


def _mostly_striped(status: Document) -> bool:
    aside = status["stood_aside"]
    left_alone = sum(aside["reasons"].values())
    return bool(status["stats"]["reports_received"] and left_alone < aside["data_packets"] / 2)


JOBS = {
    "drain": Job("drain", lambda status: all(flow["rtt"] for flow in status["flows"])),
    "stripe": Job("stripe", _mostly_striped, resequencing=True),
    "resequence": Job("stripe", lambda status: status["stats"]["resequenced"], striped=True),
}


@dataclass(frozen=True)
class _Forwarder:
    process: Process
    rings: list[Rings]  # toward the host, and toward the fabric
    control: Control | None = None  # testpmd has none

    def begin(self, job: Job) -> None:
        if self.control:
            with resumed(self.process):
                self.control.change({"agent.policy": job.policy})

    def has_done(self, job: Job) -> bool:
        assert self.control
        with resumed(self.process):
            return job.done(self.control.status(cuts=0))

    def bursts(self, load: Load, case: int) -> Bursts:
        """Each case has addresses of its own, so that the agent meets its QPs afresh."""
        near, far = self.rings[:: -1 if load.striped else 1]
        reporter = make_agent(AgentConfig(max_flows=1), Pool(2))
        return Bursts(reporter, near, far, f"198.18.{case}.1", f"198.18.{case}.2", load)


def measure(
    harnesses: list[Harness], rounds: int, against: Path | None = None
) -> tuple[list[Row], Mapping[str, float]]:
    """The rows, and the keys that they add to the JSON. `against` is a release to be the peer."""
    rows = {}
    for mode, zero_copy in MODES.items():
        note(f"{mode}: {rounds} rounds")
        results = [_round(harnesses, zero_copy, against) for _ in range(rounds)]
        for job, size in results[0]:
            spreads = map(Spread.of, zip(*(result[job, size] for result in results), strict=True))
            rows[zero_copy, job, size] = Row(f"{mode}, {job}, {size}", "Gb/s", *spreads)
    if against:
        return list(rows.values()), {}

    def worst(zero_copy: bool, *jobs: str) -> float:
        ratios = (rows[zero_copy, job, size].ratio for job in jobs for size in PAYLOADS)
        return min(ratio.median for ratio in ratios if ratio)

    return list(rows.values()), {
        "ratio_to_testpmd_memif": worst(False, "drain"),
        "ratio_to_testpmd_memif_stripe": worst(False, "stripe", "resequence"),
        "ratio_to_testpmd_memif_zero_copy": worst(True, *JOBS),
    }


def _round(
    harnesses: list[Harness], zero_copy: bool, against: Path | None
) -> dict[tuple[str, str], list[float]]:
    """For each job and size, the medians of our rate, of the peer's, and of their ratio."""
    results: dict[tuple[str, str], list[float]] = {}
    with ExitStack() as stack:
        other = partial(_agent, program=against) if against else _testpmd
        peer = stack.enter_context(other(harnesses[0], zero_copy))
        stop(peer.process)
        ours = stack.enter_context(_agent(harnesses[1], zero_copy))
        stop(ours.process)
        for name, job in JOBS.items():
            ours.begin(job)
            peer.begin(job)
            for size, payload in PAYLOADS.items():
                load = Load(QPS, payload, BURST, job.striped, job.resequencing)
                results[name, size] = _compare(ours, peer, load, len(results))
            if not ours.has_done(job):  # another release is not asked, as its status may differ
                raise RunFailed(f"the agent did not {name}, so its rate means nothing")
    return results


def _compare(ours: _Forwarder, peer: _Forwarder, load: Load, case: int) -> list[float]:
    our_bursts, peer_bursts = ours.bursts(load, case), peer.bursts(load, case)
    turns = [
        (_turn(ours.process, our_bursts), _turn(peer.process, peer_bursts)) for _ in range(TURNS)
    ]
    our_counts, peer_counts = our_bursts.counts(), peer_bursts.counts()
    if faulty := our_counts.faulty + our_counts.overtaken + peer_counts.faulty:
        raise RunFailed(f"{faulty} frames came damaged or out of order")
    our_rates, peer_rates = zip(*turns, strict=True)
    return [median(our_rates), median(peer_rates), median(our / peer for our, peer in turns)]


def _turn(process: Process, bursts: Bursts) -> float:
    """The forwarder's median rate over one turn of bursts, in Gb/s."""
    times = []
    with resumed(process), _real_time_priority():
        for _ in range(WARM_UP + BURSTS):
            if not (taken := bursts.time(LOST_AFTER * 10**9)):
                raise RunFailed("frames of a burst were lost")
            times.append(taken)
    return 8 * bursts.counts().bytes / median(times[WARM_UP:])


@contextmanager
def _real_time_priority() -> Iterator[None]:
    """This thread does the timing, so any time off its CPU would count against the forwarder."""
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, *before)


def _connected(process: Process, rings: Future[list[Rings]]) -> list[Rings]:
    while not wait([rings], timeout=0.05).done:  # the server's own timeout bounds this loop
        if process.poll() is not None:
            raise RunFailed("a memif client did not connect")
    return rings.result()


@contextmanager
def _testpmd(harness: Harness, zero_copy: bool) -> Iterator[_Forwarder]:
    path = harness.folder / "memif"
    devices = memif.devices(path, zero_copy)
    with (
        memif.serving(path, PATIENCE) as rings,
        testpmd.between(harness, devices, *_PEER_OPTIONS) as process,
    ):
        yield _Forwarder(process, _connected(process, rings))


@contextmanager
def _agent(harness: Harness, zero_copy: bool, program: Path | None = None) -> Iterator[_Forwarder]:
    path = harness.folder / "memif"
    host, fabric = memif.devices(path, zero_copy)
    table = {
        "host": "to-host",
        "fabric": "to-fabric",
        "port": "dpdk",
        "dpdk": {"eal": _EAL, "mtu": MTU, "devices": {"to-host": host, "to-fabric": fabric}},
        "host_link": _LINK,
        "fabric_link": _LINK,
        "agent": _LONG_WAITS,
    }
    with memif.serving(path, PATIENCE) as rings, harness.daemon("agent", table, program) as agent:
        yield _Forwarder(agent.process, _connected(agent.process, rings), agent.control)
