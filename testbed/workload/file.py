"""The flow files of conweave-ns3 and HPCC.

count
src dst priority bytes start-seconds           (conweave-ns3)
src dst priority port bytes start-seconds      (HPCC)
"""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from native.base.columns import keep_counted, lines_of, rows
from native.base.errors import BadInput
from native.base.files import read_text
from testbed.workload.config import MAX_FLOW_SIZE
from testbed.workload.flows import Flows, make_flows

MAX_BYTES = 2**29
_LATEST_START = 10**6  # seconds; a float still tells nanoseconds apart there
_FLOW = "'src dst priority bytes start-seconds', or with a port before the bytes"


def read_flows(path: Path, host_ids: Sequence[int]) -> Flows:
    return flows_in(path, read_text(path, MAX_BYTES), host_ids)


def flows_in(path: Path, text: str, host_ids: Sequence[int]) -> Flows:
    """`host_ids` has the id by which the file names each host, in rising order.

    Time counts from the whole second in which the first flow starts.
    """
    lines = lines_of(path, text)
    head = next(rows(path, lines))
    if len(head.fields) == 1:
        keep_counted(lines, head, head.integers("the number of flows")[0], "flows")
    src, dst, *_, size, seconds = _table(path, lines).T

    def refuse(wrong: NDArray[np.bool_], problem: str) -> None:
        if wrong.any():
            raise next(islice(rows(path, lines), int(wrong.argmax()), None)).error(problem)

    ends = np.searchsorted(host_ids, [src, dst])
    refuse(
        (np.take(host_ids, ends, mode="clip") != [src, dst]).any(axis=0),
        f"names a node that is not one of the {len(host_ids)} hosts, {host_ids[0]} to "
        f"{host_ids[-1]}; give the file's own --topology, and put src and dst first",
    )
    refuse(src == dst, "the flow starts and ends at the same host; name two hosts")
    refuse(
        ~((size >= 1) & (size <= MAX_FLOW_SIZE) & (size == np.floor(size))),
        "give the size in whole bytes, from 1 to 2 GiB",
    )
    refuse(
        ~((seconds >= 0) & (seconds <= _LATEST_START)),
        f"give the start in seconds, from 0 to {_LATEST_START:,}",
    )
    return make_flows(
        src=ends[0],
        dst=ends[1],
        size=size,
        start=np.rint((seconds - np.floor(seconds.min())) * 1e9),
    )


def _table(path: Path, lines: list[str]) -> NDArray[np.float64]:
    first = next(rows(path, lines))
    if len(first.fields) not in (5, 6):
        raise first.expected(_FLOW)
    try:
        return np.loadtxt(lines, ndmin=2)
    except ValueError as error:
        # numpy's message counts only the lines that it did not skip.
        for row in rows(path, lines):
            if len(row.fields) != len(first.fields) or not all(map(_is_number, row.fields)):
                raise row.expected(f"{len(first.fields)} plain numbers: {_FLOW}") from None
        raise BadInput(f"{path}: {error}") from None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
