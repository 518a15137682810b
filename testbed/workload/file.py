"""Flow files of columns. A header says which is which. Without one, they are in a known order:

count
src dst priority bytes start-seconds                    (conweave-ns3)
src dst priority port bytes start-seconds               (HPCC)
src dst priority packets start-seconds stop-seconds     (ns3-rdma)
"""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from native.base.columns import Row, expecting, is_number, keep_counted, lines_of, rows
from native.base.console import warn
from native.base.errors import BadInput
from native.base.tables import Meaning, Table, find_table
from native.base.units import DURATION
from testbed.topology.network import Topology
from testbed.workload.config import START_UNITS, WorkloadConfig
from testbed.workload.flows import MAX_FLOW_BYTES, Flows, in_messages, make_flows
from testbed.workload.quantities import SIZES, START, size_in, unit_of

MAX_BYTES = 2**29
FORMATS = (
    "A flow file is a CSV whose header names src, dst, size and start, a flow list of HPCC, "
    "conweave-ns3 or ns3-rdma, a connection matrix of htsim, or a workload of SimAI"
)
_SECOND = 10**9
_LATEST_START = 10**6  # seconds; a float still tells nanoseconds apart there
_FLOW = "'src dst priority bytes start-seconds', or with a port before the bytes"
_MEANINGS = {
    "src": Meaning({"src", "source", "from", "sender"}, {}),
    "dst": Meaning({"dst", "dest", "destination", "to", "receiver", "target"}, {}),
    "size": SIZES,
    "start": START,
}

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Listed:
    """Flows as the file has them, before they are checked."""

    ends: Floats  # a row of the sources' ids, and one of the destinations'
    size: Floats  # bytes
    start: Floats  # nanoseconds
    rows: Callable[[], Iterator[Row]]

    def refuse(self, wrong: NDArray[np.bool_], problem: str) -> None:
        if wrong.any():
            raise next(islice(self.rows(), int(wrong.argmax()), None)).error(problem)


def flows_in(path: Path, text: str, network: Topology, config: WorkloadConfig) -> Flows:
    """The file gives a host by its name, or by its id among the network's `host_ids`.

    Time counts from the whole second in which the first flow starts.
    """
    host_ids = network.host_ids
    with expecting(FORMATS):
        table = find_table(path, text, _MEANINGS, ("src", "dst", "size"), network.names.knows)
    listed = _by_header(table, network, config) if table else _by_position(path, text, config)
    ends, size, start = np.searchsorted(host_ids, listed.ends), listed.size, listed.start
    listed.refuse(
        (np.take(host_ids, ends, mode="clip") != listed.ends).any(axis=0),
        f"names a node that is not one of the {len(host_ids)} hosts, {host_ids[0]} to "
        f"{host_ids[-1]}; give the file's own --topology, and put src and dst first or name them "
        "in a header",
    )
    listed.refuse(ends[0] == ends[1], "the flow starts and ends at the same host; name two hosts")
    listed.refuse(
        ~((size >= 1) & (size <= MAX_FLOW_BYTES) & (size == np.floor(size))),
        "give the size in whole bytes, from 1 to 1024 TiB",
    )
    listed.refuse(
        ~((start >= 0) & (start <= _LATEST_START * _SECOND)),
        f"give the start from 0 to {_LATEST_START:,} seconds, or its unit in workload.start_unit",
    )
    start = np.rint(start)
    start -= start.min() // _SECOND * _SECOND
    return make_flows(src=ends[0], dst=ends[1], start=start, **in_messages(size))


def _by_header(table: Table, network: Topology, config: WorkloadConfig) -> _Listed:
    src, dst, size = (table.columns[name] for name in ("src", "dst", "size"))
    start = table.columns.get("start")
    if not start and (table.unused or config.start_unit):
        raise table.header.error("no column is the start; call one start, start_us or the like")
    size_unit = unit_of(table, size, SIZES, "size_unit", config.size_unit)
    given = START_UNITS.get(config.start_unit or "")
    start_unit = unit_of(table, start, START, "start_unit", given) if start else None
    numbers = array("d")
    ids: dict[str, float] = {}  # a long file names the same few hosts again and again
    for row in table.rows():
        cells = row.fields
        for host in cells[src.index], cells[dst.index]:
            if host not in ids:
                ids[host] = _host_id(row, host, network)
        numbers.extend(
            (
                ids[cells[src.index]],
                ids[cells[dst.index]],
                size_in(row, cells[size.index], size_unit),
                _start(row, cells[start.index], start_unit) if start else 0,
            )
        )
    if not numbers:
        raise table.header.error("no flow follows the header; list some")
    table.warn_of_unused()
    columns = np.reshape(numbers, (-1, 4)).T
    return _Listed(columns[:2], _rounded_sizes(columns[2], size_unit), columns[3], table.rows)


def _host_id(row: Row, text: str, network: Topology) -> float:
    if is_number(text):
        return float(text)
    try:
        return network.host_ids[network.names.host(text)]
    except BadInput as error:
        raise row.error(str(error)) from None


def _start(row: Row, text: str, unit: float | None) -> float:
    """Nanoseconds. The cell may have a unit of its own, if its column has none."""
    if is_number(text):
        return float(text) * (unit or _SECOND)
    if unit or not text[-1:].isalpha():
        raise row.expected("a start as a plain number")
    try:
        return DURATION.parse(text)
    except BadInput as error:
        raise row.error(str(error)) from None


def _rounded_sizes(size: Floats, unit: float | None) -> Floats:
    """Rounds sizes given in a larger unit. A fractional count of bytes is left to be refused."""
    return size if (unit or 1) == 1 else np.rint(size)


def _by_position(path: Path, text: str, config: WorkloadConfig) -> _Listed:
    with expecting(FORMATS):
        lines = lines_of(path, text)
        head = next(rows(path, lines))
        count = head.integers("the number of flows")[0] if len(head.fields) == 1 else None
    if count is not None:
        keep_counted(lines, head, count, "flows")
    columns = _numbers(path, lines).T
    # Where HPCC has bytes and a start, ns3-rdma has a start and a later stop.
    if len(columns) == 6 and (columns[4] < columns[5]).all():
        if not config.size_unit:
            raise BadInput(
                f"{path}: seems to be of ns3-rdma, 'src dst priority packets start stop'; give the "
                "size of its packets, such as workload.size_unit=1000B, or else add a header"
            )
        warn(f"{path}: the stop times are not used, so each flow sends all its packets")
        columns = columns[:5]
    size = _rounded_sizes(columns[-2] * (config.size_unit or 1), config.size_unit)
    start = columns[-1] * START_UNITS[config.start_unit or "s"]
    return _Listed(columns[:2], size, start, partial(rows, path, lines))


def _numbers(path: Path, lines: list[str]) -> Floats:
    first = next(rows(path, lines))
    with expecting(FORMATS):
        if len(first.fields) not in (5, 6):
            raise first.expected(_FLOW)
    try:
        return np.loadtxt(lines, ndmin=2)
    except ValueError as error:
        # numpy's message counts only the lines that it did not skip.
        for row in rows(path, lines):
            if len(row.fields) != len(first.fields) or not all(map(is_number, row.fields)):
                raise row.expected(f"{len(first.fields)} plain numbers: {_FLOW}") from None
        raise BadInput(f"{path}: {error}") from None
