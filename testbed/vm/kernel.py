"""The guests' kernel: an installed one that has Soft-RoCE, or Debian's, unpacked into a cache.

Nothing is installed on this machine. The cache holds `vmlinuz` and the few modules that a guest
loads, uncompressed and numbered in the order of loading.
"""

import gzip
import lzma
import re
import shutil
import tempfile
from collections.abc import Sequence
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


def guest_kernel(package: str | None = None, modules: Sequence[str] = MODULES) -> Kernel:
    """`package` asks for the kernel of that Debian metapackage, whatever is installed."""
    if package == DEBIAN_KERNEL and not find_kernel(Path("/")):
        package = None  # it is the usual one, so share its cache
    others = [] if modules == MODULES else modules
    cache = cache_folder() / "-".join([package or "kernel", *others])
    if not cache.is_dir():
        _fill(cache, package, modules)
    try:
        release = (cache / "release").read_text()
    except OSError:
        raise RunFailed(f"{cache} is damaged; remove it, and it will be built again") from None
    return Kernel(release, cache / "vmlinuz", sorted(cache.glob("*.ko")))


def _fill(cache: Path, package: str | None, modules: Sequence[str]) -> None:
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as name:
        scratch = Path(name)
        installed = None if package else find_kernel(Path("/"))
        package = package or DEBIAN_KERNEL
        found = installed or find_kernel(_unpack_debian_kernel(package, scratch))
        if not found:
            raise RunFailed(f"{package} has no rdma_rxe module; install a kernel that has")
        note(f"Keeping Linux {found.release} for the guests in {cache}")
        staged = scratch / "staged"
        stage(found, staged, modules)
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


def stage(kernel: Kernel, folder: Path, modules: Sequence[str] = MODULES) -> None:
    """Copies what a guest needs of a kernel, each module after those that it depends on."""
    unused = {_module_name(path): path for path in kernel.modules}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in unused:
            code = _uncompressed(unused.pop(name))
            depends = re.search(rb"\0depends=([^\0]*)", code)
            for other in depends[1].decode().split(",") if depends else ():
                add(other.replace("-", "_"))
            ordered[name] = code

    for name in modules:
        add(name)
    folder.mkdir()
    for index, (name, code) in enumerate(ordered.items()):
        (folder / f"{index:02}-{name}.ko").write_bytes(code)
    shutil.copyfile(kernel.image, folder / "vmlinuz")
    (folder / "release").write_text(kernel.release)


def debian_package(metapackage: str) -> str | None:
    """The package that holds its present kernel, if apt offers one."""
    try:
        depends = run_tool("apt-cache", "depends", metapackage).decode()
    except (FileNotFoundError, RunFailed):
        return None
    found = re.search(r"Depends: (linux-image-\S+)", depends)
    return found[1] if found else None


def _unpack_debian_kernel(metapackage: str, scratch: Path) -> Path:
    package = debian_package(metapackage)
    if not package:
        raise RunFailed(
            "no kernel in /boot has the rdma_rxe module, and apt does not offer "
            f"{metapackage}. On Debian, run apt-get update; on Ubuntu, install "
            "linux-image-generic; on Fedora, kernel-modules-extra"
        )
    note(f"Fetching {package} to unpack it; it will not be installed")
    run_tool("apt-get", "download", package, folder=scratch)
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
