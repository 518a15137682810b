"""The `[endpoint]` table of a scenario. Its defaults are those of the ns-3 RDMA simulators."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    SerializationInfo,
    WrapValidator,
    model_validator,
)

from native.algorithms.settings import AlgorithmSettings, node_settings
from native.base.errors import BadInput
from native.base.priorities import Priority
from native.base.settings import Duration, Size, one_of
from native.base.units import SIZE
from native.binding.choice import chooser
from native.binding.packet import Pool
from softswitch.config import RECOVERIES
from testbed.scenario.nics import NICS, in_our_names

if TYPE_CHECKING:
    from testbed.nic.connections import Plan
    from testbed.nic.endpoint import Endpoint

SCHEDULERS = ("round-robin", "palos")

Mtu = Literal[256, 512, 1024, 2048, 4096]
MTUS: tuple[int, ...] = get_args(Mtu)

_RETRANSMIT_TIMEOUT = 4_000_000
_Period = Annotated[Duration, Field(gt=0)]


def _read_window(window: Any, read_size: Callable[[Any], int]) -> Any:
    if window == "bdp":
        return window
    if isinstance(window, str) and window.isalpha():
        raise BadInput('give a size, such as 128KiB, or "bdp"')
    return read_size(window)


def _write_window(window: Any, info: SerializationInfo) -> Any:
    return SIZE.format(window) if info.mode_is_json() and window != "bdp" else window


_Window = Annotated[
    Any,
    GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[Size, Field(gt=0, le=2**30)])),
    WrapValidator(_read_window),
    PlainSerializer(_write_window),
]


def _check_psn(psn: Any) -> Any:
    if psn != "random" and not (type(psn) is int and 0 <= psn < 2**24):
        raise BadInput(f'give "random", or a number from 0 to {2**24 - 1:,}')
    return psn


class EndpointConfig(AlgorithmSettings):
    kind = "cc"

    nic: Annotated[str, one_of(tuple(NICS))] = "ideal"
    """A model of NIC, which sets several of the keys below. A key that you give yourself takes
    precedence."""
    cc: str = "dcqcn"
    """The congestion control. Each one has keys of its own."""
    mtu: Mtu = 1024
    """The RoCE MTU: the payload of a full packet, in bytes."""
    recovery: Annotated[str, one_of(RECOVERIES)] = "pfc"
    """How the NIC recovers from a loss. `selective` is selective repeat, and also turns on a
    `window` of one bandwidth-delay product. With every other value, including `pfc`, the NIC uses
    go-back-N, and only the switches behave differently."""
    retransmit_timeout: _Period = _RETRANSMIT_TIMEOUT
    """The QP's ACK timeout: how long it waits without progress before it sends its packets
    again."""
    retries: Annotated[int, Field(ge=0, le=1_000_000)] = 7
    """The number of timeouts in a row that a QP survives. One more timeout fails its flow. NAKs do
    not count."""
    window: _Window | None = None
    """The most payload that a QP may have in flight, for WRITE and SEND. The value `bdp` means the
    QP's current rate times the base RTT, and applies to READs too. Under `selective` recovery the
    default is one bandwidth-delay product, and the maximum is 2,048 packets."""
    base_rtt: Annotated[Duration, Field(gt=0, le=100 * 10**9)] | None = None
    """The longest round-trip time on the idle fabric. The congestion controls and the timeouts of
    selective repeat are scaled to it. By default it is computed from the topology. `perf` between
    two programs has no topology, so give it there."""
    first_psn: Annotated[Any, AfterValidator(_check_psn)] = "random"
    """The packet sequence number (PSN) at which both ends of every QP start, or `random`. Between
    two `perf` programs, the client's value is used."""
    source_ports: Annotated[str, one_of(("per-qp", "per-host"))] = "per-qp"
    """With `per-qp`, each QP has its own UDP source port. With `per-host`, all QPs between two
    hosts share one port, as they do under UCX."""
    ack_request_every: Annotated[int, Field(ge=1, le=2**20)] = 1
    """The sender requests an ACK (sets AckReq) once in this many packets. It also does so on the
    last packet of a message, and when its window is full. Under a congestion control that reads
    ACKs, every packet requests one."""
    ack_delay: Duration = 0
    """The time for which the receiver delays a requested ACK, so that one ACK covers several
    packets."""
    ack_jitter: Duration = 0
    """The receiver delays each ACK further by a random time of up to this. A QP's ACKs stay in
    order, and each covers all packets that arrived while it waited."""
    nak_interval: Duration = 4_000
    """The shortest time between two NAKs for the same PSN. With 0, each NAK is sent only once, as
    the standard says."""
    nak_cuts_rate: bool = True
    """Whether the congestion control also treats a NAK as a sign of congestion."""
    repace: bool = False
    """Whether a rise in a QP's rate also shortens its current wait for the next packet. Without
    this, a QP whose rate once fell to 1 Mb/s sends nothing for 9 ms."""
    pfc_priority: Priority = 3
    """The PFC priority of data packets."""
    scheduler: Annotated[str, one_of(SCHEDULERS)] = "round-robin"
    """How a host shares its link among its QPs."""
    chunk: Annotated[Size, Field(ge=256, le=2**30)] = 1500
    """For the scheduler `palos`: the mean payload that a QP sends in one turn."""
    priority_limit: Annotated[Size, Field(le=2**30)] = 4096
    """For the scheduler `palos`: the largest message of a latency-sensitive flow that is still
    served first."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_nic(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        preset = NICS.get(str(table.get("nic")).lower(), {})
        filled = preset | dict(table)
        if isinstance(dcqcn := filled.get("dcqcn"), Mapping):
            filled["dcqcn"] = in_our_names(preset.get("dcqcn", {})) | in_our_names(dcqcn)
        return filled

    @property
    def connection_options(self) -> dict[str, Any]:
        """The keyword arguments of `Connections` that these settings decide."""
        first_psn = None if self.first_psn == "random" else self.first_psn
        return {"first_psn": first_psn, "shared_ports": self.source_ports == "per-host"}

    @property
    def acks_each(self) -> bool:
        """Whether every packet is answered, whatever `ack_request_every` says."""
        from testbed.nic.endpoint import acks_each

        return self.window == "bdp" or acks_each(self.algorithm)

    @property
    def failure_timeout(self) -> int:
        """A QP that has had no answer for this long has used up its retries."""
        return (self.retries + 2) * self.retransmit_timeout


def make_endpoint(
    config: EndpointConfig, pool: Pool, plan: "Plan", bdp: int = 0, base_rtt: int = 0
) -> "Endpoint":
    return endpoint_maker(config, pool, bdp, base_rtt)(plan)


def endpoint_maker(
    config: EndpointConfig,
    pool: Pool,
    bdp: int = 0,
    base_rtt: int = 0,
    bonded: bool = False,
    bond_by_qp: bool = False,
) -> Callable[["Plan"], "Endpoint"]:
    """For many endpoints, whose settings are worked out once.

    `bdp` is the fabric's bandwidth-delay product in bytes, and `base_rtt` its longest RTT.
    """
    from testbed.nic.endpoint import MAX_SELECTIVE_WINDOW, Endpoint

    base_rtt = config.base_rtt or base_rtt
    if config.acks_each and not base_rtt:
        setting = 'the window "bdp"' if config.window == "bdp" else config.cc
        raise BadInput(f"{setting} needs the fabric's round trip; set endpoint.base_rtt")
    selective, rate_window = config.recovery == "selective", config.window == "bdp"
    window = -(-((not rate_window and config.window) or (bdp if selective else 0)) // config.mtu)
    if selective:
        window = min(window or MAX_SELECTIVE_WINDOW, MAX_SELECTIVE_WINDOW)
    not_in_c = {"recovery", "scheduler", "nic", "first_psn", "source_ports"}
    settings = node_settings(EndpointConfig, config, not_in_c)
    settings |= {"base_rtt": base_rtt, "rate_window": rate_window}
    settings |= {"bonded": bonded, "bond_by_qp": bond_by_qp}
    settings |= {"window": window, "selective": selective, "palos": config.scheduler == "palos"}
    # IRN's two timeouts. They grow with a longer retransmit_timeout, which means a slower fabric.
    timeout = config.retransmit_timeout
    for name, short in ("selective_timeout_low", 100_000), ("selective_timeout_high", 320_000):
        settings[name] = min(timeout, max(short, short * timeout // _RETRANSMIT_TIMEOUT))
    return partial(Endpoint, pool, chooser("cc", "fg_endpoint_settings", settings))
