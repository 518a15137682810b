"""Says what made a packet wait in a node.

A packet may wait behind its own flow's backlog, which an earlier pause or hold has left. So a wait
is blamed on the latest time, of the same length, for which the port did not serve the flow.
"""

from dataclasses import dataclass

import numpy as np

from testbed.explain.journeys import NICS, Journeys, node_and_port
from testbed.explain.parts import Part, Parts
from testbed.explain.recording import HELD, PAUSABLE, PAYLOAD, Rows
from testbed.explain.rerun import Rerun
from testbed.explain.spans import Labelled, pause_spans

_PAUSED, _HELD, _QUEUED, _SERVED = range(4)
CAUSES_OF_WAITS = 3  # all of those but the last
WAIT = np.dtype(
    [("where", object), ("packets", np.int64), ("mean_ns", np.int64), ("longest_ns", np.int64)]
)


@dataclass(frozen=True)
class Waits:
    """A row for each hop, and a column for each of PFC, a hold and a queue."""

    times: Rows
    parts: Rows


def waits_at(rerun: Rerun, journeys: Journeys, pauses: Rows, chosen: Rows, parts: Parts) -> Waits:
    """How long the packets waited at the `chosen` hops, by cause."""
    hops, rows = journeys.hops, journeys.rows
    shape = len(chosen), CAUSES_OF_WAITS
    waits = Waits(np.zeros(shape, np.int64), np.zeros(shape, np.int32))
    # A port that is slower than the NIC serves the flow for only a part of each packet's time.
    lengths = (rows["has_left"] - rows["sent"]) * journeys.from_nic
    by_port = np.argsort(journeys.ports, kind="stable")
    ordered, ports = journeys.ports[by_port], journeys.ports[chosen]
    for key in np.unique(ports[hops["node"][chosen] >= NICS]):
        node, port = node_and_port(key)
        own = hops.take(by_port[ordered.searchsorted(key) : ordered.searchsorted(key, "right")])
        paused = pauses[(pauses["node"] == node) & (pauses["port"] == port)]
        history = _history(own, lengths[own["journey"]], paused)
        here = np.flatnonzero(ports == key)
        asked = hops[chosen[here]]
        # On an idle path too, a short packet catches up with a longer one before it.
        catching_up = lengths[own["journey"]].max() - lengths[asked["journey"]]
        waited = np.maximum(asked["leaves"] - asked["came"] - catching_up * _is_pausable(asked), 0)
        waits.times[here] = _split(history, asked, waited)
        waits.parts[here] = [parts.number(part) for part in _parts_at(rerun, node, port)]
    return waits


def _is_pausable(hops: Rows) -> Rows:
    return hops["flags"] & PAUSABLE != 0  # type: ignore[no-any-return]


def _history(own: Rows, lengths: Rows, pauses: Rows) -> Labelled:
    """What a port was doing with the flow."""
    held, end = own[own["flags"] & HELD != 0], int(own["has_left"].max()) + 1
    served = own["leaves"], np.minimum(own["leaves"] + lengths, own["has_left"])
    layers = [
        ((held["came"], held["leaves"]), _HELD),
        (pause_spans(pauses, end), _PAUSED),
        (served, _SERVED),
    ]
    return Labelled.painted(int(own["came"].min()), end, _QUEUED, layers)


def _split(history: Labelled, hops: Rows, waited: Rows) -> Rows:
    unserved = history.clock(history.labels != _SERVED)
    until = np.interp(hops["leaves"], history.edges, unserved)
    times = np.zeros((len(hops), CAUSES_OF_WAITS), np.int64)
    for label in _PAUSED, _HELD:
        clock = history.clock(history.labels == label)
        share = np.interp(until, unserved, clock) - np.interp(until - waited, unserved, clock)
        times[:, label] = np.rint(share) * _is_pausable(hops)
    times[:, _QUEUED] = np.maximum(waited - times.sum(axis=1), 0)
    return times


def _parts_at(rerun: Rerun, node: int, port: int) -> list[Part]:
    station = rerun.stations[node]
    link = rerun.link_at(node, port)
    hold = "agent" if station.sends_to_fabric(port) else "resequencing"
    return [Part("pfc", link), Part(hold, station.name), Part("queue", link)]


def waits_on_the_way(rerun: Rerun, journeys: Journeys) -> Rows:
    """For each queue or agent that the data passed, how long its packets waited there."""
    hops, of_data = journeys.hops, journeys.from_nic & journeys.having(PAYLOAD)
    at = np.flatnonzero(of_data[hops["journey"]] & (hops["node"] >= NICS))
    keys, place, packets = np.unique(journeys.ports[at], return_inverse=True, return_counts=True)
    waited, longest = hops["leaves"][at] - hops["came"][at], np.zeros(len(keys), np.int64)
    np.maximum.at(longest, place, waited)
    means = np.bincount(place, waited, len(keys)) / packets
    steps = at - journeys.rows["first_hop"][hops["journey"][at]]  # how far along the path each is
    rows = []
    for index in np.argsort(np.bincount(place, steps, len(keys)) / packets, kind="stable"):
        node, port = node_and_port(keys[index])
        station = rerun.stations[node]
        link = rerun.link_at(node, port)
        where = link if station.role == "switch" else f"{station.name} {station.role}"
        rows.append((where, packets[index], round(means[index]), longest[index]))
    return np.array(rows, WAIT)
