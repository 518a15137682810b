"""The connection matrices of htsim, with their triggers.

Nodes N
Connections C
Triggers T
SRC->DST [id I] [msg [N]] (start TIME | trigger K) size BYTES [SIGNAL K]...
trigger id K (oneshot | multishot | barrier count M)

A SIGNAL is send_done_trigger or recv_done_trigger. Lines with `msg` and one id are the messages of
one connection, and a connection of size 0 has no end.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import numpy as np

from native.base.columns import Row, expecting, rows
from native.base.console import warn
from native.base.errors import BadInput, suggestion
from testbed.nic.tasks import acked, arrived, runs
from testbed.workload.config import MAX_FLOW_SIZE, START_UNITS, WorkloadConfig
from testbed.workload.file import FORMATS
from testbed.workload.flows import (
    BACKLOGGED,
    MAX_FLOW_BYTES,
    Flows,
    check_count,
    in_messages,
    make_flows,
)
from testbed.workload.schedule import Schedule

_CONNECTION = re.compile(r"^[ \t]*\d+[ \t]*->", re.MULTILINE)
_ENDS = re.compile(r"(\d{1,9}) -> (\d{1,9})")
_NUMBER = re.compile(r"\d{1,19}(\.\d*)?(e[-+]?\d{1,2})?")
_COUNTS = ("nodes", "connections", "triggers", "failures")
_SIGNALS = {"send_done_trigger": False, "recv_done_trigger": True}  # whether it is the receiver's
_ATTRIBUTES = ("id", "start", "trigger", "size", "prio", "msg", *_SIGNALS)
_TRIGGER = "'trigger id K' and then oneshot, multishot or 'barrier count M'"
_BARE_MSG = re.compile(r"\bmsg\b(?![ \t]+\d)")
_LATEST_START = 10**15  # nanoseconds
# htsim's generators write picoseconds, and some of its programs read microseconds. A matrix whose
# starts reach this would take seconds in those, which htsim is too slow to simulate.
_SURELY_PICOSECONDS = 10**6
_ENDLESS_MESSAGE = 2**20


@dataclass
class _Connection:
    row: Row
    src: int
    dst: int
    size: int  # of each of its lines, or 0 if it has no end
    starts: list[Decimal]  # one for each line, in the file's unit
    has_trigger: bool


@dataclass
class _Trigger:
    row: Row | None = None  # that declares it
    first_use: Row | None = None
    count: int | None = None  # activations that start all its flows; None if each starts one
    starts: list[int] = field(default_factory=list)
    signals: list[tuple[int, bool]] = field(default_factory=list)  # flows, as in _SIGNALS

    @property
    def needed(self) -> list[int]:
        """How many activations each flow of `starts` needs before it starts."""
        return [self.count or place + 1 for place in range(len(self.starts))]


def is_matrix(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".cm" or bool(_CONNECTION.search(text, 0, 2**16))


class Matrix:
    """Node i is host i."""

    def __init__(self, path: Path, text: str, hosts: int, config: WorkloadConfig) -> None:
        self._hosts, self._config = hosts, config
        self._flows: list[_Connection] = []
        self._by_id: dict[int, _Connection] = {}  # those with `msg`
        self._triggers: dict[int, _Trigger] = defaultdict(_Trigger)
        counts: dict[str, int] = {}
        text = _BARE_MSG.sub("msg 0", re.sub("(#|```).*", "", text.lower()))
        lines = text.replace("->", " -> ").split("\n")
        for row in rows(path, lines):
            word, *rest = row.fields
            if word in _COUNTS and len(rest) == 1:
                counts[word] = _whole(row, word, rest[0])
            elif word == "trigger":
                self._declare(row)
            elif word != "failure":
                self._add(row)
        if not self._flows:
            raise BadInput(f"{path}: has no connection, such as '0->1 start 0 size 1000000'")
        if counts.get("failures"):
            warn(f"{path}: link failures in this file are ignored; give them as [[events]]")
        listed = sum(len(flow.starts) for flow in self._flows)
        if (count := counts.get("connections", listed)) not in (listed, len(self._flows)):
            raise BadInput(
                f"{path}: counts {count:,} connections, but lists {listed:,}; correct the count"
            )
        self._check_triggers()
        self._check_start_unit()

    def flows(self) -> Flows:
        table = [(at.src, at.dst, at.size, len(at.starts), *self._times(at)) for at in self._flows]
        src, dst, size, lines, start, interval = np.array(table, np.int64).T
        flows = make_flows(src=src, dst=dst, start=start, interval=interval, **in_messages(size))
        flows["messages"] *= lines
        flows["size"][size == 0], flows["messages"][size == 0] = _ENDLESS_MESSAGE, BACKLOGGED
        return flows

    def add_triggers(self, schedule: Schedule) -> None:
        """Adds the triggers to a schedule that begins with this matrix's `flows`.

        Each trigger is counted at the source of the first flow that it starts.
        """
        used = [trigger for trigger in self._triggers.values() if trigger.starts]
        if not used:
            return
        tasks, ends = schedule.tasks, schedule.all_flows
        homes = ends["src"][[trigger.starts[0] for trigger in used]]
        tallies = tasks.add(homes, count=0)

        signals = [(at, *signal) for at, trigger in enumerate(used) for signal in trigger.signals]
        of, flows, by_receiver = np.array(signals).T
        # With READs it is the requester, `src`, that receives.
        at_dst = (by_receiver == 1) != (ends["src"][flows] != self.flows()["src"][flows])
        counters, _ = schedule.heard(
            np.where(at_dst, arrived(flows), acked(flows)),
            ends["messages"][flows],
            src=np.where(at_dst, ends["dst"][flows], ends["src"][flows]),
            dst=homes[of],
            serves=flows,
        )
        tasks.wait(tasks.add(homes[of], joins=tallies[of]), counters)

        starts = [
            (at, *start)
            for at, trigger in enumerate(used)
            for start in zip(trigger.starts, trigger.needed, strict=True)
        ]
        of, flows, needed = np.array(starts).T
        fired = tasks.add(homes[of])
        # The tasks are chained, so that an activation wakes one task and not all.
        later = np.flatnonzero(of[1:] == of[:-1]) + 1
        tasks.wait(fired[later], runs(fired[later - 1]))
        tasks.wait(fired, runs(tallies[of]), shift=needed)
        once = np.ones_like(flows)
        schedule.hold(
            flows, *schedule.heard(runs(fired), once, homes[of], ends["src"][flows], flows)
        )

    def _add(self, row: Row) -> None:
        ends, rest = _ENDS.fullmatch(" ".join(row.fields[:3])), row.fields[3:]
        given = dict(zip(rest[::2], rest[1::2], strict=False))
        if not ends or 2 * len(given) != len(rest):
            with expecting(FORMATS):
                raise row.expected("a connection, such as '0->1 start 0 size 1000000'")
        if unknown := next((key for key in given if key not in _ATTRIBUTES), None):
            raise row.error(f"'{unknown[:40]}' is not known; {suggestion(unknown, _ATTRIBUTES)}")
        if "size" not in given or ("start" in given) == ("trigger" in given):
            raise row.error("give a 'size', and either 'start' or 'trigger'")
        src, dst = map(int, ends.groups())
        if max(src, dst) >= self._hosts:
            raise row.error(f"there are only {self._hosts} hosts; choose a larger topology")
        if src == dst:
            raise row.error("the flow starts and ends at the same host; name two hosts")
        size = _whole(row, "size", given["size"]) * (self._config.size_unit or 1)
        if size > MAX_FLOW_BYTES:
            raise row.error("give the size in whole bytes, up to 1024 TiB")
        start = _number(row, "start", given.get("start", "0"))
        triggers = [key for key in ("trigger", *_SIGNALS) if key in given]
        if triggers and not size:
            raise row.error("a connection of size 0 has no end, and takes no trigger; give a size")
        connection = _Connection(row, src, dst, size, [start], bool(triggers))
        if "msg" in given:
            first = self._by_id.setdefault(_whole(row, "id", given.get("id", "")), connection)
            if first is not connection:
                _add_message(first, connection)
                return
        flow = len(self._flows)
        check_count(flow + 1)
        self._flows.append(connection)
        for key in triggers:
            trigger = self._triggers[_whole(row, key, given[key])]
            trigger.first_use = trigger.first_use or row
            if key == "trigger":
                trigger.starts.append(flow)
            else:
                trigger.signals.append((flow, _SIGNALS[key]))

    def _check_start_unit(self) -> None:
        latest = max(self._flows, key=lambda flow: flow.starts[-1])
        if not self._config.start_unit and 0 < latest.starts[-1] < _SURELY_PICOSECONDS:
            raise latest.row.error(
                f"a start of {latest.starts[-1]} is in microseconds for some of htsim's programs, "
                "and in picoseconds for others; set workload.start_unit to us or ps"
            )

    def _times(self, flow: _Connection) -> tuple[int, int]:
        """Its start, and the interval between its messages."""
        unit = Decimal(str(START_UNITS[self._config.start_unit or "ps"]))
        first, last = flow.starts[0] * unit, flow.starts[-1] * unit
        if last > _LATEST_START:
            raise flow.row.error("give a start of up to 1,000,000 seconds")
        if not flow.size and first >= self._config.duration:
            raise flow.row.error(
                "a connection of size 0 must start before workload.duration ends; lengthen it"
            )
        return round(first), round((last - first) / max(len(flow.starts) - 1, 1))

    def _declare(self, row: Row) -> None:
        kinds = [word for word in row.fields if word in ("oneshot", "multishot", "barrier")]
        rest = [word for word in row.fields[1:] if word not in kinds]
        given = dict(zip(rest[::2], rest[1::2], strict=False))
        keys = {"id", "count"} if kinds == ["barrier"] else {"id"}
        if len(kinds) != 1 or given.keys() != keys or 2 * len(keys) != len(rest):
            raise row.expected(_TRIGGER)
        trigger = self._triggers[_whole(row, "id", given["id"])]
        if trigger.row:
            raise row.error(f"line {trigger.row.number} has this id too; give each its own")
        trigger.row = row
        if kinds != ["multishot"]:
            trigger.count = _whole(row, "count", given.get("count", "1"))
        if trigger.count == 0:
            raise row.error("give a count from 1 up")

    def _check_triggers(self) -> None:
        for number, trigger in self._triggers.items():
            if not trigger.row and trigger.first_use:
                raise trigger.first_use.error(f"there is no trigger {number}; add {_TRIGGER}")
            needed, given = max(trigger.needed, default=0), len(trigger.signals)
            if trigger.row and needed > given:
                raise trigger.row.error(
                    f"its flows need {needed:,} activations and get {given:,}, so some would never "
                    "start; add a send_done_trigger or a recv_done_trigger"
                )


def _add_message(first: _Connection, later: _Connection) -> None:
    """A QP's messages have one size, and are posted at one interval."""
    starts = first.starts
    starts += later.starts
    alike = (first.src, first.dst, first.size) == (later.src, later.dst, later.size)
    even = starts[-1] - starts[-2] == starts[1] - starts[0] >= 0
    if (
        not (alike and even and 0 < first.size <= MAX_FLOW_SIZE)
        or first.has_trigger
        or later.has_trigger
    ):
        raise later.row.error(
            f"shares a connection with line {first.row.number}, so it needs the same ends, one "
            "size of up to 2 GiB, an evenly spaced start and no trigger; or give it its own id"
        )


def _number(row: Row, key: str, text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise row.error(f"{key} is '{text[:40]}'; give a plain number, from 0 up")
    return Decimal(text)


def _whole(row: Row, key: str, text: str) -> int:
    number = _number(row, key, text)
    if number != int(number):
        raise row.error(f"{key} is {text[:40]}; give a whole number")
    return int(number)
