"""The programs that guests are built from and run with, and the packages that hold them."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from native.base.errors import RunFailed

QEMU = "qemu-system-x86_64"
PERFTEST = tuple(
    f"ib_{verb}_{measure}"
    for verb in ("write", "send", "read", "atomic")
    for measure in ("bw", "lat")
)
PINGPONG = tuple(f"ibv_{transport}_pingpong" for transport in ("rc", "uc", "ud"))

# As Debian and Ubuntu name them.
PACKAGE_OF = {
    QEMU: "qemu-system-x86",
    "busybox": "busybox-static",
    "ldd": "libc-bin",
    "rdma": "iproute2",
    "rping": "rdmacm-utils",
    "zstd": "zstd",
    **dict.fromkeys(PERFTEST, "perftest"),
    **dict.fromkeys(PINGPONG, "ibverbs-utils"),
}
PROVIDER_PACKAGE = "ibverbs-providers"
MAX_TOOL_SECONDS = 900


def find_program(name: str) -> Path | None:
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    return Path(found) if found else None


def find_provider() -> Path | None:
    """The library through which libibverbs drives Soft-RoCE."""
    patterns = ("lib/*/libibverbs/librxe-rdmav*.so", "lib64/libibverbs/librxe-rdmav*.so")
    return next((path for pattern in patterns for path in Path("/usr").glob(pattern)), None)


def missing_packages(programs: Iterable[str]) -> list[str]:
    """What must be installed before guests can run these programs."""
    needed = (QEMU, "busybox", "ldd", "rdma", *programs)
    missing = {PACKAGE_OF[name] for name in needed if not find_program(name)}
    return sorted(missing if find_provider() else missing | {PROVIDER_PACKAGE})


def require(programs: Iterable[str]) -> None:
    if missing := " ".join(missing_packages(programs)):
        raise RunFailed(
            f"the guests need packages that are not installed: {missing}. "
            f"On Debian or Ubuntu: sudo apt-get install {missing}"
        )


def run_tool(*command: str | Path, folder: Path | None = None) -> bytes:
    """The output of a program on this machine."""
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=MAX_TOOL_SECONDS,
        ).stdout
    except subprocess.CalledProcessError as error:
        reason = error.stderr.decode(errors="replace").strip()
        raise RunFailed(f"{command[0]} failed: {reason}") from None
    except subprocess.TimeoutExpired:
        raise RunFailed(f"{command[0]} did not finish in {MAX_TOOL_SECONDS} s") from None
