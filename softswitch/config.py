"""The switch's settings, as in a scenario's `[switch]` table."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from native.algorithms.settings import AlgorithmSettings, node_settings
from native.base.errors import BadInput
from native.base.priorities import (
    Priority,
    PriorityMap,
    Trust,
    priority_tables,
    trusting_a_lone_priority,
)
from native.base.settings import Duration, Probability, Rate, Size, one_of
from native.base.units import SIZE
from native.binding.choice import chooser
from native.binding.packet import Pool
from softswitch.binding import Routes, Switch

RECOVERIES = ("pfc", "go-back-n", "lightning", "selective")
HASHES = ("5-tuple", "qp")
MIN_BUFFER, MAX_BUFFER = 16 * 2**10, 2**30
_ACK_PRIORITY = 6


class SwitchConfig(AlgorithmSettings):
    kind = "balancer"

    balancer: str = "letflow"
    """The rule by which a switch chooses among equally short paths. Each balancer has keys of its
    own."""
    timeout: Duration = 100_000
    """The flowlet timeout. A packet begins a new flowlet if the gap before it is strictly longer
    than this."""
    flowlet_entries: Annotated[int, Field(ge=0, le=2**20)] = 0
    """The number of entries in a hashed flowlet table, in which flows can collide. SAI's default is
    512. With 0, each 5-tuple has its own entry."""
    max_flows: Annotated[int, Field(ge=1, le=2**22)] = 2**16
    """The number of entries in each table that is kept per flow: for flowlets, READ responses,
    ConWeave and Lightning."""
    pin: bool = False
    """Whether each flow keeps its first next hop for good. `agent.repath = "none"` turns this on.
    It has nothing to do with the policy `pin`."""
    hash: Annotated[str, one_of(HASHES)] = "5-tuple"
    """What the switch hashes. With `qp`, it hashes RoCEv2's destination QP together with the
    5-tuple, and a host with two bonded links chooses its link by the QP alone."""
    hash_seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """One hash seed for all switches, which causes hash polarisation. By default each switch has
    its own seed."""

    recovery: Annotated[str, one_of(RECOVERIES)] = "pfc"
    """How the fabric deals with a full buffer. With `pfc` the fabric is lossless: the switch pauses
    its neighbours. With any other value it drops packets, and the NICs send them again. With
    `lightning` the switch also reports each drop to the sender."""
    buffer: Size = 9 * 2**20
    """The size of the packet buffer that all ports share, from 16KiB to 1GiB."""
    pfc_alpha: Annotated[float, Field(gt=0, le=64)] = 1 / 16
    """The dynamic PFC threshold. The switch pauses a priority on an ingress port when that priority
    holds more than this fraction of the free buffer."""
    trust: Trust = "auto"
    """Which header field gives a frame its PFC priority. `dscp` uses the DSCP. `pcp` uses the outer
    VLAN tag, and gives 0 to a frame without a tag. `auto` uses the tag's priority unless that is 0,
    and otherwise the DSCP. With `none`, RoCEv2 data gets `pfc_priority`, and all other frames get 6
    (or 7, if data has 6)."""
    priority_map: PriorityMap = Field(default_factory=dict)
    """The PFC priority of each DSCP value, such as `{ 26 = 5 }`. For a DSCP that is not listed, the
    priority is its top three bits."""
    pfc_priority: Priority = 3
    """The PFC priority of data if `trust` is `none`. If you give this key and no `trust`, then
    `trust` becomes `none`."""
    extra_headroom: Duration = 0
    """Extra PFC headroom, given as the time by which a neighbour may react late to a pause.
    `run --live` adds an allowance of its own."""
    watchdog_detection: Annotated[Duration, Field(gt=0)] | None = None
    """Turns on the PFC watchdog, which treats a pause that lasts this long as a PFC storm."""
    watchdog_restoration: Annotated[Duration, Field(gt=0)] | None = None
    """The time without a pause after which a PFC storm counts as over. The default is
    `watchdog_detection`."""

    ecn_min: Size = 100_000
    """The queue length below which no packet gets an ECN mark (Kmin)."""
    ecn_max: Size = 400_000
    """The queue length above which every packet gets an ECN mark (Kmax)."""
    ecn_probability: Probability = 0.2
    """The probability of an ECN mark at `ecn_max` (Pmax). The probability rises linearly from 0 at
    `ecn_min`."""
    ecn_rate: Annotated[Rate, Field(gt=0)] | None = None
    """The port rate for which `ecn_min` and `ecn_max` are meant. Each port then scales both
    thresholds by its own rate. By default all ports use the same thresholds."""

    @model_validator(mode="before")
    @classmethod
    def _trust_a_lone_priority(cls, table: Any) -> Any:
        return trusting_a_lone_priority(table, "pfc_priority")

    @field_validator("buffer")
    @classmethod
    def _check_buffer(cls, buffer: int) -> int:
        if not MIN_BUFFER <= buffer <= MAX_BUFFER:
            raise BadInput(f"use from {SIZE.format(MIN_BUFFER)} to {SIZE.format(MAX_BUFFER)}")
        return buffer

    @model_validator(mode="after")
    def _check_ecn(self) -> Self:
        if self.ecn_min > self.ecn_max:
            raise BadInput(
                f"ecn_min ({SIZE.format(self.ecn_min)}) is above ecn_max "
                f"({SIZE.format(self.ecn_max)}); lower the first or raise the second"
            )
        return self

    @property
    def hashes_qp(self) -> bool:
        return self.hash == "qp"

    @property
    def watchdog_times(self) -> tuple[int, int]:
        """The watchdog's detection and restoration times. Both are 0 without a watchdog."""
        detection = self.watchdog_detection or 0
        return detection, detection and (self.watchdog_restoration or detection)


def make_switch(config: SwitchConfig, pool: Pool, routes: Routes, seed: int = 0) -> Switch:
    """Switches with different numbers draw differently from the same seed."""
    return switch_maker(config, pool, seed)(routes)


def switch_maker(config: SwitchConfig, pool: Pool, seed: int) -> Callable[[Routes], Switch]:
    """For many switches, whose settings are worked out once."""
    choose = chooser("balancer", "fg_switch_config", _node_settings(config))
    return partial(Switch, pool, seed=seed, choose=choose)


def reconfigure(switch: Switch, config: SwitchConfig) -> None:
    """Applies from the next packet on. Only `max_flows` cannot change."""
    switch.configure(_node_settings(config))


def _node_settings(config: SwitchConfig) -> dict[str, Any]:
    modes = {"pfc": config.recovery == "pfc", "lightning": config.recovery == "lightning"}
    # With trust = "none", all but data takes the ACKs' usual priority, or the next if data has
    # that.
    non_data_priority = _ACK_PRIORITY + (config.pfc_priority == _ACK_PRIORITY)
    priorities = {
        "data_priorities": priority_tables(config.trust, config.priority_map, config.pfc_priority),
        "other_priorities": priority_tables(config.trust, config.priority_map, non_data_priority),
    }
    detection, restoration = config.watchdog_times
    optional = {
        "hash_qp": config.hashes_qp,
        "shares_hash_seed": config.hash_seed is not None,
        "hash_seed": config.hash_seed or 0,
        "watchdog_detection": detection,
        "watchdog_restoration": restoration,
        "ecn_rate": config.ecn_rate or 0,
    }
    not_in_c = {"recovery", "hash", "trust", "priority_map", "pfc_priority"}
    return node_settings(SwitchConfig, config, not_in_c) | modes | priorities | optional
