"""`flowgap perf all_reduce` and its siblings. Their options are spelt as nccl-tests spells them."""

import re
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from flowgap.cli.help import PlainCommand
from flowgap.cli.options import (
    Dilation,
    LiveFlag,
    check_dilation,
    scenario_options,
    shared_options,
)
from native.base.console import JsonFlag, note, print_json, warn
from native.base.errors import BadInput, blaming
from native.base.units import SIZE
from testbed.scenario.shorthands import Overrides, option_keys

if TYPE_CHECKING:
    from testbed.perf.against import Comparison
    from testbed.perf.collectives import Series
    from testbed.scenario.scenario import Scenario

collectives = typer.Typer(add_completion=False, rich_markup_mode=None)

TESTS = ("all_reduce", "all_gather", "reduce_scatter", "alltoall", "sendrecv")
# The options of nccl-tests that change nothing here. A pasted command may keep them, and is told.
_IDLE = {
    **{"-c": "check", "-o": "op", "-r": "root", "-z": "blocking", "-y": "stream_null"},
    **{"-p": "parallel_init", "-a": "average", "-G": "cudagraph", "-R": "local_register"},
    **{"-x": "cta_policy", "-D": "device_implementation", "-V": "device_cta_count"},
    **{"-H": "host_rma_implementation", "-u": "unalign", "-U": "tuning", "-M": "memory"},
    **{"-C": "report_cputime", "-S": "report_timestamps"},
    **{"-I": "per_iter_timing", "-K": "per_iter_skip"},
}
_idle_options = shared_options(
    "idle",
    {
        name: Annotated[str | None, Option(letter, f"--{name}", hidden=True)]
        for letter, name in _IDLE.items()
    },
    lambda **given: [letter for letter, name in _IDLE.items() if given[name] is not None],
)


def collective_of(word: str) -> str | None:
    """As in a job, for any spelling of a test: all_reduce, allreduce or build/all_reduce_perf."""
    name = re.sub(r"^.*/|_perf$|[-_]", "", word.lower())
    return name if name in (test.replace("_", "") for test in TESTS) else None


@collectives.command(cls=PlainCommand, context_settings={"help_option_names": ["-h", "--help"]})
@scenario_options(without=("flows", "timeout"))
@_idle_options
def collective(
    test: Annotated[str, typer.Argument(metavar="TEST", help=f"One of {', '.join(TESTS)}.")],
    *,
    least: Annotated[
        str | None,
        Option(
            "-b", "--minbytes", metavar="BYTES", help="The smallest size to test. By default, 32M."
        ),
    ] = None,
    most: Annotated[
        str | None,
        Option(
            "-e", "--maxbytes", metavar="BYTES", help="The largest size to test. By default, 32M."
        ),
    ] = None,
    step: Annotated[
        str,
        Option("-i", "--stepbytes", metavar="BYTES", help="The step from one size to the next."),
    ] = "1M",
    factor: Annotated[
        int,
        Option(
            "-f",
            "--stepfactor",
            metavar="N",
            min=1,
            help="Multiply the size by N at each step, instead of adding -i.",
        ),
    ] = 1,
    iters: Annotated[
        int,
        Option(
            "-n", "--iters", metavar="N", min=1, help="The number of timed iterations of each size."
        ),
    ] = 1,
    warmup: Annotated[
        int,
        Option(
            "-w",
            "--warmup_iters",
            metavar="N",
            min=0,
            help="The number of untimed iterations that come first.",
        ),
    ] = 0,
    aggregated: Annotated[
        int,
        Option(
            "-m",
            "--agg_iters",
            metavar="N",
            min=1,
            help="The number of operations in each iteration.",
        ),
    ] = 1,
    cycles: Annotated[
        int,
        Option(
            "-N",
            "--run_cycles",
            metavar="N",
            min=0,
            max=10**9,
            help="Run all sizes N times. With 0, repeat them until Ctrl-C.",
        ),
    ] = 1,
    gpus: Annotated[
        int | None,
        Option(
            "-g",
            "--ngpus",
            metavar="N",
            min=1,
            help="GPUs for each thread. The scenario decides the ranks, so this is only "
            "checked against them.",
        ),
    ] = None,
    threads: Annotated[
        int | None,
        Option(
            "-t",
            "--nthreads",
            metavar="N",
            min=1,
            help="Threads for each process. Like -g, this is only checked.",
        ),
    ] = None,
    seconds: Annotated[
        int,
        Option(
            "-T",
            metavar="SECONDS",
            min=0,
            help="Fail if one size takes longer than this in simulated time. 0 means no limit.",
        ),
    ] = 0,
    timeout: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="With a unit, as in 16us, this is the flowlet timeout. A bare number means "
            "the same as -T, as it does in nccl-tests.",
        ),
    ] = None,
    datatype: Annotated[
        str, Option("-d", "--datatype", metavar="TYPE", help="The data type of the elements.")
    ] = "float",
    qps: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="The number of QPs for each connection, like NCCL_IB_QPS_PER_CONNECTION.",
        ),
    ] = None,
    channels: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="The number of NCCL channels from a NIC to each of its peers."
        ),
    ] = None,
    scenario: Annotated[
        str, Option(metavar="NAME", help="The cluster: a built-in scenario or a TOML file.")
    ] = "ai-ring",
    against: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A file with the output of nccl-tests from a real cluster. Each size in it is "
            "compared with the simulation, and with an ideal network of one big switch. "
            "-b and -e choose among the sizes.",
        ),
    ] = None,
    live: LiveFlag = False,
    dilation: Dilation = None,
    overrides: Overrides,
    as_json: JsonFlag = False,
    output_file: Annotated[str | None, Option("-J", "--output_file", hidden=True)] = None,
    idle: list[str],
) -> None:
    """Simulate a collective on a scenario's cluster, with nccl-tests' options and columns."""
    from testbed.perf.against import Comparison
    from testbed.perf.collectives import Series, sizes_between

    check_dilation(dilation, live)
    if output_file:
        raise BadInput("-J is not supported; use --json, and redirect the output to a file")
    if timeout is not None and timeout.isdecimal():
        seconds = int(timeout)
    elif timeout is not None:
        overrides = dict.fromkeys(option_keys("timeout"), timeout) | overrides
    job = {"collective": collective_of(test), "qps": qps, "channels": channels}
    job |= {"iterations": warmup + iters * aggregated, "warmup": warmup or None}
    limit = f"{seconds}s" if seconds else None
    cluster = _cluster(scenario, overrides)
    if against:
        if live or cycles != 1 or (step, factor) != ("1M", 1):
            raise BadInput("--against runs the file's sizes once; leave out -i, -f, -N and --live")
        bounds = size_of("-b", least or "1"), size_of("-e", most or "64G")
        comparison = Comparison(against, cluster, job, bounds, limit)
        series = comparison.simulated
    else:
        first, last = size_of("-b", least or "32M"), size_of("-e", most or "32M")
        sizes = sizes_between(first, last, size_of("-i", step), factor)
        series = Series(cluster, job, sizes, datatype, limit)
    if idle:
        warn(f"these options have no effect, as only the network is modelled: {', '.join(idle)}")
    if aggregated > 1:
        warn("-m: the operations of an iteration run one after another; NCCL may overlap them")
    if gpus or threads:
        _tell_of_ranks(series, (gpus or 1) * (threads or 1))
    if against:
        _print_comparison(comparison, as_json)
    else:
        _print_series(series, cycles, live, dilation, as_json)


