"""The DPDK port."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count, takewhile

from native.base.errors import RunFailed
from native.base.interfaces import Interface, receive_queues
from native.binding import extension as binding
from native.binding.port import Port, PortUnavailable, Take

try:
    from native._dpdk import ffi, lib
except ImportError as error:
    raise RunFailed(
        f"this flowgap has no DPDK port ({error}); install pkg-config and libdpdk-dev, "
        "and then flowgap again"
    ) from None

# A daemon shares nothing with other DPDK processes, and several may run at once.
_OWN_ARGUMENTS = ("flowgap", "--no-shconf", "--no-telemetry", "--log-level=warning")


class DpdkPort(Port):
    """Takes every frame. An interface that is not in `devices` gets DPDK's AF_XDP driver."""

    kind = "dpdk"

    def __init__(
        self,
        interface: Interface,
        take: Take,
        frames: int,
        eal: Sequence[str],
        devices: Mapping[str, str],
    ) -> None:
        super().__init__(interface.name)
        _start_eal(tuple(eal))
        queues = receive_queues(interface.name)
        # Busy polling would cost a system call for each look at an empty ring.
        options = f"iface={interface.name},queue_count={queues},busy_budget=0"
        devargs = devices.get(interface.name, f"net_af_xdp{interface.index},{options}")
        name = devargs.partition(",")[0]
        parse = binding.ffi.addressof(binding.lib, "fg_parse")
        step = ffi.new("const char **", ffi.NULL)
        port = lib.fg_dpdk_open(name.encode(), devargs.encode(), queues, interface.mtu, parse, step)
        if not port:
            raise PortUnavailable(
                f"DPDK cannot {ffi.string(step[0]).decode()} the device {name} on "
                f"{interface.name} ({os.strerror(ffi.errno)}); name another in dpdk.devices"
            )
        self._resources.callback(lib.fg_dpdk_close, port)
        found = takewhile(bool, (lib.fg_dpdk_queue(port, number) for number in count()))
        self.queues = list(map(self._adopt, found))


@cache
def _start_eal(arguments: tuple[str, ...]) -> object:
    """Returns the arguments as DPDK has them, since it goes on using their memory."""
    words = [ffi.new("char[]", word.encode()) for word in (*_OWN_ARGUMENTS, *arguments)]
    cpus = os.sched_getaffinity(0)
    started = lib.fg_dpdk_init(len(words), [*words, ffi.NULL])
    code = ffi.errno
    os.sched_setaffinity(0, cpus)  # DPDK pins its caller, and so all threads started after it
    if not started:
        raise PortUnavailable(f"DPDK cannot start ({os.strerror(code)}); check dpdk.eal")
    return words
