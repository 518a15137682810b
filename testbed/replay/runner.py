"""A whole replay, from the capture to its report."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

from hostagent.binding import Cut
from hostagent.standing_aside import daemons_aside_warnings
from native.base.errors import BadInput
from native.base.units import DURATION, RATE
from native.binding.capture import (
    Capture,
    FlowKey,
    Frame,
    create_capture,
    open_capture,
    read_frames,
    write_header,
    write_record,
)
from testbed.capture.analysis import doubts, why_no_roce
from testbed.capture.shaping import (
    agent_summary,
    cut_report,
    learn_thresholds,
    open_loop_warnings,
)
from testbed.capture.survey import Survey
from testbed.lab.figures import fabric_figures
from testbed.lab.lab import Lab
from testbed.lab.layout import HOST_MTU
from testbed.replay.fitting import Fitted, Placement, Script, fit, fit_whole
from testbed.replay.playing import Recording, play
from testbed.replay.tally import delivery, flowlets_in, timing
from testbed.scenario.scenario import Scenario

MAX_PACKETS = 1_000_000
MAX_DURATION = 24 * 3600 * 10**9
TIMING_TOLERANCE = 0.25  # of the timeout: a larger error in a gap may make or hide a flowlet


@dataclass(frozen=True)
class Plan:
    """A capture that has been found fit to replay, before any lab is started."""

    capture: Capture
    survey: Survey
    speed: float

    @classmethod
    def check(cls, capture: Capture, scenario: Scenario, speed: float = 1) -> "Plan":
        survey = Survey(capture, round(scenario.agent.timeout * speed))
        plan = cls(capture, survey, speed)
        packets = survey.contents.seen.get("rocev2", 0)
        if not packets:
            raise BadInput(f"{capture.name}: {why_no_roce(survey)}")
        if packets > MAX_PACKETS:
            raise BadInput(
                f"{capture.name}: {packets:,} RoCEv2 packets are over the limit of "
                f"{MAX_PACKETS:,}; split it with `editcap -c`, or use `flowgap shape`"
            )
        if plan.duration > MAX_DURATION:
            raise BadInput(f"{capture.name}: would take more than a day; raise --speed")
        return plan

    @property
    def duration(self) -> int:
        return round((self.survey.totals.latest - self.survey.totals.earliest) / self.speed)


def save_fitted(plan: Plan, scenario: Scenario, path: Path) -> dict[str, Any]:
    """Gives the document that `replay --fit-only --json` prints. It needs no lab."""
    placement = Placement(scenario.network, plan.survey)
    with create_capture(path) as file:
        fitted = fit_whole(plan.capture, placement, file, plan.speed, HOST_MTU)
    return {
        "file": str(path),
        "speed": plan.speed,
        "hosts": {address: host.name for address, host in placement.hosts.items()},
        "senders": [
            {"host": name, "mac": script.host.mac, "packets": script.packets}
            for name, script in fitted.scripts.items()
        ],
        "warnings": [*doubts(plan.survey), *_fitting_warnings(placement, fitted, HOST_MTU)],
    }


def replay(
    plan: Plan, lab: Lab, sender: str, train: bool = False, save: Path | None = None
) -> dict[str, Any]:
    """Gives the document that `replay --json` prints. The lab must not have carried RoCEv2 yet."""
    placement = Placement(lab.scenario.network, plan.survey)
    fitted = fit(plan.capture, placement, lab.directory, plan.speed, lab.mtu)
    scripts = list(fitted.scripts.values())
    for script in () if train else scripts:
        _set_threshold(lab, script)
    recording = play(lab, scripts, placement.in_use, sender)
    daemons = lab.snapshot()

    if save:
        with create_capture(save) as file:
            write_header(file)
            for frame in _arrived(recording):
                write_record(file, frame.time, frame.data)
    summary = _traffic(scripts, recording, lab.scenario.agent.timeout) | _counters(
        lab.scenario, daemons
    )
    agents = daemons["agents"]
    thresholds = {host: status["stats"]["threshold"] / 1000 for host, status in agents.items()}
    cuts = [cut_report(Cut(**cut)) for status in agents.values() for cut in status["cuts"]]
    for cut in cuts:
        cut.update(placement.originals[FlowKey(cut["src"], cut["dst"], cut["qp"])]._asdict())
    return {
        "mode": "live",
        "scenario": lab.scenario.resolved(),
        "plugins": [each.identity() for each in lab.scenario.algorithms if each.sha256],
        "port": lab.port,
        "sender": sender,
        "speed": plan.speed,
        "hosts": {address: host.name for address, host in placement.hosts.items()},
        "thresholds_us": {host: value for host, value in thresholds.items() if value},
        "summary": summary,
        "warnings": [
            *doubts(plan.survey),
            *open_loop_warnings(lab.scenario.agent),
            *daemons_aside_warnings(agents.values()),
            *_fitting_warnings(placement, fitted, lab.mtu),
            *_playback_warnings(lab.scenario, recording, summary),
            *about_gaps(summary, [flow for status in agents.values() for flow in status["flows"]]),
        ],
        "cuts": cuts,
    }


def _set_threshold(lab: Lab, script: Script) -> None:
    """Sets the agent's HF2T threshold from all the gaps that its host is about to send."""
    config = lab.scenario.agent_of(script.host)
    with open_capture(script.path) as capture:
        learned = learn_thresholds(capture, Survey(capture, config.timeout), config)
    if learned:  # one for each IP version
        threshold = DURATION.format(max(learned.values()))
        lab.agent(script.host.name).change({"agent": {"threshold": threshold}})


