"""Runs a scenario to its end under any driver, and gathers the result.

The driver runs in slices. They end at times that depend on the scenario alone, so neither a
progress bar nor a capture changes where a run stops or what it has counted by then.
"""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

from native.base.errors import RunFailed
from native.base.files import write_atomically
from native.binding.node import NEVER, Tap
from testbed.run.fabric import Fabric
from testbed.run.findings.verdict import verdict_on
from testbed.run.links import Links
from testbed.run.measurements import IMBALANCE_WINDOW, Measurements
from testbed.run.results import Result
from testbed.run.summary import summarise, unfinished
from testbed.run.traces import MAX_SAMPLES, Traces
from testbed.run.traffic import Traffic
from testbed.scenario.scenario import Scenario, scenario_from

_SHORTEST_SLICE = 4_000
_REPORT_SECONDS = 0.2
_REPORT_SHARE = 0.02  # of a run's time, at most. A report asks every host, so many make it slow.
# How many events run between two checks for signals and progress. With a tap there are fewer, since
# the frames that they send must fit in its buffer.
_EVENTS_PER_CALL, _EVENTS_PER_TAPPED_CALL = 2**20, 2**12


class Driver(Protocol):
    @property
    def now(self) -> int: ...

    def run(self, until: int, budget: int) -> bool:
        """May return early. False means that nothing more will happen by itself."""


@dataclass(frozen=True)
class Progress:
    now: int
    flows_finished: int
    flows: int
    fraction: float  # an estimate of the work done


@dataclass(frozen=True)
class Watch:
    """What to observe beside the summary and the flows."""

    progress: Callable[[Progress], None] | None = None
    pcaps: Mapping[tuple[str, str], Path] = field(default_factory=dict)  # by a link's two ends
    traces: bool = False
    findings: bool = True  # and the busiest links. Traces need them too.


def run_virtual(scenario: Scenario, watch: Watch | None = None, threads: int = 1) -> Result:
    """The result is the same for any number of threads."""
    traffic = Traffic(scenario)
    fabric = Fabric(scenario, traffic.connections, threads=threads)
    traffic.connections.drop_ends()
    return drive(traffic, fabric, fabric.simulator(threads), watch or Watch(), "virtual")


@cache
def warm_up() -> None:
    """Builds what a first run builds on demand, so that forked runs need not each do it."""
    table = {"agent": {"policy": "off"}, "workload": {"kind": "permutation", "size": "1KB"}}
    run_virtual(scenario_from(table, "warm-up"))


def drive(traffic: Traffic, fabric: Fabric, driver: Driver, watch: Watch, mode: str) -> Result:
    scenario = traffic.scenario
    traces = Traces(traffic, fabric) if watch.traces else None
    if explained := watch.findings or watch.traces:
        for switch in fabric.switches.values():
            switch.take_samples()
    measurements = Measurements(fabric, bool(traffic.backlogged.any()))
    with _tapped(fabric, watch.pcaps) as taps:
        run = _Run(traffic, fabric, driver, watch, taps)
        for _ in run.slices():
            measurements.sample(driver.now)
            if traces:
                traces.sample(driver.now)
        fabric.check()
    outcomes = traffic.outcomes()
    rows = traffic.rows(fabric, outcomes)
    summary = summarise(traffic, fabric, rows, outcomes, driver.now)
    summary |= measurements.headlines()
    summary["ended"] = run.ended
    if summary["flows_completed"] < summary["flows"]:
        summary["unfinished"] = unfinished(traffic, fabric, rows, driver.now)
        summary["unfinished"]["stuck_ports"] = run.stuck_ports
    summary |= {"findings": [], "links": []}
    traced = {}
    if explained:
        links = Links(fabric, traffic, int(rows["start_ns"].min()), driver.now)
        verdict = verdict_on(traffic, links, rows, summary, driver.now)
        summary |= {"findings": verdict.findings, "links": links.busiest(verdict.links)}
        if traces:
            named = [flow for finding in verdict.findings for flow in finding["flows"]]
            traced = traces.collected(rows, named) | measurements.histograms()
            traced["fabric"] = links.picture()
    return Result(
        mode=mode,
        version=own_version(),
        scenario=scenario.resolved(),
        inputs=digests(scenario),
        summary=summary,
        groups=[group.name for group in scenario.workload.all_groups],
        flows=rows,
        traces=traced,
        plugins=[each.identity() for each in scenario.algorithms if each.sha256],
        hosts=[host.name for host in scenario.network.hosts],
        network=scenario.stored_network(),
    )


@cache
def own_version() -> str:
    return version("flowgap")


def digests(scenario: Scenario) -> dict[str, str]:
    """The SHA-256 of each input file. A pipe can be read only once, so it has none."""
    files = [path for path in scenario.files if path.is_file()]
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


