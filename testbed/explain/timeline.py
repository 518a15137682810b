"""Gives every nanosecond of a flow to one part.

While a NIC has something of the flow to send, the time goes to whatever it does or waits for.
Otherwise the flow is *stalled*: its window is full, or all is sent. The packet whose arrival ends a
stall, with the data that it answers, makes a *round*. The round's stalled time is blamed on the
waits of those packets first, and what is left is the time that they spent in flight.
"""

import numpy as np

from testbed.explain import parts as named
from testbed.explain.journeys import NICS, NONE, Journeys
from testbed.explain.parts import Part, Parts
from testbed.explain.recording import DATA, NAK, RESENT, QpState, Rows
from testbed.explain.rerun import Rerun
from testbed.explain.spans import Labelled, Spans, covered, distinct, pause_spans, until_next
from testbed.explain.waits import waits_at

# The labels of stalls, until they are blamed on parts, whose numbers are not negative.
_AWAITS_ANSWER, _AWAITS_WINDOW = -1, -2


class Timeline:
    """`ending` is "completed", "failed" or "unfinished"."""

    def __init__(self, rerun: Rerun, journeys: Journeys, ending: str) -> None:
        self._rerun, self._journeys, self._ending = rerun, journeys, ending
        self._pauses = rerun.recording.of_type("pause")
        self._states = rerun.recording.of_type("state")
        self._sends = journeys.rows[journeys.from_nic & journeys.having(DATA)]
        self._parts = Parts()
        layers = [layer for state in QpState for layer in self._layers_of(state)]
        ground = self._parts.number(named.NOT_POSTED)
        at_nics = Labelled.painted(rerun.start, rerun.end, ground, layers + self._sending_layers())
        self.spans = self._with_stalls_blamed(at_nics)
        self.parts = self._parts.listed  # by the labels of `spans`

    def _layers_of(self, state: QpState) -> list[tuple[Spans, int]]:
        layers = []
        for nic in range(NICS):
            changes = self._states[self._states["node"] == nic]
            ends = until_next(changes["time"], self._rerun.end)
            for port in range(len(self._rerun.stations[nic].links)):
                during = (changes["value"] == state) & (changes["port"] == port)
                spans = changes["time"][during], ends[during]
                if state == QpState.PAUSED:
                    layers += self._paused_layers(spans, nic, port)
                else:
                    layers.append((spans, self._label_of(state, nic, port)))
        return layers

    def _label_of(self, state: QpState, nic: int, port: int) -> int:
        if state in (QpState.ANSWER, QpState.WINDOW):
            return _AWAITS_ANSWER if state == QpState.ANSWER else _AWAITS_WINDOW
        station = self._rerun.stations[nic]
        link = self._rerun.link_at(nic, port)
        part = {
            QpState.APPLICATION: named.NOT_POSTED,
            QpState.PACING: named.PACING,
            QpState.LINK: Part("queue", link),
            QpState.STOPPED: Part("agent", station.name),
            QpState.PAUSED: Part("pfc", link),
        }[state]
        return self._parts.number(part)

    def _paused_layers(self, spans: Spans, nic: int, port: int) -> list[tuple[Spans, int]]:
        """An agent passes the fabric's pauses on to its NIC, and may add pauses of its own."""
        rerun, layers = self._rerun, [(spans, self._label_of(QpState.PAUSED, nic, port))]
        if rerun.scenario.agent.pause_nic_at:
            link = rerun.stations[nic].links[port]
            agent, agent_port = next(
                (number, at.links.index(link))
                for number, at in enumerate(rerun.stations)
                if at.role == "agent" and link in at.links
            )
            pauses = self._pauses
            relayed = pauses[(pauses["node"] == agent) & (pauses["port"] == agent_port)]
            edges = distinct(*spans, *pause_spans(relayed, rerun.end))
            own = covered(spans, edges[:-1]) & ~covered(pause_spans(relayed, rerun.end), edges[:-1])
            own_spans = edges[:-1][own], edges[1:][own]
            layers.append((own_spans, self._label_of(QpState.STOPPED, nic, port)))
        return layers

    def _sending_layers(self) -> list[tuple[Spans, int]]:
        """All the time since the packet before a resent one is recovery."""
        sends, number = self._sends, self._parts.number
        resent = sends["flags"] & RESENT != 0
        since = np.maximum.accumulate(np.append(self._rerun.start, sends["has_left"]))[:-1]
        since = np.minimum(since, sends["sent"])
        # A gap between two resent packets is mostly pacing, unless the NIC has gone back again.
        goes_back = resent & (np.diff(sends["psn"], prepend=NONE) != 1)
        layers = [
            ((since[resent], sends["has_left"][resent]), number(named.RESENDING)),
            ((since[goes_back], sends["sent"][goes_back]), number(named.NOTICING)),
            ((sends["sent"][~resent], sends["has_left"][~resent]), number(named.ON_THE_LINK)),
        ]
        end = np.array([self._rerun.end])
        if self._ending == "completed" and (last := self._rounds(end)[0, 0]) != NONE:
            # What was sent again after the packet that completed the flow has cost it nothing.
            done = max(sends["has_left"][~resent].max(), self._journeys.rows["has_left"][last])
            layers.append(((np.minimum(done, end), end), _AWAITS_ANSWER))
        return layers

    def _rounds(self, times: Rows) -> Rows:
        """For each time, the first and the last journey of the round that ended then, or NONE."""
        rows = self._journeys.rows
        by_arrival = np.append(NONE, np.argsort(rows["arrived"], kind="stable"))
        arrivals = np.append(NONE, np.sort(rows["arrived"]))
        place = arrivals.searchsorted(times, "right") - 1
        last = np.where(arrivals[place] == times, by_arrival[place], NONE)
        answered = np.append(rows["answers"], NONE)[last]
        return np.column_stack([np.where(answered == NONE, last, answered), last])

    def _with_stalls_blamed(self, at_nics: Labelled) -> Labelled:
        rows, number = self._journeys.rows, self._parts.number
        stalls = np.flatnonzero(at_nics.labels < 0)
        ends, windowed = at_nics.edges[stalls + 1], at_nics.labels[stalls] == _AWAITS_WINDOW
        rounds = self._rounds(ends)
        first, last = (np.append(rows, np.zeros(1, rows.dtype))[at] for at in rounds.T)
        is_last = ends == self._rerun.end
        recovers = (last["flags"] & NAK != 0) | (first["flags"] & RESENT != 0) & ~is_last
        recovers |= first["origin"] >= NICS

        # These labels stand for the stalls that no round takes.
        labels = at_nics.labels.copy()
        otherwise = np.where(windowed, number(named.WINDOW), number(named.NOT_POSTED))
        if self._ending != "completed":
            failed = self._ending == "failed"
            otherwise[is_last] = number(named.NOTICING if failed else named.UNANSWERED)
        labels[stalls] = np.where(recovers, number(named.NOTICING), otherwise)

        earliest = ends.searchsorted(first["sent"], "right")  # the first stall of each round
        chosen = _back_to_back(earliest, (rounds[:, 1] != NONE) & ~recovers)
        in_rounds = np.zeros(len(labels), bool)
        in_rounds[stalls] = covered((earliest[chosen], chosen + 1), np.arange(len(stalls)))
        clock = at_nics.clock(in_rounds)
        stalled = clock[stalls[chosen] + 1] - clock[stalls[earliest[chosen]]]
        in_flight = np.where(windowed[chosen], number(named.WINDOW), number(named.IN_FLIGHT))
        pieces = self._pieces(rounds[chosen], stalled, in_flight)

        # The pieces lie end to end on the clock, which runs only during the rounds' stalls.
        span = clock.searchsorted(pieces.edges[:-1], "right") - 1
        edges = distinct(at_nics.edges, at_nics.edges[span] + pieces.edges[:-1] - clock[span])
        span = at_nics.edges.searchsorted(edges[:-1], "right") - 1
        labels, blamed = labels[span], in_rounds[span]
        labels[blamed] = pieces.at((clock[span] + edges[:-1] - at_nics.edges[span])[blamed])
        return Labelled(edges, labels).merged()

    def _pieces(self, rounds: Rows, stalled: Rows, in_flight: Rows) -> Labelled:
        """Shares each round's stalled time among its hops, in the order of the path."""
        journeys = self._journeys
        taken = np.column_stack([rounds[:, 0] != rounds[:, 1], np.ones(len(rounds), bool)])
        chosen = journeys.hops_of(rounds[taken])
        counts = (journeys.rows["hops"][rounds] * taken).sum(axis=1)
        of_round = np.repeat(np.arange(len(rounds)), counts)
        waits = waits_at(self._rerun, journeys, self._pauses, chosen, self._parts)
        hops = journeys.hops[chosen]
        flying = hops["reaches"] - hops["leaves"] + 1.0  # so that every round has some

        waited = np.bincount(of_round, waits.times.sum(axis=1), len(rounds))
        blamed = np.minimum(waited, stalled)
        flight_scale = (stalled - blamed) / np.bincount(of_round, flying, len(rounds))
        wait_scale = blamed / np.maximum(waited, 1)
        lengths = np.column_stack(
            [waits.times * wait_scale[of_round, None], flying * flight_scale[of_round]]
        )
        ends = np.rint(np.cumsum(lengths)).astype(np.int64).reshape(lengths.shape)
        # Rounding must not move the end of a round.
        round_ends = np.cumsum(stalled)
        ends = ends.clip((round_ends - stalled)[of_round, None], round_ends[of_round, None])
        ends[np.cumsum(counts) - 1, -1] = round_ends
        edges = np.append(0, ends)
        labels = np.column_stack([waits.parts, in_flight[of_round]]).ravel()
        return Labelled(distinct(edges), labels[np.diff(edges) > 0])


def _back_to_back(earliest: Rows, has_round: Rows) -> Rows:
    """The stalls whose rounds, taken from the last one back, do not overlap."""
    chosen, stall = [], len(earliest) - 1
    while stall >= 0:
        if has_round[stall] and earliest[stall] <= stall:
            chosen.append(stall)
            stall = earliest[stall]
        stall -= 1
    return np.array(chosen[::-1], np.int64)
