"""What a lab is doing: each QP and each path, with rates taken between two looks."""

import sys
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from hostagent.config import describe_agent
from hostagent.standing_aside import daemons_aside_warnings
from native.base.console import (
    describe_counts,
    describe_shares,
    note,
    print_json_line,
    print_table,
    warn,
)
from native.base.units import RATE, SIZE, format_us
from native.daemon.control import Document
from native.daemon.report import (
    ACTION_COLUMNS,
    GAP_COLUMNS,
    action_cells,
    print_activities,
    print_policy_notes,
)
from testbed.lab.daemons import Daemons, describe, drops_of
from testbed.lab.guests.hosts import describe_guest_fault, guest_fault
from testbed.lab.links import Links, describe_link
from testbed.lab.state import Record, pid_of, read_record
from testbed.topology.network import agent_name

_FLOWS_PER_AGENT = 4096
_FLOW_ROWS = 20
_CLEAR_SCREEN = b"\x1b[H\x1b[J"


def reports(daemons: Daemons, first_wait: float = 0.25, wait: float = 1) -> Iterator[Document]:
    """Yields status reports without end. The waits, before and between them, are in seconds."""
    look = partial(daemons.look, flows=_FLOWS_PER_AGENT, cuts=0)
    links, after = Links(daemons), look()
    time.sleep(first_wait)
    while True:
        before, after = after, look()
        yield _report(daemons.record, before, after) | {"links": links.report(after["switches"])}
        time.sleep(wait)


def _report(record: Record, before: Document, after: Document) -> Document:
    agents, switches = after["agents"], after["switches"]
    running = {agent_name(host): status for host, status in agents.items()} | switches
    drops = {node: drops_of([status]) for node, status in running.items()}
    shares = _path_shares(record, switches)
    flows = [
        flow | {"paths": shares.get((host, flow["dst"], flow["qp"]), [])}
        for host, status in agents.items()
        for flow in _flows(host, before["agents"].get(host, status), status)
    ]
    equipped = [status for host, status in agents.items() if host not in record.without_agent]
    return {
        **overview(record),
        "time": round(time.time(), 3),
        "port": next((status["port"] for status in running.values()), None),
        "agent": next((status["config"]["agent"] for status in equipped or agents.values()), None),
        "switch": next((status["config"]["switch"] for status in switches.values()), None),
        "daemons": [
            {"node": node, "pid": pid_of(identity)}
            | {"fault": after["faults"].get(node), "drops": drops.get(node, {})}
            for node, identity in record.daemons.items()
        ],
        "guests": [
            {"host": name, "pid": pid_of(identity), "fault": guest_fault(record, name)}
            for name, identity in record.guests.items()
        ],
        "bypassed": sum(port["bypassed"] for each in agents.values() for port in each["ports"]),
        "naks": {host: status["stats"]["naks"] for host, status in agents.items()},
        "warnings": daemons_aside_warnings(equipped),
        "flow_count": sum(status["flow_count"] for status in agents.values()),
        "flows": sorted(flows, key=lambda flow: (-flow["rate_bps"], -flow["bytes"])),
        "paths": [
            path
            for name, status in switches.items()
            for path in _paths(record, name, before["switches"].get(name, status), status)
        ],
    }


def overview(record: Record) -> Document:
    return {
        "name": record.name,
        "scenario": record.scenario,
        "directory": str(record.directory),
        "guest_folder": record.guest_folder or None,
        "hosts": [
            {
                "name": name,
                **host,
                "agent": name not in record.without_agent,
                "guest": name in record.guests,
            }
            for name, host in record.hosts.items()
        ],
    }


def _rate(bytes_sent: int, before: Document, after: Document) -> int:
    return int(8e9 * bytes_sent / max(after["now"] - before["now"], 1))


def _flows(host: str, before: Document, after: Document) -> Iterator[Document]:
    earlier = {(flow["src"], flow["dst"], flow["qp"]): flow["bytes"] for flow in before["flows"]}
    for flow in after["flows"]:
        sent = flow["bytes"] - earlier.get((flow["src"], flow["dst"], flow["qp"]), 0)
        yield {
            "host": host,
            **{key: flow[key] for key in ("src", "dst", "qp", "packets", "bytes")},
            "rate_bps": _rate(max(sent, 0), before, after),
            "flowlets": flow["flowlets"],
            "gaps_injected": flow["gaps_injected"],
            **{key: flow[key] for key in ("source_port", "port_changes", "activity", "reason")},
            "gap_us": {"p50": flow["gap_p50"] / 1e3, "p99": flow["gap_p99"] / 1e3},
        }


def _path_shares(record: Record, switches: Document) -> dict[tuple[str, str, int], list[Document]]:
    """The next hops that each QP has lately taken from its leaf, by host, address and QP."""
    return {
        (record.switches[name][qp["ingress"]], qp["dst"], qp["qp"]): [
            {"via": peer, "share": round(packets / sum(qp["packets"]), 4)}
            for peer, packets in zip(record.switches[name], qp["packets"], strict=True)
            if packets
        ]
        for name, status in switches.items()
        for qp in status["qp_paths"]
    }


