"""`flowgap up`, `exec`, `status`, `change` and `down`."""

from typing import TYPE_CHECKING, Annotated

import typer

from flowgap.cli.options import ScenarioName, scenario_options
from native.base.console import JsonFlag, note, print_json, print_table, say, warn
from native.base.errors import BadInput, RunFailed
from testbed.scenario.shorthands import Overrides

if TYPE_CHECKING:
    from testbed.lab.state import Record

app = typer.Typer()

PORT_HELP = (
    "How agents and switches send and receive frames: af_xdp, scapy (far slower), "
    "or auto, which takes af_xdp if it works."
)
LabName = Annotated[
    str | None,
    typer.Option(
        "--name",
        metavar="NAME",
        help="The name of the lab. You need it only if several labs are up.",
    ),
]
_Which = Annotated[
    str | None,
    typer.Argument(metavar="NAME", help="The name of the lab. It is the same as giving --name."),
]


@app.command()
@scenario_options(without=("flows", "pin", "scheduler", "cc"))
def up(
    overrides: Overrides,
    source: ScenarioName = "lab",
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="A name for the lab. By default, the scenario's name."
        ),
    ] = None,
    port: Annotated[str, typer.Option(metavar="KIND", help=PORT_HELP)] = "auto",
    events: Annotated[
        bool,
        typer.Option(
            "--events",
            help="Apply the scenario's timed link changes, counting from when the lab is up.",
        ),
    ] = False,
    guests: Annotated[
        str | None,
        typer.Option(
            metavar="HOST,...",
            help="Make these hosts virtual machines with Soft-RoCE, so that they can run RDMA "
            "programs. Give names such as h0,h2, or the word all.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Start a lab: a small test network inside this machine. Needs root.

    The lab's hosts and switches are network namespaces, and each host has an agent in its link. The
    lab has no route to the outside, and stays up until `flowgap down`.
    """
    from testbed.lab.lab import standing_lab
    from testbed.lab.state import check_name, name_for
    from testbed.lab.status import describe_settings, overview, print_hosts
    from testbed.scenario.scenario import load_scenario

    scenario = load_scenario(source, overrides)
    called = name_for(scenario.name) if name is None else check_name(name)
    lab = standing_lab(scenario, called, port, events, () if guests is None else guests)
    resolved = scenario.resolved()
    if as_json:
        print_json(overview(lab.record) | {"scenario": resolved, "port": lab.port, "mtu": lab.mtu})
        return
    settings = describe_settings(resolved["agent"], resolved["switch"])
    print(f"Lab '{lab.record.name}' is up on {lab.port}: {settings}\n")
    print_hosts(lab.record)
    which = "" if name is None else f" --name {name}"
    host = next(iter(lab.record.hosts))
    note(f"\nRun a command on a host with `flowgap exec{which} {host} -- COMMAND`.")
    note(f"Remove the lab with `flowgap down{which}`.")


@app.command("exec", context_settings={"ignore_unknown_options": True})
def execute(
    node: Annotated[
        str,
        typer.Argument(
            metavar="HOST",
            help="A host such as h0. An agent (h0-agent) or a switch (leaf0) works too.",
        ),
    ],
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND", help="The command to run. Without one, you get a shell."
        ),
    ] = None,
    name: LabName = None,
) -> None:
    """Run a command on one of a lab's hosts.

    The command can reach the other hosts by name, as in `ping h2`.
    """
    from testbed.lab.entry import become
    from testbed.lab.state import choose_record

    record = _standing(choose_record(name))
    become(record, node, command or [])


@app.command()
def status(
    which: _Which = None,
    name: LabName = None,
    watch: Annotated[
        bool,
        typer.Option(
            "--watch",
            help="Refresh every second until Ctrl-C. With --json, print one line each time.",
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a lab's hosts, what the agents are doing to each QP, and the load on each link.

    The exit code is 1 if an agent, a switch or a guest has died.
    """
    from testbed.lab.daemons import Daemons
    from testbed.lab.state import choose_record, require_root, standing_records
    from testbed.lab.status import describe_faults, keep_printing, print_report, reports

    name = which or name
    require_root()
    if name is None and not watch and len(records := standing_records()) != 1:
        _list(records, as_json)
        return
    record = choose_record(name)
    if watch:
        keep_printing(record, as_json)
        return
    report = next(reports(Daemons(record)))
    if as_json:
        print_json(report)
    else:
        print_report(record, report, with_hosts=True)
    if faults := describe_faults(report):
        raise RunFailed(
            f"{faults}. The logs are in {record.directory}, until "
            f"`flowgap down {record.name}` removes the lab"
        )


@app.command()
@scenario_options(
    without=("flows", "pin", "scheduler", "recovery", "seed", "topology", "cc", "plugin")
)
def change(
    overrides: Overrides, which: _Which = None, name: LabName = None, as_json: JsonFlag = False
) -> None:
    """Change the policy, timeout or balancer of a running lab, without losing a packet."""
    from native.base.units import DURATION
    from testbed.lab.daemons import Daemons
    from testbed.lab.limits import timeout_doubt
    from testbed.lab.state import choose_record
    from testbed.lab.status import describe_settings

    if not overrides:
        raise BadInput("nothing to change; give an option such as --policy off or --timeout 20ms")
    record = choose_record(which or name)
    tables = Daemons(record).change(overrides)
    if doubt := timeout_doubt(min(DURATION.parse(table["timeout"]) for table in tables.values())):
        warn(doubt)
    if as_json:
        print_json({"name": record.name, **tables})
    else:
        print(f"Lab '{record.name}' now has {describe_settings(tables['agent'], tables['switch'])}")


@app.command()
def down(
    which: _Which = None,
    name: LabName = None,
    every: Annotated[bool, typer.Option("--all", help="Remove every lab that is up.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove a lab, and end every process in it."""
    from testbed.lab.removal import remove, remove_abandoned
    from testbed.lab.state import (
        check_name,
        choose_record,
        read_record,
        require_root,
        standing_records,
    )

    name = which or name
    if every and name:
        raise BadInput("give either a name or --all")
    require_root()
    removed = remove_abandoned()
    records = standing_records()
    if name in removed:
        records = []
    elif not every and (records or (name and read_record(check_name(name)))):
        records = [_standing(choose_record(name))]
    for record in records:
        remove(record.name, record.token)
        removed.append(record.name)
    if as_json:
        print_json({"removed": removed})
    else:
        print("\n".join(f"Lab '{each}' is down" for each in removed) or "no lab is up")


def _standing(record: "Record") -> "Record":
    if holder := record.holder():
        raise RunFailed(
            f"the lab '{record.name}' is still starting, or is private to a command "
            f"(process {holder.pid}); wait for that process, or end it"
        )
    return record


def _list(records: list["Record"], as_json: bool) -> None:
    from testbed.lab.status import overview

    if as_json:
        print_json({"labs": list(map(overview, records))})
    elif records:
        rows = ([at.name, at.scenario, len(at.hosts), len(at.switches)] for at in records)
        print_table(["Lab", "Scenario", "Hosts", "Switches"], rows, labels=2)
        note("\n`flowgap status NAME` shows one of these labs.")
    else:
        say("no lab is up; start one with `flowgap up`")