def _sent(recording: Recording) -> Iterator[Frame]:
    return chain.from_iterable(read_frames(each.sent) for each in recording.recorders)


def _arrived(recording: Recording) -> Iterator[Frame]:
    frames = (read_frames(each.arrived) for each in recording.recorders)
    return heapq.merge(*frames, key=attrgetter("time"))


def _traffic(scripts: list[Script], recording: Recording, timeout: int) -> dict[str, Any]:
    planned = chain.from_iterable(read_frames(script.path) for script in scripts)
    sent = sum(script.packets for script in scripts)
    found = delivery(_sent(recording), _arrived(recording))
    return {
        "roce_sent": sent,
        **found,
        "lost": sent - found["roce_received"],
        **timing(planned, _sent(recording)),
        "flowlets_captured": flowlets_in((script.path for script in scripts), timeout),
        "flowlets_sent": flowlets_in((each.sent for each in recording.recorders), timeout),
        "flowlets_arrived": flowlets_in((each.arrived for each in recording.recorders), timeout),
    }


def _counters(scenario: Scenario, daemons: dict[str, Any]) -> dict[str, Any]:
    agents = daemons["agents"].values()
    everyone = [*agents, *daemons["switches"].values()]
    return {
        **fabric_figures(scenario.network, daemons),
        **agent_summary([status["stats"] for status in agents]),
        "lateness_us": max(status["timing"]["late_max"] for status in everyone) / 1000,
    }


def _fitting_warnings(placement: Placement, fitted: Fitted, mtu: int) -> Iterator[str]:
    if placement.crowded:
        yield (
            f"the capture's {len(placement.hosts):,} addresses share the lab's "
            f"{len(placement.in_use)} hosts; to keep them apart, raise topology.hosts_per_leaf"
        )
    if fitted.padded:
        yield f"{fitted.padded:,} packets were truncated in the capture, and were padded with zeros"
    if fitted.too_large:
        yield f"left out {fitted.too_large:,} packets that are over the lab's MTU of {mtu}"
    if fitted.backward:
        yield (
            f"{fitted.backward:,} timestamps are out of order, and those packets were sent at "
            "once; sort with `reordercap`"
        )
    for script in fitted.scripts.values():
        rate, lasts = script.host.link.rate, script.end - script.start
        if 8 * script.bytes / rate > max(lasts / 1e9, 0.01):
            yield (
                f"{script.host.name} sends more than its link of {RATE.format(rate)} carries, so "
                "its queue hides the capture's gaps; lower --speed"
            )


def _playback_warnings(
    scenario: Scenario, recording: Recording, summary: dict[str, Any]
) -> Iterator[str]:
    if scenario.events:
        yield "a replay ignores the scenario's events"
    if recording.missed:
        yield f"the recorder missed {recording.missed:,} frames, so the loss shown is too high"
    errors = {
        "the sender's timing of a gap was off by": 1000 * summary["timing_error_us"]["max"],
        "an agent or a switch ran late by": 1000 * summary["lateness_us"],
    }
    for what, error in errors.items():
        if error > TIMING_TOLERANCE * scenario.agent.timeout:
            yield (
                f"{what} {DURATION.approximate(error)}, which can make or hide a flowlet; use an "
                "idle machine, or lower --speed and raise --timeout by the same factor"
            )


def about_gaps(summary: dict[str, Any], flows: list[dict[str, Any]]) -> Iterator[str]:
    """Warns if anything but an agent made or hid a flowlet. `flows` are the agents' reports."""
    captured, sent, arrived = (summary[f"flowlets_{at}"] for at in ("captured", "sent", "arrived"))
    if sent != captured:
        yield (
            f"the sender's gaps were not the capture's, which changed the count of flowlets from "
            f"{captured:,} to {sent:,}; use an idle machine, or a timeout further from those gaps"
        )
    left = sent
    if summary["packets_delayed"] or summary["gaps_injected"]:
        if sum(flow["packets"] for flow in flows) < summary["data_packets"]:
            return  # the agents no longer list every flow
        left = sum(flow["flowlets"] for flow in flows)
    if arrived != left:
        yield (
            f"the gaps that arrived were not those sent, which changed the count of flowlets from "
            f"{left:,} to {arrived:,}; queues, unequal paths, losses and late timers all move gaps"
        )
