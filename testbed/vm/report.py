"""What agents, switches and the guests' kernels counted during a benchmark."""

from dataclasses import asdict

import numpy as np

from native.base.console import describe_counts, describe_shares, print_table
from native.base.units import DURATION
from native.daemon.control import Document
from testbed.lab.figures import fabric_figures
from testbed.lab.lab import Lab
from testbed.lab.status import describe_settings
from testbed.run.display import describe_resequencing
from testbed.run.summary import resequencing_figures
from testbed.vm.benchmark import goodput_gbps
from testbed.vm.exchange import Exchange
from testbed.vm.softroce import kernel_counters


def report(lab: Lab, exchange: Exchange, client: str, server: str) -> Document:
    assert lab.guest_plan
    kernels = {name: asdict(kernel_counters(guest)) for name, guest in lab.guests.items()}
    snapshot = lab.snapshot()
    summary = {"goodput_gbps": goodput_gbps(exchange.client.output)} | lab_figures(lab, snapshot)
    return {
        "mode": "live",
        "scenario": lab.scenario.resolved(),
        "summary": summary | {"rejected": sum(each["rejected"] for each in kernels.values())},
        "port": lab.port,
        "kernel": lab.guest_plan.kernel.release,
        "accelerator": lab.guest_plan.accelerator,
        "client": {"host": client, **asdict(exchange.client)},
        "server": {"host": server, **asdict(exchange.server)},
        "guests": kernels,
        **{
            kind: {name: status["stats"] for name, status in statuses.items()}
            for kind, statuses in snapshot.items()
        },
    }


def lab_figures(lab: Lab, snapshot: Document) -> Document:
    agents = [status["stats"] for status in snapshot["agents"].values()]
    counts = ("data_packets", "gaps_injected", "gaps_given_up", "ports_changed", "naks")
    totals = {key: sum(stats[key] for stats in agents) for key in counts}
    totals |= resequencing_figures({key: np.array([at[key] for at in agents]) for key in agents[0]})
    return totals | fabric_figures(lab.scenario.network, snapshot)


def print_report(document: Document) -> None:
    scenario, summary = document["scenario"], document["summary"]
    settings = describe_settings(scenario["agent"], scenario["switch"])
    print(f"\n{scenario['name']}, on {document['port']}: {settings}\n")
    print_table(
        [
            "Agent",
            "Data packets",
            "Gaps injected",
            "Gaps given up",
            "Port changes",
            "Longest hold",
            "NAKs",
        ],
        (
            [
                name,
                *_counts(stats, "data_packets", "gaps_injected", "gaps_given_up", "ports_changed"),
                DURATION.approximate(stats["delay_max"]),
                *_counts(stats, "naks"),
            ]
            for name, stats in document["agents"].items()
            if name in document["guests"]
        ),
    )
    print()
    print_table(
        ["Soft-RoCE", "Packets sent", "Received", "Rejected", "NAKs sent", "Duplicates", "Retries"],
        (
            [
                name,
                *_counts(
                    counts, "sent", "received", "rejected", "naks_sent", "duplicates", "retries"
                ),
            ]
            for name, counts in document["guests"].items()
        ),
    )
    dropped = describe_counts(summary["drops_by_reason"])
    print(f"\nSwitches  {summary['flowlets']:,} flowlets")
    if summary["resequenced"]:
        print(f"Receivers {describe_resequencing(summary)}")
    print(f"Drops     {dropped or 'none'}")
    if shares := describe_shares(summary["paths"]):
        print(f"Paths     {shares} of the bytes")


def _counts(table: Document, *keys: str) -> list[str]:
    return [f"{table[key]:,}" for key in keys]
