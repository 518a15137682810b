"""What this machine can do, found by trying, and how to get what it lacks."""

import re
import shutil
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hostagent.pin.ends import RDMA_DEVICES
from native.base.errors import BadInput, FlowgapError, suggestion
from native.base.interfaces import find_interface, netlink
from native.base.units import DURATION
from testbed.lab.guests.packages import missing_packages
from testbed.lab.layout import HOST_MTU, SMALL_MTU
from testbed.lab.limits import SHORTEST_TIMEOUT
from testbed.lab.probe import PEER, VETH, inside_veth_pair, namespaces_lack, port_lack
from testbed.lab.wiring import add_tap, bridge
from testbed.run.runner import run_virtual
from testbed.scenario.scenario import load_scenario
from testbed.topology.network import IPV6_NETWORK

_WAKE_UPS = 200


@dataclass(frozen=True)
class Finding:
    name: str
    needed_for: str
    state: Literal["ok", "missing", "untested"]
    detail: str = ""
    fix: str = ""


def examine() -> Iterator[Finding]:
    yield _judge("virtual time", "run, perf", _simulator_lack(), "reinstall flowgap")
    lack = namespaces_lack()
    yield _judge("namespaces", "up, replay, vm, --live", lack, "")
    for name, (needed_for, probe, fix) in _IN_NAMESPACES.items():
        if lack:
            yield Finding(name, needed_for, "untested", "needs namespaces")
        else:
            yield _judge(name, needed_for, probe(), fix)
    yield _timers()
    yield _judge(
        "tcpreplay",
        "replay",
        None if shutil.which("tcpreplay") else "not installed; a built-in sender is used instead",
        "sudo apt-get install tcpreplay",
    )
    packages = " ".join(missing_packages())
    yield _judge(
        "guests",
        "up --guests, vm",
        packages and f"needs {packages}",
        f"sudo apt-get install {packages}",
    )
    yield _judge(
        "perftest",
        "vm",
        None if shutil.which("ib_write_bw") else "not installed",
        "sudo apt-get install perftest",
    )
    yield from _rdma_nics()


def chosen(findings: Iterable[Finding], names: Iterable[str]) -> list[Finding]:
    """Letter case does not matter, and a space may be written as - or _."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]+", "-", name.strip().lower())

    known, wanted = {plain(each.name): each for each in findings}, dict.fromkeys(map(plain, names))
    for name in wanted:
        if name not in known:
            raise BadInput(f"there is no check '{name}'; {suggestion(name, known)}")
    return [known[name] for name in wanted]


def _judge(name: str, needed_for: str, lack: str | None, fix: str) -> Finding:
    """`lack` says why the feature is missing. With no `fix`, it ends in "; " and its own remedy."""
    if not lack:
        return Finding(name, needed_for, "ok")
    if not fix:
        lack, _, fix = lack.rpartition("; ")
    return Finding(name, needed_for, "missing", lack, fix)


def _simulator_lack() -> str | None:
    flows = [{"src": "h0", "dst": "h2", "size": "10KB"}]
    summary = run_virtual(load_scenario("lab", {"workload.flows": flows})).summary
    return None if summary["flows_completed"] else "a flow across an idle fabric did not complete"


def _trying(action: Callable[[Any], object]) -> Callable[[], str | None]:
    def lack() -> str | None:
        try:
            with inside_veth_pair(), netlink() as ip:
                action(ip)
        except (FlowgapError, OSError) as error:
            return str(error).partition("; ")[0]
        return None

    return lack


def _add_ipv6_address(ip: Any) -> None:
    Path(f"/proc/sys/net/ipv6/conf/{VETH}/disable_ipv6").write_text("0")
    ip.addr("add", index=find_interface(VETH).index, address=str(IPV6_NETWORK[1]), prefixlen=64)


# What each is needed for, its probe, and the remedy.
_IN_NAMESPACES: dict[str, tuple[str, Callable[[], str | None], str]] = {
    "veth": ("up, replay, vm, --live", _trying(lambda _: None), "sudo modprobe veth"),
    "bridge": (
        "agent, up, replay, vm",
        _trying(lambda ip: bridge(ip, [VETH, PEER])),
        "sudo modprobe bridge",
    ),
    "IPv6": ("IPv6 on a lab's hosts", _trying(_add_ipv6_address), "boot without ipv6.disable=1"),
    "tap": ("up --guests, vm", _trying(lambda ip: add_tap(ip, HOST_MTU)), "sudo modprobe tun"),
    "AF_XDP": (
        "fast packet I/O",
        lambda: port_lack("af_xdp", SMALL_MTU),
        "use Linux 5.18 or later with CONFIG_XDP_SOCKETS, as root outside any user namespace",
    ),
    "AF_XDP jumbo": (
        "RoCE MTU 2048 and 4096",
        lambda: port_lack("af_xdp", HOST_MTU),
        "use Linux 6.6 or later, or --port scapy",
    ),
    "Scapy port": (
        "packet I/O without AF_XDP",
        lambda: port_lack("scapy", HOST_MTU),
        "sudo modprobe af_packet",
    ),
}


def _timers() -> Finding:
    late = []
    for _ in range(_WAKE_UPS):
        start = time.monotonic_ns()
        time.sleep(0.001)
        late.append(time.monotonic_ns() - start - 10**6)
    cuts = statistics.quantiles(late, n=100, method="inclusive")
    p50, p99 = (DURATION.approximate(cuts[percent - 1]) for percent in (50, 99))
    name, needed_for = "timers", "flowlet timeouts in labs"
    detail = f"a 1ms sleep ends {p50} late at the median, {p99} at the 99th percentile"
    if 2 * cuts[-1] <= SHORTEST_TIMEOUT:
        return Finding(name, needed_for, "ok", detail)
    fix = f"free a CPU core, or keep flowlet timeouts over {DURATION.approximate(2 * cuts[-1])}"
    return Finding(name, needed_for, "missing", detail, fix)


def _rdma_nics() -> Iterator[Finding]:
    """Soft-RoCE's devices are virtual, and only hardware has a driver on a bus."""
    for driver in sorted(RDMA_DEVICES.glob("*/device/driver")):
        yield Finding(
            driver.parent.parent.name,
            "agent",
            "untested",
            "a hardware RDMA NIC, whose packets bypass this kernel",
            "run the agent on a machine or DPU in line with it",
        )
