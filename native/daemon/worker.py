"""A thread that runs one node's loop, and does other threads' work on the node between runs."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any, Generic, TypeVar

from native.base.console import warn
from native.binding.loop import Loop
from native.binding.node import NEVER, Node

NodeType = TypeVar("NodeType", bound=Node)
Result = TypeVar("Result")


class Worker(Generic[NodeType]):
    """The loop stays in C until it is handed a job, so it never waits for Python's lock."""

    def __init__(self, node: NodeType, loop: Loop) -> None:
        self.node = node
        self.loop = loop
        self._jobs: SimpleQueue[tuple[Callable[..., Any], Future[Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="flowgap-loop", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def submit(self, job: Callable[["Worker[NodeType]"], Result]) -> Future[Result]:
        """No packet moves while a job runs, so keep it short."""
        future: Future[Result] = Future()
        self._jobs.put((job, future))
        self.loop.wake()
        return future

    def stop(self) -> None:
        self._jobs.put(None)
        self.loop.wake()
        self._thread.join()

    def _serve(self) -> None:
        while True:
            try:
                self.loop.run(wall=NEVER)
            except Exception as error:  # noqa: BLE001  (a dead thread would hang all who wait for it)
                warn(f"a port failed, and may have lost frames: {error!r}", again=True)
            while not self._jobs.empty():
                if (entry := self._jobs.get()) is None:
                    return
                job, future = entry
                try:
                    future.set_result(job(self))
                except Exception as error:  # noqa: BLE001  (raised again in the thread that waits)
                    future.set_exception(error)
