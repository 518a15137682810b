"""Stretches of time as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from testbed.explain.recording import Rows

Spans = tuple[Rows, Rows]  # their starts and their ends, in any order; they may overlap


def distinct(*arrays: Rows) -> Rows:
    """Their values in order, once each. np.unique hashes them, which is far slower than this."""
    values = np.sort(np.concatenate(arrays), kind="stable")
    return values[np.diff(values, prepend=values[:1] - 1) != 0]  # type: ignore[no-any-return]


def covered(spans: Spans, times: Rows) -> Rows:
    begun, ended = (np.sort(edges).searchsorted(times, "right") for edges in spans)
    return begun > ended


def until_next(times: Rows, end: int) -> Rows:
    """When each of a series of changes gives way to the next."""
    return np.append(times, end)[1:]


def pause_spans(pauses: Rows, end: int) -> Spans:
    """When a port was paused, from its records. Each record replaces the one before."""
    ends = np.minimum(pauses["value"], until_next(pauses["time"], end))
    return pauses["time"], np.maximum(ends, pauses["time"])


@dataclass(frozen=True)
class Labelled:
    """A stretch of time in which every instant has one label: `labels[i]` from `edges[i]` on."""

    edges: Rows  # one more than there are labels
    labels: Rows

    @staticmethod
    def painted(
        start: int, end: int, ground: int, layers: Sequence[tuple[Spans, int]]
    ) -> "Labelled":
        """Later layers cover earlier ones."""
        bounds = (edges.clip(start, end) for spans, _ in layers for edges in spans)
        edges = distinct(np.array([start, end]), *bounds)
        labels = np.full(len(edges) - 1, ground)
        for spans, label in layers:
            labels[covered(spans, edges[:-1])] = label
        return Labelled(edges, labels).merged()

    def merged(self) -> "Labelled":
        """With neighbours of one label joined."""
        begins = np.append(True, self.labels[1:] != self.labels[:-1])[: len(self.labels)]
        return Labelled(self.edges[np.append(begins, True)], self.labels[begins])

    @property
    def lengths(self) -> Rows:
        return np.diff(self.edges)

    def at(self, times: Rows) -> Rows:
        return self.labels[self.edges.searchsorted(times, "right") - 1]

    def clock(self, counted: Rows) -> Rows:
        """At each edge, the reading of a clock that runs only during the `counted` spans."""
        return np.append(0, np.cumsum(self.lengths * counted))
