"""The links of a running lab: what they are now, and changing them.

A cable is down when its veth has no carrier, whoever took that away. Its rate, delay and loss are
what its switches' daemons say.
"""

import fcntl
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from hostagent.binding import FABRIC
from native.base.errors import BadInput, RunFailed
from native.base.interfaces import find_interface, netlink
from native.base.settings import validate
from native.base.units import DURATION, RATE, readable
from native.binding.node import Link
from native.daemon.config import LinkConfig
from native.daemon.control import Document
from softswitch.daemon_config import route_table
from testbed.lab.daemon_files import agent_links, port_links
from testbed.lab.daemons import Daemons
from testbed.lab.layout import AGENT_INTERFACES, interfaces, switch_interface
from testbed.lab.state import Record
from testbed.lab.wiring import await_carrier
from testbed.topology.config import LinkChange
from testbed.topology.network import Cable, Nic, Plan, Topology, agent_name

_NETWORK = "network.json"
_ROUTED_AROUND = "routed-around.json"  # the numbers of the cables that the switches know to be down


def save_network(record: Record, network: Topology) -> None:
    links = [(cable.a, cable.b, asdict(cable.link)) for cable in network.cables]
    (record.directory / _NETWORK).write_text(json.dumps(links))
    (record.directory / _ROUTED_AROUND).write_text("[]")