def _print_comparison(comparison: "Comparison", as_json: bool) -> None:
    from testbed.perf.against import print_comparison

    if as_json:
        print_json(comparison.run())
    else:
        print_comparison(comparison.run())


def _print_series(
    series: "Series", cycles: int, live: bool, dilation: float | None, as_json: bool
) -> None:
    from testbed.perf.collectives import heading, line

    if not as_json:
        print(heading(series))
    with nullcontext() if cycles else suppress(KeyboardInterrupt):
        for row in series.run(live, dilation, cycles):
            if not as_json:
                print(line(row), flush=True)
    document = series.document()
    if as_json:
        print_json(document)
        return
    print(f"# Avg bus bandwidth    : {document['avg_busbw_gbytes_s']:g}\n#")
    if live:
        from testbed.lab.runner import describe_live

        note(describe_live(document["live"]))


def _cluster(name: str, overrides: Overrides) -> "Scenario":
    from testbed.scenario.scenario import load_scenario

    if name == "ai-ring" and "topology.file" in overrides:
        overrides = {"workload.jobs[0].hosts": None} | overrides  # those are of its own network
    return load_scenario(name, overrides)


def _tell_of_ranks(series: "Series", gpus: int) -> None:
    """nccl-tests has -g times -t ranks in each process, and only mpirun counts the processes."""
    if processes := series.processes_of(gpus):
        note(f"-g and -t: the job's {series.ranks} ranks correspond to `mpirun -np {processes}`")
    else:
        warn(
            f"-g and -t ask for {gpus} GPUs in a process, which does not fit the job's servers, so "
            f"it keeps its {series.ranks} ranks; choose others with --scenario, or with "
            "topology.gpus_per_server and workload.jobs[0].hosts"
        )


def size_of(option: str, text: str) -> int:
    """nccl-tests and perftest take a bare number, or one with K, M or G for powers of 1,024."""
    spelt = re.sub(r"(?<=\d)[KMGkmg]$", lambda unit: f"{unit[0].upper()}iB", text)
    with blaming(option):
        return SIZE.parse(re.sub(r"(?<=\d)$", "B", spelt))
