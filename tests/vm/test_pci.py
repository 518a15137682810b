"""The agent on DPDK between two PCI NICs that no kernel driver has: virtio's, in a guest."""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from native.binding.packet import parse
from native.daemon.ports import has_dpdk
from testbed.vm.guest import Guest
from testbed.vm.image import write_image
from testbed.vm.kernel import debian_package, guest_kernel
from testbed.vm.qemu import choose_accelerator, qemu_command
from testbed.vm.session import BOOT_SECONDS
from tests.live.rig import lost, own_network
from tests.support import ROOT, ack, roce
from tests.vm.guests import NEWER_KERNEL

pytestmark = [pytest.mark.root, pytest.mark.skipif(not has_dpdk(), reason="built without libdpdk")]

MACHINE = [
    *("-machine", "q35", "-m", "1G", "-device", "intel-iommu"),
    *("-global", "virtio-net-pci.iommu_platform=on", "-global", "virtio-pci.disable-legacy=on"),
    *("-fsdev", "local,id=root,path=/,security_model=none,readonly=on,multidevs=remap"),
    *("-device", "virtio-9p-pci,fsdev=root,mount_tag=root,addr=8"),
    *("-netdev", "tap,id=host,ifname=left,script=no,downscript=no,vnet_hdr=off"),
    *("-device", "virtio-net-pci,netdev=host,romfile=,addr=9"),
]
# Data must not come in on the guest's usual NIC. Its ring is longer than a page, and behind an
# IOMMU QEMU 7.2 writes the entry that crosses pages to a wrong address.
HOST, FABRIC = "0000:00:09.0", "00:01.0"
# DPDK loads every driver that it finds, which is slow in an emulator, so it is shown only a few.
SET_UP = f"""
    set -e
    mkdir /host
    mount -t 9p -o ro,cache=loose,msize=512000 root /host
    for folder in dev proc sys; do mount -o bind /$folder /host/$folder; done
    mount -t tmpfs tmpfs /host/run
    drivers=$(echo /host/usr/lib/*/dpdk/pmds-*)
    mkdir /drivers
    for name in bus_pci bus_vdev net_virtio mempool_ring; do
        cp -d $drivers/librte_$name.so* /drivers
    done
    mount -o bind /drivers $drivers
    for nic in {HOST} 0000:{FABRIC}; do
        echo vfio-pci > /sys/bus/pci/devices/$nic/driver_override
        echo $nic > /sys/bus/pci/devices/$nic/driver/unbind
        echo $nic > /sys/bus/pci/drivers_probe
    done
"""
UNTIL_READY = "while kill -0 $! && ! grep -q 'agent ready' /tmp/log; do sleep 1; done"


@pytest.mark.usefixtures("guest_packages")
def test_jumbo_frames_cross_two_nics_in_their_own_buffers():
    if not debian_package(NEWER_KERNEL[0]):
        pytest.skip(f"apt does not offer {NEWER_KERNEL[0]}")
    kernel = guest_kernel(*NEWER_KERNEL)
    qemu = qemu_command(kernel, choose_accelerator(kernel)) + MACHINE
    qemu[qemu.index("-append") + 1] += " intel_iommu=on"
    with tempfile.TemporaryFile() as image, own_network() as rig:
        write_image(image, kernel, [])
        guest = Guest("pci", subprocess.Popen, qemu, image, "right", "02:00:00:00:00:07")
        with closing(guest):
            assert guest.wait(BOOT_SECONDS).status == 0
            guest.run("sh", "-c", SET_UP)
            for tap in ("left", "right"):
                rig.ip.link("set", ifname=tap, mtu=9000, state="up")
            left, right = rig.wires()
            agent = f"{Path(sys.executable)} -m flowgap agent {HOST} {FABRIC} --port dpdk --json"
            agent += " --policy periodic --repath port --set agent.period=50KiB --max-delay 10s"
            guest.run("eval", f"PYTHONPATH={ROOT} chroot /host {agent} >/tmp/status 2>/tmp/log &")
            guest.start("eval", f"{UNTIL_READY}; cat /tmp/log")
            assert "agent ready" in guest.wait(BOOT_SECONDS).output

            for first in range(0, 600, 100):  # more than a ring holds
                psns = range(first, first + 100)
                sent = [roce(psn, payload=(1024, 4096, 8900)[psn % 3]) for psn in psns]
                left.send(*sent)
                arrived = right.receive(len(sent))
                assert [frame[36:-4] for frame in arrived] == [frame[36:-4] for frame in sent]
                assert all(parse(frame).icrc_valid for frame in arrived)
            right.send(ack(599))
            assert left.receive(1) == [ack(599)]
            status = json.loads(guest.run("eval", "kill $! && wait $! && cat /tmp/status"))
    assert [(port["interface"], port["copied"]) for port in status["ports"]] == [
        (HOST, 0),
        (FABRIC, 0),
    ]
    assert status["stats"]["ports_changed"] > 0
    assert not lost(status)
