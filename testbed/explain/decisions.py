"""The list of what was decided about a flow: the nodes' own notes, and what its packets show."""

import re
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from native.base.units import DURATION
from testbed.explain.journeys import NICS, NONE, Journeys
from testbed.explain.paths import Path
from testbed.explain.recording import DATA, PAYLOAD, QpState, Rows
from testbed.explain.rerun import Rerun
from testbed.explain.stations import Station, far_end

DECISION = np.dtype([("time_ns", np.int64), ("kind", object), ("node", object), ("text", object)])
Line = tuple[int, str, str, str]

_MOST_PATH_CHANGES = 256  # of a flow with more, only the first use of each path is listed
_PORT = re.compile(r"(?<!source )\bport ([0-9]{1,3})\b")


def decisions_of(rerun: Rerun, journeys: Journeys, taken: Rows, paths: list[Path]) -> Rows:
    """`taken` has each journey's place among the `paths`."""
    lines = [*_notes(rerun), *_path_changes(rerun, journeys, taken, paths)]
    lines += [*_pauses(rerun), *_link_losses(rerun, journeys)]
    during = (line for line in lines if rerun.start <= line[0] <= rerun.end)
    return np.array(sorted(during, key=itemgetter(0)), DECISION)


def _notes(rerun: Rerun) -> Iterator[Line]:
    notes = rerun.recording.of_type("note")
    for time, node, start, length in notes[["time", "node", "value", "other"]].tolist():
        station, text = rerun.stations[node], rerun.recording.text(start, length)
        if station.role == "switch":
            text = _with_neighbours(rerun, station, text)
        yield time, station.kind, station.name, text


def _with_neighbours(rerun: Rerun, switch: Station, text: str) -> str:
    """A switch knows only its ports' numbers."""

    def named(found: re.Match[str]) -> str:
        if int(found[1]) >= len(switch.links):
            return found[0]
        return f"{found[0]} (to {far_end(rerun.scenario.network, switch.name, int(found[1]))})"

    return _PORT.sub(named, text)


def _path_changes(
    rerun: Rerun, journeys: Journeys, taken: Rows, paths: list[Path]
) -> Iterator[Line]:
    """Each is listed under the node where the paths part, as the first packet comes to it."""
    data = np.flatnonzero(journeys.having(PAYLOAD) & (taken != NONE))
    changes = np.flatnonzero(np.diff(taken[data], prepend=NONE))
    spread = len(changes) > _MOST_PATH_CHANGES
    if spread:
        changes = np.sort(np.unique(taken[data], return_index=True)[1])
    for at in changes.tolist():
        pair = data[[max(at - 1, 0), at]]
        (old, path), (old_port, port) = (
            (paths[n] for n in taken[pair]),
            journeys.rows["source_port"][pair],
        )
        reason = f"chosen by {rerun.scenario.switch.balancer}"
        if not at:
            reason += f" for source port {port}"
        elif port != old_port:
            reason = f"because its source port is now {port}"
        forks = (n for n, a, b in zip(path.nodes, path.links, old.links, strict=False) if a != b)
        node, hops = next(forks, path.nodes[1]), journeys.hops[journeys.hops_of(pair[1:])]
        time = next(int(hop["came"]) for hop in hops if rerun.stations[hop["node"]].name == node)
        verb = "begins to use" if spread or not at else "moves to"
        yield time, "path", node, f"The flow {verb} {path}, {reason}."


def _pauses(rerun: Rerun) -> Iterator[Line]:
    states = rerun.recording.of_type("state")
    for number, station in enumerate(rerun.stations[:NICS]):
        own = states[states["node"] == number]
        lengths, paused = np.diff(own["time"], append=rerun.end), own["value"] == QpState.PAUSED
        for time, length in zip(own["time"][paused].tolist(), lengths[paused], strict=True):
            text = f"PFC pauses the NIC for {DURATION.approximate(length)}."
            yield time, "nic", station.name, text


def _link_losses(rerun: Rerun, journeys: Journeys) -> Iterator[Line]:
    lost = journeys.hops[journeys.hops["lost"]]
    for hop in lost[np.argsort(lost["journey"])]:
        link = rerun.link_at(hop["node"], hop["port"])
        what = "with" if hop["flags"] & DATA else "that answers"
        psn = journeys.rows["psn"][hop["journey"]]
        yield int(hop["leaves"]), "link", link, f"The link loses the packet {what} PSN {psn}."
