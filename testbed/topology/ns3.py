"""The topology files of HPCC and of the simulators that grew from it. Their first lines differ:

    nodes switches links                                            (HPCC, conweave-ns3)
    nodes switches leaves links [rate rate]                         (ns3-datacenter)
    nodes gpus-per-server nvswitches switches links gpu-type        (SimAI)

Then come the switches' ids, with any NVSwitches first, and a line for each link:

    a b rate delay error-rate

Hosts are named h0, h1... in the order of their ids. A switch with hosts is a leaf, a switch next
to a leaf is a spine, and any other is a core; each kind is also numbered in the order of its ids.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from native.base.columns import Row, expecting, is_number, keep_counted, lines_of, rows
from native.base.errors import BadInput, blaming
from native.base.units import DURATION, RATE
from native.binding.node import Link
from testbed.topology.names import host_name
from testbed.topology.network import Plan, Servers, check_size

FORMATS = (
    "A topology file is a CSV of cables with a header such as 'From,From Port,To,To Port,Speed', "
    "or a file of containerlab, htsim, HPCC, conweave-ns3, ns3-datacenter or SimAI"
)
_COUNTS = "three counts: nodes switches links"
_LINK = "a link, such as '0 32 100Gbps 1us 0'"
_FIRST_LINE = re.compile(r'(?m)^[ \t"]*\d+([ \t,;"]+\d+){2}[^\n]*\n[\s,;]*[\d \t,;"]+$')
_TOP = 2**14  # characters, within which the first line stands

_Links = list[tuple[int, int, Link]]


@dataclass(frozen=True)
class _Counts:
    nodes: int
    switches: int  # with the NVSwitches
    links: int
    nvswitches: int = 0
    gpus_per_server: int = 1
    rate_unit: str = ""  # of a rate that is a bare number


def has_counts(text: str) -> bool:
    """Whether a line of counts is followed by one of ids. A note may pass for a header."""
    return bool(_FIRST_LINE.search(text[:_TOP]))


def read(path: Path, text: str) -> Plan:
    with expecting(FORMATS):
        lines = lines_of(path, text)
        listed = rows(path, lines)
        counts = _counts(head := next(listed))
        if not (last := next(listed, None)):
            raise head.expected(f"{_COUNTS}, then the switches' ids and the links")
    nodes = counts.nodes
    with blaming(f"{path}: line {head.number}"):
        check_size(nodes - counts.switches, counts.switches - counts.nvswitches)
    ids = last.integers("the switches' ids")
    if len(ids) == counts.nvswitches:  # the other switches have a line of their own
        last = next(listed, last)
        ids += last.integers("the switches' ids")
    if not len(ids) == len(set(ids)) == counts.switches or max(ids) >= nodes:
        raise last.expected(f"the ids of {counts.switches} switches, each below {nodes}")
    keep_counted(lines, last, counts.links, "links")
    links = [_link(row, counts) for row in rows(path, lines)]
    inside, switches = set(ids[: counts.nvswitches]), set(ids[counts.nvswitches :])
    hosts = sorted(set(range(nodes)) - set(ids))
    with blaming(str(path)):
        servers = _servers(hosts, inside, links, counts.gpus_per_server)
    links = [(a, b, link) for a, b, link in links if a not in inside and b not in inside]
    names = _name(hosts, switches, links)
    return Plan(
        host_ids=hosts,
        switches=[name for node, name in names.items() if node in switches],
        links=[(names[a], names[b], link) for a, b, link in links],
        servers=servers,
    )


def _counts(head: Row) -> _Counts:
    def first(count: int) -> list[int]:
        return head._replace(fields=head.fields[:count]).integers(_COUNTS)

    if len(head.fields) == 3:
        nodes, switches, links = first(3)
        return _Counts(nodes, switches, links)
    if len(head.fields) == 6 and not head.fields[5][0].isdigit():
        nodes, gpus, nvswitches, switches, links = first(5)
        return _Counts(nodes, nvswitches + switches, links, nvswitches, gpus)
    if len(head.fields) in (4, 6):
        nodes, switches, _, links = first(4)
        return _Counts(nodes, switches, links, rate_unit="bps")
    raise head.expected(f"{_COUNTS}, then the switches' ids and the links")


def _servers(hosts: list[int], nvswitches: set[int], links: _Links, gpus: int) -> Servers:
    """The path out of a GPU has the rate of all its NVLinks, and the delay of two."""
    if gpus <= 1:
        return Servers()
    server_of = {host: index // gpus for index, host in enumerate(hosts)}
    rates, delay = dict.fromkeys(hosts, 0), 0
    served: dict[int, int] = {}
    for a, b, link in links:
        gpu, switch = (b, a) if a in nvswitches else (a, b)
        if switch in nvswitches and gpu in rates:
            if served.setdefault(switch, server_of[gpu]) != server_of[gpu]:
                raise BadInput(f"NVSwitch {switch} joins two servers of {gpus} GPUs; correct that")
            rates[gpu] += link.rate
            delay = max(delay, 2 * link.delay)
    if not rates[slowest := min(rates, key=rates.__getitem__)]:
        raise BadInput(f"GPU {slowest} has no link to an NVSwitch; add one")
    return Servers(min(gpus, len(hosts)), rates[slowest], delay)


def _link(row: Row, counts: _Counts) -> tuple[int, int, Link]:
    nodes = counts.nodes
    try:
        first, second, rate, delay, loss = row.fields
        rate += counts.rate_unit if is_number(rate) else ""
        a, b, link = (
            int(first),
            int(second),
            Link(RATE.parse(rate), DURATION.parse(delay), float(loss)),
        )
    except BadInput as error:
        raise row.error(str(error)) from None
    except ValueError:
        raise row.expected(_LINK) from None
    if not (0 <= a < nodes and 0 <= b < nodes):
        raise row.error(f"there are {nodes} nodes; use the ids 0 to {nodes - 1}")
    if not link.rate or not 0 <= link.loss <= 1:
        raise row.error("give a rate above 0 and an error rate from 0 to 1")
    return a, b, link


def _name(hosts: list[int], switches: set[int], links: _Links) -> dict[int, str]:
    def next_to(these: set[int]) -> set[int]:
        return {far for a, b, _ in links for near, far in ((a, b), (b, a)) if near in these}

    leaves = next_to(set(hosts)) & switches
    spines = (next_to(leaves) & switches) - leaves
    names = {node: host_name(index) for index, node in enumerate(hosts)}
    for kind, members in ("leaf", leaves), ("spine", spines), ("core", switches - leaves - spines):
        names |= {node: f"{kind}{index}" for index, node in enumerate(sorted(members))}
    return names
