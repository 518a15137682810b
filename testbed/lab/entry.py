"""Turns this process into a user's command inside a lab."""

import os
from typing import NoReturn

from native.base.console import warn
from native.base.errors import BadInput, RunFailed, suggestion
from native.base.launch import replace_process, starting_environment
from testbed.lab.daemons import Daemons, describe
from testbed.lab.guests.hosts import describe_guest_fault, guest_fault, guest_of
from testbed.lab.namespace import Namespace, mount_own_view
from testbed.lab.removal import open_published
from testbed.lab.state import Record


def enter(record: Record, namespace: Namespace) -> None:
    """Moves this thread to a node for good. There, the hosts go by their names."""
    namespace.enter()
    try:
        mount_own_view(record.hosts_file)
    except OSError as error:
        warn(f"{error.strerror}; host names will not resolve here, so use their addresses")


def become(record: Record, node: str, command: list[str]) -> NoReturn:
    node = record.names.spelt(node)
    if node not in record.published:
        remedy = suggestion(node, record.published)
        raise BadInput(f"the lab '{record.name}' has no host '{node}'; {remedy}")
    namespace = open_published(record, node)
    if not namespace:
        raise RunFailed(
            f"the namespace of {node} is gone; run `flowgap down --name {record.name}`, "
            "then start the lab again"
        )
    if faults := Daemons(record).faults():
        warn(describe(faults))
    command = command or [os.environ.get("SHELL", "sh")]
    for name in record.guests:
        if fault := guest_fault(record, name):
            said = describe_guest_fault(name, fault)
            if name == node:
                raise RunFailed(f"{said}; its console is in {guest_of(record, name).console}")
            warn(said)
    if node in record.guests:
        command = guest_of(record, node).command(command)
    enter(record, namespace)
    replace_process(command, starting_environment())
