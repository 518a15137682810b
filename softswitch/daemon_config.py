"""The switch daemon's file: its ports, and its routes by interface name."""

from collections.abc import Sequence
from ipaddress import ip_address
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from native.base.errors import BadInput, suggestion
from native.base.settings import Duration, Settings
from native.base.units import DURATION
from native.binding.node import MAX_PORTS
from native.daemon.config import DaemonConfig, LinkConfig
from softswitch.binding import MAX_PATHS, Directory, Host, Reach, Routes
from softswitch.config import SwitchConfig

SwitchNumber = Annotated[int, Field(ge=0, lt=2**16)]


def _address(text: str) -> str:
    try:
        return str(ip_address(text.strip()))
    except ValueError:
        raise BadInput(
            f"'{text}' is not a host's address; routes are by host, as in 192.0.2.1"
        ) from None


def _mac(text: str) -> str:
    octets = text.strip().lower().replace("-", ":").split(":")
    is_octet = [len(octet) == 2 and set(octet) <= set("0123456789abcdef") for octet in octets]
    if text and is_octet != [True] * 6:
        raise BadInput(f"'{text}' is not a MAC address; write one such as 02:00:00:00:00:01")
    return ":".join(octets)


_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class PortConfig(Settings):
    interface: str
    """The name of the network interface."""
    host: bool | None = None
    """Whether the port leads to a host. On such a port the switch counts the flowlets that come in,
    and removes flowgap's trailers from packets that go out. By default a port leads to a host if it
    is the only `via` of some route."""
    link: LinkConfig = LinkConfig()
    """An emulated link for the frames that leave by this port."""
    ingress: LinkConfig = LinkConfig()
    """An emulated link for the frames that arrive on this port, for a sender that cannot emulate
    its own link. It queues up to 4 MiB."""


class RouteConfig(Settings):
    to: Annotated[
        tuple[Annotated[str, AfterValidator(_address)], ...], Field(min_length=1), _ONE_OR_MORE
    ]
    """The IP addresses of one host."""
    via: Annotated[tuple[str, ...], _ONE_OR_MORE]
    """The interfaces that lead to the host. The switch balances over them."""
    mac: Annotated[str, AfterValidator(_mac)] = ""
    """The host's MAC address. If you give it, the switch answers ARP and neighbour discovery for
    the host."""
    leaf: SwitchNumber = 0
    """The `number` of the switch to which the host is attached."""
    rtt: Duration = 0
    """For `conweave`: the round-trip time to the host's leaf. Give it in one route for each leaf.
    By default the fabric is assumed to be a leaf-spine whose links all have the delay of this
    switch's links."""
    hops: Annotated[int, Field(ge=0, lt=2**16)] = 0
    """For `conweave`: the number of links on the way to the host's leaf."""
    paths: Annotated[int, Field(ge=0, le=MAX_PATHS)] = 0
    """For `conweave`: the number of shortest paths to the host's leaf. It is the number of next
    hops, times the largest `paths` that any of those next hops has."""

    @property
    def host(self) -> Host:
        return Host(self.to, self.mac, self.leaf)


class SwitchDaemonConfig(DaemonConfig):
    number: SwitchNumber = 0
    """The number that identifies this switch to the others. `conga`, `conweave` and `lightning`
    need it."""
    addresses: Annotated[
        tuple[Annotated[str, AfterValidator(_address)], ...], Field(max_length=2), _ONE_OR_MORE
    ] = ()
    """The source addresses of the switch's ICMP errors, one for IPv4 and one for IPv6. The defaults
    are 198.19.0.1 and 2001:db8::1:1, each plus the switch's `number`."""
    ports: Annotated[tuple[PortConfig, ...], Field(min_length=1, max_length=MAX_PORTS)]
    """The switch's ports."""
    routes: tuple[RouteConfig, ...] = ()
    """The switch's routes, one for each host."""
    switch: SwitchConfig = SwitchConfig()
    """The keys of a scenario's `switch` table."""

    @property
    def interfaces(self) -> list[str]:
        return [port.interface for port in self.ports]

    @model_validator(mode="after")
    def _check_routes(self) -> Self:
        interfaces, seen = self.interfaces, set()
        for index, route in enumerate(self.routes):
            for name in route.via:
                if name not in interfaces:
                    raise BadInput(
                        f"routes[{index}].via: '{name}' is not a port of the switch; "
                        + suggestion(name, interfaces)
                    )
            for address in route.to:
                if address in seen:
                    raise BadInput(
                        f"routes[{index}].to: {address} has two routes; merge them into one"
                    )
                seen.add(address)
        return self

    def first_routes(self) -> Routes:
        """The routes that the switch starts with. They fix its hosts and which ports face them."""
        sole_next_hops = {route.via[0] for route in self.routes if len(route.via) == 1}
        faces_host = tuple(
            port.interface in sole_next_hops if port.host is None else port.host
            for port in self.ports
        )
        return self.routes_to(Directory([route.host for route in self.routes]), faces_host)

    def routes_to(self, directory: Directory, faces_host: tuple[bool, ...]) -> Routes:
        next_hops = self.next_hops(directory)
        return Routes.listed(directory, self.number, faces_host, next_hops, self.reach)

    @property
    def reach(self) -> dict[int, Reach]:
        """The paths to each leaf, by its number. Any one of a leaf's routes may give them."""
        given = [(at.leaf, Reach(at.rtt, at.hops, at.paths)) for at in self.routes]
        return {leaf: reach for leaf, reach in given if any(reach)}

    def next_hops(self, directory: Directory) -> list[tuple[int, ...]]:
        """A host of the directory that has no route here cannot be reached."""
        number = {name: index for index, name in enumerate(self.interfaces)}
        ways = {route.host: route.via for route in self.routes}
        return [tuple(number[name] for name in ways.get(host, ())) for host in directory.hosts]


def route_table(routes: Routes, interfaces: Sequence[str]) -> list[dict[str, Any]]:
    """The `routes` of a daemon's file, given the interface of each port."""
    return [
        {
            "to": list(host.addresses),
            "via": [interfaces[port] for port in hops],
            "mac": host.mac,
            "leaf": host.leaf,
            **_reach_keys(routes.reach.get(host.leaf, Reach())),
        }
        for host, hops in zip(routes.directory.hosts, routes.next_hops, strict=True)
    ]


def _reach_keys(reach: Reach) -> dict[str, Any]:
    return reach._asdict() | {"rtt": DURATION.format(reach.rtt)} if reach.hops else {}
