"""A daemon's status as Prometheus metrics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.registry import Collector

from native.base.console import note
from native.base.declarations import TABLES
from native.base.errors import BadInput, RunFailed
from native.binding.algorithms import find
from native.daemon.control import Document
from native.daemon.report import TIME_STATS

# Each flow is several time series, which a Prometheus server keeps for weeks.
MAX_FLOWS = 100

_TIMES = (*TIME_STATS, "late_p50", "late_p99", "late_max", "skipped")
_GAUGE_WORDS = ("held", "queued", "buffered", "max", "threshold", "late", "busy", "zero")
_KINDS = {table: kind for kind, table in TABLES.items()}
_UNITS = {"time": ("_seconds", 1e9), "size": ("_bytes", 1), "rate": ("_bits_per_second", 1)}

Sample = tuple[str, dict[str, str], float]


class StatusCollector(Collector):
    def __init__(self) -> None:
        self._status: Callable[[int, int], Document] | None = None

    def watch(self, status: Callable[[int, int], Document]) -> None:
        self._status = status

    def collect(self) -> list[Metric]:
        if not self._status:
            return []
        status = self._status(MAX_FLOWS, 0)
        families: dict[str, Metric] = {}
        for key, labels, value in _samples(status):
            gauge = any(word in key.split("_") for word in _GAUGE_WORDS)
            name = f"flowgap_{status['daemon']}_{key.removesuffix('_total')}"
            if key in _TIMES:
                name, value = f"{name}_seconds", value / 1e9
            if name not in families:
                families[name] = Metric(
                    name, key.replace("_", " "), "gauge" if gauge else "counter"
                )
            families[name].add_sample(name if gauge else f"{name}_total", labels, value)
        return [*families.values(), *_algorithm_metrics(status)]


def _algorithm_metrics(status: Document) -> Iterator[Metric]:
    kind, running = _KINDS[status["daemon"]], status["algorithm"]
    for counter in find(kind, running["name"]).counters:
        suffix, scale = _UNITS.get(counter.unit, ("", 1))
        name = f"flowgap_{status['daemon']}_{kind}_{counter.name.removesuffix(suffix)}{suffix}"
        family = Metric(name, counter.about, "gauge" if counter.gauge else "counter")
        value = running["counters"][counter.name] / scale
        family.add_sample(
            name if counter.gauge else f"{name}_total", {kind: running["name"]}, value
        )
        yield family


def _samples(status: Document) -> Iterator[Sample]:
    counters = dict(status["counters"])
    for reason, count in counters.pop("drops").items():
        yield "drops", {"reason": reason}, count
    yield from ((f"{key}_packets", {}, count) for key, count in counters.items())
    yield from ((key, {}, value) for key, value in status["stats"].items())
    yield from ((key, {}, value) for key, value in status["timing"].items() if key != "paused")
    for port in status["ports"]:
        labels = {"interface": port.pop("interface")}
        yield "port_zero_copy", labels, int(port.pop("mode") == "zero copy")
        for cause, count in port.pop("losses").items():
            yield "port_losses", labels | {"cause": cause}, count
        yield from ((f"port_{key}", labels, value) for key, value in port.items())
    for flow in status.get("flows", ()):
        labels = {key: str(flow[key]) for key in ("src", "dst", "qp")}
        for key in ("packets", "bytes", "flowlets", "gaps_injected"):
            yield f"flow_{key}", labels, flow[key]


def parse_address(text: str) -> tuple[str, int]:
    """PORT, which is on loopback, or ADDRESS:PORT."""
    address, _, port = text.strip().rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16):
        raise BadInput(f"--metrics {text}: write a port or an address and port, such as 9464")
    return address.strip("[]") or "127.0.0.1", int(port)


@contextmanager
def serve_metrics(where: str) -> Iterator[StatusCollector]:
    address, port = parse_address(where)
    collector, registry = StatusCollector(), CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = start_http_server(port, address, registry)
    except OSError as error:
        raise RunFailed(
            f"--metrics {where}: cannot listen on {address}:{port} ({error.strerror}); "
            "choose another, and see that its interface is up"
        ) from None
    note(f"metrics on {address}:{port}, at /metrics")
    try:
        yield collector
    finally:
        server.shutdown()
        server.server_close()
