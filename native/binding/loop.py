"""The live driver."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

from native.binding.extension import CData, ffi, lib, owned
from native.binding.histogram import percentile
from native.binding.node import NEVER, Link, Node
from native.binding.port import Port

# By default, a closed loop stops its clock when it is this many real nanoseconds late.
CLOSED_LATENESS = 500_000
# By default, `run` returns after this many real nanoseconds, so that Python can handle signals.
_SLICE = 100_000_000


@dataclass(frozen=True)
class Timing:
    """How well a loop kept up, in real nanoseconds."""

    late_p50: Annotated[int, "time", "gauge", "How late timed work began, at the median."]
    late_p99: Annotated[int, "time", "gauge", "How late timed work began, at the 99th percentile."]
    late_max: Annotated[int, "time", "gauge", "How late timed work began, at worst."]
    paused: Annotated[
        int, "time", "common_total", "Time for which the packet loop's clock was stopped."
    ]
    skipped: Annotated[int, "time", "common_total", "Time that the loop was too late to make up."]
    busy: Annotated[
        float, "number", "gauge", "The fraction of the time that the loop was awake, from 0 to 1."
    ]


class Loop:
    """Runs nodes on the calling thread. Each port sends over the link that its node has for it.

    Nodes see real time divided by `dilation`, from 0 at the first run. In a `closed` loop no
    traffic comes from outside, so its clock stops whenever it is over `lateness` real ns late.
    A `punctual` one spins for the last moments before a node's deadline.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        dilation: float = 1,
        seed: int = 0,
        closed: bool = False,
        punctual: bool = False,
        lateness: int = CLOSED_LATENESS,
    ) -> None:
        self._index = {node: index for index, node in enumerate(nodes)}
        self._ports: list[Port] = []
        self._shared_links: list[CData] = []
        config = {
            "dilation": dilation,
            "seed": seed,
            "closed": closed,
            "punctual": punctual,
            "lateness": lateness,
        }
        pointers = [node.c for node in nodes]
        self._c = owned(lib.fg_loop_new(pointers, len(nodes), [config]), lib.fg_loop_free)

    def attach(
        self, node: Node, number: int, port: Port, share: Sequence[CData] | None = None
    ) -> None:
        """Joins a node's port to an interface, or to this thread's `share` of it."""
        self._ports.append(port)
        for device in share or port.queues:
            if not lib.fg_loop_attach(self._c, *self._place(node, number), device):
                raise MemoryError

    @staticmethod
    def share_link(senders: Sequence[tuple["Loop", Node]], number: int) -> None:
        """This port of each node sends on one link, and they divide its rate."""
        link = ffi.new("fg_shared_link *", {"loops": len(senders)})
        for loop, node in senders:
            loop._shared_links.append(link)
            lib.fg_loop_share_link(loop._c, *loop._place(node, number), link)

    def set_ingress(self, node: Node, number: int, link: Link) -> None:
        """Emulates a link on the way in, for a sender that cannot."""
        lib.fg_loop_set_ingress(self._c, *self._place(node, number), [asdict(link)])

    def mirror(self, node: Node, number: int, tap: CData) -> None:
        """Records what a port sends and receives. The loop borrows `tap`, until given NULL."""
        lib.fg_loop_mirror(self._c, *self._place(node, number), tap)

    def run(self, until: int = NEVER, wall: int = _SLICE) -> None:
        """Returns when the nodes' time is `until`, after `wall` real nanoseconds, or when woken.

        Python sees signals only between calls, and nodes may be changed there.
        """
        self._check_ports()
        lib.fg_loop_run(self._c, until, wall)
        self._check_ports()

    def drain(self, wall: int, leave: bool = False) -> bool:
        """Runs until no packet is held or on its way, and says whether that came about in time.

        With `leave`, what ports take only while the loop is alive then goes back to the kernel.
        """
        self._check_ports()
        return bool(lib.fg_loop_drain(self._c, wall, leave))

    def wake(self) -> None:
        """Ends a run. The one method that other threads may call."""
        lib.fg_loop_wake(self._c)

    @property
    def now(self) -> int:
        return int(lib.fg_loop_now(self._c))

    @property
    def epoch(self) -> int:
        """When the nodes' time was 0, on the clock of time.monotonic_ns."""
        return int(lib.fg_loop_epoch(self._c))

    def timing(self) -> Timing:
        timing = lib.fg_loop_timing_of(self._c)
        p50, p99 = (
            min(percentile(timing.late, lib.FG_LATENESS_BITS, percent), timing.late_max)
            for percent in (50, 99)
        )
        busy = max(1 - timing.asleep / timing.running, 0.0) if timing.running else 0.0
        return Timing(p50, p99, timing.late_max, timing.paused, timing.skipped, busy)

    def _place(self, node: Node, number: int) -> tuple[int, int]:
        return self._index[node], node.checked(number)

    def _check_ports(self) -> None:
        for port in self._ports:
            if not port.queues:
                raise ValueError(f"the port on {port.interface} has been closed")
            if error := port.pending:
                port.pending = None
                raise error
