"""Guests as hosts of a lab: choosing them, booting them, and what has become of them."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv6Address
from pathlib import Path

import psutil

from native.base.console import joined, note, warn
from native.base.errors import BadInput, blaming, known_name
from testbed.lab.guests.guest import Guest
from testbed.lab.guests.kernel import Kernel, guest_kernel
from testbed.lab.guests.machine import BOOT_SECONDS, prepared
from testbed.lab.guests.packages import find_program, require_packages
from testbed.lab.guests.qemu import KVM, MEMORY_MIB, choose_accelerator, qemu_command, require_x86
from testbed.lab.layout import GUEST_TAP, IPV4_PREFIX, IPV6_PREFIX
from testbed.lab.sandbox import Sandbox
from testbed.lab.state import LABS, Record, identify, process_fault
from testbed.topology.names import Names
from testbed.topology.network import Host

IPV4_GID, IPV6_GID = 1, 2

# The kernel fills its GID table in the background. Adding one address at a time fixes the order.
_ATTACH = """
set -e
await_gid() {{
    until grep -qs "$2" "/sys/class/infiniband/rxe0/ports/1/gids/$1"; do usleep 20000; done
}}
hostname {name}
cd /proc/sys/net/ipv6/conf/eth0
echo 1 >disable_ipv6; echo 0 >accept_dad; echo 0 >router_solicitations
ip link set lo up
ip link set eth0 mtu {mtu} up
ip address add {ipv4} dev eth0
"$1" link add rxe0 type rxe netdev eth0
await_gid {ipv4_gid}
echo 0 >disable_ipv6
ip address add {ipv6} dev eth0
await_gid {ipv6_gid}
"""
# What the console shows when the guest's kernel or QEMU ends.
_LAST_WORDS = r"(?:Kernel panic|reboot: |terminating on signal).*"
# The guest has its own copies of these folders, which a shared folder must not hide.
_SYSTEM_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"), LABS)


def chosen_guests(wanted: str | Iterable[str], hosts: Collection[str]) -> list[str]:
    """`wanted` is "all", or hosts' names, as a list or with commas."""
    words = wanted.replace(",", " ").split() if isinstance(wanted, str) else wanted
    spelt = Names(hosts).spelt
    with blaming("guests"):
        names = {known_name(spelt(word), [*hosts, "all"]) for word in words}
        if isinstance(wanted, str) and not names:
            raise BadInput("give host names such as h0,h2, or the word all")
    return [host for host in hosts if names & {host, "all"}]


@dataclass(frozen=True)
class GuestPlan:
    names: list[str]
    kernel: Kernel
    accelerator: str
    folder: Path | None

    @classmethod
    def of(cls, names: list[str], folder: Path) -> "GuestPlan":
        """Checks that this machine can run them, and fetches their kernel if it has to."""
        require_x86()
        require_packages()
        free = psutil.virtual_memory().available // 2**20
        if len(names) * MEMORY_MIB > free:
            warn(f"{len(names)} guests may take {MEMORY_MIB}MiB each, and {free:,}MiB is free")
        kernel = guest_kernel()
        return cls(names, kernel, choose_accelerator(kernel), _shareable(folder.resolve()))

    def boot(self, sandbox: Sandbox, hosts: Iterable[Host], mtu: int) -> None:
        """Returns when each guest has its addresses and its Soft-RoCE device."""
        record, qemu = sandbox.record, qemu_command(self.kernel, self.accelerator)
        how = "KVM" if self.accelerator == KVM else "emulation, as KVM does not work here"
        note(f"Booting Linux {self.kernel.release} on {joined(self.names)}, under {how}")
        record.guest_folder = str(self.folder or "")
        (record.directory / "guests").mkdir()
        with ExitStack() as stack:
            names = record.hosts_file.read_text()
            machine = stack.enter_context(prepared(qemu, self.kernel, names, self.folder))
            attaching = {}
            for host in (host for host in hosts if host.name in self.names):
                guest, spawn = guest_of(record, host.name), partial(sandbox.popen, host.name)
                process = machine.boot(guest, spawn, GUEST_TAP, host.mac)
                record.guests[host.name] = identify(process.pid)
                attaching[guest] = stack.enter_context(closing(guest.start(*_attach(host, mtu))))
            record.save()
            for guest, job in attaching.items():
                done = job.wait(BOOT_SECONDS)
                if done.status is None:
                    raise guest.failure(f"did not boot in {BOOT_SECONDS} s")
                if done.status:
                    raise guest.failure(f"could not set up Soft-RoCE: {done.output.strip()}")


def _shareable(folder: Path) -> Path | None:
    if not folder.is_dir():
        raise BadInput(f"the guests' folder {folder} does not exist")
    if any(folder.is_relative_to(own) or own.is_relative_to(folder) for own in _SYSTEM_FOLDERS):
        warn(f"guests cannot write to {folder}; start the lab in a folder of your own")
        return None
    return folder


def _attach(host: Host, mtu: int) -> list[str]:
    script = _ATTACH.format(
        name=host.name,
        mtu=mtu,
        ipv4=f"{host.ipv4}/{IPV4_PREFIX}",
        ipv6=f"{host.ipv6}/{IPV6_PREFIX}",
        ipv4_gid=f"{IPV4_GID} {IPv6Address(f'::ffff:{host.ipv4}').packed.hex(':', 2)}",
        ipv6_gid=f"{IPV6_GID} {IPv6Address(host.ipv6).packed.hex(':', 2)}",
    )
    return ["busybox", "sh", "-c", script, "attach", str(find_program("rdma"))]


def guest_of(record: Record, name: str) -> Guest:
    return Guest(name, record.directory / "guests")


def guest_fault(record: Record, name: str) -> str | None:
    """Why a guest cannot run commands, or None if it can."""
    return process_fault(record.guests[name], guest_of(record, name).console, _LAST_WORDS)


def describe_guest_fault(name: str, fault: str) -> str:
    return f"the guest {name} {fault}"
