"""The guests' kernel: an installed one that has Soft-RoCE, or Debian's, unpacked into a cache.

Nothing is installed on this machine. The cache holds `vmlinuz` and the few modules that a guest
loads, uncompressed and numbered in the order of loading.
"""

import gzip
import lzma
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from native.base import files
from native.base.console import note
from native.base.errors import RunFailed
from testbed.lab.packages import require, run_tool

DEBIAN_KERNEL = "linux-image-amd64"
# Those that a kernel has built in are skipped. Older rxe modules ask for crc32 by name.
MODULES = ("virtio_pci", "virtio_net", "crc32_generic", "rdma_rxe", "rdma_ucm")


@dataclass(frozen=True)
class Kernel:
    release: str
    image: Path
    modules: list[Path]


def cache_folder() -> Path:
    return files.cache_folder("guest")


def guest_kernel() -> Kernel:
    cache = cache_folder() / "kernel"
    if not cache.is_dir():
        _fill(cache)
    try:
        release = (cache / "release").read_text()
    except OSError:
        raise RunFailed(f"{cache} is damaged; remove it, and it will be built again") from None
    return Kernel(release, cache / "vmlinuz", sorted(cache.glob("*.ko")))


def _fill(cache: Path) -> None:
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as name:
        scratch = Path(name)
        found = find_kernel(Path("/")) or find_kernel(_unpack_debian_kernel(scratch))
        if not found:
            raise RunFailed(f"{DEBIAN_KERNEL} has no rdma_rxe module; install a kernel that has")
        note(f"Keeping Linux {found.release} for the guests in {cache}")
        staged = scratch / "staged"
        stage(found, staged)
        try:
            staged.rename(cache)
        except OSError:
            if not cache.is_dir():  # else another run was quicker
                raise


def find_kernel(root: Path) -> Kernel | None:
    """The newest kernel under `root` that has Soft-RoCE, with all its modules."""
    images = (root / "boot").glob("vmlinuz-*")
    for image in sorted(images, key=_version, reverse=True):
        release = image.name.removeprefix("vmlinuz-")
        for folder in (root / "lib/modules" / release, root / "usr/lib/modules" / release):
            modules = list(folder.glob("kernel/**/*.ko*"))
            if "rdma_rxe" in map(_module_name, modules):
                return Kernel(release, image, modules)
    return None


def stage(kernel: Kernel, folder: Path) -> None:
    """Copies what a guest needs of a kernel, each module after those that it depends on."""
    files = {_module_name(path): path for path in kernel.modules}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in files:
            code = _uncompressed(files.pop(name))
            depends = re.search(rb"\0depends=([^\0]*)", code)
            for other in depends[1].decode().split(",") if depends else ():
                add(other.replace("-", "_"))
            ordered[name] = code

    for name in MODULES:
        add(name)
    folder.mkdir()
    for index, (name, code) in enumerate(ordered.items()):
        (folder / f"{index:02}-{name}.ko").write_bytes(code)
    shutil.copyfile(kernel.image, folder / "vmlinuz")
    (folder / "release").write_text(kernel.release)


def _unpack_debian_kernel(scratch: Path) -> Path:
    try:
        depends = run_tool("apt-cache", "depends", DEBIAN_KERNEL).decode()
    except (FileNotFoundError, RunFailed):
        depends = ""
    package = re.search(r"Depends: (linux-image-\S+)", depends)
    if not package:
        raise RunFailed(
            "no kernel in /boot has the rdma_rxe module, and apt does not offer "
            f"{DEBIAN_KERNEL}. On Debian, run apt-get update; on Ubuntu, install "
            "linux-image-generic; on Fedora, kernel-modules-extra"
        )
    note(f"Fetching {package[1]} to unpack it; it will not be installed")
    run_tool("apt-get", "download", package[1], folder=scratch)
    run_tool("dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch / "root")
    return scratch / "root"


def _version(image: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", image.name)]


def _module_name(path: Path) -> str:
    return path.name.partition(".")[0].replace("-", "_")


def _uncompressed(module: Path) -> bytes:
    match module.suffix:
        case ".xz":
            return lzma.decompress(module.read_bytes())
        case ".gz":
            return gzip.decompress(module.read_bytes())
        case ".zst":
            require(["zstd"])
            return run_tool("zstd", "--decompress", "--stdout", module)
    return module.read_bytes()
