"""The XDP program under the unit's capabilities, on Debian's kernels with their mitigations on.

Without CAP_PERFMON their verifier refuses what it cannot guard against speculation.
"""

import subprocess

import pytest
from scapy.layers.inet import IP, TCP, UDP, IPOption_NOP
from scapy.layers.l2 import Ether

from testbed.lab.guests.kernel import DEBIAN_KERNEL, debian_package, guest_kernel
from testbed.lab.guests.qemu import choose_accelerator, qemu_command
from tests.support import ROOT, pfc, roce
from tests.switches import FAR, FAR6, NEAR, NEAR6, NEAR_MAC, global_pause, with_vlans
from tests.vm.guests import NEWER_KERNEL, lone_guest
from tests.vm.unit_file import capabilities, only, service

pytestmark = [pytest.mark.root, pytest.mark.tool("cc", "setpriv", "unshare")]
SOURCES = [
    "native/drivers/live/program.c",
    "native/drivers/live/xdp.c",
    "native/drivers/live/xsk.c",
    "native/drivers/live/xsk_setup.c",
    "native/drivers/live/umem.c",
    "native/packet/parse.c",
]


def with_options(words, transport):
    network = IP(src=NEAR, dst=FAR, options=[IPOption_NOP()] * 4 * words)
    return bytes(Ether(src=NEAR_MAC, dst=NEAR_MAC) / network / transport)


TAKEN = [
    *(with_options(words, UDP(dport=4791)) for words in range(11)),
    with_vlans(with_options(10, UDP(dport=4791)), 2),
    *(with_vlans(roce(src=NEAR6, dst=FAR6, payload=0), tags) for tags in range(3)),
    pfc(1),
    global_pause(1),
]
LEFT = [
    with_options(1, UDP(sport=4791, dport=53)),
    with_options(0, TCP(dport=4791)),
    with_options(10, UDP(dport=4791))[:-6],
    pfc(1)[:14] + b"\0\2" + bytes(44),  # another kind of MAC control frame
]


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    program = tmp_path_factory.mktemp("loader") / "load_xdp"
    command = ["cc", "-O1", "-I.", ROOT / "tests/vm/load_xdp.c", *SOURCES]
    subprocess.run([*command, "-o", program], cwd=ROOT, check=True)
    return program


@pytest.mark.usefixtures("guest_packages")
@pytest.mark.parametrize("package", [DEBIAN_KERNEL, NEWER_KERNEL])
def test_the_port_opens_with_the_units_capabilities(package, loader):
    if not debian_package(package):
        pytest.skip(f"apt does not offer {package}")
    kernel = guest_kernel(package)
    qemu = qemu_command(kernel, choose_accelerator(kernel), mitigations=True)
    with lone_guest(qemu, kernel, "tap", NEAR_MAC, ["unshare", "--net"]) as guest:
        guest.run("ip", "link", "set", "lo", "mtu", "1500", "up")
        guest.run("cp", str(loader), "/run")  # where any user can reach it
        limit = service()["LimitMEMLOCK"].replace("infinity", "unlimited")
        user = ["sh", "-c", f'ulimit -l {limit} && exec "$@"', "sh"]
        user += ["setpriv", "--reuid=61184", "--regid=61184", "--clear-groups"]
        frames = [frame.hex() for frame in TAKEN + LEFT]
        said = guest.run(*user, *only(capabilities()), "/run/load_xdp", *frames).splitlines()
        lax = guest.run(*user, *only(capabilities() | {"perfmon"}), "/run/load_xdp")
    chosen = "T" * len(TAKEN) + "-" * len(LEFT)
    assert said == ["variable offset refused", "T" * len(frames), chosen, chosen, "attached"]
    assert lax == "variable offset loaded\n"
