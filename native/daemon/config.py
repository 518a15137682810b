"""The settings that both daemons have, and how they are read from a file and options."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from native.base.errors import BadInput
from native.base.files import read_text
from native.base.overrides import overridden
from native.base.settings import (
    MAX_TOML_BYTES,
    Duration,
    Model,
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
    delay: Duration = 0
    loss: Probability = 0.0
    down: bool = False
    cut_through: bool = False

    @classmethod
    def of(cls, link: Link) -> Self:
        return cls(**asdict(link))

    @property
    def link(self) -> Link:
        return Link(**dict(self))


class DpdkConfig(Settings):
    eal: tuple[str, ...] = ("--no-huge", "--no-pci", "-m", "512")
    devices: dict[str, str] = Field(default_factory=dict)  # DPDK's devargs, by port
    # Of every device. Without them, its kernel interface's; or else one queue, and jumbo frames.
    queues: Annotated[int, Field(ge=1, le=64)] | None = None
    mtu: Annotated[int, Field(ge=576, le=9216)] | None = None


class DaemonConfig(Settings):
    port: Annotated[str, one_of(PORT_KINDS)] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    zero_copy: bool = True  # AF_XDP asks for it
    dpdk: DpdkConfig = DpdkConfig()


def load_config(model: type[Model], path: Path | None, overrides: Mapping[str, Any]) -> Model:
    """Options win over the file, which is TOML unless its name ends in .json."""
    if path is None:
        return validate(model, overridden({}, overrides), "options")
    table = _read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
    source = f"{path} with its options" if overrides else str(path)
    return validate(model, overridden(table, overrides), source)


def _read_json(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None
    if not isinstance(table, dict):
        raise BadInput(f"{path}: must hold one JSON object of settings")
    return table
