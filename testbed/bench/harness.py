"""Where the live benchmarks run: veths in a namespace of their own, and one process between them.

near - host [forwarder] up0 - far0
                        up1 - far1   (only a switch uses this pair)
"""

import ctypes
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from native.base.errors import RunFailed
from native.binding.port import Port
from native.daemon.control import Control
from native.daemon.ports import open_ports
from testbed.bench.traffic import RECEIVER, SENDER, Traffic
from testbed.lab.namespace import Namespace
from testbed.lab.probe import namespaces_lack
from testbed.lab.sandbox import python_module
from testbed.lab.wiring import End, make_pairs

HOST, UPLINKS = "host", ("up0", "up1")
PATIENCE = 60  # seconds

_ENDS = {"near": HOST, "far0": UPLINKS[0], "far1": UPLINKS[1]}
_LINK = {"rate": "100Gbps"}  # a deployed agent has a rate; this one is never the limit
_MTU = 1500
_NICE = -20
LOST_AFTER = 10  # seconds
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Running:
    """One of our daemons."""

    process: Process
    control: Control


@dataclass(frozen=True)
class Harness:
    namespace: Namespace
    ends: list[Port]
    folder: Path
    cpu: int  # the forwarder's

    def traffic(self, qps: int, payload: int) -> Traffic:
        return Traffic(self.ends[0], self.ends[1:], qps, payload)

    @contextmanager
    def agent(self, port: str = "af_xdp", **settings: object) -> Iterator[Running]:
        table: dict[str, Any] = {
            "host": HOST,
            "fabric": UPLINKS[0],
            "port": port,
            "agent": settings,
        }
        table |= {"host_link": _LINK, "fabric_link": _LINK}
        with self.daemon("agent", table) as running:
            yield running

    @contextmanager
    def switch(self, **settings: object) -> Iterator[Running]:
        table = {
            "port": "af_xdp",
            "ports": [{"interface": name} for name in (HOST, *UPLINKS)],
            "routes": [{"to": SENDER, "via": HOST}, {"to": RECEIVER, "via": UPLINKS, "leaf": 1}],
            "switch": settings,
        }
        with self.daemon("switch", table) as running:
            yield running

    @contextmanager
    def process(self, name: str, env: Mapping[str, str], **command: Any) -> Iterator[Process]:
        """Runs on the forwarder's CPU. If it ends too soon, the error has what it last said."""
        log = self.folder / "log"
        # Otherwise DPDK leaves files in /var/run, and libxdp pins a program in /sys/fs/bpf.
        command["env"] = {
            **env,
            "RUNTIME_DIRECTORY": str(self.folder),
            "LIBXDP_SKIP_DISPATCHER": "1",
        }
        with log.open("wb") as output, self.namespace.entered():
            process = subprocess.Popen(
                **command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                preexec_fn=self._pin_and_prioritise,
            )
        try:
            yield process
        except RunFailed:
            if process.poll() is None:
                raise
            last_words = log.read_text(errors="replace").strip().splitlines()[-3:]
            raise RunFailed(f"{name} failed: {' '.join(last_words)}") from None
        finally:
            _end(process)

    @contextmanager
    def daemon(
        self, name: str, table: Mapping[str, Any], program: Path | None = None
    ) -> Iterator[Running]:
        """`program` is the flowgap command of another release, to run in place of this one."""
        config, control = self.folder / "config.json", Control(self.folder / "control")
        config.write_text(json.dumps(table))
        arguments = (name, "--config", config, "--control", control.path)
        command = python_module("flowgap", *arguments)
        if program:
            command |= {"args": [program, *arguments], "env": os.environ}
        with self.process(f"the {name}", **command) as process:
            control.wait_until_ready(process, timeout=PATIENCE)
            yield Running(process, control)

    def _pin_and_prioritise(self) -> None:
        os.sched_setaffinity(0, {self.cpu})
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # or it might stay stopped for ever
        # A high priority keeps other programs off its CPU. With autogroup scheduling, the group
        # needs it as well as the process.
        with suppress(OSError):
            os.nice(_NICE)
            Path("/proc/self/autogroup").write_text(str(_NICE))


def stop(process: Process) -> None:
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


@contextmanager
def resumed(process: Process) -> Iterator[None]:
    """Lets a stopped forwarder run for the block, so that two can take turns on one CPU."""
    process.send_signal(signal.SIGCONT)
    yield
    stop(process)


def _end(process: Process) -> None:
    process.send_signal(signal.SIGCONT)
    process.terminate()
    try:
        process.communicate(timeout=PATIENCE)
    finally:
        process.kill()


@contextmanager
def new_harnesses(count: int) -> Iterator[list[Harness]]:
    """Identical harnesses, whose forwarders share one CPU. This thread moves off it if it can."""
    if lack := namespaces_lack():
        raise RunFailed(f"this benchmark runs in a lab, and {lack}")
    cpus = os.sched_getaffinity(0)
    with ExitStack() as stack:
        harnesses = [_build(stack, max(cpus)) for _ in range(count)]
        stack.callback(os.sched_setaffinity, 0, cpus)
        os.sched_setaffinity(0, {min(cpus)})
        yield harnesses


@contextmanager
def new_harness() -> Iterator[Harness]:
    with new_harnesses(1) as (harness,):
        yield harness


def _build(stack: ExitStack, cpu: int) -> Harness:
    namespace = stack.enter_context(Namespace.create())
    make_pairs({"": namespace}, [(End("", a), End("", b), _MTU) for a, b in _ENDS.items()])
    with namespace.entered():
        ends = [stack.enter_context(port) for port in open_ports(list(_ENDS), "af_xdp")]
    return Harness(namespace, ends, Path(stack.enter_context(TemporaryDirectory())), cpu)


def await_arrivals(traffic: Traffic, pause: float) -> list[int]:
    """When each frame on its way arrives. Fails if one does not."""
    times: list[int] = []
    deadline = time.monotonic() + LOST_AFTER
    while (counts := traffic.counts()).arrived < counts.sent:
        if time.monotonic() > deadline:
            raise RunFailed(f"{counts.sent - counts.arrived} of {counts.sent} frames were lost")
        time.sleep(pause)
        times += traffic.collect()
    return times
