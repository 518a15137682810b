"""Where the preloaded library is, and the environment that puts a program under it."""

import ctypes
from collections.abc import Iterable, Mapping
from ipaddress import ip_address
from pathlib import Path

from native.base.console import warn
from native.base.errors import BadInput, RunFailed

# As in preload/settings.c, which reads the variables.
MAX_AVOIDED = 256
MAX_PROBE_MS = 60_000

_LIBRARY = Path(__file__).resolve().with_name("libflowgap-pin.so")


def library_path() -> Path:
    if not _LIBRARY.exists():
        raise RunFailed(
            f"{_LIBRARY} was not built; install flowgap again, on a Linux that has glibc"
        )
    return _LIBRARY


def avoided(texts: Iterable[str]) -> list[str]:
    """Each text is a list of addresses, and of links, which are two addresses joined by '-'."""
    entries = [entry for text in texts for entry in text.replace(",", " ").split()]
    if len(entries) > MAX_AVOIDED:
        raise BadInput(f"there are {len(entries):,} entries, and the limit is {MAX_AVOIDED}")
    return [_checked(entry) for entry in entries]


def _checked(entry: str) -> str:
    try:
        # `packed` drops an IPv6 address's zone, which hops do not have.
        return "-".join(str(ip_address(ip_address(end).packed)) for end in entry.split("-", 1))
    except ValueError:
        raise BadInput(
            f"'{entry}' is neither an IP address nor two addresses joined by '-'; "
            "`flowgap paths` lists the addresses of the switches"
        ) from None


def preloading(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that load the library, on top of what the environment loads already."""
    library = library_path()
    try:
        ctypes.CDLL(str(library))
    except OSError as error:  # every program would fail to start in the same way
        raise RunFailed(f"{error}; pinning needs libibverbs, from rdma-core") from None

    def extended(name: str, entry: object) -> dict[str, str]:
        return {name: ":".join(filter(None, [environment.get(name), str(entry)]))}

    if ":" in str(library):
        raise RunFailed(f"{library} cannot be preloaded, as its path has a colon; move flowgap")
    # Spaces separate the entries of LD_PRELOAD, but not those of the search path.
    if " " in str(library):
        loading = extended("LD_PRELOAD", library.name) | extended("LD_LIBRARY_PATH", library.parent)
    else:
        loading = extended("LD_PRELOAD", library)
    # Meta's fork of NCCL opens this, or else libibverbs.so.1, which would pass us by.
    loading["NCCL_IBVERBS_PATH"] = environment.get("NCCL_IBVERBS_PATH") or str(library)
    for name in "NCCL_IBVERBS_LIB", "NCCL_IBVERBS_PATH":
        if environment.get(name, "") not in ("", "libibverbs.so", str(library)):
            warn(
                f"{name} names another verbs library, whose QPs will not be pinned; unset it, "
                "and put that library's folder in LD_LIBRARY_PATH"
            )
    return loading
