"""The agent as a daemon between two interfaces."""

import os
from collections import deque
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hostagent.binding import CUT_LOG, FABRIC, HOST, STATS, Agent, Cut, FlowReport
from hostagent.bridge import bridged, check_bridgeable
from hostagent.config import ENDED_AFTER, AgentConfig, default_repath, make_agent, reconfigure
from hostagent.removed_parameters import without_removed
from hostagent.standing_aside import aside_warnings
from native.base.console import warn
from native.base.declarations import counters_of
from native.base.errors import BadInput
from native.base.units import RATE
from native.binding.loop import Loop
from native.binding.packet import Pool
from native.daemon.config import DaemonConfig, LinkConfig
from native.daemon.control import Document
from native.daemon.daemon import Daemon
from native.daemon.worker import Worker

MAX_THREADS = 64
# About what one thread forwards when the kernel copies each frame: see docs/results/speed.md.
COPYING_RATE = 2_500_000_000


class AgentLink(LinkConfig):
    cut_through: bool = True
    """Whether a frame is sent at the start of its time on the link. The agent then knows when the
    frame left."""


class AgentDaemonConfig(DaemonConfig):
    host: str
    """The network interface that leads to the RDMA host."""
    fabric: str
    """The network interface that leads to the switch."""
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)] | None = None
    """The most threads to run. The default is one for each CPU."""
    host_link: AgentLink = AgentLink()
    """The link to the host. The option `--rate` sets the rate of both links."""
    fabric_link: AgentLink = AgentLink()
    """The link to the switch. Give its real rate, because the agent sends a backlog at this rate.
    Without a rate, PFC pauses are timed as on a 10 Gb/s link."""
    lab: bool = False
    """Whether the agent runs in a flowgap lab. Only then is `repath = "none"` allowed, because it
    needs the lab's switches."""
    flowlet_switches: bool | None = None
    """Whether the switches balance flowlets, which decides the default of `agent.repath`. By
    default the daemon assumes that they do if you give `agent.timeout`. A lab sets this key from
    its balancer."""
    agent: AgentConfig = AgentConfig()
    """The keys of a scenario's `agent` table, except `hosts`, `placement` and `avoid`."""

    @classmethod
    def upgraded(cls, table: dict[str, Any], file: Path) -> dict[str, Any]:
        return without_removed(table, str(file))

    @model_validator(mode="after")
    def _choose_repath(self) -> Self:
        given, flowlets = self.agent.model_fields_set, self.flowlet_switches
        if "repath" not in given:
            # Written past pydantic, so that it still counts as unset and follows a later change.
            agent = vars(self)["agent"] = self.agent.model_copy()
            vars(agent)["repath"] = default_repath(
                "timeout" in given if flowlets is None else flowlets
            )
        return self

    @model_validator(mode="after")
    def _check_repath(self) -> Self:
        if self.agent.repath == "none" and not self.lab:
            raise BadInput(
                "agent.repath: 'none' needs the lab's switches, as a real one would move a paused "
                "flow anyway; use gap or port"
            )
        return self


class AgentDaemon(Daemon[AgentDaemonConfig, Agent]):
    name = "agent"
    settings = AgentDaemonConfig
    fixed = ("host", "fabric", "threads", "lab", "agent.max_flows")
    stats = STATS
    flow_counters = counters_of(FlowReport)

    def __init__(self, config: AgentDaemonConfig) -> None:
        super().__init__(config)
        self._cuts: deque[Cut] = deque(maxlen=CUT_LOG)
        # A policy's counters start at 0, so each thread's earlier data packets are not its own.
        self._packets_before_policy: dict[Agent, int] = {}

    def status(self, flows: int = 1000, cuts: int = 2**16) -> Document:
        with self._lock:
            status, policy = super().status(flows, cuts), self.config.agent.algorithm
            packets = status["stats"]["data_packets"] - sum(self._packets_before_policy.values())
        reasons = policy.stood_aside(status["algorithm"]["counters"])
        return status | {
            "stood_aside": {"data_packets": packets, "reasons": reasons},
            "warnings": aside_warnings(policy.name, reasons, packets),
        }

    def _open(self) -> None:
        config = self.config
        names = [config.host, config.fabric]
        bridgeable = len(self._kernel_interfaces(names)) == len(names)
        if bridgeable:
            check_bridgeable(names)
        # With AF_XDP the agent takes only RoCEv2 and PFC. If it stops, the bridge carries them too.
        guardian = self._open_ports(names, "roce_while_alive")
        if bridgeable:
            bridge_forwards = self.ports[HOST].leaves_the_rest
            self._undo.enter_context(bridged(names, bridge_forwards, guardian))
        copying = any(port.mode == "copy" for port in self.ports)
        if copying and config.fabric_link.rate > COPYING_RATE and not config.lab:
            warn(
                f"in copy mode, one thread forwards about {RATE.format(COPYING_RATE)} with 1 KiB "
                f"payloads. The link has {RATE.format(config.fabric_link.rate)}, so the agent may "
                "drop frames unless the senders are slowed down"
            )

        # A thread sends on a queue of its own on each side.
        most = config.threads or min(len(os.sched_getaffinity(0)), MAX_THREADS)
        threads = min(most, *(len(port.queues) for port in self.ports))
        shares = [port.share(threads) for port in self.ports]
        for thread in range(threads):
            seed = (config.seed + thread) % 2**64
            agent = make_agent(config.agent, Pool(), seed)
            loop = Loop([agent], seed=seed, punctual=True)
            for side in (HOST, FABRIC):
                loop.attach(agent, side, self.ports[side], shares[side][thread])
            self.workers.append(Worker(agent, loop))
            agent.share_nic(self.workers[0].node)
        for side in (HOST, FABRIC) if threads > 1 else ():
            Loop.share_link([(worker.loop, worker.node) for worker in self.workers], side)

    def _apply(self, config: AgentDaemonConfig, worker: Worker[Agent]) -> None:
        agent, now = worker.node, worker.loop.now
        if config.agent.policy != self.config.agent.policy:
            self._packets_before_policy[agent] = agent.stats().data_packets
        if config.agent != self.config.agent:
            reconfigure(agent, config.agent, now)
        agent.set_link(HOST, config.host_link.link, now)
        agent.set_link(FABRIC, config.fabric_link.link, now)

    def _release_held(self, worker: Worker[Agent]) -> None:
        worker.node.release_all(worker.loop.now)
        super()._release_held(worker)

    def _stats(self, node: Agent) -> Document:
        return vars(node.stats())

    def _details(self, flows: int, cuts: int) -> Document:
        # Reading flows while the loops run is safe: entries never move, so at worst a count is
        # stale.
        agents = [worker.node for worker in self.workers]
        if cuts:
            new = [cut for agent in agents for cut in agent.take_cuts()]
            self._cuts.extend(sorted(new, key=lambda cut: cut.time))
        listed: list[Document] = []
        flow_count, since = 0, self.workers[0].loop.now - ENDED_AFTER
        for agent in agents:
            count, reports = agent.flows_since(since, flows - len(listed))
            flow_count += count
            listed += map(vars, reports)
        return {
            "flow_count": flow_count,
            "flows": listed,
            "cuts": [vars(cut) for cut in self._cuts][-cuts:] if cuts else [],
        }
