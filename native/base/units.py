"""Durations, rates and sizes: text with units outside; ns, bits per second and bytes inside."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from native.base.errors import BadInput

_QUANTITY = re.compile(r"\s*((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*(\S*)\s*")


@dataclass(frozen=True)
class Dimension:
    name: str
    example: str
    units: dict[str, int]  # as written out, smallest first
    spellings: dict[str, int]  # also read
    limit: str

    @cached_property
    def _greatest(self) -> Decimal:
        return self._read(self.limit)

    def parse(self, text: str) -> int:
        value = self._read(text)
        if value > self._greatest:
            raise BadInput(f"the {self.name} '{text}' is over the limit of {self.limit}")
        if value and not round(value):
            raise BadInput(f"the {self.name} '{text}' is under the minimum of {self.format(1)}")
        return round(value)

    def _read(self, text: str) -> Decimal:
        match = _QUANTITY.fullmatch(text)
        if match and not match[2] and not Decimal(match[1]):
            return Decimal(0)
        scale = match and (self.units.get(match[2]) or self.spellings.get(match[2]))
        if not match or not scale:
            raise BadInput(
                f"'{text}' is not a {self.name}: write a number and a unit, such as "
                f"{self.example} (units: {', '.join(self.units)})"
            )
        return Decimal(match[1]) * scale

    def format(self, value: int) -> str:
        """The shortest text that `parse` reads back exactly."""
        texts = [
            f"{Decimal(value) / scale:f}{unit}"
            for unit, scale in self.units.items()
            if scale <= max(value, 1)
        ]
        return min(reversed(texts), key=len)

    def approximate(self, value: float) -> str:
        """Three digits or so, for people to read."""
        fitting = [unit for unit in self.units.items() if unit[1] <= max(abs(value), 1)]
        unit, scale = fitting[-1]
        scaled = round(value / scale, 4)  # any less would take an exponent
        return f"{scaled:.0f}{unit}" if abs(scaled) >= 100 else f"{scaled:.3g}{unit}"


_DECIMAL = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}

DURATION = Dimension(
    "duration",
    "16us",
    {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9},
    {"µs": 10**3, "μs": 10**3, "min": 60 * 10**9, "h": 3600 * 10**9},
    limit="8760h",
)
RATE = Dimension(
    "rate",
    "100Gbps",
    {"bps": 1, "Kbps": 10**3, "Mbps": 10**6, "Gbps": 10**9, "Tbps": 10**12},
    {
        spelling: scale
        for prefix, scale in _DECIMAL.items()
        for unit in ("bps", "b/s", "bit", "bit/s")
        for spelling in (prefix + unit, prefix.lower() + unit)
    },
    limit="100Tbps",
)
SIZE = Dimension(
    "size",
    "64KiB",
    {"B": 1, "KB": 10**3, "KiB": 2**10, "MB": 10**6, "MiB": 2**20, "GB": 10**9, "GiB": 2**30},
    {"kB": 10**3, "TB": 10**12, "TiB": 2**40},
    limit="1024TiB",
)


def readable(value: float, digits: int = 3) -> str:
    """That many significant digits, or all that stand before the point, and never an exponent."""
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return f"{Decimal(f'{value:.{digits}g}'):,f}"


def counted(count: int, thing: str) -> str:
    """Such as "1 flow" or "1,200 flows"."""
    return f"{count:,} {thing}{'s' * int(count != 1)}"


def format_us(microseconds: float | None) -> str:
    """For the figures of a JSON document, which are in microseconds."""
    return "-" if microseconds is None else DURATION.approximate(microseconds * 1e3)
