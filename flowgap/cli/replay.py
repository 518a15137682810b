"""`flowgap replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowgap.cli.agent_tables import print_agent_summary, print_cuts
from flowgap.cli.capture_options import CaptureArgument, TrainFlag
from flowgap.cli.lab import PORT_HELP
from flowgap.cli.options import scenario_options, text_option
from native.base.console import (
    JsonFlag,
    describe_counts,
    describe_shares,
    note,
    print_json,
    print_table,
    warn,
)
from native.base.errors import BadInput, RunFailed
from native.base.guard import check_output
from native.base.progress import showing_progress
from native.base.units import DURATION, format_us, readable
from testbed.scenario.shorthands import Overrides

if TYPE_CHECKING:
    from testbed.replay.runner import Plan
    from testbed.scenario.scenario import Scenario

app = typer.Typer()

DEFAULT_SCENARIO = "lab"
SLOWEST, FASTEST = 1e-6, 1e6


@app.command()
@scenario_options(without=("flows", "pin", "scheduler", "cc"))
def replay(
    capture: CaptureArgument,
    overrides: Overrides,
    scenario: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="The scenario that describes the lab.")
    ] = DEFAULT_SCENARIO,
    speed: Annotated[
        float | None,
        typer.Option(
            metavar="FACTOR",
            help="The speed of the replay: 0.1 is ten times slower than the capture. By default, "
            "the highest speed at which the lab's links and agents keep up.",
        ),
    ] = None,
    train: TrainFlag = False,
    port: Annotated[str | None, text_option("KIND", PORT_HELP)] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the packets that arrive, as a pcap file."),
    ] = None,
    fit_only: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Send nothing, but save the packets with the lab's addresses and timing, as a "
            "pcap file. Needs no root.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Send a capture through the agents and the fabric of a lab, with tcpreplay. Needs root."""
    from native.binding.capture import open_capture
    from testbed.replay import runner
    from testbed.replay.speed import fitting_speed

    if speed is not None and not SLOWEST <= speed <= FASTEST:
        raise BadInput(
            f"--speed {readable(speed, 6)}: give a factor from {SLOWEST:f} to {FASTEST:,.0f}"
        )
    if fit_only and (save or train or port):
        raise BadInput("--fit-only sends nothing, so it cannot go with --save, --train or --port")
    loaded = _load(scenario, overrides)
    with open_capture(capture) as opened, showing_progress(opened.name):
        if output := save or fit_only:
            check_output(output)
        plan = runner.Plan.check(opened, loaded, speed or 1)
        if speed is None and (fitting := fitting_speed(opened, plan.survey, loaded, train)) < 1:
            plan = runner.Plan.check(opened, loaded, fitting)
            timeout = loaded.agent.timeout
            note(
                f"Chose --speed {readable(fitting, 6)} so that the lab keeps up. At that speed, "
                f"the lab's flowlet timeout of {DURATION.format(timeout)} stands for "
                f"{DURATION.approximate(timeout * fitting)} of the capture."
            )
        if fit_only:
            document = runner.save_fitted(plan, loaded, fit_only)
        else:
            document = _send(plan, loaded, port or "auto", train, save)
            if given_up := document["summary"]["gaps_given_up"]:
                fitting = fitting_speed(opened, plan.survey, loaded, train)
                remedy = (
                    f"try --speed {readable(fitting, 6)}"
                    if fitting < plan.speed
                    else "lower --speed"
                )
                document["warnings"].append(
                    f"the agents gave up {given_up:,} gaps; {remedy}, or raise --max-delay"
                )
    for warning in document["warnings"]:
        warn(warning)
    (print_json if as_json else _print_fitted if fit_only else _print)(document)


def _send(
    plan: "Plan", scenario: "Scenario", port: str, train: bool, save: Path | None
) -> dict[str, Any]:
    from testbed.lab.lab import temporary_lab
    from testbed.lab.probe import namespaces_lack
    from testbed.replay import runner
    from testbed.replay.playing import TCPREPLAY, find_sender

    if lack := namespaces_lack():
        raise RunFailed(
            f"{lack}. Without a lab, `flowgap shape CAPTURE OUTPUT` applies the same policy "
            "offline, and `flowgap analyze` counts flowlets"
        )
    if (sender := find_sender()) != TCPREPLAY:
        warn("tcpreplay is not installed, so the built-in sender is used")
    with temporary_lab(scenario, port) as lab:
        note(f"Replaying {plan.capture.name}, which takes {DURATION.approximate(plan.duration)}")
        return runner.replay(plan, lab, sender, train, save)


def _load(name: str, overrides: Overrides) -> "Scenario":
    """The usual default policy waits for ACKs, and a recording cannot answer it."""
    from testbed.scenario.scenario import load_scenario

    scenario = load_scenario(name, overrides)
    if "policy" in scenario.agent.model_fields_set:
        return scenario
    return load_scenario(name, overrides | {"agent.policy": "hf2t"})


def _print_fitted(document: dict[str, Any]) -> None:
    rows = ([each["host"], each["mac"], f"{each['packets']:,}"] for each in document["senders"])
    print_table(
        ["Lab host", "Source MAC", "Packets"], rows, f"Wrote {document['file']}\n", labels=2
    )


def _print(document: dict[str, Any]) -> None:
    summary = document["summary"]
    agent, switch = document["scenario"]["agent"], document["scenario"]["switch"]
    print(
        f"Replayed by {document['sender']} at {readable(document['speed'], 6)} times the capture's "
        f"speed, over {document['port']} ports\nPolicy {agent['policy']}, "
        f"balancer {switch['balancer']}, flowlet timeout {switch['timeout']}\n"
    )
    print(
        f"RoCEv2 packets: {summary['roce_sent']:,} sent, {summary['roce_received']:,} received, "
        f"{summary['lost']:,} lost, {summary['duplicated']:,} duplicated, "
        f"{summary['reordered']:,} reordered"
    )
    print(f"Packets dropped in the lab: {describe_counts(summary['drops_by_reason']) or 0}")
    print(
        f"Flowlets: {summary['flowlets_captured']:,} in the capture, "
        f"{summary['flowlets_sent']:,} as sent, {summary['flowlets']:,} at the first switch, "
        f"{summary['flowlets_arrived']:,} on arrival"
    )
    used = describe_shares(path for path in summary["paths"] if path["bytes"])
    print(f"Share of the bytes on each path: {used or 'no data left its leaf'}")
    print_agent_summary(summary)
    for label, key in (
        ("Time from host to host", "transit_us"),
        ("The sender's timing error in a gap", "timing_error_us"),
    ):
        figures = (f"{name} {format_us(summary[key][name])}" for name in ("p50", "p99", "max"))
        print(f"{label}: {', '.join(figures)}")
    print(f"The sender's drift from the capture's clock: {format_us(summary['drift_us'])} at most")
    print_cuts(document["cuts"])
