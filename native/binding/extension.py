"""The compiled extension, and conversions that every wrapper needs."""

from collections.abc import Callable
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address
from socket import AF_INET, AF_INET6, inet_pton
from typing import Any

from native._flowgap import ffi, lib

__all__ = ["ffi", "lib"]

CData = Any
_IPV4_PREFIX = bytes(10) + b"\xff\xff"


def owned(pointer: CData, free: Callable[[CData], None]) -> CData:
    """Ties what a C constructor returned to the life of a Python object."""
    if pointer == ffi.NULL:
        raise MemoryError
    return ffi.gc(pointer, free)


def fields(struct: CData) -> dict[str, Any]:
    """The plain numbers in a C struct, by name."""
    return {name: getattr(struct, name) for name in _numbers_in(ffi.typeof(struct))}


@cache
def _numbers_in(kind: CData) -> list[str]:
    members = (kind.item if kind.kind == "pointer" else kind).fields
    return [name for name, at in members if at.type.kind == "primitive"]


def enum_names(enum: str, prefix: str) -> tuple[str, ...]:
    """The members of a C enum that counts from zero, in lower case and without their prefix."""
    members = ffi.typeof(enum).elements
    return tuple(members[value].removeprefix(prefix).lower() for value in sorted(members))


def address_bytes(address: str | IPv4Address | IPv6Address) -> bytes:
    """The 16 bytes of an fg_address."""
    text = str(address).partition("%")[0]  # without an IPv6 zone
    return inet_pton(AF_INET6, text) if ":" in text else _IPV4_PREFIX + inet_pton(AF_INET, text)


def address_text(address: CData) -> str:
    return _format_address(ffi.buffer(address.bytes)[:])


@lru_cache(maxsize=4096)
def _format_address(packed: bytes) -> str:
    full = IPv6Address(packed)
    return str(full.ipv4_mapped or full)
