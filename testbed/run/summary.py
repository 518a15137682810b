"""The figures of a finished run."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from native.base.declarations import combined
from testbed.run.advice import agent_warnings
from testbed.run.fabric import Fabric
from testbed.run.gauges import agent_stats
from testbed.run.measurements import uplink_places, uplinks
from testbed.run.results import Rows, slowdowns
from testbed.run.traffic import Traffic
from testbed.scenario.cautions import cautions

_PERCENTILES = {"p50": 50, "p99": 99, "p999": 99.9}


def spread(values: Rows) -> dict[str, float | None]:
    """The mean and some percentiles, by nearest rank. Without values they are all None."""
    if not len(values):
        return dict.fromkeys(["mean", *_PERCENTILES])
    # np.percentile and np.unique import numpy.ma, which takes longer than a small run.
    ranks = np.ceil(len(values) * np.divide(list(_PERCENTILES.values()), 100)).astype(int)
    found = np.sort(values)[ranks - 1]
    return {"mean": float(values.mean())} | dict(zip(_PERCENTILES, found.tolist(), strict=True))


def summarise(
    traffic: Traffic, fabric: Fabric, rows: Rows, outcomes: Rows, now: int
) -> dict[str, Any]:
    workload = traffic.scenario.workload
    # A backlogged flow is measured until it stops posting. After that it only drains, against ever
    # less competition.
    ends = np.where(rows["fct_ns"] >= 0, outcomes["finish"], now)
    ends[traffic.backlogged] = min(workload.duration, now)

    def figures(chosen: Rows | slice) -> dict[str, Any]:
        return _flow_figures(rows[chosen], outcomes["timely_bytes"][chosen], ends[chosen])

    stats = agent_stats(fabric.agents.values())
    summary = figures(slice(None)) | _fabric_figures(fabric) | _agent_figures(stats)
    summary["ended_us"] = now / 1e3
    summary["counters"] = _algorithm_counters(fabric)
    summary["paths"] = path_shares(_carried(fabric))
    hosts, equipped = traffic.scenario.network.hosts, traffic.scenario.agent_hosts
    sending = set(compress(fabric.agents.values(), stats["data_packets"].tolist()))
    with_policy = (at for host in hosts if host.name in equipped for at in fabric.agents_of(host))
    agents = [agent.stats() for agent in with_policy if agent in sending]
    summary["warnings"] = list(
        agent_warnings(traffic.scenario.agent, agents, summary["counters"]["policy"])
    )
    summary["warnings"] += cautions([traffic.scenario])
    if len(equipped) < len(hosts):
        senders = traffic.senders
        for side, wanted in ("with_agent", True), ("without_agent", False):
            own = [host for host in hosts if (host.name in equipped) == wanted]
            sent = np.isin(senders, [host.index for host in own])
            summary[side] = {"hosts": [host.name for host in own]} | figures(sent)
    summary |= traffic.training()
    summary["job_flows"] = sum(map(len, traffic.job_flows))
    if workload.jobs:
        summary["jobs"] = traffic.jobs()
    if not workload.groups or workload.file:
        return summary
    summary["groups"] = []
    for index in np.flatnonzero(np.bincount(rows["group"])).tolist():
        group = workload.all_groups[index].model_dump() | figures(rows["group"] == index)
        if len(latencies := traffic.latencies(fabric, index)):
            group["message_latency_us"] = spread(latencies / 1e3)
        summary["groups"].append(group)
    return summary


def unfinished(traffic: Traffic, fabric: Fabric, rows: Rows, now: int) -> dict[str, Any]:
    """What the flows that neither completed nor failed were doing, and which links were down."""
    flows, incomplete = traffic.flows, rows["fct_ns"] < 0
    left = incomplete & ~rows["failed"]
    early = left & (rows["start_ns"] >= now)
    gated, gates = traffic.gates()
    waiting = np.zeros(len(flows), bool)
    waiting[gated] = rows["acked_bytes"][gated] // flows["size"][gated] >= gates["runs"]
    waiting &= left & ~early
    return {
        "not_started": int(early.sum()),
        "waiting": int(waiting.sum()),
        "sending": int((left & ~early & ~waiting).sum()),
        "links_down": [[cable.a, cable.b] for cable in fabric.links_down()],
    }


def _flow_figures(rows: Rows, delivered: Rows, ends: Rows) -> dict[str, Any]:
    completed = rows["fct_ns"] >= 0
    first = int(rows["start_ns"].min()) if len(rows) else 0
    last = int((rows["start_ns"] + rows["fct_ns"]).max(initial=0))
    return {
        "flows": len(rows),
        "flows_completed": int(completed.sum()),
        "flows_failed": int(rows["failed"].sum()),
        "goodput_gbps": 8 * int(delivered.sum()) / max(int(ends.max(initial=0)) - first, 1),
        "fct_us": spread(rows["fct_ns"][completed] / 1e3),
        "slowdown": spread(slowdowns(rows)[completed]),
        "job_time_us": (last - first) / 1e3 if len(rows) and completed.all() else None,
        "naks": int(rows["naks"].sum()),
        "timeouts": int(rows["timeouts"].sum()),
        "cnps": int(rows["cnps"].sum()),
        "wasted_bytes": int(rows["retransmitted_bytes"].sum()),
    }


def _fabric_figures(fabric: Fabric) -> dict[str, Any]:
    switches = [switch.stats() for switch in fabric.switches.values()]
    drops = fabric.drops()
    return {
        "flowlets": sum(stats.flowlets for stats in switches),
        "drops": sum(drops.values()),
        "drops_by_reason": drops,
        "pfc_pauses": sum(stats.pfc_pauses for stats in switches),
        "pfc_storms": sum(stats.pfc_storms for stats in switches),
        "ecn_marks": sum(stats.ecn_marks for stats in switches),
        "flowlet_collisions": sum(stats.collisions for stats in switches),
        "switch_table_full": sum(stats.table_full for stats in switches),
        "peak_buffer_bytes": max(stats.peak_buffered_bytes for stats in switches),
    }


def _agent_figures(agents: Rows) -> dict[str, Any]:
    packets = int(agents["data_packets"].sum())
    return {
        "data_packets": packets,
        "gaps_injected": int(agents["gaps_injected"].sum()),
        "gaps_given_up": int(agents["gaps_given_up"].sum()),
        "gaps_masked": int(agents["gaps_masked"].sum()),
        "acks_unpaired": int(agents["acks_unpaired"].sum()),
        "pairings_undone": int(agents["pairings_undone"].sum()),
        "backoffs": int(agents["backoffs"].sum()),
        "agent_table_full": int((agents["untracked"] + agents["resequence_untracked"]).sum()),
        **resequencing_figures(agents),
        "added_delay_us": {
            "mean": int(agents["delay_total"].sum()) / max(packets, 1) / 1e3,
            "max": int(agents["delay_max"].max()) / 1e3,
        },
    }


def resequencing_figures(agents: Rows | Mapping[str, Rows]) -> dict[str, Any]:
    """`agents` has a column for each of the agents' counters."""
    return {
        "resequenced": int(agents["resequenced"].sum()),
        "holes_given_up": int((agents["holes_lost"] + agents["holes_forced"]).sum()),
        "hole_wait_max_us": int(agents["hole_wait_max"].max()) / 1e3,
        "resequence_held_bytes_max": int(agents["resequence_held_bytes_max"].max()),
    }


def _algorithm_counters(fabric: Fabric) -> dict[str, dict[str, int]]:
    nodes = fabric.nodes.values()
    return {
        algorithm.kind: combined(
            algorithm.counters,
            [node.algorithm_counters() for node in nodes if node.algorithm is algorithm],
        )
        for algorithm in fabric.scenario.algorithms
    }


def _carried(fabric: Fabric) -> Iterator[tuple[str, int]]:
    listed = uplinks(fabric.scenario.network)
    sent = fabric.ports.read()["data_bytes"][uplink_places(fabric)].tolist()
    return zip((via for _, _, via in listed), sent, strict=True)


def path_shares(carried: Iterable[tuple[str, int]]) -> list[dict[str, Any]]:
    """For each switch next to a leaf, its share of the bytes that leaves sent into the fabric."""
    sent: dict[str, int] = {}
    for via, count in carried:
        sent[via] = sent.get(via, 0) + count
    total = max(sum(sent.values()), 1)
    return [{"via": via, "bytes": count, "share": count / total} for via, count in sent.items()]
