"""Makes a result's run again with one flow recorded, and checks that it is the same run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from native.algorithms.registry import plugins
from native.base.errors import BadInput, RunFailed
from native.binding.node import NEVER
from testbed.explain.recording import Recording
from testbed.explain.stations import Station, link_name, stations_between
from testbed.run.fabric import Fabric
from testbed.run.results import Result
from testbed.run.runner import Progress, Watch, digests, drive, own_version
from testbed.run.traffic import Traffic
from testbed.scenario.scenario import Scenario, scenario_from

# The columns of a result that tell what happened to a flow.
_OUTCOME = [
    *("src", "dst", "qp", "start_ns", "size_bytes", "acked_bytes", "fct_ns", "failed"),
    *("naks", "timeouts", "cnps", "retransmitted_bytes"),
]


@dataclass(frozen=True)
class Rerun:
    scenario: Scenario
    recording: Recording
    stations: list[Station]  # by their numbers in the recording
    start: int
    end: int  # when the flow completed or failed, or else when the run ended

    def link_at(self, station: int, port: int) -> str:
        """The name of the link that this port of a station serves."""
        return link_name(self.scenario.network, *self.stations[station].links[port])


def run_again(
    result: Result, flow: int, threads: int, progress: Callable[[Progress], None] | None
) -> Rerun:
    scenario = _scenario_of(result)
    traffic = Traffic(scenario)
    if not all(np.array_equal(traffic.flows[end], result.flows[end]) for end in ("src", "dst")):
        raise _not_repeated(result, scenario, "it has other flows")
    row = result.flows[flow]
    src, dst = (scenario.network.hosts[row[end]] for end in ("src", "dst"))
    qps = [int(traffic.connections.src_qp[flow]), int(traffic.connections.dst_qp[flow])]
    recording = Recording([src.ipv4, dst.ipv4], qps, scenario.endpoint.pfc_priority)
    fabric = Fabric(scenario, traffic.connections)
    stations = stations_between(fabric, src, dst)
    for number, station in enumerate(stations):
        recording.record_at(station.node, number, station.role)

    def check_and_show(reached: Progress) -> None:
        recording.check_room()
        if progress:
            progress(reached)

    simulator = fabric.simulator(threads)
    again = drive(traffic, fabric, simulator, Watch(check_and_show), "virtual")
    differs = np.any([again.flows[name] != result.flows[name] for name in _OUTCOME], axis=0)
    if differs.any():
        outcome = f"{differs.sum():,} of its {len(differs):,} flows end differently"
        raise _not_repeated(result, scenario, outcome)
    start = int(row["start_ns"])
    end = simulator.now if recording.over_at == NEVER else recording.over_at
    if row["fct_ns"] >= 0:
        end = start + int(row["fct_ns"])
    if end <= start:
        raise BadInput(
            f"flow {flow} had not begun to send when it or the run ended; choose another"
        )
    return Rerun(scenario, recording, stations, start, end)


def _scenario_of(result: Result) -> Scenario:
    """A result names its plug-ins, but only the user may load them."""
    if result.mode == "live":
        raise BadInput(
            "this is the result of a live run, which cannot be repeated exactly; "
            "`flowgap run RESULT --output FILE` makes one in virtual time, which can be explained"
        )
    loaded = [(each.kind, each.name) for each in plugins()]
    for plugin in result.plugins:
        if (plugin.get("kind"), plugin.get("name")) not in loaded:
            origin = f", from {plugin['file']}" if plugin.get("file") else ""
            raise BadInput(
                f"the run used the plug-in '{plugin.get('name')}'{origin}, and a result never "
                "loads code; if you trust that file, name it with --plugin or load_plugin"
            )
    scenario = scenario_from(result.scenario, "the result's scenario")
    for path in scenario.files:
        if not path.is_file():
            raise BadInput(f"the run read {path}, which is gone or was a pipe; put the file back")
    return scenario


def _not_repeated(result: Result, scenario: Scenario, difference: str) -> RunFailed:
    stored = [plugin.get("sha256") for plugin in result.plugins]
    used = [each for each in scenario.algorithms if each.sha256]
    causes = [f"the plug-in '{at.name}' has changed" for at in used if at.sha256 not in stored]
    causes += [
        f"{path} has changed"
        for path, digest in digests(scenario).items()
        if result.inputs.get(path) != digest
    ]
    if result.version != own_version():
        causes.append(f"flowgap {result.version} made it, and this is {own_version()}")
    guess = "another build of flowgap made it, or it was edited"
    if used:
        guess += ", or a plug-in depends on something outside the run"
    cause = f"The likely cause: {'; '.join(causes)}" if causes else f"Perhaps {guess}"
    return RunFailed(
        f"the run does not repeat the stored result, so it cannot explain it: {difference}. "
        f"{cause}. `flowgap run RESULT --output FILE` makes a new result to explain"
    )
