"""Opens interfaces as ports of the best kind that works."""

from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pkgutil import resolve_name

from native.base.console import warn
from native.base.errors import BadInput, RunFailed
from native.binding.port import Port, PortUnavailable, Take

# Imported when used, since Scapy alone takes longer to load than all the rest.
_KINDS = {
    "af_xdp": "native.binding.xdp_port:XdpPort",
    "scapy": "native.binding.scapy_port:ScapyPort",
    "dpdk": "native.binding.dpdk_port:DpdkPort",
}
PORT_KINDS = ("auto", *_KINDS)


def open_ports(
    interfaces: Sequence[str],
    kind: str = "auto",
    take: Take = "all",
    frames: int = 4096,
    **options: object,
) -> list[Port]:
    """Ports of one kind, in the calling thread's namespace. "auto" falls back to Scapy, aloud.

    `frames`, a power of two, is how many each queue can buffer while the loop is busy. The
    `options` are those of one kind alone.
    """
    try:
        return _open_all(interfaces, "af_xdp" if kind == "auto" else kind, take, frames, **options)
    except PortUnavailable as error:
        if kind != "auto":
            raise RunFailed(f"{error}; or try --port scapy") from None
        reason = str(error)
    ports = _open_all(interfaces, "scapy", take, frames)
    warn(f"{reason}; falling back to the Scapy port, which is far slower")
    for port in ports:
        port.fallback = reason
    return ports


def has_dpdk() -> bool:
    return find_spec("native._dpdk") is not None


def check_distinct(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise BadInput(f"the interface {name} is named twice; each port needs its own")


def _open_all(
    names: Sequence[str], kind: str, take: Take, frames: int, **options: object
) -> list[Port]:
    from native.base.interfaces import NEEDS_PRIVILEGE, find_interface

    check_distinct(names)
    interfaces = [find_interface(name) for name in names]
    port_class = resolve_name(_KINDS[kind])
    with ExitStack() as opened:
        try:
            ports = [
                opened.enter_context(port_class(one, take, frames, **options)) for one in interfaces
            ]
        except PermissionError:
            raise RunFailed(f"no permission to open {names[0]}; {NEEDS_PRIVILEGE}") from None
        opened.pop_all()
    return ports
