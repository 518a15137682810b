"""Stands in for tcpreplay where that is missing: `python -m ... INTERFACE FILE`."""

import socket
import sys
import time
from pathlib import Path

from native.binding.capture import read_frames

SHORTEST_SLEEP = 60_000  # nanoseconds; the kernel's timer slack would overshoot a shorter one


def send(interface: str, path: Path) -> None:
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.bind((interface, 0))
        offset = None
        for frame in read_frames(path):
            offset = time.monotonic_ns() - frame.time if offset is None else offset
            while (early := frame.time + offset - time.monotonic_ns()) > 0:
                if early > SHORTEST_SLEEP:
                    time.sleep((early - SHORTEST_SLEEP) / 1e9)
            wire.send(frame.data)


if __name__ == "__main__":
    send(sys.argv[1], Path(sys.argv[2]))
