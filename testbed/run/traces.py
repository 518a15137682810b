"""What a report plots (docs/reference/files.md). It does not grow with the length of a run."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from testbed.run.fabric import Fabric
from testbed.run.followed import Followed
from testbed.run.gauges import agent_stats
from testbed.run.measurements import columns, hosts_paused, uplink_places, uplinks
from testbed.run.results import Rows
from testbed.run.traffic import Traffic

MAX_UPLINKS = 128
MAX_SAMPLES = 512


class Traces:
    def __init__(self, traffic: Traffic, fabric: Fabric) -> None:
        self._network, self._fabric = traffic.scenario.network, fabric
        self._uplinks, self._uplink_places = uplinks(self._network), uplink_places(fabric)
        self._times: list[int] = []
        self._loads: list[Rows] = []
        self._levels: list[dict[str, int]] = []
        self._followed = Followed(traffic, fabric)

    def sample(self, now: int) -> None:
        ports = self._fabric.ports.read(now)
        queues = ports["queued_bytes"]
        held = agent_stats(self._fabric.agents.values())["held_bytes"]
        self._times.append(now)
        self._loads.append(ports["data_bytes"][self._uplink_places])
        self._levels.append(
            {
                "longest_queue_bytes": int(queues.max()),
                "queued_bytes": int(queues.sum()),
                "paused_ns": int(ports["paused_ns"].sum()) + hosts_paused(self._fabric, now),
                "most_held_bytes": int(held.max()),
                "held_bytes": int(held.sum()),
            }
        )
        self._followed.sample(now)

    def collected(self, rows: Rows, named: Sequence[int]) -> dict[str, Any]:
        """`named` are the flows that the findings name, the worst first."""
        gaps: Counter[int] = Counter()
        for agent in self._fabric.agents.values():
            gaps.update(agent.gap_histogram())
        kept = _thinned(self._times)
        times = [self._times[at] for at in kept]
        slowest = self._followed.slowest(rows, named)
        return {
            "gaps": columns(gaps, "floor_ns", "count"),
            "load": {
                "time_ns": times,
                "uplinks": [
                    self._uplink(index) | {"bytes": [int(self._loads[at][index]) for at in kept]}
                    for index in self._of_busiest_leaves()
                ],
                "uplink_count": len(self._uplinks),
            },
            "timelines": self._followed.timelines(slowest),
            "levels": {"time_ns": times}
            | {name: [self._levels[at][name] for at in kept] for name in self._levels[0]},
            "rates": {
                "asked": self._followed.asked,
                "flows": [self._progress(flow, rows[flow]) for flow in sorted(slowest)],
            },
        }

    def _of_busiest_leaves(self) -> list[int]:
        """The uplinks to keep. A leaf is as busy as the uplink of its own that sent for longest."""
        busy: dict[str, float] = {}
        for index, (leaf, _, _) in enumerate(self._uplinks):
            sending = self._loads[-1][index] / self._uplink(index)["rate_bps"]
            busy[leaf] = max(busy.get(leaf, 0), sending)
        ranked = sorted(range(len(self._uplinks)), key=lambda at: -busy[self._uplinks[at][0]])
        return sorted(ranked[:MAX_UPLINKS])

    def _uplink(self, index: int) -> dict[str, Any]:
        leaf, port, via = self._uplinks[index]
        rate = self._network.switches[leaf][port].link.rate
        return {"leaf": leaf, "port": port, "via": via, "rate_bps": rate}

    def _progress(self, flow: int, row: np.void) -> dict[str, Any]:
        times, acked = self._followed.progress(flow, row)
        kept = _thinned(times.tolist())
        return self._followed.names(flow) | {
            "time_ns": times[kept].tolist(),
            "acked_bytes": acked[kept].tolist(),
        }


def _thinned(times: Sequence[int]) -> list[int]:
    """Samples grow sparser as a run goes on. This keeps the first in each equal part of it."""
    parts = (np.array(times) - times[0]) // ((times[-1] - times[0]) // MAX_SAMPLES + 1)
    return sorted({*np.unique(parts, return_index=True)[1].tolist(), len(parts) - 1})
