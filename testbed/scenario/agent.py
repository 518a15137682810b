"""The `[agent]` table of a scenario: an agent's settings, which hosts have one, and where."""

import random
from typing import Annotated, Any

from pydantic import field_validator

from hostagent.config import AgentConfig
from native.base.errors import BadInput, suggestion
from native.base.settings import one_of
from testbed.topology.network import Cable, Topology


class Deployment(AgentConfig):
    connects_qps = True

    hosts: tuple[str, ...] | float = 1.0
    """The hosts that have an agent. Give a fraction of all hosts, or a list such as
    `["h0", "h4-h7", "gpu-1*"]`."""
    placement: Annotated[str, one_of(("wire", "nic"))] = "wire"
    """Where the agent sits. With `wire` it is in the cable, and buffers the packets that it holds.
    With `nic` it is inside the NIC, and a held flow's QP stops sending. `nic` works only in virtual
    time."""
    avoid: tuple[str, ...] = ()
    """The switches and links that the policy `pin` must not use, such as
    `["spine3", "leaf0:spine1", "leaf1:swp33"]`. Two switches stand for all links between them, and
    a switch's port for that one cable. A QP that has no other path is left unpinned."""

    @field_validator("avoid", mode="before")
    @classmethod
    def _split_at_commas(cls, avoid: Any) -> Any:
        return [at for at in avoid.split(",") if at.strip()] if isinstance(avoid, str) else avoid

    @field_validator("hosts", mode="before")
    @classmethod
    def _check_hosts(cls, hosts: Any) -> Any:
        named = isinstance(hosts, list | tuple) and all(isinstance(at, str) for at in hosts)
        if not named and not (type(hosts) in (int, float) and 0 <= hosts <= 1):
            raise BadInput('list hosts, such as ["h0", "h3"], or give their share, from 0 to 1')
        return hosts

    def avoided(self, network: Topology) -> set[Cable]:
        return {cable for entry in self.avoid for cable in cables_named(entry, network)}

    def chosen(self, network: Topology, seed: int) -> frozenset[str]:
        """A share goes to the nearest whole host, and a larger one keeps those of a smaller."""
        if isinstance(self.hosts, tuple):
            return frozenset(
                network.hosts[at].name for own in self.hosts for at in network.names.hosts(own)
            )
        draw = random.Random(f"agents {seed}")
        names = sorted((host.name for host in network.hosts), key=lambda _: draw.random())
        return frozenset(names[: int(self.hosts * len(names) + 0.5)])


def cables_named(entry: str, network: Topology) -> list[Cable]:
    """The cables of an entry of `avoid`, which is `switch`, `switch:switch` or `switch:port`."""

    def switch_named(text: str) -> str:
        if (name := network.names.spelt(text.strip())) not in network.switches:
            raise BadInput(f"there is no switch '{name}'; {suggestion(name, network.switches)}")
        return name

    first, colon, second = entry.partition(":")
    switch = switch_named(first)
    if not colon:
        return [cable for cable in network.cables if switch in (cable.a, cable.b)]
    if network.names.knows(second.strip()) or not network.port_name(switch, 0):
        return network.between(switch, switch_named(second))
    cable = network.cable_at(switch, second)
    if cable.a not in network.switches:
        raise BadInput(f"{entry} leads to the host {cable.a}; name a link between two switches")
    return [cable]
