"""What a whole command costs, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from native.base.errors import RunFailed

FLOWGAP = (sys.executable, "-P", "-m", "flowgap")


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_megabytes: float
    wall_seconds: float


def cost_of(*command: object) -> Cost:
    began = time.monotonic()
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            [str(word) for word in command], stdout=subprocess.DEVNULL, stderr=errors
        ) as process,
    ):
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            raise RunFailed(f"a command under measurement failed: {errors.read().strip()}")
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(cpu, usage.ru_maxrss * 1024 / 1e6, time.monotonic() - began)
