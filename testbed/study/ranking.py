"""The settings that `tune` has tried, in order, with what each needs and reaches."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from textwrap import TextWrapper, wrap
from typing import Any

from native.base.console import TEXT_WIDTH, joined
from native.base.units import counted
from native.binding.algorithms import find, stripes
from testbed.study.comparison import OFF
from testbed.study.estimates import Estimate, ratio_of
from testbed.study.goals import more_is_better
from testbed.study.measures import measure_of
from testbed.study.remedies import NEEDS, Options, Setting
from testbed.study.study import Configuration, Study
from testbed.study.tables import Table, by_configuration, of_groups, of_jobs

Values = Sequence[float | None]  # one for each seed
Columns = dict[str, Sequence[str]]  # the cells under each heading

_OF_FLOWS, _HARMS = ("slowdown.p99", "added_delay_us.mean"), ("naks", "pfc_pauses")
_GUTTER = 2  # spaces between two columns
_LEAST_LABEL = 24  # characters


@dataclass(frozen=True, eq=False)
class Entry:
    setting: Setting
    configuration: Configuration
    options: Options
    needs: dict[int, str]
    lines: list[str]  # to put in a job's shell script
    ideal: Values  # the goal on one big switch, if that is known

    @property
    def seeds(self) -> int:
        return len(self.configuration.runs)

    @property
    def needs_text(self) -> str:
        return joined(list(self.needs.values()) or ["nothing"])

    @property
    def described(self) -> str:
        """Such as "no agent; balancer letflow, 16us timeout; 4 QPs per connection"."""
        setting = self.setting
        parts = {
            "no agent" if setting.policy == OFF else f"policy {_policy(self)}": True,
            f"balancer {setting.switching}": True,
            f"{counted(setting.qps or 0, 'QP')} per connection": setting.qps,
            "data split over the QPs": setting.split,
            "hosts sorted by leaf": setting.by_leaf,
        }
        return "; ".join(text for text, applies in parts.items() if applies)

    @property
    def flags(self) -> str:
        """The options of `flowgap run`, without a timeout that nothing would wait for."""
        timed = self.setting.flowlets or self.setting.has_agent
        return " ".join(
            "--split-data" if name == "set" else f"--{name} {shlex.quote(value)}"
            for name, value in self.options.items()
            if timed or name != "timeout"
        )

    def share(self, goal: str) -> Estimate | None:
        """Its speed as a share of the speed on one big switch."""
        ours = self.configuration
        if not self.ideal or ours.unfinished:
            return None
        reached, possible = ours.values(goal), self.ideal[: self.seeds]
        return ratio_of(reached, possible) if more_is_better(goal) else ratio_of(possible, reached)

    def document(self, goal: str) -> dict[str, Any]:
        ours = self.configuration
        figures = {"goal": ours.mean(goal), "ratio": ours.ratio(goal), "share": self.share(goal)}
        return {
            "name": ours.name,
            "options": self.options,
            "needs": list(self.needs.values()),
            "seeds": self.seeds,
            **{name: figure and asdict(figure) for name, figure in figures.items()},
        }


def ranked_table(
    study: Study, entries: Sequence[Entry], goal: str, everything: bool = False
) -> Table:
    """Rows are grouped by what they need, the easiest first. `everything` adds further measures.

    A change that does not fit its column goes on in the rows below.
    """
    entries = sorted(entries, key=lambda entry: sum(entry.needs))
    columns, legend = _figures(study, entries, goal, everything)
    width = TEXT_WIDTH if everything else max(_room_beside(columns), _LEAST_LABEL)
    rows, blank, needs = [], [""] * len(columns), ""
    for entry, *cells in zip(entries, *columns.values(), strict=True):
        if needs != (needs := ", ".join(map(NEEDS.__getitem__, entry.needs)) or "nothing"):
            rows += [[line, *blank] for line in wrap(f"Needs {needs}:", width)]
        label = TextWrapper(width, "  ", "    ", break_on_hyphens=False).wrap(_label(entry))
        first, *rest = (line.replace("\0", " ") for line in label)
        rows += [[first, *cells], *([line, *blank] for line in rest)]
    return Table(["Balancer; QPs; policy", *columns], rows, 1, legend)


def glossary_of(entries: Sequence[Entry]) -> dict[str, str]:
    """What each word in the rows' labels stands for."""
    used = [("balancer", at.setting.balancer) for at in entries]
    used += [("policy", at.setting.policy) for at in entries]
    words = {name: find(kind, name).about for kind, name in used} | {OFF: "There is no agent."}
    if any(at.setting.split for at in entries):
        words["split"] = "Each message is split over all the QPs of its connection."
    return words


def _figures(
    study: Study, entries: Sequence[Entry], goal: str, everything: bool
) -> tuple[Columns, str]:
    """The columns of figures, and their legend."""
    ranked = replace(study, configurations=[entry.configuration for entry in entries])
    others = [*(of_jobs(study) or _OF_FLOWS), *_HARMS, *of_groups(study)]
    table = by_configuration(ranked, [goal, *others * everything])
    first, *rest = [(at[0], at[1:]) for at in zip(table.columns, *table.rows, strict=True)][1:]
    columns, legend = dict([first]), table.legend
    if any(shares := [entry.share(goal) for entry in entries]):
        columns["Vs. one switch"] = list(map(_share_text, shares))
        legend += (
            " 'Vs. one switch' is a row's speed as a share of the speed "
            "with all hosts on one switch."
        )
    if len({entry.seeds for entry in entries}) > 1:
        columns["Seeds"] = [str(entry.seeds) for entry in entries]
        legend += (
            " A row with fewer seeds was dropped early, because it clearly lost to another row "
            "that is no harder to set up. Its change is from the baseline's runs with those "
            "seeds only."
        )
    columns |= dict(rest)
    for key in _HARMS:  # each if it occurred, and if there is room
        means, measure = [at.mean(key) for at in ranked.configurations], measure_of(key)
        harm = {measure.title: [measure.write(at.mean) if at else "-" for at in means]}
        if (
            not everything
            and any(at and at.mean for at in means)
            and _room_beside(columns | harm) >= _LEAST_LABEL
        ):
            columns |= harm
    return columns, legend


def _room_beside(columns: Columns) -> int:
    taken = (max(map(len, [title, *cells])) + _GUTTER for title, cells in columns.items())
    return TEXT_WIDTH - sum(taken)


def _label(entry: Entry) -> str:
    """Such as "letflow, 16us timeout; 4 QPs, split; drain". NULs join what must share a line."""
    setting = entry.setting
    qps = [counted(setting.qps, "QP")] if setting.qps else []
    parts = [setting.switching, ", ".join(qps + ["split"] * setting.split), _policy(entry)]
    parts += ["hosts sorted by leaf"] * setting.by_leaf
    return "; ".join(re.sub("(?<!,) ", "\0", part) for part in parts if part)


def _policy(entry: Entry) -> str:
    """It shows the timeout only if the switch has no flowlet timeout to show."""
    if entry.setting.avoid:
        return f"{entry.setting.policy}, avoiding {entry.setting.avoided}"
    own = "repath" in entry.options and not (
        entry.setting.flowlets or stripes(entry.setting.policy)
    )
    return entry.setting.policy + f", {entry.options['timeout']} timeout" * own


def _share_text(share: Estimate | None) -> str:
    if share is None:
        return "-"
    return f"{share.mean:.0%}" + ("" if share.margin is None else f" ±{100 * share.margin:.0f}%")
