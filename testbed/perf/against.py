"""Real nccl-tests output, beside the same test in the simulated fabric and on one big switch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from native.base.console import note, print_table, printable, say, warn, wrapped
from native.base.errors import BadInput
from native.base.units import SIZE, format_us, readable
from native.binding.node import MAX_PORTS
from testbed.perf.collectives import MAX_SIZES, Series, first_job
from testbed.perf.nccl_output import read_output
from testbed.scenario.scenario import Scenario

AGREEMENT = 0.1  # bandwidths that differ by no more than this share count as equal
_LEAST_TELLING_SIZE = 8 * 2**20
_SIDES = {"measured": "Measured", "simulated": "Simulated", "one_switch": "One switch"}


class Comparison:
    """`bounds` are the least and the greatest of the file's sizes to run."""

    def __init__(
        self,
        path: Path,
        scenario: Scenario,
        job: Mapping[str, Any],
        bounds: tuple[int, int],
        time_limit: str | None,
    ) -> None:
        self._path, self._output = path, read_output(path, job["collective"])
        if "policy" not in scenario.given.get("agent", ()):
            scenario = scenario.changed({"agent.policy": "off"})  # the real cluster had no agent
        if self._output.servers:
            job = {**job, "hosts": _hosts_for(path, self._output.servers, scenario)}
        sizes = [size for size in self._output.sizes if bounds[0] <= size <= bounds[1]]
        if not 0 < len(sizes) <= MAX_SIZES:
            raise BadInput(
                f"{path}: has {len(sizes):,} sizes from {bounds[0]:,} to {bounds[1]:,} bytes; "
                f"choose 1 to {MAX_SIZES:,} of them with -b and -e"
            )
        self.simulated = Series(scenario, job, sizes, "int8", time_limit)
        self._check_ranks(sizes[-1])
        self._sizes = [size for size in sizes if size >= self.simulated.unit]
        self._ideal = None
        if len(scenario.network.hosts) <= MAX_PORTS:
            self._ideal = Series(scenario.on_one_switch(), job, sizes, "int8", time_limit)
        else:
            warn(f"one switch takes only {MAX_PORTS} hosts, so the test is not run on one")

    def _check_ranks(self, size: int) -> None:
        """A row's busbw follows from its size and time, the collective and the ranks."""
        series, measured = self.simulated, self._output.sizes[size]
        expected = size / measured.time_us / 1e3 * series.job.bus_factor(series.ranks)
        # The table rounds bandwidths to 0.01, and very long times to two digits.
        rounding = 0.01 + expected * (0.05 if measured.time_us >= 1e7 else 0.01)
        if abs(measured.busbw - expected) > rounding:
            raise BadInput(
                f"{self._path}: at {size:,} bytes its busbw is {readable(measured.busbw, 6)}, but "
                f"{series.job.collective} among {series.ranks} ranks would give {expected:.2f} in "
                "that time; name the file's test, and keep its lines under 'Using devices'"
            )

    def run(self) -> dict[str, Any]:
        series = self.simulated
        factor = series.job.bus_factor(series.ranks)
        times = {
            "measured": [self._output.sizes[size].time_us for size in self._sizes],
            "simulated": [row["time_us"] for row in series.run(False, None)],
        }
        if self._ideal:
            times["one_switch"] = [row["time_us"] for row in self._ideal.run(False, None)]
        rows: list[dict[str, Any]] = [{"size_bytes": at, "one_switch": None} for at in self._sizes]
        for side, own in times.items():
            for row, time in zip(rows, own, strict=True):
                busbw = row["size_bytes"] / time / 1e3 * factor
                row[side] = {"time_us": time, "busbw_gbytes_s": busbw}
        last = [rows[-1][side]["busbw_gbytes_s"] for side in times]
        kind, text = verdict(self._sizes[-1], *last)
        return {
            "collective": series.job.collective,
            "ranks": series.ranks,
            "against": str(self._path),
            "rows": rows,
            "verdict": {"kind": kind, "text": text},
            "scenario": series.scenario.resolved(),
        }


