"""A test's figures, from the endpoint that sent its messages. Names are those of perftest's JSON.

Bandwidth is in bytes per second here. Times are in microseconds.
"""

from collections.abc import Sequence

import numpy as np

from native.base.errors import RunFailed
from native.binding.node import NEVER
from testbed.nic.endpoint import Endpoint
from testbed.nic.tasks import Rows
from testbed.perf.request import Request

Figures = dict[str, float]


def check_delivery(endpoint: Endpoint) -> None:
    if endpoint.results()["failed"].any():
        raise RunFailed(
            "a QP ran out of retries; check that RoCEv2 (UDP port 4791) gets through at this MTU, "
            "or raise -u"
        )
    if corrupt := endpoint.stats()["corrupt"]:
        raise RunFailed(f"{corrupt} packets arrived with the wrong payload under a valid ICRC")


class Meter:
    """Reads one end of a test. Each row of an endless test covers the time since the last."""

    def __init__(self, request: Request, size: int, endpoint: Endpoint) -> None:
        self._request, self._size, self._endpoint = request, size, endpoint
        self.since = self._bytes = 0

    @property
    def due(self) -> int:
        """When an endless test has its next row."""
        request = self._request
        return (
            self.since + request.duration if request.run_infinitely and request.duration else NEVER
        )

    def read(self, now: int) -> Figures:
        if not self._request.run_infinitely:
            return measure(self._request, self._size, self._endpoint)
        total = int(self._endpoint.results()["bytes"].sum())
        messages, elapsed = (total - self._bytes) / self._size, now - self.since
        self._bytes, self.since = total, now
        return {"n_iterations": int(messages)} | _bandwidth(self._size, messages, elapsed, peak=0)


def measure(request: Request, size: int, endpoint: Endpoint) -> Figures:
    """The figures of the direction in which this endpoint sends."""
    results = endpoint.results()
    if request.duration:
        elapsed, messages = request.duration, int(results["timely_bytes"].sum()) / size
        if messages < 1:
            raise RunFailed("no message completed in that time; raise -D")
    else:
        elapsed, messages = int(results["finish"].max()), int(results["messages"].sum())
    common = {"n_iterations": int(messages)}
    if request.is_latency:
        return common | _latency(request, endpoint, elapsed / messages)
    peak = size * 1e9 / _least_time_per_message(endpoint) if request.times_messages else 0
    return common | _bandwidth(size, messages, elapsed, peak)


def _bandwidth(size: int, messages: float, elapsed: int, peak: float) -> Figures:
    rate = messages * 1e9 / elapsed
    return {"BW_peak": peak, "BW_average": size * rate, "MsgRate": rate / 1e6}


def combine(size: int, directions: Sequence[Figures]) -> Figures:
    """Both directions of a bandwidth test add up, and each does the same iterations."""
    total = {name: sum(figures[name] for figures in directions) for name in directions[0]}
    return {"MsgSize": size} | total | {"n_iterations": int(directions[0]["n_iterations"])}


def _latency(request: Request, endpoint: Endpoint, mean_round_trip: float) -> Figures:
    per_microsecond = 2000 if request.is_ping_pong else 1000
    if request.duration:
        return {"t_avg": mean_round_trip / per_microsecond, "tps_average": 1e9 / mean_round_trip}
    posted, _ = endpoint.message_times(endpoint.flows[0])
    times = np.diff(posted) / per_microsecond
    p99, p999 = np.percentile(times, [99, 99.9], method="inverted_cdf")
    figures = {
        "t_min": times.min(),
        "t_max": times.max(),
        "t_typical": np.median(times),
        "t_avg": times.mean(),
        "t_stdev": times.std(),
        "percentile_99": p99,
        "percentile_99.9": p999,
    }
    return {name: float(value) for name, value in figures.items()}


def _least_time_per_message(endpoint: Endpoint) -> float:
    times = [endpoint.message_times(flow) for flow in endpoint.flows]
    posted, completed = (np.sort(np.concatenate(each)) for each in zip(*times, strict=True))
    return fastest_stretch(posted, completed)


def fastest_stretch(posted: Rows, completed: Rows) -> float:
    """perftest's peak: the least (completed[j] - posted[i]) / (j - i + 1) over all i <= j.

    Rather than try each pair, find the stretch that most beats the best so far (Dinkelbach).
    """
    index, best = np.arange(len(posted)), np.inf
    first, last = 0, len(posted) - 1
    while (mean := (completed[last] - posted[first]) / (last - first + 1)) < best:
        best = mean
        head_start = posted - best * index
        last = int(np.argmin(completed - best * index - np.maximum.accumulate(head_start)))
        first = int(np.argmax(head_start[: last + 1]))
    return float(best)
