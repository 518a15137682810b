"""Compiles the C data plane into the extension `native._flowgap`. Run by setup.py.

Where pkg-config finds libdpdk, the DPDK port becomes a second extension, `native._dpdk`.
"""

import re
from contextlib import suppress
from pathlib import Path
from runpy import run_path

from cffi import FFI, PkgConfigError
from cffi.pkgconfig import flags_from_pkgconfig

NATIVE = Path("native")
INCLUDE = NATIVE / "include"
DPDK = NATIVE / "dpdk"
HEADERS = sorted(str(path) for path in NATIVE.rglob("*.h"))
# Without contraction, a seed gives the same result on every CPU.
FLAGS = ["-std=gnu11", "-O2", "-ffp-contract=off", "-fno-strict-aliasing"]
# Plug-ins link against our functions. These keep our own calls to them direct.
DIRECT_CALLS = ["-fno-semantic-interposition", "-Wl,-Bsymbolic"]
# What cffi reads, with those first that the others need.
_FIRST = [INCLUDE / "flowgap" / name for name in ("packet.h", "algorithm.h", "node.h")]
BOUND = _FIRST + sorted(set(INCLUDE.glob("flowgap/*.h")) - {*_FIRST, INCLUDE / "flowgap/plugin.h"})
INCLUDES = "".join(f'#include "flowgap/{part.name}"\n' for part in BOUND)


def declarations(*headers: Path) -> str:
    """Headers as cffi reads them: of their directives, only the constants are kept."""
    text = "\n".join(header.read_text(encoding="utf-8") for header in headers)
    return re.sub(r"^#(?!define).*$", "", text, flags=re.MULTILINE)


def data_plane() -> FFI:
    ffi = FFI()
    ffi.cdef(declarations(*BOUND) + "static const char *const built_with, *const built_against;")
    # A plug-in must be compiled as we were, and against the same headers.
    digest = run_path("native/base/headers.py")["headers_digest"]()
    facts = {"built_with": " ".join(FLAGS), "built_against": digest}
    ffi.set_source(
        "native._flowgap",
        INCLUDES + "".join(f'#define {name} "{text}"\n' for name, text in facts.items()),
        sources=sorted(str(path) for path in NATIVE.rglob("*.c") if path.parent != DPDK),
        depends=HEADERS,
        include_dirs=[str(INCLUDE), str(NATIVE)],
        libraries=["m"],
        extra_compile_args=FLAGS + DIRECT_CALLS[:1],
        extra_link_args=DIRECT_CALLS[1:],
    )
    return ffi


def dpdk_port(beside: FFI) -> FFI:
    found = flags_from_pkgconfig(["libdpdk"])
    ffi = FFI()
    ffi.include(beside)
    ffi.cdef(declarations(DPDK / "port.h"))
    ffi.set_source(
        "native._dpdk",
        INCLUDES + '#include "dpdk/port.h"\n',
        sources=sorted(map(str, DPDK.glob("*.c"))),
        depends=HEADERS,
        include_dirs=[str(INCLUDE), str(NATIVE), *found["include_dirs"]],
        library_dirs=found["library_dirs"],
        libraries=["rte_eal", "rte_ethdev", "rte_mbuf", "rte_mempool"],
        extra_compile_args=FLAGS + found["extra_compile_args"],
        optional=True,  # a DPDK that it does not compile against must not fail the install
    )
    return ffi


builder = data_plane()
BUILDERS = ["builder"]
with suppress(PkgConfigError):
    dpdk_builder = dpdk_port(builder)
    BUILDERS.append("dpdk_builder")
