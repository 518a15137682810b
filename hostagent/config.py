"""The agent's settings: the `[agent]` table of a scenario, or the daemon's options."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from native.algorithms.settings import AlgorithmSettings
from native.base.priorities import Priority, PriorityMap, Trust, trusting_a_lone_priority
from native.base.settings import Duration, Size, one_of
from native.binding.agent import REPATHS, Agent
from native.binding.packet import Pool

MILLISECOND = 10**6
SECOND = 10**9
LEARNING_POLICIES = ("hf2t", "stepwise")


class AgentConfig(AlgorithmSettings):
    kind = "policy"

    policy: str = "drain"
    repath: Annotated[str, one_of(REPATHS)] = "gap"
    timeout: Annotated[Duration, Field(gt=0)] = 100_000  # the switch's flowlet timeout
    guard: Annotated[Duration, Field(gt=0)] | None = None  # added to every gap
    max_delay: Duration | None = None  # for any one packet
    max_held: Annotated[Size, Field(ge=2**14, le=2**30)] = 32 * 2**20
    max_flows: Annotated[int, Field(ge=1, le=2**22)] = 2**18
    pause_nic_at: Annotated[Size, Field(gt=0)] | None = None  # held bytes that send PFC to the NIC
    resequence: bool = False  # put packets from the fabric in order; `stripe` always does
    resequence_wait: Annotated[Duration, Field(gt=0)] | None = None  # the least, for a hole
    trust: Trust = "auto"  # which header gives a frame's PFC priority
    priority_map: PriorityMap = Field(default_factory=dict)
    priority: Priority = 3  # of every frame, if none is trusted

    # What counts as a long gap: `threshold`, or else that percentile of the first `training` gaps.
    threshold: Annotated[Duration, Field(gt=0)] | None = None
    percentile: Annotated[float, Field(gt=0, le=100)] = 99.0
    training: Annotated[int, Field(ge=1, le=10**12)] = 10_000

    @model_validator(mode="before")
    @classmethod
    def _trust_a_lone_priority(cls, table: Any) -> Any:
        return trusting_a_lone_priority(table, "priority")

    @property
    def guard_in_force(self) -> int:
        return self.guard or max(1, self.timeout // 10)

    @property
    def max_delay_in_force(self) -> int:
        return max(MILLISECOND, 4 * self.timeout) if self.max_delay is None else self.max_delay


def _node_settings(config: AgentConfig) -> dict[str, Any]:
    return config.model_dump(exclude={"max_flows"}) | {
        "guard": config.guard_in_force,
        "max_delay": config.max_delay_in_force,
        "pause_nic_at": config.pause_nic_at or 0,
        "resequence_wait": config.resequence_wait or 0,
        "threshold": config.threshold or 0,
    }


def make_agent(config: AgentConfig, pool: Pool, seed: int = 0, keep: int = 10 * SECOND) -> Agent:
    """A flow that is idle for `keep` may be forgotten, though never within a few timeouts."""
    keep = max(keep, 4 * config.timeout)
    return Agent(pool, _node_settings(config), config.max_flows, keep, seed)


def reconfigure(agent: Agent, config: AgentConfig, now: int) -> None:
    """Takes effect at once and loses no packet. Only `max_flows` cannot change."""
    agent.configure(_node_settings(config), now)
