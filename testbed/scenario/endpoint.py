"""The `[endpoint]` table of a scenario. Its defaults are those of the ns-3 RDMA simulators."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import Field

from native.algorithms.settings import AlgorithmSettings, parameters_of
from native.base.settings import Duration, Size, one_of
from native.binding.algorithms import find
from native.binding.packet import Pool
from softswitch.config import RECOVERIES

if TYPE_CHECKING:
    from native.binding.connections import Plan
    from native.binding.endpoint import Endpoint

SCHEDULERS = ("round-robin", "palos")

Mtu = Literal[256, 512, 1024, 2048, 4096]
MTUS: tuple[int, ...] = get_args(Mtu)

_RETRANSMIT_TIMEOUT = 4_000_000
_Period = Annotated[Duration, Field(gt=0)]


DcqcnConfig = parameters_of(find("cc", "dcqcn"))


class EndpointConfig(AlgorithmSettings):
    kind = "cc"

    cc: str = "dcqcn"
    mtu: Mtu = 1024
    recovery: Annotated[str, one_of(RECOVERIES)] = "pfc"
    retransmit_timeout: _Period = _RETRANSMIT_TIMEOUT
    retries: Annotated[int, Field(ge=0, le=1_000_000)] = 7
    window: Annotated[Size, Field(gt=0, le=2**30)] | None = None
    ack_request_every: Annotated[int, Field(ge=1, le=2**20)] = 1
    ack_delay: Duration = 0
    nak_interval: Duration = 4_000
    nak_cuts_rate: bool = True
    pfc_priority: Annotated[int, Field(ge=0, le=7)] = 3
    scheduler: Annotated[str, one_of(SCHEDULERS)] = "round-robin"
    chunk: Annotated[Size, Field(ge=256, le=2**30)] = 1500
    priority_limit: Annotated[Size, Field(le=2**30)] = 4096

    @property
    def patience(self) -> int:
        """Longer than a QP can go without an answer and not have failed."""
        return (self.retries + 2) * self.retransmit_timeout


def ready_for(scenario: Mapping[str, Any], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """A scenario's table, before these overrides are applied to it."""
    return scenario


def make_endpoint(
    config: EndpointConfig, pool: Pool, plan: "Plan", bdp: int = 0, base_rtt: int = 0
) -> "Endpoint":
    """`bdp` is the fabric's bandwidth-delay product in bytes, and `base_rtt` its longest RTT."""
    from native.binding.endpoint import MAX_SELECTIVE_WINDOW, Endpoint

    selective = config.recovery == "selective"
    window = -(-(config.window or (bdp if selective else 0)) // config.mtu)
    if selective:
        window = min(window or MAX_SELECTIVE_WINDOW, MAX_SELECTIVE_WINDOW)
    settings = config.model_dump(exclude={"recovery", "scheduler"})
    settings["base_rtt"] = base_rtt
    settings |= {"window": window, "selective": selective, "palos": config.scheduler == "palos"}
    # IRN's two timeouts. They grow with a longer retransmit_timeout, which means a slower fabric.
    timeout = config.retransmit_timeout
    for name, short in ("selective_timeout_low", 100_000), ("selective_timeout_high", 320_000):
        settings[name] = min(timeout, max(short, short * timeout // _RETRANSMIT_TIMEOUT))
    return Endpoint(pool, settings, plan)
