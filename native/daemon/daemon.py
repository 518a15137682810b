"""What the agent and the switch share as daemons: threads, ports, status and changes."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from threading import RLock
from typing import Any, ClassVar, Generic

from native.base import declarations
from native.base.console import note, warn
from native.base.declarations import combined, counters_of
from native.base.errors import BadInput, RunFailed, suggestion
from native.base.interfaces import (
    IFF_PROMISC,
    IFF_UP,
    XDP_MODES,
    Interface,
    disable_offloads,
    find_interface,
    harmful_offloads,
    netlink,
    refuse_if_addressed,
)
from native.base.overrides import flattened, overridden
from native.base.settings import validate
from native.binding.dpdk_device import is_device
from native.binding.loop import Timing
from native.binding.mirror import Mirror
from native.binding.node import DROP_REASONS, Counters, PortCounters
from native.binding.port import UNSEEN, Port, Take
from native.daemon.config import Config
from native.daemon.control import Chunk, Document
from native.daemon.guardian import Guardian, Kind, guarded
from native.daemon.ports import check_distinct, open_ports
from native.daemon.worker import NodeType, Result, Worker

_DRAIN_TIME = 2 * 10**9

PACKETS, PORT, TIMING = map(counters_of, (Counters, PortCounters, Timing))
# All threads share a port's devices, so these are read once and not combined.
DEVICE = (
    declarations.Counter(
        "bypassed", "integer", "total", "Frames left to the kernel while the loop was stuck."
    ),
    declarations.Counter(
        "copied",
        "integer",
        "total",
        "Frames copied because they could not stay in the port's buffers.",
    ),
)


class Daemon(ABC, Generic[Config, NodeType]):
    """Forwards from `start` until `stop`. Any thread may call its methods."""

    name: ClassVar[str]
    settings: type[Config]
    fixed: ClassVar[tuple[str, ...]]  # keys that only a restart can change
    # The counters under `stats`, those that its kind of node adds to a port, and those of a flow.
    stats: ClassVar[tuple[declarations.Counter, ...]]
    port_stats: ClassVar[tuple[declarations.Counter, ...]] = ()
    flow_counters: ClassVar[tuple[declarations.Counter, ...]] = ()

    def __init__(self, config: Config) -> None:
        self.config = config
        self.ports: list[Port] = []
        self.workers: list[Worker[NodeType]] = []
        self._undo = ExitStack()
        self._lock = RLock()
        self._stopped = False
        self._carriers: dict[str, tuple[int, bool]] = {}
        self._captured: set[str] = set()

    @abstractmethod
    def _open(self) -> None:
        """Opens the ports and makes the workers. What must be undone goes on `_undo`."""

    @abstractmethod
    def _apply(self, config: Config, worker: Worker[NodeType]) -> None:
        """Applies the settings to a worker's node. It runs in that thread, or before it starts."""

    @abstractmethod
    def _stats(self, node: NodeType) -> Document:
        """Reads the node's statistics. It runs in the node's thread."""

    def _port_stats(self, node: NodeType, number: int) -> Document:
        return {}

    def _details(self, flows: int, cuts: int) -> Document:
        """Long lists, which are read while the loops go on."""
        return {}

    def _check_change(self, config: Config) -> None:
        old, new = (
            dict(flattened(each.model_dump()), dpdk=each.dpdk) for each in (self.config, config)
        )
        for key in ("port", "seed", "zero_copy", "dpdk", *self.fixed):
            if old[key] != new[key]:
                raise BadInput(f"{key} cannot change while the {self.name} runs; restart it")

    def _release_held(self, worker: Worker[NodeType]) -> None:
        """Sends on whatever the node holds."""
        worker.loop.drain(_DRAIN_TIME)

    def start(self) -> None:
        with self._undo:
            self._open()
            for worker in self.workers:
                self._apply(self.config, worker)
            for worker in self.workers:
                worker.start()
                self._undo.callback(worker.stop)
            self._on_all_workers(lambda _: None)  # each loop has now had a turn
            self._undo = self._undo.pop_all()

    def stop(self) -> Document:
        """Empties the nodes, undoes what `start` did, and returns the last status."""
        with self._lock, self._undo:
            self._on_all_workers(self._release_held)
            self._on_all_workers(lambda worker: worker.loop.drain(_DRAIN_TIME, leave=True))
            status = self.status()
            self._stopped = True
        if held := status["counters"]["held"]:
            warn(f"{held} held packets were lost at exit: their link was paused, down or too slow")
        return status

    def status(self, flows: int = 1000, cuts: int = 2**16) -> Document:
        with self._lock:
            parts = self._on_all_workers(self._snapshot)
            counters, stats, timing = (
                [part[key] for part in parts] for key in ("counters", "stats", "timing")
            )
            ports = [
                {"interface": port.interface}
                | combined(PORT + self.port_stats, [part["ports"][number] for part in parts])
                | {"losses": port.losses(), "bypassed": port.bypassed()}
                | {"mode": port.mode, "copied": port.copied()}
                for number, port in enumerate(self.ports)
            ]
            drops = {why: sum(at["drops"][why] for at in counters) for why in DROP_REASONS}
            algorithm = self.workers[0].node.choice.algorithm
            return {
                "daemon": self.name,
                "pid": os.getpid(),
                "port": self.ports[0].kind,
                "fallback": self.ports[0].fallback,
                "threads": len(self.workers),
                "now": max(part["now"] for part in parts),
                "epoch": self.workers[0].loop.epoch,
                "config": self.config.model_dump(mode="json"),
                "counters": combined(PACKETS, counters) | {"drops": drops},
                "ports": ports,
                "timing": combined(TIMING, timing),
                "stats": combined(self.stats, stats),
                "units": {at.name: at.unit for at in self.stats},
                "algorithm": {
                    "name": algorithm.name,
                    "sha256": algorithm.sha256,
                    "fault": next(filter(None, (at.node.fault() for at in self.workers)), None),
                    "counters": combined(algorithm.counters, [at["algorithm"] for at in parts]),
                    "units": {at.name: at.unit for at in algorithm.counters},
                },
                **self._details(flows, cuts),
            }

    def change(self, changes: Mapping[str, Any], dry_run: bool = False) -> Document:
        with self._lock:
            given = self.config.model_dump(mode="json", exclude_unset=True)
            table = overridden(given, dict(flattened(changes)))
            config = validate(type(self.config), table, "")
            (self._check_change if dry_run else self.reconfigure)(config)
            return config.model_dump(mode="json")

    def reconfigure(self, config: Config) -> None:
        with self._lock:
            self._check_change(config)
            self._on_all_workers(lambda worker: self._apply(config, worker))
            self.config = config

    @contextmanager
    def capture(self, interfaces: Sequence[str]) -> Iterator[Callable[[], Chunk]]:
        """Gives a function that takes what these ports have newly sent and received."""
        names = [port.interface for port in self.ports]
        with self._lock:
            if unknown := set(interfaces) - set(names):
                raise BadInput(f"no port is on {min(unknown)}; {suggestion(min(unknown), names)}")
            if len(self.workers) > 1:
                raise RunFailed(f"only a {self.name} with one thread can capture")
            if self._captured.intersection(interfaces):
                raise RunFailed("a capture of that port is running already; end it first")
            numbers = list(map(names.index, interfaces))
            before = self._receive_losses(numbers)
            (mirror,) = self._on_all_workers(
                lambda worker: Mirror(worker.loop, worker.node, numbers)
            )
            self._captured.update(interfaces)

        def take() -> Chunk:
            with self._lock:
                ((records, frames, unread),) = self._on_all_workers(lambda _: mirror.take())
                missed = self._receive_losses(numbers) + Counter(unread=unread) - before
            return {"frames": frames, "missed": dict(missed)}, records

        try:
            yield take
        finally:
            with self._lock:
                self._captured.difference_update(interfaces)
                self._on_all_workers(lambda _: mirror.close())

    def _receive_losses(self, numbers: Iterable[int]) -> Counter[str]:
        counts = [self.ports[number].losses() for number in numbers]
        return Counter({cause: sum(each[cause] for each in counts) for cause in UNSEEN})

    def check(self) -> None:
        """Raises if its algorithm has failed."""
        with self._lock:
            for worker in self.workers:
                worker.node.check()

    def watch_interfaces(self) -> None:
        """Says when one goes down or comes back, and fails if one is gone for good."""
        for name, (index, was_running) in self._carriers.items():
            try:
                found = find_interface(name)
            except (BadInput, OSError):
                found = None
            if not found or found.index != index:
                raise RunFailed(f"the interface {name} is gone; restart the {self.name} on another")
            if found.running != was_running:
                self._carriers[name] = index, found.running
                note(f"{name} is up" if found.running else f"{name} is down; its frames are lost")

    def _kernel_interfaces(self, names: Sequence[str]) -> list[Interface]:
        """The kernel interfaces among these names, leaving out devices that only DPDK knows."""
        devices = [name for name in names if is_device(name, self.config.dpdk.devices)]
        if devices and self.config.port != "dpdk":
            raise BadInput(f"there is no interface '{devices[0]}'; a DPDK device needs --port dpdk")
        return [find_interface(name) for name in names if name not in devices]

    def _open_ports(self, names: Sequence[str], take: Take) -> Guardian:
        """Returns the guardian, for further changes to the interfaces."""
        check_distinct(names)
        interfaces = self._kernel_interfaces(names)
        if unknown := self.config.dpdk.devices.keys() - set(names):
            raise BadInput(f"dpdk.devices.{min(unknown)}: {suggestion(min(unknown), names)}")
        for interface in interfaces:
            refuse_if_addressed(interface)
        guardian = self._undo.enter_context(guarded(interfaces))
        for interface in interfaces:
            self._prepare(interface, guardian)
            self._carriers[interface.name] = interface.index, True
        kind = self.config.port
        options: dict[str, Any] = {} if kind == "scapy" else {"zero_copy": self.config.zero_copy}
        if kind == "dpdk":
            options = dict(self.config.dpdk)
        self.ports = open_ports(names, kind, take, one_loop=True, **options)
        for port in self.ports:
            self._undo.enter_context(port)
        return guardian

    def _prepare(self, interface: Interface, guardian: Guardian) -> None:
        """Turns offloads off and brings the interface up, until the daemon ends."""

        def restore_later(kind: Kind, **settings: Any) -> None:
            self._undo.enter_context(guardian.restoring(kind, interface.index, **settings))

        restore_later("features", **dict.fromkeys(harmful_offloads(interface.name), True))
        disable_offloads(interface.name)
        with netlink() as ip:
            (link,) = ip.link("get", index=interface.index)
            if not link["flags"] & IFF_UP:
                restore_later("link", state="down")
                ip.link("set", index=interface.index, state="up")
        # With our own ports, promiscuous mode and the XDP program end with the process. DPDK's
        # drivers set them permanently, so they must be undone.
        if self.config.port == "dpdk":
            restore_later("link", flags=link["flags"] & IFF_PROMISC, change=IFF_PROMISC)
            if not link.get_nested("IFLA_XDP", "IFLA_XDP_PROG_ID"):
                for mode in XDP_MODES:
                    removal = [("IFLA_XDP_FD", -1), ("IFLA_XDP_FLAGS", mode)]
                    restore_later("link", xdp={"attrs": removal})

    def _on_all_workers(self, job: Callable[[Worker[NodeType]], Result]) -> list[Result]:
        if self._stopped:
            raise RunFailed(f"the {self.name} has stopped")
        return [future.result() for future in [worker.submit(job) for worker in self.workers]]

    def _snapshot(self, worker: Worker[NodeType]) -> Document:
        node = worker.node
        return {
            "now": worker.loop.now,
            "counters": asdict(node.counters()),
            "stats": self._stats(node),
            "algorithm": node.algorithm_counters(),
            "timing": asdict(worker.loop.timing()),
            "ports": [
                vars(node.port_counters(number)) | self._port_stats(node, number)
                for number in range(node.port_count)
            ],
        }
