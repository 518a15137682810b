"""Fixtures for your own tests. Opt in with `pytest_plugins = ["flowgap.testing"]`."""

import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any

import pytest

from hostagent.config import read_agent_config
from native.base.errors import BadInput, suggestion
from native.base.guard import check_output
from native.binding.capture import create_capture, open_capture
from testbed.capture import shaping
from testbed.capture.survey import Survey
from testbed.lab import lab
from testbed.lab.capture import LinkCapture
from testbed.lab.links import Links
from testbed.lab.probe import namespaces_lack
from testbed.lab.status import reports
from testbed.scenario.scenario import Scenario, load_scenario
from testbed.scenario.shorthands import expanded

Changes = Mapping[str, Any]


class Lab:
    """What the commands do to a lab. `name` is for their --name."""

    def __init__(self, running: lab.Lab) -> None:
        self._lab = running
        self.name = running.record.name
        self.hosts = running.hosts

    def inside(self, node: str) -> AbstractContextManager[None]:
        """Moves this thread to a host. Sockets opened meanwhile stay there."""
        if (node := self._known(node)) in self._lab.guests:
            raise BadInput(f"{node} is a guest, which a thread cannot enter; use popen")
        return self._lab.inside(node)

    def popen(self, node: str, args: Sequence[str | Path], **options: Any) -> subprocess.Popen[Any]:
        """Runs a command as `flowgap exec` does. It ends with the lab, with all that it starts."""
        return self._lab.execute(self._known(node), args, **options)

    def change(self, changes: Changes) -> None:
        self._lab.change(expanded(changes))

    def link(self, a: str, b: str, **changes: Any) -> list[dict[str, Any]]:
        """Sets `down`, `rate`, `delay` or `loss`, and returns the cables as they now are."""
        return Links(self._lab).change(a, b, **changes)

    def status(self) -> dict[str, Any]:
        return next(reports(self._lab))

    @contextmanager
    def capture(self, link: str, path: str | Path) -> Iterator[LinkCapture]:
        """Records for as long as the block runs. After it, `frames` and `missed` are final."""
        check_output(Path(path))
        taken, over = LinkCapture.of(self._lab, link), Event()
        chunks = taken.chunks(over.is_set)
        with Path(path).open("wb") as file, ThreadPoolExecutor(1) as thread:
            file.write(next(chunks))
            writing = thread.submit(file.writelines, chunks)
            try:
                yield taken
            finally:
                over.set()
            writing.result()

    def _known(self, node: str) -> str:
        node = self._lab.record.names.spelt(node)
        if node not in (nodes := [*self.hosts, *self._lab.record.daemons]):
            raise BadInput(f"the lab has no host '{node}'; {suggestion(node, nodes)}")
        return node


@dataclass(frozen=True)
class Shaped:
    """The capture as the agent would have sent it, and what `flowgap shape --json` says of it."""

    path: Path
    summary: dict[str, Any]
    cuts: list[dict[str, Any]]
    warnings: list[str]


@pytest.fixture
def flowgap_lab() -> Iterator[Callable[..., Lab]]:
    """Starts labs that go when the test ends. Without root, the test is skipped."""
    if lack := namespaces_lack():
        pytest.skip(lack)

    def start(
        scenario: Scenario | str | Path = "lab",
        changes: Changes | None = None,
        *,
        port: str = "auto",
        events: bool = False,
        guests: str | Collection[str] = (),
        folder: str | Path = ".",
    ) -> Lab:
        keys = expanded(changes or {})
        loaded = (
            scenario.changed(keys)
            if isinstance(scenario, Scenario)
            else load_scenario(scenario, keys)
        )
        return Lab(
            labs.enter_context(lab.temporary_lab(loaded, port, guests, events, Path(folder)))
        )

    with ExitStack() as labs:
        yield start


@pytest.fixture
def flowgap_shape(tmp_path: Path) -> Callable[..., Shaped]:
    """Puts a capture through an agent that has these settings. It needs no root."""
    numbers = count()

    def shape(capture: str | Path, settings: Changes | None = None) -> Shaped:
        config = read_agent_config({"policy": "hf2t", **(settings or {})}, "settings")
        path = tmp_path / f"shaped-{next(numbers)}.pcap"
        with open_capture(Path(capture)) as opened, create_capture(path) as file:
            shaped = shaping.shape(opened, Survey(opened, config.timeout), config, file)
        cuts = list(map(shaping.cut_report, shaped.cuts))
        return Shaped(path, shaped.summary(), cuts, shaped.warnings)

    return shape
