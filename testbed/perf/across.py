"""Both ends in one command, across a scenario's fabric: from its first host to its last."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from native.base.console import warn
from native.base.errors import BadInput, RunFailed
from native.base.units import DURATION
from native.binding.connections import Connections, Host
from native.binding.endpoint import Endpoint
from testbed.perf.figures import check_delivery, combine, measure
from testbed.perf.report import Report
from testbed.perf.request import Request
from testbed.run.display import progress_bar
from testbed.run.fabric import Fabric
from testbed.run.runner import Driver, Progress
from testbed.scenario.scenario import Scenario

_SHORTEST_SLICE, _BUDGET = 10_000, 2**20
_REPORT_SECONDS = 0.2
_LONGEST_LIVE = 3600 * 10**9


@dataclass(frozen=True)
class Lab:
    scenario: Scenario
    ipv6: bool
    live: bool
    dilation: float | None


def run_across(request: Request, lab: Lab, report: Report) -> dict[str, Any]:
    """Each row has a fresh fabric. Returns what the result should say of how it was run."""
    scenario, listed = lab.scenario, lab.scenario.network.hosts
    if scenario.events:
        warn(f"{scenario.name}: its events are left out of a perf test")
    hosts = [Host(host.ipv6 if lab.ipv6 else host.ipv4, host.mac) for host in listed]
    sides = (0, len(hosts) - 1)
    about: dict[str, Any] = {"mode": "live" if lab.live else "virtual"}
    with request.until_interrupted():
        for row, (size, turn) in enumerate(request.rows):
            connections = request.connections(
                hosts, sides, size, scenario.seed + turn, **scenario.endpoint.set_up
            )
            with _fabric(request, lab, connections, about) as (fabric, driver):
                if not row:
                    report.begin(request, about["mode"], scenario.endpoint.mtu)
                ends = [fabric.endpoints[listed[side].name] for side in sides]
                with progress_bar(f"{size} bytes") as show:
                    _drive(request, fabric, ends, driver, show)
            measured = [measure(request, size, ends[side]) for side in request.measured_sides]
            report.add(combine(size, measured))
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
        # Of several sizes, the one that the CPU spoilt is the one to tell of.
        latest = live.report()
        if not about.get("live", {}).get("cpu_bound"):
            about["live"] = latest


def _drive(
    request: Request,
    fabric: Fabric,
    ends: list[Endpoint],
    driver: Driver,
    show: Callable[[Progress], None] | None,
) -> None:
    patience = fabric.scenario.endpoint.patience
    received, moved_at, next_report = 0, 0, 0.0
    while not _is_over(request, ends, driver.now):
        driver.run(driver.now + max(_SHORTEST_SLICE, driver.now // 100), _BUDGET)
        fabric.check()
        for end in ends:
            check_delivery(end)
        if (total := sum(end.stats()["received_bytes"] for end in ends)) > received:
            received, moved_at = total, driver.now
        elif driver.now > moved_at + patience:
            raise RunFailed("the test stalled, as in a PFC deadlock; try --recovery go-back-n")
        if show and time.monotonic() >= next_report:
            next_report = time.monotonic() + _REPORT_SECONDS
            show(_progress(request, ends, driver.now))


def _is_over(request: Request, ends: list[Endpoint], now: int) -> bool:
    """What is still under way after a timed test does not count, so it is not waited for."""
    return now > request.duration if request.duration else all(end.done for end in ends)


def _progress(request: Request, ends: list[Endpoint], now: int) -> Progress:
    flows = sum(len(end.flows) for end in ends)
    messages = sum(int(end.results()["messages"].sum()) for end in ends)
    fraction = now / request.duration if request.duration else messages / flows / request.iterations
    return Progress(now, sum(end.finished for end in ends), flows, fraction)
