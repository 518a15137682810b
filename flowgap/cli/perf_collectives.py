"""`flowgap perf all_reduce` and its siblings. Their options are spelt as nccl-tests spells them."""

import re
from typing import Annotated

import typer
from typer import Option

from flowgap.cli.help import Command
from flowgap.cli.options import Dilation, LiveFlag, Overrides, check_dilation, scenario_options
from native.base.console import JsonFlag, note, print_json
from native.base.errors import blaming
from native.base.units import SIZE

collectives = typer.Typer(add_completion=False, rich_markup_mode=None)

TESTS = ("all_reduce", "all_gather", "reduce_scatter", "alltoall", "sendrecv")
# These concern GPUs and processes, and mean nothing here. Pasted commands may keep them.
_IGNORED_OPTIONS = (
    *("-g", "--ngpus", "-t", "--nthreads", "-w", "--warmup_iters", "-c", "--check", "-o", "--op"),
    *("-z", "--blocking", "-G", "--cudagraph", "-p", "--parallel_init", "-a", "--average"),
    *("-r", "--root", "-T", "-R", "--local_register"),
)


def collective_of(word: str) -> str | None:
    """As in a job, for any spelling of a test: all_reduce, allreduce or build/all_reduce_perf."""
    name = re.sub(r"^.*/|_perf$|[-_]", "", word.lower())
    return name if name in (test.replace("_", "") for test in TESTS) else None


@collectives.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@scenario_options(without=("flows",))
def collective(
    test: Annotated[str, typer.Argument(metavar="TEST", help=f"One of {', '.join(TESTS)}.")],
    *,
    least: Annotated[
        str, Option("-b", "--minbytes", metavar="BYTES", help="The first size.")
    ] = "32M",
    most: Annotated[str, Option("-e", "--maxbytes", metavar="BYTES", help="The last.")] = "32M",
    step: Annotated[
        str, Option("-i", "--stepbytes", metavar="BYTES", help="Added to each.")
    ] = "1M",
    factor: Annotated[
        int, Option("-f", "--stepfactor", metavar="N", min=1, help="Multiplies, in place of -i.")
    ] = 1,
    iters: Annotated[
        int, Option("-n", "--iters", metavar="N", min=1, help="Iterations of each size.")
    ] = 1,
    datatype: Annotated[
        str, Option("-d", "--datatype", metavar="TYPE", help="Of the elements.")
    ] = "float",
    qps: Annotated[
        int | None, Option(metavar="N", min=1, help="As NCCL_IB_QPS_PER_CONNECTION.")
    ] = None,
    channels: Annotated[
        int | None, Option(metavar="N", min=1, help="From a NIC to each peer.")
    ] = None,
    scenario: Annotated[
        str, Option(metavar="NAME", help="The cluster: a built-in scenario or a TOML file.")
    ] = "ai-ring",
    live: LiveFlag = False,
    dilation: Dilation = None,
    overrides: Overrides,
    as_json: JsonFlag = False,
    ignored: Annotated[list[str] | None, Option(*_IGNORED_OPTIONS, hidden=True)] = None,
) -> None:
    """Measure a collective as nccl-tests does, across a scenario's cluster."""
    from testbed.perf.collectives import Series, heading, line, sizes_between
    from testbed.scenario.scenario import load_scenario

    check_dilation(dilation, live)
    sizes = sizes_between(size_of("-b", least), size_of("-e", most), size_of("-i", step), factor)
    job = {"collective": collective_of(test), "iterations": iters, "qps": qps, "channels": channels}
    series = Series(load_scenario(scenario, overrides), job, sizes, datatype)
    if not as_json:
        print(heading(series))
    for row in series.run(live, dilation):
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


def size_of(option: str, text: str) -> int:
    """nccl-tests and perftest take a bare number, or one with K, M or G for powers of 1,024."""
    spelt = re.sub(r"(?<=\d)[KMGkmg]$", lambda unit: f"{unit[0].upper()}iB", text)
    with blaming(option):
        return SIZE.parse(re.sub(r"(?<=\d)$", "B", spelt))
