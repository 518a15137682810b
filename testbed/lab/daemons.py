"""Talks to the daemons of a lab, whichever process started them."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from native.base.errors import BadInput, RunFailed
from native.base.overrides import flattened
from native.daemon.control import Control, Document
from testbed.lab.namespace import Namespace
from testbed.lab.state import Record, find_process, process_fault
from testbed.topology.network import agent_name

_EXIT_SECONDS = 10
# A message of ours without its "error: ", or the last line of a traceback.
_ERROR_LINE = r"(?im)^(?=.*error: )(?:error: )?(.*)"


class Daemons:
    def __init__(self, record: Record) -> None:
        self.record = record

    def agent(self, host: str) -> Control:
        return self.control(agent_name(host))

    def switch(self, name: str) -> Control:
        return self.control(name)

    def control(self, node: str) -> Control:
        return Control(self.file(node, "sock"))

    def file(self, node: str, suffix: str) -> Path:
        return self.record.directory / "daemons" / f"{node}.{suffix}"

    def faults(self) -> dict[str, str]:
        """The nodes whose daemons cannot forward, each with the reason."""
        found = {node: self._fault(node) for node in self.record.daemons}
        return {node: fault for node, fault in found.items() if fault}

    def check(self, nodes: Iterable[str] | None = None) -> None:
        """Raises unless these daemons, or all, can forward."""
        faults = self.faults()
        if faults := {node: faults[node] for node in nodes or faults if node in faults}:
            raise RunFailed(describe(faults))

    @contextmanager
    def beside(self, node: str) -> Iterator[None]:
        """Moves this thread to a daemon's namespace, which need not have a name."""
        try:
            if not (process := find_process(self.record.daemons[node])):
                raise ProcessLookupError
            descriptor = os.open(f"/proc/{process.pid}/ns/net", os.O_RDONLY)
        except (ProcessLookupError, FileNotFoundError):
            raise RunFailed(describe({node: "has died"})) from None
        with Namespace(descriptor) as namespace, namespace.entered():
            yield

    def snapshot(self, **limits: int) -> Document:
        """The status of the `agents`, by host, and of the `switches`. All must answer."""
        found = self.look(**limits)
        if faults := found.pop("faults"):
            raise RunFailed(describe(faults))
        return found

    def look(self, **limits: int) -> Document:
        """As `snapshot`, but daemons that cannot answer are listed under `faults`."""
        faults, statuses = self.faults(), {}
        for node in self.record.daemons.keys() - faults:
            with suppress(RunFailed):
                statuses[node] = self.control(node).status(**limits)
        deadline = time.monotonic() + _EXIT_SECONDS
        for node in self.record.daemons.keys() - faults - statuses.keys():
            faults[node] = self._why_silent(node, deadline)
        for node, status in statuses.items():
            if fault := status["algorithm"]["fault"]:  # it is about to stop
                faults[node] = f"has failed ({fault})"
        agents = {host: agent_name(host) for host in self.record.hosts}
        return {
            "agents": {host: statuses[node] for host, node in agents.items() if node in statuses},
            "switches": {name: statuses[name] for name in self.record.switches if name in statuses},
            "faults": faults,
        }

    def change(self, overrides: Mapping[str, Any]) -> Document:
        """Sets keys such as "agent.policy" everywhere. Returns the two tables as they now are.

        Hosts without an agent stay off. A bad value changes nothing anywhere.
        """
        self.check()
        changes = dict(flattened(overrides))
        if "agent.repath" in changes:
            changes["switch.pin"] = str(changes["agent.repath"]).lower() == "none"
        if "agent.hosts" in changes:
            raise BadInput("agent.hosts: cannot change while a lab runs; give it to `flowgap up`")
        if "agent.placement" in changes:
            raise BadInput("agent.placement: a lab's agents are always outside the NIC")
        without_agent = self.record.without_agent
        groups = {
            "agent": [self.agent(host) for host in self.record.hosts if host not in without_agent],
            "switch": list(map(self.switch, self.record.switches)),
        }
        for key in changes:
            if key.partition(".")[0] not in groups or "." not in key:
                raise BadInput(f"{key}: only agent.* and switch.* can change while a lab runs")
        own = {
            table: {key: value for key, value in changes.items() if key.startswith(f"{table}.")}
            for table in groups
        }
        # The daemons validate the change, since only they have loaded the lab's plug-ins.
        idle = list(map(self.agent, without_agent))
        for table, controls in groups.items():
            (controls or idle)[0].change(own[table], dry_run=True)
        switches = [control.change(own["switch"]) for control in groups["switch"]]
        flowlets = groups["switch"][0].status(flows=0, cuts=0)["per_flowlet"]
        for_agents = own["agent"] | {"flowlet_switches": flowlets}
        wanted = (groups["agent"] or idle)[0].change(for_agents, dry_run=True)
        for control in groups["agent"]:
            control.change(for_agents)
        for control in idle:
            control.change(for_agents | {"agent.policy": "off", "agent.resequence": False})
        return {"agent": wanted["agent"], "switch": switches[0]["switch"]}

    def _why_silent(self, node: str, deadline: float) -> str:
        """A daemon that fails closes its socket a while before it logs the cause and ends."""
        while not (fault := self._fault(node)) and time.monotonic() < deadline:
            time.sleep(0.02)
        return fault or "has died or hangs"

    def _fault(self, node: str) -> str | None:
        return process_fault(self.record.daemons[node], self.file(node, "log"), _ERROR_LINE)


def describe(faults: Mapping[str, str]) -> str:
    by_fault: dict[str, list[str]] = {}
    for node, fault in faults.items():
        by_fault.setdefault(fault, []).append(node)
    return "; ".join(
        f"the daemon of {', '.join(nodes)} {fault}" for fault, nodes in by_fault.items()
    )


def drops_of(statuses: Iterable[Document]) -> dict[str, int]:
    """What these daemons, their ports and their links have lost, by reason."""
    drops: Counter[str] = Counter()
    for status in statuses:
        drops.update(status["counters"]["drops"])
        for port in status["ports"]:
            drops.update(port["losses"], link_loss=port["lost"])
    return dict(+drops)
