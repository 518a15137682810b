"""A daemon's control socket: one line of JSON in, one out. Only its owner can connect."""

import json
import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import Popen
from threading import Thread
from typing import Any, Self

from native.base.errors import BadInput, FlowgapError, RunFailed

Document = dict[str, Any]

MAX_REQUEST_BYTES = 16 * 2**20
_MAX_PATH_BYTES = 107
_PATIENCE = 10.0  # seconds, on either side


class Control:
    """The client."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)

    def status(self, flows: int = 1000, cuts: int = 2**16) -> Document:
        """An agent lists at most so many flows, and so many of its latest cuts."""
        return self._ask({"command": "status", "flows": flows, "cuts": cuts})

    def change(self, changes: Mapping[str, Any], dry_run: bool = False) -> Document:
        """Merges part of a config file, or keys such as "agent.policy". Returns all settings."""
        return self._ask({"command": "change", "changes": changes, "dry_run": dry_run})

    def wait_until_ready(self, popen: Popen[Any] | None = None, timeout: float = 30) -> None:
        """A daemon answers only once it is forwarding."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                self.status(flows=0, cuts=0)
                return
            except RunFailed:
                if popen and popen.poll() is not None:
                    raise RunFailed(f"the daemon ended with code {popen.returncode}") from None
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _ask(self, request: Document) -> Document:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(_PATIENCE)
                connection.connect(str(self.path))
                connection.sendall(json.dumps(request, default=str).encode() + b"\n")
                with connection.makefile("rb") as stream:
                    answer = json.loads(stream.readline())
        except PermissionError:
            raise RunFailed(f"{self.path}: only the daemon's owner may use it; try sudo") from None
        except (OSError, ValueError) as error:
            cause = (error.strerror or error) if isinstance(error, OSError) else "it hung up"
            raise RunFailed(
                f"no daemon answers at {self.path} ({cause}); start one with --control"
            ) from None
        if "error" in answer:
            raise (BadInput if answer["exit_code"] == 2 else RunFailed)(answer["error"])
        return dict(answer["result"])


class ControlServer:
    """Claims its path at once, so that a second daemon stops before it touches an interface."""

    def __init__(self, path: Path) -> None:
        self._path = path
        _clear_the_way(path)
        self._listener = socket.socket(socket.AF_UNIX)
        # The file takes its mode from the socket, so it is never open to others.
        os.fchmod(self._listener.fileno(), 0o600)
        try:
            self._listener.bind(str(path))
        except OSError as error:
            self._listener.close()
            raise BadInput(f"--control {path}: {error.strerror}; choose another place") from None
        self._listener.listen()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def serve(self, handle: Callable[[Document], Document]) -> None:
        Thread(target=self._accept, args=(handle,), daemon=True).start()

    def _accept(self, handle: Callable[[Document], Document]) -> None:
        with suppress(OSError):  # the listener was shut down
            while True:
                connection, _ = self._listener.accept()
                Thread(target=_converse, args=(connection, handle), daemon=True).start()


def _clear_the_way(path: Path) -> None:
    """Removes the socket of a daemon that was killed, and nothing else."""
    if len(bytes(path)) > _MAX_PATH_BYTES:
        raise BadInput(f"--control {path}: over {_MAX_PATH_BYTES} bytes; choose a shorter path")
    if not path.exists():
        return
    if not path.is_socket():
        raise BadInput(f"--control {path}: exists and is not a socket; choose another name")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(_PATIENCE)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise RunFailed(f"--control {path}: another daemon is using it; stop that one first")


def _converse(connection: socket.socket, handle: Callable[[Document], Document]) -> None:
    connection.settimeout(_PATIENCE)
    with suppress(OSError), connection, connection.makefile("rb") as stream:
        line = stream.readline(MAX_REQUEST_BYTES)
        try:
            answer: Document = {"result": handle(_parse_request(line))}
        except FlowgapError as error:
            answer = {"error": str(error), "exit_code": error.exit_code}
        connection.sendall(json.dumps(answer).encode() + b"\n")


def _parse_request(line: bytes) -> Document:
    with suppress(ValueError, RecursionError):
        if isinstance(request := json.loads(line), dict):
            return request
    raise BadInput('send one line of JSON under 16 MiB, such as {"command": "status"}')
