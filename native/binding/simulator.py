"""The virtual-time driver."""

from collections.abc import Sequence

from native.base.errors import BadInput
from native.binding.extension import lib, owned
from native.binding.node import NEVER, Node

MAX_THREADS: int = lib.FG_MAX_THREADS


class Simulator:
    """Runs nodes that share a pool. Each port sends over the link that its node has for it."""

    def __init__(self, nodes: Sequence[Node], seed: int = 0, threads: int = 1) -> None:
        self._index = {node: index for index, node in enumerate(nodes)}
        pointers = [node.c for node in nodes]
        if not 1 <= threads <= MAX_THREADS:
            raise BadInput(f"threads: {threads} is not between 1 and {MAX_THREADS}")
        # Python's hooks may share state, and would wait for each other in any case.
        threads = 1 if any(node.c.choice.python for node in nodes) else threads
        pools = nodes[0].pool.for_threads(threads)
        self._c = owned(lib.fg_sim_new(pointers, len(nodes), pools, threads, seed), lib.fg_sim_free)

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
