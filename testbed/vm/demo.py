"""The main job on a real RDMA stack: stock perftest's colliding flows under three policies."""

import shlex
from dataclasses import asdict

from native.base.console import note, print_table
from native.daemon.control import Document
from testbed.lab.lab import temporary_lab
from testbed.scenario.scenario import load_scenario
from testbed.vm.benchmark import Benchmark
from testbed.vm.collision import SCENARIO, colliding_round, perftest

POLICIES = ("off", "drain", "stripe")


def run_guest_demo() -> Document:
    """Gives the document that `demo --guests --json` prints."""
    Benchmark.from_words(perftest()).require_programs()
    scenario, rounds = load_scenario(SCENARIO), {}
    with temporary_lab(scenario, guests="all") as lab:
        assert lab.guest_plan
        for policy in POLICIES:
            note(f"Running the flows with policy {policy}")
            rounds[policy] = colliding_round(lab, {"agent.policy": policy})
    return {
        "mode": "guests",
        "scenario": scenario.resolved(),
        "kernel": lab.guest_plan.kernel.release,
        "accelerator": lab.guest_plan.accelerator,
        "command": shlex.join(perftest()),
        "runs": [{"policy": policy, **asdict(each)} for policy, each in rounds.items()],
    }


def print_guest_demo(document: Document) -> None:
    runs = {run["policy"]: run for run in document["runs"]}
    off = runs["off"]
    print(
        f"\n{len(off['flows_mbps'])} flows between Soft-RoCE guests start while one spine is up, "
        f"so they collide. Then all {len(off['shares'])} spines come up,\nwhich together can carry "
        f"{off['possible_mbps']:.1f} Mb/s. Each flow runs: {document['command']}\n"
    )
    columns = [
        "Total Mb/s",
        "Of capacity",
        "Each flow, Mb/s",
        "Gaps injected",
        "NAKs",
        "Bytes by spine, %",
    ]
    print_table(
        ["Policy", *columns],
        [
            [
                policy,
                f"{run['goodput_mbps']:.1f}",
                f"{run['goodput_mbps'] / run['possible_mbps']:.0%}",
                " + ".join(f"{rate:.1f}" for rate in run["flows_mbps"]),
                run["gaps_injected"],
                run["naks"],
                " ".join(f"{100 * share:3.0f}" for share in run["shares"].values()),
            ]
            for policy, run in runs.items()
        ],
    )
    gains = {name: run["goodput_mbps"] / off["goodput_mbps"] for name, run in runs.items()}
    print(
        f"\ndrain gave {gains['drain']:.2f} times the throughput of policy off. "
        "It pauses a flow so that the switch can move it."
        f"\nstripe gave {gains['stripe']:.2f} times the throughput of policy off. "
        "It spreads each flow over all the paths."
        "\nAnother run will differ: switches choose paths at random, and a busy machine slows the "
        "guests."
    )