def _paths(record: Record, name: str, before: Document, after: Document) -> Iterator[Document]:
    ports = zip(before["ports"], after["ports"], after["config"]["ports"], strict=True)
    for peer, (earlier, port, config) in zip(record.switches[name], ports, strict=True):
        rate = _rate(port["bytes"] - earlier["bytes"], before, after)
        capacity = RATE.parse(config["link"]["rate"])
        yield {
            "from": name,
            "to": peer,
            "rate_bps": rate,
            "load": round(rate / capacity, 4) if capacity else 0.0,
            **{key: port[key] for key in ("interface", "bytes", "queued_bytes", "pfc_pauses")},
        }


def print_hosts(record: Record) -> None:
    keys = "ipv4", "ipv6", "mac", "leaf"
    rows = ([name, *(host[key] for key in keys)] for name, host in record.hosts.items())
    print_table(["Host", "IPv4", "IPv6", "MAC", "Leaf"], rows, labels=5)
    if record.guests:
        folder = f". They can write to {record.guest_folder}" if record.guest_folder else ""
        print(f"\nGuests with Soft-RoCE: {', '.join(record.guests)}{folder}")


def describe_settings(agent: Mapping[str, Any], switch: Mapping[str, Any]) -> str:
    """Leaves out the flowlet timeout under plain ECMP, unless the agent opens gaps."""
    words = [*describe_agent(agent), f"balancer {switch['balancer']}"]
    if "repath gap" in words or switch["balancer"] != "ecmp":
        words.append(f"flowlet timeout {switch['timeout']}")
    return ", ".join(words)


def describe_faults(report: Document) -> str:
    daemons = describe({each["node"]: each["fault"] for each in report["daemons"] if each["fault"]})
    guests = (
        describe_guest_fault(at["host"], at["fault"]) for at in report["guests"] if at["fault"]
    )
    return "; ".join(filter(None, [daemons, *guests]))


def keep_printing(record: Record, as_json: bool = False) -> None:
    """Prints the lab's status every second, until the lab is removed."""
    for report in reports(Daemons(record)):
        present = read_record(record.name)
        if not present or present.token != record.token:
            note(f"Lab '{record.name}' is down")
            return
        if as_json:
            print_json_line(report)
        else:
            sys.stdout.buffer.write(_CLEAR_SCREEN if sys.stdout.isatty() else b"\n")
            print_report(record, report, with_hosts=False)
        sys.stdout.flush()
        if faults := describe_faults(report):
            warn(faults, again=True)


def print_report(record: Record, report: Document, with_hosts: bool) -> None:
    title = f"Lab '{record.name}'"
    if report["agent"] and report["switch"]:
        title += f" on {report['port']}: {describe_settings(report['agent'], report['switch'])}"
    if record.without_agent:
        title += f"; no agent on {', '.join(record.without_agent)}"
    print(title, end="\n\n")
    if with_hosts:
        print_hosts(record)
        print()
    _print_flows(report["flows"][:_FLOW_ROWS], report["flow_count"])
    print()
    _print_paths([path for path in report["paths"] if path["bytes"]])
    print()
    naks = ", ".join(f"{count:,} to {host}" for host, count in report["naks"].items() if count)
    print(f"NAKs since the lab started: {naks or 'none'}")
    for link in report["links"]:
        if link["changed"]:
            print(describe_link(link))
    for daemon in report["daemons"]:
        if drops := describe_counts(daemon["drops"]):
            print(f"Frames dropped at {daemon['node']}, by reason: {drops}")
    if report["bypassed"]:
        print(
            f"{report['bypassed']:,} frames bypassed an agent while it was stalled, "
            "and may have arrived out of order."
        )
    print_policy_notes(report["warnings"])


def _print_flows(flows: list[Document], count: int) -> None:
    if not flows:
        print("No agent has seen RoCEv2 data in the last minute.")
        return
    columns = ["Host", "To", "Dest. QP", "Rate", "Packets", *GAP_COLUMNS]
    rows = (
        [
            *(flow[key] for key in ("host", "dst", "qp")),
            RATE.approximate(flow["rate_bps"]),
            f"{flow['packets']:,}",
            *map(format_us, flow["gap_us"].values()),
            f"{flow['flowlets']:,}",
            f"{flow['gaps_injected']:,}",
        ]
        for flow in flows
    )
    print_table(columns, rows, labels=2)
    print()
    columns = ["Host", "To", "Dest. QP", "Recent paths", *ACTION_COLUMNS]
    print_table(columns, map(_treatment_row, flows), labels=len(columns))
    if count > len(flows):
        print(f"and {count - len(flows):,} more QPs")
    print_activities(flows)


def _treatment_row(flow: Document) -> list[str]:
    paths = describe_shares(flow["paths"])
    return [flow["host"], flow["dst"], flow["qp"], paths, *action_cells(flow)]


def _print_paths(paths: list[Document]) -> None:
    if not paths:
        print("No switch has sent anything.")
        return
    rows = (
        [
            *(path[key] for key in ("from", "to", "interface")),
            RATE.approximate(path["rate_bps"]),
            f"{path['load']:.0%}",
            SIZE.approximate(path["bytes"]),
            SIZE.approximate(path["queued_bytes"]),
            f"{path['pfc_pauses']:,}",
        ]
        for path in paths
    )
    print_table(
        ["From", "To", "Port", "Rate", "Load", "Sent", "Queued", "PFC pauses"], rows, labels=3
    )
