"""Both ends in one command, across a scenario's fabric: from its first host to its last."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from native.base.console import warn
from native.base.errors import BadInput, RunFailed
from native.base.units import DURATION
from testbed.nic.connections import Connections, Host
from testbed.nic.endpoint import Endpoint
from testbed.perf.figures import Figures, Meter, check_delivery, combine
from testbed.perf.report import Report
from testbed.perf.request import Request
from testbed.run.display import progress_bar
from testbed.run.fabric import Fabric
from testbed.run.runner import Driver, Progress
from testbed.scenario.scenario import Scenario

_SHORTEST_SLICE, _EVENTS_PER_CALL = 10_000, 2**20
_REPORT_SECONDS = 0.2
_LONGEST_LIVE = 3600 * 10**9


@dataclass(frozen=True)
class Lab:
    scenario: Scenario
    ipv6: bool
    live: bool
    dilation: float | None


def run_across(request: Request, lab: Lab, report: Report) -> dict[str, Any]:
    """Each size has a fresh fabric. Returns what the result should say of how it was run."""
    scenario, listed = lab.scenario, lab.scenario.network.hosts
    if scenario.events:
        warn(f"{scenario.name}: a perf test ignores the scenario's timed link changes")
    hosts = [Host(host.ipv6 if lab.ipv6 else host.ipv4, host.mac) for host in listed]
    sides = (0, len(hosts) - 1)
    about: dict[str, Any] = {"mode": "live" if lab.live else "virtual"}
    for size in request.sizes:
        connections = request.connections(
            hosts, sides, size, scenario.seed, **scenario.endpoint.connection_options
        )
        with (
            _fabric(request, lab, connections, about) as (fabric, driver),
            request.until_interrupted(),
        ):
            if size == request.sizes[0]:
                report.begin(request, about["mode"], scenario.endpoint.mtu)
            ends = [fabric.endpoints[listed[side].name] for side in sides]
            test = _Test(request, size, fabric, ends, driver)
            for _ in request.rows:
                report.add(test.next_row())
    return about | {"scenario": scenario.resolved()}


@contextmanager
def _fabric(
    request: Request, lab: Lab, connections: Connections, about: dict[str, Any]
) -> Iterator[tuple[Fabric, Driver]]:
    if not lab.live:
        fabric = Fabric(lab.scenario, connections)
        yield fabric, fabric.simulator()
        return
    from testbed.lab.runner import live_fabric

    with live_fabric(lab.scenario, connections, lab.dilation) as live:
        dilation = live.dilation
        if request.duration and request.duration * dilation > _LONGEST_LIVE:
            raise BadInput(
                f"-D is in scenario time, which is {dilation:,.0f} times slower live, so this "
                f"would take over an hour; try -D {DURATION.approximate(10**10 / dilation)}"
            )
        yield live.fabric, live
        # Once a size's run was limited by the CPU, keep that report, so that the user sees it.
        latest = live.report()
        if not about.get("live", {}).get("cpu_bound"):
            about["live"] = latest


class _Test:
    """One size on one fabric."""

    def __init__(
        self, request: Request, size: int, fabric: Fabric, ends: list[Endpoint], driver: Driver
    ) -> None:
        self._request, self._size = request, size
        self._fabric, self._ends, self._driver = fabric, ends, driver
        self._meters = [Meter(request, size, ends[side]) for side in request.measured_sides]
        self._received = self._last_progress_at = 0

    def next_row(self) -> Figures:
        driver, next_report = self._driver, 0.0
        with progress_bar(f"{self._size} bytes") as show:
            while not self._is_over():
                until = driver.now + max(_SHORTEST_SLICE, driver.now // 100)
                driver.run(min(until, self._meters[0].due), _EVENTS_PER_CALL)
                self._check()
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + _REPORT_SECONDS
                    show(self._progress())
        return combine(self._size, [meter.read(driver.now) for meter in self._meters])

    def _check(self) -> None:
        self._fabric.check()
        for end in self._ends:
            check_delivery(end)
        if (total := sum(end.stats()["received_bytes"] for end in self._ends)) > self._received:
            self._received, self._last_progress_at = total, self._driver.now
        elif (
            self._driver.now
            > self._last_progress_at + self._fabric.scenario.endpoint.failure_timeout
        ):
            raise RunFailed("the test stalled, as in a PFC deadlock; try --recovery go-back-n")

    def _is_over(self) -> bool:
        """What is still under way after a timed test does not count, so it is not waited for."""
        request, now = self._request, self._driver.now
        if request.run_infinitely:
            return now >= self._meters[0].due
        return now > request.duration if request.duration else all(end.done for end in self._ends)

    def _progress(self) -> Progress:
        request, ends, now = self._request, self._ends, self._driver.now
        flows = sum(len(end.flows) for end in ends)
        if request.duration:
            fraction = (now - self._meters[0].since) / request.duration
        else:
            messages = sum(int(end.results()["messages"].sum()) for end in ends)
            fraction = messages / flows / request.iterations
        return Progress(now, sum(end.finished for end in ends), flows, fraction)