class Links:
    def __init__(self, daemons: Daemons) -> None:
        self.daemons = daemons
        self._record = daemons.record

    @cached_property
    def network(self) -> Topology:
        """The topology as it was when the lab started."""
        saved = json.loads((self._record.directory / _NETWORK).read_text())
        links = [(a, b, Link(**link)) for a, b, link in saved]
        nics = [Nic(name, name, 0) for name in self._record.hosts]
        return Topology(Plan(range(len(nics)), list(self._record.switches), links, nics=nics))

    def ends(self, name: str) -> tuple[str, str]:
        """The two ends of a link that is named as leaf0:spine1, or by its host alone."""
        a, *rest = map(self._record.names.spelt, name.replace(":", " ").split() or [""])
        if not rest and a in self._record.hosts:
            rest = [self._record.hosts[a]["leaf"]]
        if len(rest) != 1:
            cable = self.network.cables[-1]
            raise BadInput(
                f"'{name}' is not a link; name two ends, as {cable.a}:{cable.b}, or a host"
            )
        self.network.between(a, rest[0])
        return a, rest[0]

    def report(self, switches: Mapping[str, Document]) -> list[Document]:
        """Each cable that ends at one of these switches, given their statuses."""
        if not switches or not (self._record.directory / _NETWORK).exists():
            return []  # the lab is starting, or is being removed
        found = []
        for cable in self.network.cables:
            if link := self._setting(cable, switches):
                link = replace(link, down=link.down or not self._has_carrier(cable))
                found.append(
                    {
                        "between": [cable.a, cable.b],
                        "down": link.down,
                        "rate_bps": link.rate,
                        "delay_us": link.delay / 1000,
                        "loss": link.loss,
                        "changed": link != cable.link,
                    }
                )
        return found

    def change(self, a: str, b: str, down: bool | None = None, **settings: Any) -> list[Document]:
        """Changes every cable between two nodes, both ways, and returns their new state."""
        a, b = map(self._record.names.spelt, (a, b))
        cables, change = self.network.between(a, b), validate(LinkChange, settings, "")
        with self._locked():
            for cable in cables if change != LinkChange() else ():
                link = self._setting(cable, self._statuses(a, b))
                assert link
                self._emulate(cable, change.applied_to(link))
            if down:
                self._route(failing=cables)
                for cable in cables:
                    self._set_state(*self._interfaces(cable)[0], "down")
            elif down is not None:
                self._bring_up(cables)
                self._route(returning=cables)
            return [at for at in self.report(self._statuses(a, b)) if {*at["between"]} == {a, b}]

    def follow_carriers(self) -> None:
        """Makes the routes agree with the cables that are up now."""
        with self._locked():
            self._route()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with (self._record.directory / _NETWORK).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self.daemons.check(self._record.switches)
            yield

    def _statuses(self, *nodes: str) -> dict[str, Document]:
        return {
            at: self.daemons.switch(at).status(flows=0)
            for at in nodes
            if at in self._record.switches
        }

    def _switch_ports(self, cable: Cable) -> list[tuple[str, int]]:
        return [end for end in cable.ends if end[0] in self._record.switches]

    def _agents(self, cable: Cable) -> list[str]:
        return [agent_name(end) for end in (cable.a, cable.b) if end in self._record.hosts]

    def _interfaces(self, cable: Cable) -> list[tuple[str, str]]:
        """The two ends of its veth pair, a switch's first."""
        ends = [(name, switch_interface(port)) for name, port in self._switch_ports(cable)]
        return ends + [(agent, AGENT_INTERFACES[FABRIC]) for agent in self._agents(cable)]

    def _setting(self, cable: Cable, switches: Mapping[str, Document]) -> Link | None:
        for name, port in self._switch_ports(cable):
            if name in switches:
                return LinkConfig(**switches[name]["config"]["ports"][port]["link"]).link
        return None

    def _has_carrier(self, cable: Cable) -> bool:
        """A host's link also needs the wire from the host to its agent."""
        places = [(agent, name) for agent in self._agents(cable) for name in AGENT_INTERFACES]
        for node, interface in self._interfaces(cable) + places:
            # A dead daemon is reported elsewhere, and does not count as a lost carrier.
            with suppress(RunFailed, BadInput), self.daemons.beside(node):
                if not find_interface(interface).running:
                    return False
        return True

    def _set_state(self, node: str, interface: str, state: str) -> None:
        with self.daemons.beside(node), netlink() as ip:
            ip.link("set", index=find_interface(interface).index, state=state)

    def _bring_up(self, cables: Collection[Cable]) -> None:
        ends = [end for cable in cables for end in self._interfaces(cable)]
        for node, interface in ends:
            self._set_state(node, interface, "up")
        for node, interface in ends:
            with self.daemons.beside(node):
                await_carrier([interface])

    def _emulate(self, cable: Cable, link: Link) -> None:
        agents = self._agents(cable)
        for agent in agents:
            self.daemons.control(agent).change(agent_links(link))
        for name, port in self._switch_ports(cable):
            self.daemons.switch(name).change({f"ports.{port}": port_links(link, bool(agents))})

    def _route(self, failing: Collection[Cable] = (), returning: Collection[Cable] = ()) -> None:
        cables, known = self.network.cables, self._record.directory / _ROUTED_AROUND
        down = {cable for cable in cables if cable in failing or not self._has_carrier(cable)}
        changed = down ^ {cables[number] for number in json.loads(known.read_text())}
        if not (changed := changed.union(returning)):
            return
        routes = self.network.routing().routes(
            [end for cable in down for end in self._switch_ports(cable)]
        )
        names = interfaces(self.network)
        changes: dict[str, Document] = {
            name: {"routes": route_table(own, names[name])} for name, own in routes.items()
        }
        # To avoid transient loops, the switches at a cable's ends are updated first when it
        # returns, and last when it fails.
        turn = dict.fromkeys(routes, 0)
        for cable in changed:
            for name, port in self._switch_ports(cable):
                turn[name] = 1 if cable in down else -1
                changes[name][f"ports.{port}.link.down"] = cable in down
                changes[name][f"ports.{port}.ingress.down"] = cable in down
        for name in sorted(turn, key=turn.__getitem__):
            self.daemons.switch(name).change(changes[name])
        known.write_text(json.dumps([at for at, cable in enumerate(cables) if cable in down]))


def describe_link(link: Document) -> str:
    """One line of text for an entry of `Links.report`."""
    rate = RATE.format(link["rate_bps"]) if link["rate_bps"] else "unlimited"
    delay = DURATION.format(round(1000 * link["delay_us"]))
    state = "down" if link["down"] else "up"
    ends, loss = ":".join(link["between"]), 100 * link["loss"]
    return f"link {ends} is {state}: rate {rate}, delay {delay}, {readable(loss, 6)}% loss"
