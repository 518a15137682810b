"""A lab's control plane: it routes around links that lose their carrier, and plays events."""

import select
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from native.base.console import warn
from native.base.errors import FlowgapError
from testbed.lab.daemons import Daemons
from testbed.lab.links import Links
from testbed.lab.namespace import Namespace
from testbed.lab.state import read_record

_RTMGRP_LINK = 1  # from linux/rtnetlink.h
_RETRY_SECONDS = 1


def listen(namespaces: Iterable[Namespace]) -> list[socket.socket]:
    """Sockets that become readable when an interface there changes."""
    listeners = []
    for namespace in namespaces:
        with namespace.entered():
            listeners.append(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW))
        listeners[-1].bind((0, _RTMGRP_LINK))
        listeners[-1].setblocking(False)
    return listeners


def control(name: str, listeners: Sequence[socket.socket], events: list[dict[str, Any]]) -> None:
    """The lab is up when standard input ends, and the events' times count from then."""
    select.select([sys.stdin], [], [])
    start, record = time.monotonic(), read_record(name)
    if not record:
        return
    links, waiting = Links(Daemons(record)), deque(events)
    behind = False
    while True:
        due = [start + waiting[0]["at"] / 1e9 - time.monotonic()] if waiting else []
        # Never for long, since a timeout has limits that an event's time has not.
        wait = min([*due, _RETRY_SECONDS if behind else 3600])
        news = select.select(listeners, [], [], max(wait, 0))[0]
        for listener in news:
            with suppress(OSError):  # empty at last, or it has overflowed
                while listener.recv(1):
                    pass
        if news or behind:
            behind = not _tried(links.follow_carriers, aloud=not behind)
        while waiting and start + waiting[0]["at"] / 1e9 <= time.monotonic():
            event = waiting.popleft()
            _tried(partial(links.change, *event["link"], **event["change"]), aloud=True)


def _tried(action: Callable[[], object], aloud: bool) -> bool:
    try:
        action()
    except (FlowgapError, OSError) as error:
        if aloud:
            warn(f"a link's change did not reach every switch: {error}", again=True)
        return False
    return True
