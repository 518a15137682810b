"""All that is known of one flow."""

import operator
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path as FilePath
from typing import TYPE_CHECKING, Any

import numpy as np

from native.base.errors import BadInput
from testbed.explain.decisions import decisions_of
from testbed.explain.journeys import NONE, Journeys, journeys_of
from testbed.explain.parts import CAUSES
from testbed.explain.paths import Path, paths_of
from testbed.explain.recording import PAYLOAD, RESENT, Rows
from testbed.explain.rerun import Rerun, run_again
from testbed.explain.timeline import Timeline
from testbed.explain.waits import waits_on_the_way
from testbed.run.results import Result, slowdowns
from testbed.run.runner import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Explanation:
    """Where one flow's time went. Times are nanoseconds since the run began."""

    flow: int  # its row in the result
    src: str
    dst: str
    size_bytes: int
    status: str  # "completed", "failed" or "unfinished"
    start_ns: int
    end_ns: int  # of an unfinished flow, when the run ended
    ideal_ns: int
    parts: Rows  # cause, where, time_ns; the largest first
    timeline: Rows  # start_ns, end_ns, part; `part` indexes `parts`
    paths: list[Path]
    waits: Rows  # where, packets, mean_ns, longest_ns; of the data, in the order of the path
    packets: Rows  # sent_ns, arrived_ns, psn, source_port, resent, accepted_bytes, path
    limits: Rows  # time_ns, rate_bps, window_bytes
    rtts: Rows  # time_ns, rtt_ns
    decisions: Rows  # time_ns, kind, node, text
    decisions_left_out: int

    def __repr__(self) -> str:
        mostly = max(self.causes, key=self.causes.__getitem__)
        return f"<Explanation of flow {self.flow}, {self.src} to {self.dst}: mostly {mostly}>"

    @property
    def time_ns(self) -> int:
        """What the parts add up to. For a flow that completed, it is the FCT."""
        return self.end_ns - self.start_ns

    @property
    def causes(self) -> dict[str, int]:
        """The nanoseconds that each cause took."""
        times, causes = self.parts["time_ns"], self.parts["cause"]
        return {cause: int(times[causes == cause].sum()) for cause in CAUSES}

    def overview(self) -> dict[str, Any]:
        """What `--json` prints."""
        shown = "flow", "src", "dst", "size_bytes", "status", "start_ns", "end_ns", "ideal_ns"
        return {name: getattr(self, name) for name in shown} | {
            "fct_ns": self.time_ns if self.status == "completed" else None,
            "causes_ns": self.causes,
            "parts": _records(self.parts),
            "paths": [asdict(path) for path in self.paths],
            "waits": _records(self.waits),
            "decisions": _records(self.decisions),
            "decisions_left_out": self.decisions_left_out,
        }

    def figure(self) -> "Figure":
        """The causes, the rate, the window, the RTT and the path, over the flow's life."""
        from testbed.explain.figure import figure_of  # matplotlib is slow to import

        return figure_of(self)

    def save_perfetto(self, path: str | FilePath) -> None:
        """Writes a trace for ui.perfetto.dev, compressed if the name ends in .gz."""
        from testbed.explain.perfetto import write_trace

        write_trace(self, FilePath(path))


def slowest_flow(result: Result) -> int:
    """The one with the greatest slowdown, unless some flow failed or was stuck."""
    flows = result.flows
    # At a time limit, a flow may be unfinished merely because it began late.
    stuck = (flows["fct_ns"] < 0) & (result.summary.get("ended") != "time_limit")
    slowdown = np.nan_to_num(slowdowns(flows))
    ranks = [-flows["start_ns"], flows["fct_ns"], slowdown, stuck, flows["failed"]]
    return int(np.lexsort([-np.arange(len(flows)), *ranks])[-1])


def explain(
    result: Result,
    flow: int | None = None,
    threads: int = 1,
    progress: Callable[[Progress], None] | None = None,
) -> Explanation:
    flow = slowest_flow(result) if flow is None else operator.index(flow)
    if not 0 <= flow < len(result.flows):
        raise BadInput(f"there is no flow {flow}; the result has 0 to {len(result.flows) - 1}")
    row = result.flows[flow]
    status = "completed" if row["fct_ns"] >= 0 else "failed" if row["failed"] else "unfinished"
    rerun = run_again(result, flow, threads, progress)
    journeys = journeys_of(rerun.recording, rerun.end)
    parts, timeline = _split(Timeline(rerun, journeys, status))
    paths, taken = paths_of(rerun, journeys)
    return Explanation(
        flow=flow,
        src=rerun.stations[0].name,
        dst=rerun.stations[1].name,
        size_bytes=int(row["size_bytes"]),
        status=status,
        start_ns=rerun.start,
        end_ns=rerun.end,
        ideal_ns=int(row["ideal_ns"]),
        parts=parts,
        timeline=timeline,
        paths=paths,
        waits=waits_on_the_way(rerun, journeys),
        packets=_packets(journeys, taken),
        limits=_limits(rerun, journeys),
        rtts=_rtts(journeys),
        decisions=decisions_of(rerun, journeys, taken, paths),
        decisions_left_out=rerun.recording.notes_left_out,
    )


def _table(**columns: Rows) -> Rows:
    kinds = [(name, column.dtype) for name, column in columns.items()]
    rows = np.empty(len(next(iter(columns.values()))), kinds)
    for name, column in columns.items():
        rows[name] = column
    return rows


def _records(rows: Rows) -> list[dict[str, Any]]:
    return [dict(zip(rows.dtype.names or (), row, strict=True)) for row in rows.tolist()]


def _split(timeline: Timeline) -> tuple[Rows, Rows]:
    spans, listed = timeline.spans, timeline.parts
    times = np.zeros(len(listed), np.int64)
    np.add.at(times, spans.labels, spans.lengths)
    order = np.argsort(-times, kind="stable")
    kept = order[times[order] > 0]
    parts = _table(
        cause=np.array([listed[at].cause for at in kept]),
        where=np.array([listed[at].where for at in kept]),
        time_ns=times[kept],
    )
    part = np.argsort(order)[spans.labels]
    return parts, _table(start_ns=spans.edges[:-1], end_ns=spans.edges[1:], part=part)


def _packets(journeys: Journeys, paths: Rows) -> Rows:
    chosen = journeys.from_nic & journeys.having(PAYLOAD)
    rows = journeys.rows[chosen]
    return _table(
        sent_ns=rows["sent"],
        arrived_ns=rows["arrived"],
        psn=rows["psn"],
        source_port=rows["source_port"],
        resent=rows["flags"] & RESENT != 0,
        accepted_bytes=rows["accepted_bytes"],
        path=paths[chosen],
    )


def _limits(rerun: Rerun, journeys: Journeys) -> Rows:
    """The rate and window of the NIC that sent most payload: for READs, the destination's."""
    senders = journeys.rows["origin"][journeys.from_nic & journeys.having(PAYLOAD)]
    limits = rerun.recording.of_type("limits")
    limits = limits[limits["node"] == np.bincount(senders, minlength=1).argmax()]
    times = np.maximum(limits["time"], rerun.start)
    return _table(time_ns=times, rate_bps=limits["value"], window_bytes=limits["other"])


def _rtts(journeys: Journeys) -> Rows:
    rows = journeys.rows
    acks = rows[(rows["answers"] != NONE) & (rows["arrived"] != NONE)]
    acks = acks[np.argsort(acks["arrived"], kind="stable")]
    return _table(time_ns=acks["arrived"], rtt_ns=acks["arrived"] - rows["sent"][acks["answers"]])
