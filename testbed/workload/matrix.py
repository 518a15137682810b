"""The connection matrices of htsim, with their triggers.

Nodes N
Connections C
Triggers T
SRC->DST [id I] (start PICOSECONDS | trigger K) size BYTES [SIGNAL K]...
trigger id K (oneshot | multishot | barrier count M)

A SIGNAL is send_done_trigger or recv_done_trigger.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import numpy as np

from native.base.columns import Row, rows
from native.base.console import warn
from native.base.errors import BadInput, suggestion
from native.binding.tasks import acked, arrived, runs
from testbed.workload.config import MAX_FLOW_SIZE
from testbed.workload.flows import Flows, check_count, make_flows
from testbed.workload.schedule import Schedule

_CONNECTION = re.compile(r"^[ \t]*\d+[ \t]*->", re.MULTILINE)
_ENDS = re.compile(r"(\d{1,9}) -> (\d{1,9})")
_NUMBER = re.compile(r"\d{1,19}(\.\d*)?(e[-+]?\d{1,2})?")
_COUNTS = ("nodes", "connections", "triggers", "failures")
_SIGNALS = {"send_done_trigger": False, "recv_done_trigger": True}  # whether it is the receiver's
_ATTRIBUTES = ("id", "start", "trigger", "size", "prio", *_SIGNALS)
_TRIGGER = "'trigger id K' and then oneshot, multishot or 'barrier count M'"
_LATEST_START = 10**18  # picoseconds


@dataclass
class _Trigger:
    row: Row | None = None  # that declares it
    first_use: Row | None = None
    count: int | None = None  # activations that start all its flows; None if each starts one
    starts: list[int] = field(default_factory=list)
    signals: list[tuple[int, bool]] = field(default_factory=list)  # flows, as in _SIGNALS

    @property
    def needed(self) -> list[int]:
        """Activations, for each of `starts`."""
        return [self.count or place + 1 for place in range(len(self.starts))]


def is_matrix(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".cm" or bool(_CONNECTION.search(text, 0, 2**16))


class Matrix:
    """Node i is host i."""

    def __init__(self, path: Path, text: str, hosts: int) -> None:
        self._hosts = hosts
        self._flows: list[tuple[int, int, int, int]] = []
        self._triggers: dict[int, _Trigger] = defaultdict(_Trigger)
        counts: dict[str, int] = {}
        lines = re.sub("(#|```).*", "", text.lower()).replace("->", " -> ").split("\n")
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
            warn(f"{path}: its failures are left out; give them as [[events]]")
        if (count := counts.get("connections", len(self._flows))) != len(self._flows):
            raise BadInput(
                f"{path}: counts {count:,} connections, but lists {len(self._flows):,}; "
                "correct the count"
            )
        self._check_triggers()

    def flows(self) -> Flows:
        src, dst, size, start = np.array(self._flows, np.int64).reshape(-1, 4).T
        return make_flows(src=src, dst=dst, size=size, start=start)

    def add_triggers(self, schedule: Schedule) -> None:
        """To a schedule that begins with `flows`. A trigger is kept at its first flow's source."""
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
            np.ones_like(flows),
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
        # One behind another, so that an activation wakes one task and not all.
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
        size, start = (
            _whole(row, "size", given["size"]),
            _number(row, "start", given.get("start", "0")),
        )
        if not 1 <= size <= MAX_FLOW_SIZE:
            raise row.error("give the size in whole bytes, from 1 to 2 GiB")
        if start > _LATEST_START:
            raise row.error("give the start in picoseconds, up to 1e18")
        flow = len(self._flows)
        check_count(flow + 1)
        self._flows.append((src, dst, size, round(start / 1000)))
        for key in filter(given.__contains__, ("trigger", *_SIGNALS)):
            trigger = self._triggers[_whole(row, key, given[key])]
            trigger.first_use = trigger.first_use or row
            if key == "trigger":
                trigger.starts.append(flow)
            else:
                trigger.signals.append((flow, _SIGNALS[key]))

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


def _number(row: Row, key: str, text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise row.error(f"{key} is '{text[:40]}'; give a plain number, from 0 up")
    return Decimal(text)


def _whole(row: Row, key: str, text: str) -> int:
    number = _number(row, key, text)
    if number != int(number):
        raise row.error(f"{key} is {text[:40]}; give a whole number")
    return int(number)
