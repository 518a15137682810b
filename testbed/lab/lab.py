"""Starts a lab: kernel hosts around a fabric of daemons, on the wall clock."""

import json
import os
import subprocess
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hostagent.config import ONLY_HOSTS_PIN, PIN
from native.algorithms.registry import plugins
from native.base.console import warn
from native.base.errors import BadInput, RunFailed, blaming, known_name
from native.daemon.ports import PORT_KINDS
from testbed.lab.daemon_files import daemon_files
from testbed.lab.daemons import Daemons
from testbed.lab.entry import enter
from testbed.lab.guests.guest import Guest
from testbed.lab.guests.hosts import GuestPlan, chosen_guests, guest_of
from testbed.lab.layout import HOST_MTU, interfaces
from testbed.lab.limits import check_runs_live, doubts
from testbed.lab.links import save_network
from testbed.lab.probe import choose_port, require_namespaces
from testbed.lab.removal import remove_abandoned
from testbed.lab.sandbox import Sandbox, new_sandbox, python_module
from testbed.lab.state import identify
from testbed.lab.wiring import bridge_agents, lay_cables, set_up_hosts
from testbed.scenario.scenario import Scenario

_START_SECONDS = 60  # how long to wait for each daemon to answer


class Lab(Daemons):
    def __init__(
        self,
        sandbox: Sandbox,
        scenario: Scenario,
        port: str,
        mtu: int,
        guest_plan: GuestPlan | None,
    ) -> None:
        super().__init__(sandbox.record)
        self._sandbox = sandbox
        self.scenario = scenario
        self.port = port
        self.mtu = mtu
        self.hosts = {host.name: host for host in scenario.network.hosts}
        self.directory = sandbox.record.directory  # private, and removed with the lab
        self.guest_plan = guest_plan
        names = guest_plan.names if guest_plan else []
        self.guests: dict[str, Guest] = {name: guest_of(self.record, name) for name in names}

    def inside(self, node: str) -> AbstractContextManager[None]:
        """Moves this thread to a node's namespace. Sockets opened meanwhile stay there."""
        return self._sandbox.namespaces[node].entered()

    def popen(self, node: str, args: Sequence[str | Path], **options: Any) -> subprocess.Popen[Any]:
        """The process, and all that it starts, ends with the lab."""
        return self._sandbox.popen(node, args, **options)

    def execute(
        self, node: str, args: str | Path | Sequence[str | Path], **options: Any
    ) -> subprocess.Popen[Any]:
        """As `popen`, but as `flowgap exec` would: with the hosts' names, and inside a guest."""
        if node in self.guests:
            words = [args] if isinstance(args, str | Path) else args
            shell = ["/bin/sh", "-c"] if options.pop("shell", False) else []
            program, *arguments = *shell, *map(str, words)
            program = str(options.pop("executable", None) or program)
            args = self.guests[node].command([program, *arguments])

        def start() -> subprocess.Popen[Any]:
            enter(self.record, self._sandbox.namespaces[node])
            self._sandbox.children.append(process := subprocess.Popen(args, **options))
            return process

        # There is no way back from `enter`, so a thread of its own does it.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(start).result()

    def start(self, events: bool = False) -> None:
        namespaces, network = self._sandbox.namespaces, self.scenario.network
        self._record_topology()
        (self.directory / "daemons").mkdir()
        lay_cables(namespaces, network, self.mtu)
        bridge_agents(namespaces, network)
        set_up_hosts(namespaces, network, self.guests, self.mtu)
        files = daemon_files(self.scenario, self.port)
        jobs = {node: self._job(node, command, settings) for node, command, settings in files}
        with self._launch(jobs, _timetable(self.scenario) if events else []):
            for node in self.record.daemons:
                self._await_daemon(node)
            if self.guest_plan:
                self.guest_plan.boot(self._sandbox, network.hosts, self.mtu)

    def _record_topology(self) -> None:
        record, network = self.record, self.scenario.network
        record.scenario = self.scenario.name
        record.hosts = {
            host.name: {key: getattr(host, key) for key in ("ipv4", "ipv6", "mac", "leaf")}
            for host in network.hosts
        }
        record.without_agent = [at for at in record.hosts if at not in self.scenario.agent_hosts]
        record.switches = {
            name: [port.peer for port in ports] for name, ports in network.switches.items()
        }
        save_network(record, network)
        lines = ["127.0.0.1 localhost", "::1 localhost", f"127.0.1.1 {os.uname().nodename}"]
        numbers = {name: number for number, name in network.names.numbers.items()}
        for host in network.hosts:
            names = " ".join(dict.fromkeys([host.name, numbers.get(host.name, host.name)]))
            lines += [f"{host.ipv4} {names}", f"{host.ipv6} {names}"]
        record.hosts_file.write_text("\n".join(lines) + "\n")
        record.hosts_file.chmod(0o644)  # programs that give up root still read it

    def _job(self, node: str, command: str, settings: dict[str, Any]) -> dict[str, Any]:
        config, log = self.file(node, "json"), self.file(node, "log")
        config.write_text(json.dumps(settings, indent=2))
        log.touch()
        return {
            "namespace": self._sandbox.namespaces[node].descriptor,
            "log": str(log),
            "journal": str(self.file(node, "journal")),
            "daemon": command,
            "config": str(config),
            "control": str(self.control(node).path),
        }

    @contextmanager
    def _launch(
        self, jobs: dict[str, dict[str, Any]], events: list[dict[str, Any]]
    ) -> Iterator[None]:
        """The controller starts its work when the block ends."""
        plan, log = self.directory / "launcher.json", self.directory / "launcher.log"
        sources = [asdict(each.source) for each in plugins() if each.source]
        orders = {"plugins": sources, "jobs": list(jobs.values()), "events": events}
        plan.write_text(json.dumps({"name": self.record.name, **orders}))
        with log.open("wb") as errors:
            launcher = self.popen(
                next(iter(jobs)),  # inside the lab, so that it goes with it
                **python_module("testbed.lab.launcher", plan),
                pass_fds=[job["namespace"] for job in jobs.values()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        assert launcher.stdin and launcher.stdout
        with launcher.stdin, launcher.stdout as numbers:
            pids = list(map(int, numbers.readline().split()))
            if len(pids) != len(jobs):
                said = log.read_text().strip().rpartition("\n")[2] or "their launcher was killed"
                raise RunFailed(f"the lab's daemons could not start: {said}")
            self.record.daemons = dict(zip(jobs, map(identify, pids), strict=True))
            self.record.save()
            yield

    def _await_daemon(self, node: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with suppress(RunFailed):
                return self.control(node).wait_until_ready(timeout=0.2)
            self.check()
        raise RunFailed(f"the daemon of {node} did not start in {_START_SECONDS} s")


def _timetable(scenario: Scenario) -> list[dict[str, Any]]:
    return [
        {
            "at": event.at,
            "link": event.link,
            "change": event.model_dump(mode="json", exclude={"at", "link"}, exclude_none=True),
        }
        for event in sorted(scenario.events_in_force, key=lambda event: event.at)
        if event.link
    ]


@contextmanager
def temporary_lab(
    scenario: Scenario,
    port: str = "auto",
    guests: str | Collection[str] = (),
    events: bool = False,
    folder: Path = Path(),
) -> Iterator[Lab]:
    """Nothing is left when the block ends, or when this process is killed.

    The hosts named in `guests` are virtual machines, which can write to `folder`.
    """
    port, mtu, plan = _prepare(scenario, port, events, guests, folder)
    with new_sandbox(f"tmp-{os.urandom(4).hex()}", interfaces(scenario.network)) as sandbox:
        lab = Lab(sandbox, scenario, port, mtu, plan)
        lab.start(events)
        yield lab


def standing_lab(
    scenario: Scenario,
    name: str,
    port: str = "auto",
    events: bool = False,
    guests: str | Collection[str] = (),
) -> Lab:
    """Once it has started, it stays until it is removed. It plays its `events` if asked to."""
    port, mtu, plan = _prepare(scenario, port, events, guests, Path())
    with new_sandbox(name, interfaces(scenario.network)) as sandbox:
        sandbox.publish()
        lab = Lab(sandbox, scenario, port, mtu, plan)
        lab.start(events)
        sandbox.keep()
    return lab


def _prepare(
    scenario: Scenario, port: str, events: bool, guests: str | Collection[str], folder: Path
) -> tuple[str, int, GuestPlan | None]:
    with blaming("--port"):
        port = known_name(port, PORT_KINDS)
    if port == "dpdk":
        raise BadInput("--port: dpdk needs a core for each daemon, so a lab uses af_xdp or scapy")
    check_runs_live(scenario)
    if scenario.agent.policy == PIN:
        raise BadInput(f"{scenario.name}: agent.policy: {ONLY_HOSTS_PIN}")
    names = chosen_guests(guests, [host.name for host in scenario.network.hosts])
    require_namespaces()
    for doubt in doubts(scenario, events):
        warn(doubt)
    remove_abandoned()
    return *choose_port(port, HOST_MTU), GuestPlan.of(names, folder) if names else None
