"""Puts the interfaces' settings back, also when the daemon that changed them is killed.

Before each change, the daemon writes the step that undoes it to a journal. Its guardian is a shell
that waits for the end of a pipe from the daemon, and then runs this module on the journal. A daemon
that stops in good order takes the steps itself, and dismisses the guardian. If the daemon and its
guardian are both killed, the next daemon on the same interfaces finds the journal and replays it.
"""

import errno
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal, TextIO

from pyroute2 import IPRoute, NetlinkError

from native.base.console import note, warn
from native.base.errors import RunFailed
from native.base.interfaces import Interface, set_features

# Names a file for the journal, so that a service manager can replay it if the guardian dies too.
JOURNAL_VARIABLE = "FLOWGAP_JOURNAL"
# A shell takes little memory. Its command line names neither flowgap nor Python, so killing those
# by name spares it. It ignores the signals that end the daemon's service or login session.
_SCRIPT = 'trap "" HUP INT TERM; read -r _; exec "$INTERPRETER" -P -m "$MODULE" "$JOURNAL"'
_CLAIM_SECONDS = 10
# A reboot empties /run, and also resets the interfaces.
_JOURNALS = Path("/run/flowgap-journals")
_SO_NETNS_COOKIE = 71  # asm-generic/socket.h, since Linux 5.14

# What a step sets: ethtool's features, or the attributes of a link or of a bridge's port.
Kind = Literal["features", "link", "brport"]


class Guardian:
    def __init__(self, journal: TextIO) -> None:
        self._journal = journal

    @contextmanager
    def restoring(self, kind: Kind, index: int, **settings: Any) -> Iterator[None]:
        """Gives the interface these settings at the end. Enter it before changing them."""
        print(json.dumps([kind, index, settings]), file=self._journal, flush=True)
        try:
            yield
        finally:
            _restore(kind, index, settings)


@contextmanager
def guarded(interfaces: Sequence[Interface]) -> Iterator[Guardian]:
    with ExitStack() as stack:
        claims = [stack.enter_context(_claim(interface)).fileno() for interface in interfaces]
        if place := os.environ.get(JOURNAL_VARIABLE) or _recovered_journal(interfaces):
            journal = stack.enter_context(Path(place).open("w"))
            stack.callback(_discard, Path(place))
        else:
            journal = stack.enter_context(TemporaryFile("w"))
        environment = {
            "INTERPRETER": sys.executable,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "MODULE": __name__,
            "JOURNAL": str(place or f"/proc/self/fd/{journal.fileno()}"),
        }
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | environment,
            pass_fds=[journal.fileno(), *claims],
            start_new_session=True,
        )
        stack.enter_context(shell)
        stack.callback(shell.kill)
        stack.callback(journal.truncate, 0)
        yield Guardian(journal)


def _recovered_journal(interfaces: Sequence[Interface]) -> Path | None:
    """The path of these interfaces' journal, after replaying any that a killed daemon left there.

    None if there can be no such file: without root, or before Linux 5.14.
    """
    if not interfaces or os.geteuid() != 0:
        return None
    try:
        # Each network namespace numbers its own interfaces. Its cookie is never used again.
        with socket.socket(socket.AF_UNIX) as any_socket:
            cookie = any_socket.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)
        _JOURNALS.mkdir(mode=0o700, exist_ok=True)
    except OSError:
        return None
    indexes = sorted(interface.index for interface in interfaces)
    journal = _JOURNALS / sha256(cookie + repr(indexes).encode()).hexdigest()
    if journal.exists():
        note("the last daemon on these interfaces was killed; restoring their settings first")
        replay(journal)
    return journal


@contextmanager
def _claim(interface: Interface) -> Iterator[socket.socket]:
    """A lock on the interface, which a daemon shares with its guardian.

    A daemon that starts right after a crash thus waits until the old settings are back. The name
    of an abstract socket belongs to one network namespace, and goes with its last holder.
    """
    deadline = time.monotonic() + _CLAIM_SECONDS
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as claim:
        while not claim.getsockname():
            try:
                claim.bind(f"\0flowgap-interface-{interface.index}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                if time.monotonic() > deadline:
                    raise RunFailed(
                        f"{interface.name} is in use by another flowgap daemon; stop that first"
                    ) from None
                time.sleep(0.02)
        yield claim


def _restore(kind: Kind, index: int, settings: dict[str, Any]) -> None:
    """A step that fails does not keep the others from being taken."""
    name = dict(socket.if_nameindex()).get(index)
    try:
        if name and kind == "features":
            set_features(name, settings)
        elif name:
            with IPRoute() as ip:
                getattr(ip, kind)("set", index=index, **settings)
    except (OSError, NetlinkError) as error:
        # Without permission, the daemon cannot have made the change either.
        if error.args[0] not in (errno.EPERM, errno.ENODEV):
            warn(f"cannot give {name} its settings back, {settings}: {error.args[-1]}")


def replay(journal: Path) -> None:
    """Undoes a dead daemon's changes, last first. If it died early, there may be no journal."""
    with suppress(FileNotFoundError), journal.open("r+") as file:
        for line in reversed(file.readlines()):
            _restore(*json.loads(line))
        file.truncate(0)
    _discard(journal)


def _discard(journal: Path) -> None:
    if journal.parent == _JOURNALS:  # a file that the user named is theirs to remove
        journal.unlink(missing_ok=True)


if __name__ == "__main__":
    replay(Path(sys.argv[1]))
