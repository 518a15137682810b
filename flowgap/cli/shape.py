"""`flowgap shape`."""

from pathlib import Path
from typing import Annotated

import typer

from flowgap.cli.agent_tables import print_agent_summary, print_cuts
from flowgap.cli.capture_options import CaptureArgument, TrainFlag, positive
from flowgap.cli.options import Plugins, gather, listed, text_option
from native.base.console import JsonFlag, print_json, warn
from native.base.guard import check_output
from native.base.progress import showing_progress
from native.base.units import DURATION, RATE

app = typer.Typer()


@app.command()
def shape(
    capture: CaptureArgument,
    output: Annotated[Path, typer.Argument(metavar="OUTPUT", help="The pcap file to write.")],
    policy: Annotated[
        str, text_option("NAME", f"The agent's policy: {listed('policy')}; hf2t by default.")
    ] = "hf2t",
    timeout: Annotated[
        str, text_option("TIME", "The switch's flowlet timeout; 100us by default.")
    ] = "100us",
    max_delay: Annotated[
        str | None, text_option("TIME", "The longest that the agent may delay a packet.")
    ] = None,
    repath: Annotated[
        str,
        text_option(
            "NAME",
            "How the agent moves a flow: with gap, the default, it pauses the flow for "
            "a flowlet switch; with port, it changes the UDP source port.",
        ),
    ] = "gap",
    rate: Annotated[
        str | None,
        text_option(
            "RATE",
            "The rate of each host's link. By default, the highest rate at which the host "
            "sends in the capture.",
        ),
    ] = None,
    seed: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=2**63, help="The seed for choosing new source ports."),
    ] = 0,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Set any agent setting, such as threshold=20us."
        ),
    ] = None,
    plugin: Plugins = None,
    train: TrainFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a copy of a capture with the timing that an agent would have given it."""
    from hostagent.config import read_agent_config
    from native.binding.capture import create_capture, open_capture
    from testbed.capture import shaping
    from testbed.capture.analysis import doubts
    from testbed.capture.survey import Survey

    given = {"policy": policy, "timeout": timeout, "max_delay": max_delay, "repath": repath}
    config = read_agent_config(gather(given, assignments))
    link_rate = positive(RATE, rate, "--rate") if rate else None
    with open_capture(capture) as opened, showing_progress(opened.name):
        check_output(output)
        survey = Survey(opened, config.timeout)
        with create_capture(output) as file:
            shaped = shaping.shape(opened, survey, config, file, link_rate, seed, train)

    warnings = doubts(survey) + shaped.warnings
    for warning in warnings:
        warn(warning)
    summary = shaped.summary()
    cuts = [shaping.cut_report(cut) for cut in shaped.cuts]
    thresholds = {host: stats.threshold for host, stats in shaped.agents.items() if stats.threshold}
    if as_json:
        print_json(
            {
                "agent": config.model_dump(mode="json"),
                "thresholds_us": {host: value / 1000 for host, value in thresholds.items()},
                "summary": summary,
                "warnings": warnings,
                "cuts": cuts,
            }
        )
        return
    print(
        f"Wrote {output}, with policy {config.policy} and a flowlet timeout of "
        f"{DURATION.format(config.timeout)}"
    )
    if thresholds:
        ends = dict.fromkeys(
            map(DURATION.approximate, (min(thresholds.values()), max(thresholds.values())))
        )
        print(f"Gap threshold: {' to '.join(ends)}. The policy stretches gaps that are longer.")
    print(f"Flowlets: {summary['flowlets_before']:,} before, {summary['flowlets']:,} after")
    if config.algorithm.stripes:
        print(f"Striped: {shaped.counters.get('flowlets', 0):,} chunks were given a source port")
    print_agent_summary(summary)
    print_cuts(cuts)
