"""`flowgap agent`."""

from typing import Annotated

import typer

from flowgap.cli.daemon_options import DaemonOptions, Timeout, daemon_options
from flowgap.cli.options import RESEQUENCE_HELP, listed, text_option
from native.base.console import JsonFlag
from native.base.errors import BadInput

app = typer.Typer()


@app.command()
@daemon_options
def agent(
    host: Annotated[
        str | None,
        typer.Argument(help="The interface toward the RDMA host, unless --config names it."),
    ] = None,
    fabric: Annotated[
        str | None,
        typer.Argument(help="The interface toward the switch, unless --config names it."),
    ] = None,
    policy: Annotated[
        str | None,
        text_option(
            "NAME",
            f"The rule by which the agent moves flows to other paths: {listed('policy')}. "
            "The default is drain. `flowgap algorithms` describes each.",
        ),
    ] = None,
    repath: Annotated[
        str | None,
        text_option(
            "NAME",
            "How to move a flow: gap (pause it for longer than the flowlet timeout) or "
            "port (change its UDP source port). By default gap if you give --timeout, and "
            "otherwise port.",
        ),
    ] = None,
    resequence: Annotated[bool | None, typer.Option(help=RESEQUENCE_HELP)] = None,
    timeout: Timeout = None,
    max_delay: Annotated[
        str | None,
        text_option("TIME", "The longest time for which the agent may hold a packet, such as 1ms."),
    ] = None,
    rate: Annotated[
        str | None,
        text_option(
            "RATE",
            "The rate of the links, such as 1Gbps. The agent sends held packets at this rate, and "
            "times PFC pauses by it. Without a rate, it sends as fast as it can, and times PFC "
            "pauses as on a 10 Gb/s link.",
        ),
    ] = None,
    threads: Annotated[
        int | None,
        text_option(
            "N",
            "The most threads to use. By default, one for each receive queue, up to the "
            "number of CPUs.",
        ),
    ] = None,
    *,
    options: DaemonOptions,
    as_json: JsonFlag = False,
) -> None:
    """Run the agent between an RDMA host and its switch. Needs root.

    The agent forwards RoCEv2 between two interfaces that have no IP address, and a Linux bridge
    carries all other traffic. On Ctrl-C or SIGTERM it restores the interfaces' settings and prints
    its counters.
    """
    if not (options.config or fabric):
        raise BadInput("name two interfaces, as in `flowgap agent eth1 eth2`, or a --config file")
    from hostagent.daemon import AgentDaemon

    own = {
        "host": host,
        "fabric": fabric,
        "agent.policy": policy,
        "agent.repath": repath,
        "agent.resequence": resequence,
        "agent.timeout": timeout,
        "agent.max_delay": max_delay,
        "host_link.rate": rate,
        "fabric_link.rate": rate,
        "threads": threads,
    }
    options.serve(AgentDaemon, own, as_json)