class _Run:
    def __init__(
        self, traffic: Traffic, fabric: Fabric, driver: Driver, watch: Watch, taps: list[Tap]
    ) -> None:
        self._fabric, self._driver, self._watch, self._taps = fabric, driver, watch, taps
        scenario = traffic.scenario
        self._flows = traffic.stream_count
        self._bytes = float((traffic.flows["size"] * traffic.flows["messages"]).sum(dtype=float))
        self._events = deque(sorted(scenario.events_in_force, key=lambda event: event.at))
        self._limit = scenario.time_limit or NEVER
        self._last_posting = traffic.last_posting
        # A PFC deadlock never ends by itself, so a run counts as stalled after this long with
        # nothing received. It is longer than any live flow can be silent.
        self._stall_timeout = (
            scenario.endpoint.failure_timeout + 2 * scenario.agent.max_delay_in_force
        )
        self._stall_timeout += sum(scenario.switch.watchdog_times)
        self._stall_timeout += traffic.longest_silence
        self._next_check = max([self._last_posting, *(event.at for event in self._events)])
        self._received_at_check = -1
        self._last_start = min(int(traffic.flows["start"].max()), self._last_posting)
        self._duration = scenario.workload.duration
        self._next_look = 0  # when to look next at whether the run has finished or stalled
        self._next_report = 0.0
        self._backlogged_at_check: set[tuple[int, int]] = set()
        self._busy = list(fabric.endpoints.values())  # each is dropped once its flows have ended
        self.stuck_ports = 0  # that held packets at the last two checks, and sent none between
        self.ended = ""

    def slices(self) -> Iterator[None]:
        """Yields at the start and after each slice, until `ended` has the reason to stop."""
        now = 0
        yield
        while not self.ended:
            while self._events and self._events[0].at <= now:
                self._fabric.apply(self._events.popleft(), self._driver.now)
            now = min(
                self._slice_end(now), self._limit, self._events[0].at if self._events else NEVER
            )
            self._run_until(now)
            self.ended = self._reason_to_stop(now)
            yield

    def _slice_end(self, now: int) -> int:
        """Each slice costs a visit to every node. So without traces it lasts to the next look."""
        if now >= self._next_look:
            self._next_look = min(
                max(self._last_start, now + self._busy[-1].least_time_left()),
                (now // IMBALANCE_WINDOW + 1) * IMBALANCE_WINDOW,
                self._duration if now < self._duration else NEVER,
                self._next_check,
            )
        skip_until = 0 if self._watch.traces else self._next_look
        while (now := now + max(_SHORTEST_SLICE, now // MAX_SAMPLES)) < skip_until:
            pass
        return now

    def _run_until(self, until: int) -> None:
        more = True
        while more:
            more = self._driver.run(
                until, _EVENTS_PER_TAPPED_CALL if self._taps else _EVENTS_PER_CALL
            )
            more &= self._driver.now < until
            for tap in self._taps:
                tap.flush()
            self._fabric.check_plugins()
            if self._fabric.pool.ran_out:
                self._fabric.check()
            if self._watch.progress and (began := time.monotonic()) >= self._next_report:
                reached = self._progress()
                spent = time.monotonic() - began
                self._next_report = began + max(_REPORT_SECONDS, spent / _REPORT_SHARE)
                self._watch.progress(reached)

    def _reason_to_stop(self, now: int) -> str:
        if now < min(self._next_look, self._limit):
            return ""
        while self._busy and self._busy[-1].done:
            self._busy.pop()
        if not self._busy:
            return "finished"
        if now >= self._limit:
            return "time_limit"
        if now >= self._next_check:
            received, self._received_at_check = self._received_at_check, self._received()
            before = self._backlogged_at_check
            self._backlogged_at_check = self._fabric.backlogged_ports()
            self._next_check = now + self._stall_timeout
            if received == self._received_at_check:
                self.stuck_ports = len(before & self._backlogged_at_check)
                return "stalled"
        return ""

    def _finished(self) -> int:
        return sum(endpoint.finished for endpoint in self._fabric.endpoints.values())

    def _received(self) -> int:
        return sum(at.received_bytes for at in self._fabric.endpoints.values())

    def _progress(self) -> Progress:
        now = self._driver.now
        by_bytes = self._received() / self._bytes if self._bytes else 1.0
        fraction = max(min(by_bytes, now / max(self._last_posting, 1), 1.0), now / self._limit)
        return Progress(now, self._finished(), self._flows, fraction)


@contextmanager
def _tapped(fabric: Fabric, pcaps: Mapping[tuple[str, str], Path]) -> Iterator[list[Tap]]:
    with ExitStack() as files:
        taps = []
        for ends, path in pcaps.items():
            ports = fabric.ports_between(*ends)
            taps.append(Tap(files.enter_context(write_atomically(path))))
            for node, port in ports:
                node.tap(port, taps[-1])
        yield taps
        if missed := sum(tap.missed for tap in taps):
            raise RunFailed(f"{missed:,} frames came too fast to be captured; tap a quieter link")
