"""The guests' root file system: an initramfs of this machine's own programs and libraries.

Packing takes a fraction of a second, so it is done for each run and is never out of date.
"""

import re
import stat
import subprocess
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import IO

from testbed.lab.packages import find_program, find_provider
from testbed.vm.kernel import Kernel


def write_image(file: IO[bytes], kernel: Kernel, programs: Iterable[str]) -> None:
    """`packages.require` must have passed for these programs, unless they are given as paths."""
    binaries = {
        f"bin/{Path(name).name}": find_program(name) for name in ("busybox", "rdma", *programs)
    }
    provider = find_provider()
    assert provider
    sources = {name: path for name, path in binaries.items() if path}
    sources[_relative(provider)] = provider
    sources |= {_relative(path): path for path in _libraries(sources.values())}
    sources |= {f"modules/{path.name}": path for path in kernel.modules}
    contents = {name: path.read_bytes() for name, path in sources.items()}
    contents["init"] = files(__package__).joinpath("init.sh").read_bytes()
    contents["etc/libibverbs.d/rxe.driver"] = b"driver rxe\n"
    file.writelines(cpio(contents))
    file.flush()


def cpio(contents: dict[str, bytes]) -> Iterator[bytes]:
    """The kernel's Documentation/driver-api/early-userspace/buffer-format.rst gives the format."""
    folders = {str(folder) for name in contents for folder in PurePosixPath(name).parents[:-1]}
    entries = [
        *((name, stat.S_IFDIR | 0o755, b"") for name in sorted(folders)),
        *((name, stat.S_IFREG | 0o755, data) for name, data in contents.items()),
        ("TRAILER!!!", 0, b""),
    ]
    for inode, (name, mode, data) in enumerate(entries):
        path = name.encode() + b"\0"
        numbers = (inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(path), 0)
        header = b"070701" + b"".join(b"%08x" % number for number in numbers) + path
        for part in (header, data):
            yield part + bytes(-len(part) % 4)


def _libraries(binaries: Iterable[Path]) -> set[Path]:
    # ldd's exit status only says that one of them is static.
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    found = {Path(name) for name in re.findall(r"(/\S+) \(0x", listing)}
    # glibc loads libgcc when a thread is cancelled, as rping's are.
    return found | {path for library in found for path in library.parent.glob("libgcc_s.so.1")}


def _relative(path: Path) -> str:
    return str(path.relative_to("/"))
