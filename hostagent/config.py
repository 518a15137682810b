"""The agent's settings: the `[agent]` table of a scenario, or the daemon's options."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from hostagent.binding import REPATHS, Agent
from native.algorithms.settings import AlgorithmSettings, node_settings
from native.base.errors import BadInput
from native.base.overrides import overridden
from native.base.priorities import (
    Priority,
    PriorityMap,
    Trust,
    priority_tables,
    trusting_a_lone_priority,
)
from native.base.settings import Duration, Size, one_of, validate
from native.binding.algorithms import stripes
from native.binding.choice import chooser
from native.binding.packet import Pool

MILLISECOND = 10**6
SECOND = 10**9
# Nothing on the wire says that a QP has ended, so one that is idle for so long is taken to have.
ENDED_AFTER = 60 * SECOND
PIN = "pin"  # the policy that stands for `flowgap pin`, and runs in no agent
ONLY_HOSTS_PIN = (
    "pin acts as a QP connects, which an agent cannot do; start your program with "
    "`flowgap pin -- COMMAND`, or try the policy on a scenario with `flowgap run`"
)


class AgentConfig(AlgorithmSettings):
    kind = "policy"
    connects_qps: ClassVar[bool] = False  # as a scenario's hosts do, and an agent does not

    policy: str = "drain"
    """The rule by which the agent holds flows and moves them to other paths. Each policy has keys
    of its own."""
    repath: Annotated[str, one_of(REPATHS)] = "gap"
    """How the agent moves a flow. `gap` pauses the flow for longer than the flowlet timeout, for
    switches that balance flowlets. `port` changes its UDP source port, for ECMP. `none` is for
    control experiments: flows are paused as usual, but keep their paths. The default is `gap` if
    the switches balance flowlets, and otherwise `port`."""
    timeout: Annotated[Duration, Field(gt=0)] = 100_000
    """The flowlet timeout of the switches: the idle time after which they may move a flow."""
    guard: Annotated[Duration, Field(gt=0)] | None = None
    """The margin that the agent adds to each gap, so that the switch is sure to see the gap. The
    default is a tenth of `timeout`."""
    max_delay: Duration | None = None
    """The longest time for which the agent may hold a packet. The default is four times the longest
    recent RTT, and at least 1 ms and four flowlet timeouts. With the default, a packet that arrived
    out of order may wait longer, as long as the sender's agent reports that the missing packet is
    on its way."""
    max_held: Annotated[Size, Field(ge=2**14, le=2**30)] = 32 * 2**20
    """The most bytes that the agent holds for all flows together. The resequencer may hold the same
    amount again."""
    max_flows: Annotated[int, Field(ge=1, le=2**22)] = 2**18
    """The most flows that the agent tracks at once. A daemon reuses the entry of a flow that has
    been idle for a minute."""
    pause_nic_at: Annotated[Size, Field(gt=0)] | None = None
    """When the agent holds this many bytes, it pauses the NIC with PFC until half of them have
    left. This keeps the backlog small, but stops all of the NIC's flows. By default the agent never
    does so."""
    resequence: bool = False
    """Whether the agent puts packets from the fabric back in order before the NIC gets them. It
    always does under the policy `stripe`."""
    resequence_wait: Annotated[Duration, Field(gt=0)] | None = None
    """The shortest time for which the resequencer waits for a missing packet. By default the time
    follows from the link's rate."""
    trust: Trust = "auto"
    """Which header field gives a frame its PFC priority. The values are those of `switch.trust`."""
    priority_map: PriorityMap = Field(default_factory=dict)
    """The PFC priority of each DSCP value, written like `switch.priority_map`."""
    priority: Priority = 3
    """The PFC priority of every frame if `trust` is `none`. If you give this key and no `trust`,
    then `trust` becomes `none`."""

    @model_validator(mode="before")
    @classmethod
    def _trust_a_lone_priority(cls, table: Any) -> Any:
        return trusting_a_lone_priority(table, "priority")

    @model_validator(mode="after")
    def _check_pinning(self) -> Self:
        if self.policy == PIN and not self.connects_qps:
            raise BadInput(f"policy: {ONLY_HOSTS_PIN}")
        return self

    @property
    def learns_threshold(self) -> bool:
        """Whether the policy has HF2T's threshold, and none was given."""
        has_one = any(parameter.name == "threshold" for parameter in self.algorithm.parameters)
        return has_one and not self.parameter("threshold")

    @property
    def guard_in_force(self) -> int:
        return self.guard or max(1, self.timeout // 10)

    @property
    def max_delay_in_force(self) -> int:
        """Unless it is given, this is only its value before any round trip has been measured."""
        return max(MILLISECOND, 4 * self.timeout) if self.max_delay is None else self.max_delay


def default_repath(flowlet_switches: bool) -> str:
    """A gap moves a flow only where switches balance flowlets."""
    return "gap" if flowlet_switches else "port"


def read_agent_config(given: Mapping[str, Any], source: str = "options") -> AgentConfig:
    """Reads keys with or without "agent." in front. Of a key given both ways, the later wins."""
    keys = {key.removeprefix("agent."): value for key, value in given.items()}
    return validate(AgentConfig, overridden({}, keys), source)


def describe_agent(table: Mapping[str, Any]) -> list[str]:
    """The settings in force that say how flows change path, such as "repath port"."""
    striping = stripes(table["policy"])
    repaths = table["policy"] not in ("off", PIN) and (not striping or table["repath"] == "none")
    words = {
        f"policy {table['policy']}": True,
        f"repath {table['repath']}": repaths,
        "resequencing": table.get("resequence") and not striping,
    }
    return [text for text, applies in words.items() if applies]


def _node_settings(config: AgentConfig) -> dict[str, Any]:
    not_in_c = {"max_flows", "trust", "priority_map", "priority"}
    return node_settings(AgentConfig, config, not_in_c) | {
        "repath": REPATHS.index(config.repath),
        "priorities": priority_tables(config.trust, config.priority_map, config.priority),
        "guard": config.guard_in_force,
        "max_delay": config.max_delay_in_force,
        "max_delay_follows_rtt": config.max_delay is None,
        "pause_nic_at": config.pause_nic_at or 0,
        "resequence_wait": config.resequence_wait or 0,
    }


def make_agent(config: AgentConfig, pool: Pool, seed: int = 0, keep: int = ENDED_AFTER) -> Agent:
    """The agent may forget a flow that is idle for `keep`, or four timeouts if that is longer."""
    return agent_maker(config, pool, keep)(flows=config.max_flows, seed=seed)


def agent_maker(config: AgentConfig, pool: Pool, keep: int) -> Callable[..., Agent]:
    """For many agents, whose settings are worked out once. Each takes `flows` and `seed`."""
    choose = chooser("policy", "fg_agent_settings", _node_settings(config))
    return partial(Agent, pool, choose, keep=max(keep, 4 * config.timeout))


def reconfigure(agent: Agent, config: AgentConfig, now: int) -> None:
    """Takes effect at once and loses no packet. Only `max_flows` cannot change."""
    agent.configure(_node_settings(config), now)
