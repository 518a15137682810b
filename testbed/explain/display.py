"""An explanation as text."""

import re
from collections import defaultdict
from itertools import pairwise

from native.base.console import print_table, printable
from native.base.units import DURATION, SIZE
from testbed.explain.explanation import Explanation
from testbed.explain.parts import CAUSES

_MOST_PATHS = 8  # in each direction
_MOST_WAITS = 10
_MOST_PLACES = 6  # for each cause
_MOST_ALIKE = 4  # lines of one node that differ only in their numbers
_NUMBERS = re.compile(r"[0-9][0-9.]*(?:[num]?s\b)?")
_CARRIED = {"data": "data", "answers": "replies"}
_NODES = {"agent": "{} agent", "nic": "{} NIC"}


def who(kind: str, node: str) -> str:
    return _NODES.get(kind, "{}").format(node)


def headline(found: Explanation) -> str:
    flow = (
        f"Flow {found.flow}, {SIZE.approximate(found.size_bytes)} from {found.src} to {found.dst}"
    )
    time, slowdown = DURATION.approximate(found.time_ns), found.time_ns / max(found.ideal_ns, 1)
    outcome = {
        "completed": f"completed in {time}, {max(slowdown, 1):.2f} times its ideal time",
        "failed": f"failed after {time}",
        "unfinished": f"was unfinished after {time}, when the run ended",
    }[found.status]
    return f"{flow}, {outcome}"


def print_explanation(found: Explanation, everything: bool) -> None:
    print(printable(f"{headline(found)}.\n"))
    _print_parts(found, None if everything else _MOST_PLACES)
    if found.paths:
        print()
        _print_paths(found, None if everything else _MOST_PATHS)
    if len(found.waits) if everything else found.waits["mean_ns"].any():
        print()
        _print_waits(found, None if everything else _MOST_WAITS)
    print()
    _print_decisions(found, len(found.decisions) if everything else _MOST_ALIKE)


def _print_parts(found: Explanation, most: int | None) -> None:
    lines: list[tuple[str, int]] = []
    for cause, time in sorted(found.causes.items(), key=lambda each: -each[1]):
        own = found.parts[found.parts["cause"] == cause]
        places = [(_place(found, cause, where), spent) for _, where, spent in own[:most].tolist()]
        if len(places) == 1:
            lines.append((f"{CAUSES[cause]}: {places[0][0]}", time))
        elif places:
            lines += [(CAUSES[cause], time), *((f"  {at}", spent) for at, spent in places)]
        if most and len(rest := own[most:]):
            lines.append((f"  {len(rest):,} more", rest["time_ns"].sum()))
    lines.append(("Total", found.time_ns))
    rows = [(name, f"{time / 1e3:,.3f}", f"{time / found.time_ns:.1%}") for name, time in lines]
    print_table(["Where the time went", "Time, us", "Share"], rows)


def _place(found: Explanation, cause: str, where: str) -> str:
    """Says why a link that is not among the data's waits held the flow back."""
    if cause not in ("queue", "pfc") or where in found.waits["where"]:
        return where
    senders = {at.nodes[0] for at in found.paths if at.carries == "data"} or {found.src}
    if where.startswith(tuple(f"{sender} " for sender in senders)):
        return where + " (other QPs on this NIC)" * (cause == "queue")
    return f"{where} (replies)"


def _print_paths(found: Explanation, most: int | None) -> None:
    rows = []
    for carries in _CARRIED:
        paths = sorted(
            (at for at in found.paths if at.carries == carries), key=lambda at: -at.packets
        )
        what = _CARRIED[carries]
        rows += [(what, str(path), f"{path.packets:,}") for path in paths[:most]]
        if most and (rest := paths[most:]):
            rows.append((what, f"{len(rest):,} more", f"{sum(at.packets for at in rest):,}"))
    print_table(["Traffic", "Path", "Packets"], rows, labels=2)


def _print_waits(found: Explanation, most: int | None) -> None:
    """Unlike the parts, these include the waits that the flow made up for later."""
    longest = sorted((-found.waits["longest_ns"]).argsort(kind="stable")[:most])
    rows = [
        (where, f"{packets:,}", DURATION.approximate(mean), DURATION.approximate(peak))
        for where, packets, mean, peak in found.waits[longest].tolist()
        if mean or not most
    ]
    print_table(["Where its data waited", "Packets", "Mean wait", "Longest wait"], rows)


def _print_decisions(found: Explanation, most_alike: int) -> None:
    lines = found.decisions.tolist()
    forms = [(kind, node, _NUMBERS.sub("", text)) for _, kind, node, text in lines]
    limits = found.limits
    lowest = limits["time_ns"][limits["rate_bps"].argsort(kind="stable")[:1]].tolist()
    alike = defaultdict(list)
    for index, form in enumerate(forms):
        alike[form].append(index)
    kept = {}
    for (kind, _, _), own in alike.items():
        # The first few, the last, and the one that brought the NIC's rate to its lowest.
        chosen = {*own[: most_alike - 1], own[-1]}
        chosen |= {at for at in own if kind == "nic" and lines[at][0] in lowest}
        places = [place for place, at in enumerate(own) if at in chosen]
        for place, following in pairwise([*places, len(own)]):
            skipped = following - place - 1
            kept[own[place]] = f" [then {skipped:,} more like this]" * bool(skipped)
    shown = [
        (f"{(time - found.start_ns) / 1e3:,.3f}", who(kind, node), text + kept[index])
        for index, (time, kind, node, text) in enumerate(lines)
        if index in kept
    ]
    # A table of so many rows would take Rich minutes.
    heading = "Time, us", "Node", "What was decided, and why"
    widths = [max(len(line[column]) for line in [heading, *shown]) for column in range(2)]
    for time, node, text in heading, *shown:
        print(printable(f"{time:>{widths[0]}}  {node:<{widths[1]}}  {text}".replace("\n", r"\n")))
    if len(shown) < len(lines):
        print(f"\nAdd --all to see all {len(lines):,} decisions.")
    if found.decisions_left_out:
        print(f"The list was full, so the last {found.decisions_left_out:,} lines were not kept.")