def _hosts_for(path: Path, servers: Mapping[str, int], scenario: Scenario) -> list[str]:
    """The servers of those names if the scenario has them all, and else its first job's first."""
    if len(servers) == 1:
        raise BadInput(f"{path}: the test ran inside one server; run it on several, with mpirun")
    network, job = scenario.network, first_job(scenario)
    everywhere: dict[str, list[str]] = {}
    in_job: dict[str, list[str]] = {}
    for host in network.hosts:
        everywhere.setdefault(host.server, []).append(host.name)
    for host in (network.hosts[rank] for rank in job.ranks(network)):
        in_job.setdefault(host.server, []).append(host.name)
    # nccl-tests cuts a host's name at its first dot.
    short = {name.partition(".")[0].casefold(): own for name, own in everywhere.items()}
    named = [short.get(name.partition(".")[0].casefold(), []) for name in servers]
    found = named if all(named) else list(in_job.values())
    chosen = [at for own, gpus in zip(found, servers.values(), strict=False) for at in own[:gpus]]
    if len(chosen) < (ranks := sum(servers.values())):
        raise BadInput(
            f"{path}: the test ran on {len(servers):,} servers with up to {max(servers.values())} "
            f"GPUs each, but {scenario.name} has {len(found):,} for it with up to "
            f"{max(map(len, found))}; describe your cluster with --scenario or --topology"
        )
    if not all(named):
        missing = next(name for name, own in zip(servers, named, strict=True) if not own)
        note(
            f"{scenario.name} has no server '{missing[:64]}', so the file's {ranks:,} ranks run on "
            f"the first {len(servers):,} servers of its job"
        )
    return chosen


def verdict(
    size: int, measured: float, simulated: float, ideal: float | None = None
) -> tuple[str, str]:
    """A kind and its plain words, from the three bus bandwidths at the largest size."""
    facts = f"At {SIZE.approximate(size)} the cluster reached {readable(measured)} GB/s, and the "
    facts += f"simulation {readable(simulated)} GB/s."
    if ideal:
        facts += f" An ideal network of one big switch gives {readable(ideal)} GB/s."
    kind, meaning = _meaning(size, measured, simulated, ideal)
    return kind, f"{facts} {meaning}"


def _meaning(size: int, measured: float, simulated: float, ideal: float | None) -> tuple[str, str]:
    low, high = 1 - AGREEMENT, 1 + AGREEMENT
    if size < _LEAST_TELLING_SIZE:
        return "too_small", (
            "At such sizes the time goes to launching kernels, which is not modelled, so this "
            "says nothing about the network. Measure up to -e 1G or more."
        )
    if ideal and measured > high * ideal:
        return "above_one_switch", (
            "The cluster beats what this scenario's NICs can carry in a ring, so do not trust the "
            "model yet. Check the scenario's rates. If they are right, NCCL used a tree, NVLS or "
            "SHARP; measure again with NCCL_ALGO=Ring."
        )
    if ideal and measured >= low * ideal:
        pessimistic = " The simulated fabric is slower than the real one, so check its balancer."
        return "network_not_the_problem", (
            "The network is not the problem: no choice of paths would gain much."
            + (pessimistic if measured > high * simulated else "")
        )
    gain = f" Ideal paths would add {ideal / measured - 1:.0%} to its rate." if ideal else ""
    if measured > high * simulated:
        return "above_simulation", (
            f"The real fabric does better than the simulated one.{gain} Check the scenario's "
            "rates, balancer, --qps and --channels, and try another --seed: ECMP's collisions "
            "are a matter of luck."
        )
    if measured >= low * simulated:
        advice = " The fabric is the limit, and `flowgap tune` looks for a remedy."
        limited = ideal and simulated < low * ideal
        return "explained", f"The model agrees with the cluster.{gain}" + advice * bool(limited)
    fabric = "The simulated fabric costs little bandwidth"
    if not ideal or simulated < low * ideal:
        fabric = "The simulated fabric explains only part of the loss"
    return "below_simulation", (
        f"The cluster is {1 - measured / simulated:.0%} slower than the simulation. {fabric}, so "
        "look for what the scenario lacks: a slow or lossy link, other jobs' traffic, fewer NICs "
        "in use, or GPUDirect RDMA turned off."
    )


def print_comparison(document: Mapping[str, Any]) -> None:
    scenario = document["scenario"]
    title = (
        f"{document['collective']} among {document['ranks']:,} ranks: {document['against']} "
        f"against {scenario['name']}, seed {scenario['seed']}, balancer "
        f"{scenario['switch']['balancer']}, policy {scenario['agent']['policy']}"
    )
    sides = [side for side in _SIDES if document["rows"][0][side]]
    rows = [
        [
            SIZE.approximate(row["size_bytes"]),
            *(f"{row[side]['busbw_gbytes_s']:.2f}" for side in sides),
            *(format_us(row[side]["time_us"]) for side in sides),
        ]
        for row in document["rows"]
    ]
    columns = [f"{_SIDES[side]} {what}" for what in ("GB/s", "time") for side in sides]
    print_table(
        ["Size", *columns],
        rows,
        f"{printable(title)}\nThe rates are bus bandwidth (busbw).\n",
        labels=0,
    )
    say(f"\n{wrapped(document['verdict']['text'])}")
