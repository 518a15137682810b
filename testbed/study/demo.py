"""The main job in one table: the built-in `collision` under three policies, and its ideal."""

from functools import partial

from native.base.console import note, print_table
from native.base.units import format_us
from testbed.lab.layout import SMALL_MTU
from testbed.lab.probe import namespaces_lack, port_lack
from testbed.lab.runner import describe_live, run_live
from testbed.run.display import progress_bar
from testbed.run.results import Result
from testbed.run.runner import Watch, run_virtual
from testbed.scenario.scenario import load_scenario

SCENARIO = "collision"
POLICIES = ("off", "drain", "stripe")
# Less than `run --live` would choose, to finish in a few minutes. A run says if it was too little.
DILATION = 2000


def run_demo() -> list[Result]:
    # The Scapy port would take half an hour over this, so it is AF_XDP or virtual time.
    lack = namespaces_lack() or port_lack("af_xdp", SMALL_MTU)
    if lack:
        note(f"Simulating, with the same packet code as a live run ({lack}).")
    else:
        note(
            "Running live: real RoCEv2 frames cross network namespaces, with the clock slowed "
            f"{DILATION:,} times.\nThe {len(POLICIES)} runs take two or three minutes in all."
        )
    run = run_virtual if lack else partial(run_live, dilation=DILATION)
    results = []
    for policy in POLICIES:
        with progress_bar(f"  policy {policy}") as progress:
            results.append(run(load_scenario(SCENARIO, {"agent.policy": policy}), Watch(progress)))
        note(f"  policy {policy}: {results[-1].summary['goodput_gbps']:.0f} Gb/s in total")
    return results


def possible_goodput() -> float:
    """In Gb/s, on one big switch. It is only a yardstick, so virtual time will do."""
    return float(run_virtual(load_scenario(SCENARIO).on_one_switch()).summary["goodput_gbps"])


def print_demo(results: list[Result]) -> None:
    summaries = dict(zip(POLICIES, (result.summary for result in results), strict=True))
    off, possible = summaries["off"], possible_goodput()
    clock = "measured with real frames" if results[0].mode == "live" else "simulated"
    print(
        f"\n{off['flows']} RDMA flows cross {len(off['paths'])} spines, and some collide. The "
        "switches balance flowlets (LetFlow).\n"
        f"In a simulation with no collisions, the flows reach {possible:.0f} Gb/s in total. "
        f"That is the ideal.\nThe figures in the table are {clock}.\n"
    )
    print_table(
        [
            "Policy",
            "Goodput, Gb/s",
            "Share of ideal",
            "Mean FCT",
            "Gaps injected",
            "NAKs",
            "Data on each spine, %",
        ],
        [
            [
                policy,
                f"{summary['goodput_gbps']:.0f}",
                f"{summary['goodput_gbps'] / possible:.0%}",
                format_us(summary["fct_us"]["mean"]),
                summary["gaps_injected"],
                summary["naks"],
                " ".join(f"{100 * path['share']:2.0f}" for path in summary["paths"]),
            ]
            for policy, summary in summaries.items()
        ],
    )
    gains = {name: each["goodput_gbps"] / off["goodput_gbps"] for name, each in summaries.items()}
    print(
        "\ndrain pauses a congested flow so that the switch can move it to another spine."
        "\nstripe spreads each flow over the spines, and the receiver's agent restores the order."
        f"\nCompared with the agent off, drain gives {gains['drain']:.2f} times the goodput, "
        f"and stripe {gains['stripe']:.2f} times."
    )
    if results[-1].mode == "live":
        print(f"The last run: {describe_live(results[-1].notes['live'])}")
    print(f"This was one random seed. For the mean of ten, run: flowgap compare {SCENARIO}")
