"""The settings that both daemons have, and how they are read from a file and options."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field

from native.base.errors import BadInput
from native.base.files import read_text
from native.base.overrides import overridden
from native.base.settings import (
    MAX_TOML_BYTES,
    Duration,
    Probability,
    Rate,
    Settings,
    one_of,
    read_toml,
    validate,
)
from native.binding.node import Link
from native.daemon.ports import PORT_KINDS


class LinkConfig(Settings):
    """What a daemon emulates on an interface. By default, nothing."""

    rate: Rate = 0
    """The rate of the emulated link. 0 means no limit."""
    delay: Duration = 0
    """The one-way delay of the emulated link."""
    loss: Probability = 0.0
    """The probability that the link loses a frame."""
    down: bool = False
    """Whether the link has failed, so that no frame passes."""
    cut_through: bool = False
    """Whether a frame is sent at the start of its time on the link, instead of at the end."""

    @classmethod
    def of(cls, link: Link) -> Self:
        return cls(**asdict(link))

    @property
    def link(self) -> Link:
        return Link(**dict(self))


class DpdkConfig(Settings):
    eal: tuple[str, ...] = ("--no-huge", "--no-pci", "-m", "512")
    """The arguments for DPDK's Environment Abstraction Layer (EAL)."""
    devices: dict[str, str] = Field(default_factory=dict)
    """DPDK's device arguments for each port. An interface that is not listed uses DPDK's AF_XDP
    driver."""
    queues: Annotated[int, Field(ge=1, le=64)] | None = None
    """The number of queues of each device. The default is the number that its kernel interface has,
    or 1 if there is no such interface."""
    mtu: Annotated[int, Field(ge=576, le=9216)] | None = None
    """The MTU of each device, in bytes. The default is the MTU of its kernel interface, or enough
    for jumbo frames if there is no such interface."""


class DaemonConfig(Settings):
    port: Annotated[str, one_of(PORT_KINDS)] = "auto"
    """How the daemon receives and sends frames. `auto` chooses `af_xdp` if that works, and
    otherwise `scapy`, with a warning."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    """The seed of the daemon's random choices."""
    zero_copy: bool = True
    """Whether AF_XDP may use zero-copy mode. It does so only where the driver is known to handle
    frames of the full MTU in that mode."""
    dpdk: DpdkConfig = DpdkConfig()
    """The settings for `port = "dpdk"`."""

    @classmethod
    def upgraded(cls, table: dict[str, Any], file: Path) -> dict[str, Any]:
        """Converts the table of a file that may be from an earlier release."""
        return table


Config = TypeVar("Config", bound=DaemonConfig)


def load_config(model: type[Config], path: Path | None, overrides: Mapping[str, Any]) -> Config:
    """Options win over the file, which is TOML unless its name ends in .json."""
    if path is None:
        return validate(model, overridden({}, overrides), "options")
    table = _read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
    source = f"{path} with its options" if overrides else str(path)
    return validate(model, overridden(model.upgraded(table, path), overrides), source)


def _read_json(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None
    if not isinstance(table, dict):
        raise BadInput(f"{path}: must hold one JSON object of settings")
    return table
