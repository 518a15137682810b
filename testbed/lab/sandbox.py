"""What a lab runs in: its namespaces, its folder, and the janitor that outlives its owner."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import testbed
from native.base.errors import RunFailed
from testbed.lab.namespace import NAMES, Namespace
from testbed.lab.removal import remove
from testbed.lab.state import Record, identify


def python_module(module: str, *arguments: object) -> dict[str, Any]:
    """Arguments for Popen that run this same flowgap, away from the terminal and its signals."""
    return {
        "args": [sys.executable, "-P", "-m", module, *map(str, arguments)],
        "env": os.environ | {"PYTHONPATH": str(Path(testbed.__file__).parent.parent)},
        "cwd": "/",
        "start_new_session": True,
    }


class Sandbox:
    def __init__(self, record: Record, namespaces: Mapping[str, Namespace]) -> None:
        self.record = record
        self.namespaces = namespaces
        self.children: list[subprocess.Popen[Any]] = []

    def popen(self, node: str, args: Sequence[str | Path], **options: Any) -> subprocess.Popen[Any]:
        with self.namespaces[node].entered():
            self.children.append(subprocess.Popen(args, **options))
        return self.children[-1]

    def publish(self) -> None:
        """Names the namespaces, so that other commands can find them."""
        for node in self.namespaces:
            if (NAMES / (name := self.record.namespace_name(node))).exists():
                raise RunFailed(
                    f"a network namespace called {name} exists already; choose another --name"
                )
        self.record.published = {node: each.cookie() for node, each in self.namespaces.items()}
        self.record.save()
        for node, namespace in self.namespaces.items():
            namespace.publish(self.record.namespace_name(node))

    def keep(self) -> None:
        """Keeps the lab running after the process that made it has ended."""
        self.record.kept = True
        self.record.save()


@contextmanager
def new_namespaces(nodes: Iterable[str]) -> Iterator[dict[str, Namespace]]:
    with ExitStack() as stack:
        yield {node: stack.enter_context(Namespace.create()) for node in nodes}


@contextmanager
def new_sandbox(name: str, nodes: Iterable[str]) -> Iterator[Sandbox]:
    """Unless it is kept, it goes with all its processes when the block or this process ends."""
    with new_namespaces(nodes) as namespaces:
        sandbox = Sandbox(Record(name, identify(os.getpid()), os.urandom(8).hex()), namespaces)
        with _janitor(sandbox) as dismiss:
            try:
                sandbox.record.claim()
                yield sandbox
            finally:
                if not sandbox.record.kept:
                    remove(name, sandbox.record.token, list(namespaces.values()))
                    for child in sandbox.children:
                        child.poll()
                dismiss()


@contextmanager
def _janitor(sandbox: Sandbox) -> Iterator[Callable[[], None]]:
    descriptors = [namespace.descriptor for namespace in sandbox.namespaces.values()]
    command = python_module(
        "testbed.lab.janitor", sandbox.record.name, sandbox.record.token, *descriptors
    )
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        **command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, pass_fds=descriptors
    ) as janitor:
        yield janitor.kill
