"""The AF_XDP port."""

import errno
import os
import time
from collections.abc import Callable

from native.base.errors import RunFailed
from native.base.interfaces import Interface, promiscuous, receive_queues
from native.binding.extension import CData, ffi, lib
from native.binding.port import Port, PortUnavailable, Take

_TAGGED_HEADER = 22
# The kernel frees a queue some time after the socket that had it was closed.
_BUSY_SECONDS = 2.0
_HINTS = {
    errno.EPERM: "it needs root",
    errno.EACCES: "the kernel's verifier or a security policy refused it",
    errno.ENOBUFS: "raise `ulimit -l`",
    errno.EINVAL: "it needs Linux 5.18, and 6.6 for an MTU over 1770",
}


class XdpPort(Port):
    kind = "af_xdp"
    leaves_the_rest = True

    def __init__(self, interface: Interface, take: Take, frames: int) -> None:
        super().__init__(interface.name)
        try:
            self._open(interface, take, frames)
        except BaseException:
            self.close()
            raise

    def _open(self, interface: Interface, take: Take, frames: int) -> None:
        queues = receive_queues(interface.name)
        taken = getattr(lib, f"FG_TAKE_{take.upper()}")
        xdp = self._step(lib.fg_xdp_new, interface.index, queues, taken)
        self._resources.callback(lib.fg_xdp_free, xdp)
        for queue in range(queues):
            device = self._step(lib.fg_xsk_new, xdp, queue, frames, interface.mtu + _TAGGED_HEADER)
            self.queues.append(self._adopt(device))
        self._step(lib.fg_xdp_attach, xdp)
        self._resources.enter_context(promiscuous(interface))

    def _step(self, function: Callable[..., CData], *arguments: object) -> CData:
        step = ffi.new("const char **", ffi.NULL)
        patience = time.monotonic() + _BUSY_SECONDS
        while not (result := function(*arguments, step)):
            code = ffi.errno
            if code not in (errno.EBUSY, errno.EEXIST):
                hint = f"; {_HINTS[code]}" if code in _HINTS else ""
                action = ffi.string(step[0]).decode()
                raise PortUnavailable(
                    f"cannot {action} on {self.interface} ({os.strerror(code)}{hint})"
                )
            if time.monotonic() > patience:
                raise RunFailed(
                    f"{self.interface} is in use by another XDP program, perhaps another flowgap "
                    "daemon; stop that first"
                )
            time.sleep(0.005)
        return result
