"""The virtual-time driver."""

from collections.abc import Sequence

from native.binding.extension import lib, owned
from native.binding.node import NEVER, Node


class Simulator:
    """Runs nodes that share a pool. Each port sends over the link that its node has for it."""

    def __init__(self, nodes: Sequence[Node], seed: int = 0) -> None:
        self._index = {node: index for index, node in enumerate(nodes)}
        pointers = [node.c for node in nodes]
        self._c = owned(lib.fg_sim_new(pointers, len(nodes), seed), lib.fg_sim_free)

    def connect(self, a: Node, a_port: int, b: Node, b_port: int) -> None:
        lib.fg_sim_connect(
            self._c, self._index[a], a.checked(a_port), self._index[b], b.checked(b_port)
        )

    def run(self, until: int = NEVER, budget: int = 2**62) -> bool:
        """Runs up to `until`, or about `budget` events. Returns whether any event remains.

        Python sees signals only between calls, and nodes may be changed there.
        """
        more = lib.fg_sim_run(self._c, until, budget)
        if lib.fg_sim_ran_out(self._c):
            raise MemoryError
        return bool(more)

    @property
    def now(self) -> int:
        return int(lib.fg_sim_now(self._c))

    @property
    def events(self) -> int:
        return int(lib.fg_sim_events(self._c))
