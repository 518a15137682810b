"""Runs a scenario live: every node in this process, and every wire a veth between namespaces.

The namespaces have no names and no other processes, so they go with this one however it ends.
"""

import math
import resource
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from native.base.console import note, warn
from native.base.errors import BadInput, RunFailed
from native.base.units import format_us, readable
from native.binding.loop import Loop
from native.binding.node import NEVER
from native.binding.port import Port
from native.daemon.ports import open_ports
from testbed.lab.dilation import Pace, choose_pace, finest_time
from testbed.lab.layout import HEADER_ROOM, interfaces
from testbed.lab.limits import check_runs_live
from testbed.lab.namespace import Namespace
from testbed.lab.probe import choose_port, require_namespaces
from testbed.lab.sandbox import new_namespaces
from testbed.lab.wiring import lay_cables
from testbed.nic.connections import Connections
from testbed.run.fabric import Fabric
from testbed.run.results import Result
from testbed.run.runner import Watch, drive
from testbed.run.traffic import Traffic
from testbed.scenario.scenario import Scenario

MAX_DILATION = 10**7

_LONG_RUN_NS = 120 * 10**9
_FRAMES = 512  # that a port can buffer between two turns of the loop
# PFC headroom must cover the loop's lateness four times: the pause frame and the last data frame
# before it can each be sent late and received late.
_LATENESSES_PER_PAUSE = 4


class LiveDriver:
    def __init__(self, fabric: Fabric, ports: Mapping[str, Sequence[Port]], pace: Pace) -> None:
        self.fabric = fabric
        self.dilation = pace.dilation
        self._ports = [port for own in ports.values() for port in own]
        nodes, seed = list(fabric.nodes.values()), fabric.scenario.seed
        self._loop = Loop(nodes, pace.dilation, seed, closed=True, lateness=pace.lateness)
        for name, node in fabric.nodes.items():
            for number, port in enumerate(ports[name]):
                self._loop.attach(node, number, port)
        self._started = time.monotonic()
        self._seconds = 0.0

    @property
    def now(self) -> int:
        return self._loop.now

    def run(self, until: int, budget: int) -> bool:
        self._loop.run(until)
        self._seconds = time.monotonic() - self._started
        return True

    def report(self) -> dict[str, Any]:
        """How far the run can be trusted. Lateness is in scenario time."""
        timing = self._loop.timing()
        late = {"p50": timing.late_p50, "p99": timing.late_p99, "max": timing.late_max}
        late_us = {key: value / self.dilation / 1e3 for key, value in late.items()}
        lost = sum(sum(port.losses().values()) for port in self._ports)
        # Every frame is late at every wire, so the usual lateness counts for more than the rare.
        relative_lateness = (
            max(10 * late_us["p50"], 2 * late_us["p99"]) * 1e3 / finest_time(self.fabric.scenario)
        )
        report = {
            "port": self._ports[0].kind,
            "dilation": self.dilation,
            "wall_seconds": round(self._seconds, 3),
            "paused_seconds": round(timing.paused / 1e9, 3),
            "busy": round(timing.busy, 3),
            "lateness_us": {key: round(value, 4) for key, value in late_us.items()},
            "frames_lost": lost,
            "cpu_bound": relative_lateness > 1 or lost > 0,
        }
        if report["cpu_bound"]:
            warn(
                "this machine's CPU could not keep up, so the result is not reliable: frames were "
                f"{format_us(late_us['p99'])} late in scenario time at the 99th percentile, and "
                f"{lost:,} frames were lost. Raise --dilation, or leave it out"
            )
        return report


@contextmanager
def live_fabric(
    scenario: Scenario, connections: Connections, dilation: float | None = None
) -> Iterator[LiveDriver]:
    if dilation is not None and not 1 <= dilation <= MAX_DILATION:
        raise BadInput(
            f"--dilation {readable(dilation, 6)}: use a number from 1 to {MAX_DILATION:,}"
        )
    check_runs_live(scenario)
    require_namespaces()
    needed = scenario.endpoint.mtu + HEADER_ROOM
    kind, mtu = choose_port("auto", needed)
    if mtu < needed:
        raise RunFailed("this kernel's AF_XDP cannot carry such frames; set endpoint.mtu=1024")
    pace = choose_pace(scenario, connections, kind, dilation)
    headroom = math.ceil(_LATENESSES_PER_PAUSE * pace.lateness / pace.dilation)
    fabric = Fabric(scenario, connections, payloads=True, extra_headroom=headroom)
    names = interfaces(scenario.network)
    with new_namespaces(names) as namespaces:
        lay_cables(namespaces, scenario.network, mtu)
        with _ports(namespaces, names, kind) as ports:
            yield LiveDriver(fabric, ports, pace)


def run_live(
    scenario: Scenario, watch: Watch | None = None, dilation: float | None = None
) -> Result:
    check_runs_live(scenario)  # before a large workload is drawn
    traffic = Traffic(scenario)
    with live_fabric(scenario, traffic.connections, dilation) as live:
        posting = min(traffic.last_posting, scenario.time_limit or NEVER) * live.dilation
        if posting > _LONG_RUN_NS:
            note(
                f"slowed down {live.dilation:,.0f} times, this run takes over "
                f"{posting / 60e9:,.0f} min; to shorten it, set workload.duration or time_limit"
            )
        result = drive(traffic, live.fabric, live, watch or Watch(), "live")
        result.notes["live"] = live.report()
    return result


def describe_live(report: Mapping[str, Any]) -> str:
    p50, p99 = (format_us(report["lateness_us"][key]) for key in ("p50", "p99"))
    verdict = "The CPU did not keep up" if report["cpu_bound"] else "The CPU kept up"
    return (
        f"Live on {report['port']}, with the clock slowed {report['dilation']:,.10g} times: "
        f"{report['wall_seconds']:.1f} s. {verdict}: on the scenario's clock, frames left "
        f"{p50} after they were due at the median, and {p99} at the 99th percentile."
    )


@contextmanager
def _ports(
    namespaces: Mapping[str, Namespace], names: Mapping[str, Sequence[str]], kind: str
) -> Iterator[dict[str, list[Port]]]:
    # Each port takes several descriptors, and the usual soft limit is 1,024.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    ports: dict[str, list[Port]] = {}
    try:
        for node, own in names.items():
            with namespaces[node].entered():
                ports[node] = open_ports(own, kind, frames=_FRAMES, one_loop=True)
        yield ports
    finally:
        # Closing one is mostly a wait for the kernel's other cores, and the waits can overlap.
        with ThreadPoolExecutor(32) as threads:
            list(threads.map(Port.close, [port for own in ports.values() for port in own]))
