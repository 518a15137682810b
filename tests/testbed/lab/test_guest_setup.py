"""Choosing guests and their kernel, without booting one."""

import gzip
import lzma

import pytest

from native.base.errors import BadInput, RunFailed
from testbed.lab.guests import kernel, packages
from testbed.lab.guests.hosts import chosen_guests

HOSTS = ["h0", "h1", "h2"]
USABLE = "kernel/rdma_rxe.ko.xz:\nkernel/9pnet_virtio.ko.xz:\n"


def install_kernel(root, release, dependencies):
    (root / "boot").mkdir(exist_ok=True)
    (root / "boot" / f"vmlinuz-{release}").write_text(release)
    (root / "lib/modules" / release).mkdir(parents=True)
    (root / "lib/modules" / release / "modules.dep").write_text(dependencies)


@pytest.mark.parametrize(
    ("wanted", "names"),
    [("all", HOSTS), ("h2, H0,", ["h0", "h2"]), (["h1", "h1"], ["h1"]), ((), [])],
)
def test_guests_are_chosen_by_name(wanted, names):
    assert chosen_guests(wanted, HOSTS) == names


@pytest.mark.parametrize(
    ("wanted", "message"), [("h0,h9", "'h9' is not known"), ("", "give host names")]
)
def test_other_guests_are_refused(wanted, message):
    with pytest.raises(BadInput, match=message):
        chosen_guests(wanted, HOSTS)


def test_the_newest_kernel_with_soft_roce_is_chosen(tmp_path):
    assert kernel.find_kernel(tmp_path) is None
    install_kernel(tmp_path, "6.9.0-amd64", USABLE)
    install_kernel(tmp_path, "6.12.0-amd64", USABLE)
    install_kernel(tmp_path, "6.13.0-cloud-amd64", "kernel/virtio_net.ko:\n")
    assert kernel.find_kernel(tmp_path).release == "6.12.0-amd64"


def test_modules_load_once_and_after_those_they_depend_on(tmp_path):
    listed = (
        "k/ib_uverbs.ko: k/ib-core.ko\nk/ib-core.ko:\nk/rdma_ucm.ko: k/ib_uverbs.ko k/ib-core.ko\n"
    )
    install_kernel(tmp_path, "6.12.0", USABLE + listed)
    order = kernel.find_kernel(tmp_path).load_order(["rdma_ucm", "built_in", "ib_core"])
    assert [path.name for path in order] == ["ib-core.ko", "ib_uverbs.ko", "rdma_ucm.ko"]


@pytest.mark.parametrize(
    ("suffix", "compress"), [("", bytes), (".xz", lzma.compress), (".gz", gzip.compress)]
)
def test_modules_are_uncompressed(tmp_path, suffix, compress):
    (module := tmp_path / f"a.ko{suffix}").write_bytes(compress(b"code"))
    assert kernel.uncompressed(module) == b"code"


def test_without_a_kernel_or_apt_the_package_is_named_and_nothing_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(packages, "find_program", lambda name: None)
    monkeypatch.setattr(kernel, "find_kernel", lambda root: None)
    with pytest.raises(RunFailed, match="linux-image-amd64"):
        kernel.guest_kernel()
    assert not list(kernel.cache_folder().glob("*"))


def test_every_missing_package_is_named_at_once(monkeypatch):
    absent = {"qemu-system-x86_64", "depmod"}
    monkeypatch.setattr(packages, "find_program", lambda name: name not in absent)
    monkeypatch.setattr(packages, "find_busybox", lambda: None)
    monkeypatch.setattr(packages, "find_provider", lambda: True)
    with pytest.raises(RunFailed, match=r"install busybox-static kmod qemu-system-x86$"):
        packages.require_packages()
