"""One collective at a series of sizes, in the table that nccl-tests prints."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from statistics import fmean
from typing import Any

from native.base.console import warn
from native.base.errors import BadInput, RunFailed, blaming, known_name
from testbed.run.display import progress_bar
from testbed.run.results import Result
from testbed.run.runner import Watch, run_virtual
from testbed.scenario.scenario import Scenario
from testbed.workload.job_config import MAX_JOB_SIZE, NcclConfig

MAX_SIZES = 1024
_ELEMENT_BYTES = {
    **dict.fromkeys(["int8", "uint8", "f8e4m3", "f8e5m2"], 1),
    **dict.fromkeys(["half", "bfloat16"], 2),
    **dict.fromkeys(["int32", "uint32", "float"], 4),
    **dict.fromkeys(["int64", "uint64", "double"], 8),
}
_IN_PIECES = ("allgather", "reducescatter", "alltoall")  # whose count is that of one rank's piece
_KEPT_KEYS = {"hosts", "host_order", "channels", "qps", "split_data", "skew", "pxn"}
_FIGURES = ("time_us", "algbw_gbytes_s", "busbw_gbytes_s")
_ROW = "{:>12}  {:>12}  {:>8}  {:>6}  {:>6}" + 2 * "  {:>7}  {:>6}  {:>6} {:>6}"


def sizes_between(least: int, most: int, step: int, factor: int) -> list[int]:
    if not 1 <= least <= most <= MAX_JOB_SIZE:
        raise BadInput(
            f"-b is {least:,} and -e {most:,}; "
            "-b must not be over -e, and both must be from 1 byte to 64G"
        )
    sizes = [least]
    while (size := sizes[-1] * factor if factor > 1 else sizes[-1] + step) <= most and least < most:
        sizes.append(size)
        if len(sizes) > MAX_SIZES:
            raise BadInput(f"-b to -e is over {MAX_SIZES:,} sizes; give -f 2, or a larger -i")
    return sizes


def first_job(scenario: Scenario) -> NcclConfig:
    return next(iter(scenario.workload.all_jobs), NcclConfig())


class Series:
    """One collective at each size. Its ranks and NCCL settings are the scenario's first job's."""

    def __init__(
        self,
        scenario: Scenario,
        job: Mapping[str, Any],
        sizes: Sequence[int],
        datatype: str,
        time_limit: str | None = None,
    ) -> None:
        with blaming("-d"):
            datatype = known_name(datatype, _ELEMENT_BYTES)
        if scenario.events:
            warn(f"{scenario.name}: a perf test ignores the scenario's timed link changes")
        kept = first_job(scenario).model_dump(
            mode="json", include=_KEPT_KEYS, exclude_defaults=True
        )
        given = {key: value for key, value in job.items() if value is not None}
        self.scenario = scenario.changed(
            {
                "workload": {"jobs": [kept | given]},
                "events": [],
                "trace": [],
                "time_limit": time_limit,
            }
        )
        self.job, self._datatype = self.scenario.workload.jobs[0], datatype
        self.ranks = len(self.job.ranks(scenario.network))
        pieces = self.ranks if self.job.collective in _IN_PIECES else 1
        self.unit = _ELEMENT_BYTES[datatype] * pieces
        self._counts = [size // self.unit for size in sizes if size >= self.unit]
        if not self._counts:
            raise BadInput(
                f"every size is too small to divide among the ranks; raise -e to {self.unit}"
            )
        self._rows: list[dict[str, Any]] = []
        self._about: dict[str, Any] = {}

    def processes_of(self, gpus: int) -> int | None:
        """How many processes of `gpus` GPUs each make up the job. None if that does not fit."""
        network = self.scenario.network
        servers = Counter(network.server_of[rank] for rank in self.job.ranks(network))
        return None if any(ranks % gpus for ranks in servers.values()) else self.ranks // gpus

    def run(self, live: bool, dilation: float | None, cycles: int = 1) -> Iterator[dict[str, Any]]:
        """Each size has a fresh fabric. With 0 cycles the sizes repeat without end."""
        rounds = repeat(self._counts, cycles) if cycles else repeat(self._counts)
        for count in chain.from_iterable(rounds):
            size = count * self.unit
            result = _run(self.scenario, size, live, dilation)
            [job] = result.summary["jobs"]
            if job["time_us"] is None:
                if self.scenario.time_limit:
                    raise RunFailed(f"at {size:,} bytes the job did not finish in the time of -T")
                raise RunFailed(f"at {size:,} bytes the job did not finish; `flowgap run` says why")
            # Once a size's run was limited by the CPU, keep that report, so that the user sees it.
            if not self._about.get("live", {}).get("cpu_bound"):
                self._about = {"mode": result.mode, **result.notes}
            redop = "sum" if "reduce" in self.job.collective else "none"
            row = {"size_bytes": size, "count": count, "type": self._datatype, "redop": redop}
            self._rows.append(row | {key: job[key] for key in _FIGURES})
            yield self._rows[-1]

    def document(self) -> dict[str, Any]:
        if not self._rows:
            raise RunFailed("the test was stopped before its first row")
        return {
            "collective": self.job.collective,
            "ranks": self.ranks,
            "rows": self._rows,
            "avg_busbw_gbytes_s": fmean(row["busbw_gbytes_s"] for row in self._rows),
            **self._about,
            "scenario": self.scenario.resolved(),
        }


def _run(scenario: Scenario, size: int, live: bool, dilation: float | None) -> Result:
    sized = scenario.changed({"workload.jobs[0].size": f"{size}B"})
    with progress_bar(f"{size} bytes") as show:
        if not live:
            return run_virtual(sized, Watch(show))
        from testbed.lab.runner import run_live

        return run_live(sized, Watch(show), dilation)


def heading(series: Series) -> str:
    job, scenario = series.job, series.scenario
    names = "size", "count", "type", "redop", "root", *2 * ("time", "algbw", "busbw", "#wrong")
    units = "(B)", "(elements)", "", "", "", *2 * ("(us)", "(GB/s)", "(GB/s)", "")
    warmup = job.warmup or 0
    lines = [
        f" {job.collective} ranks: {series.ranks} warmup iters: {warmup} "
        f"iters: {job.iterations - warmup} channels: {job.channels} "
        f"qps: {job.qps} balancer: {scenario.switch.balancer} policy: {scenario.agent.policy}",
        "",
        f"{'out-of-place':>74}{'in-place':>31}",
        _ROW.format(*names)[1:],
        _ROW.format(*units)[1:].rstrip(),
    ]
    return "\n".join(f"#{text}" for text in lines)


def line(row: Mapping[str, Any]) -> str:
    """One row of the table.

    The in-place and out-of-place halves are equal, as their traffic is. #wrong is N/A, because no
    data is really reduced.
    """
    time, algbw, busbw = (row[key] for key in _FIGURES)
    decimals = 0 if time >= 10_000 else 1 if time >= 100 else 2
    half = f"{time:.{decimals}f}", f"{algbw:.2f}", f"{busbw:.2f}", "N/A"
    return _ROW.format(row["size_bytes"], row["count"], row["type"], row["redop"], -1, *2 * half)
