"""What a daemon's port names mean to DPDK. This needs no DPDK."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from native.base.interfaces import Interface, find_interface, has_interface, receive_queues

DEFAULT_MTU = 9000
_PCI_ADDRESS = re.compile(r"([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", re.IGNORECASE)


@dataclass(frozen=True)
class Device:
    port: str  # what the daemon calls it
    devargs: str
    queues: int
    mtu: int

    @property
    def is_pci(self) -> bool:
        return bool(_PCI_ADDRESS.fullmatch(self.devargs.partition(",")[0]))

    @property
    def name(self) -> str:
        """As DPDK spells it."""
        name = self.devargs.partition(",")[0]
        if not self.is_pci:
            return name
        return name.lower() if name.count(":") == 2 else f"0000:{name.lower()}"


def is_device(name: str, devices: Mapping[str, str]) -> bool:
    """Whether the name stands for a device that has no kernel interface."""
    known = name in devices or name.startswith("net_") or Device(name, name, 0, 0).is_pci
    return known and not has_interface(name)


def find_device(
    name: str, devices: Mapping[str, str], queues: int | None = None, mtu: int | None = None
) -> Device:
    if is_device(name, devices):
        return Device(name, devices.get(name, name), queues or 1, mtu or DEFAULT_MTU)
    return device_on(find_interface(name), devices, queues, mtu)


def device_on(
    interface: Interface,
    devices: Mapping[str, str],
    queues: int | None = None,
    mtu: int | None = None,
) -> Device:
    """An interface that is not in `devices` gets DPDK's AF_XDP driver."""
    name = interface.name
    queues = queues or receive_queues(name)
    # Busy polling would cost a system call for each look at an empty ring.
    default = f"net_af_xdp{interface.index},iface={name},queue_count={queues},busy_budget=0"
    return Device(name, devices.get(name, default), queues, mtu or interface.mtu)
