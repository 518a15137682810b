"""The settings that `tune` has tried, in order, with what each needs and reaches."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from native.binding.algorithms import stripes
from testbed.study.comparison import OFF
from testbed.study.estimates import Estimate, ratio_of
from testbed.study.goals import more_is_better
from testbed.study.remedies import NEEDS, PINNING, SWITCH, Options, Setting
from testbed.study.study import Configuration, Study
from testbed.study.tables import Table, by_configuration, of_groups, of_jobs

Values = Sequence[float | None]  # one for each seed

_OF_FLOWS, _HARMS = ("slowdown.p99", "added_delay_us.mean"), ("naks", "pfc_pauses")


@dataclass(frozen=True, eq=False)
class Entry:
    setting: Setting
    configuration: Configuration
    options: Options
    needs: dict[int, str]
    ideal: Values  # the goal on one big switch, if that is known

    @property
    def seeds(self) -> int:
        return len(self.configuration.runs)

    @property
    def needs_text(self) -> str:
        return " and ".join(self.needs.values()) or "nothing"

    @property
    def described(self) -> str:
        """Such as "no agent; balancer letflow, 16us timeout; 4 QPs per connection"."""
        setting = self.setting
        parts = {
            "no agent" if setting.policy == OFF else f"policy {_policy(self)}": True,
            f"balancer {setting.switching}": True,
            f"{setting.qps} QP{'s' * (setting.qps != 1)} per connection": setting.qps,
            "data split over the QPs": setting.split,
        }
        return "; ".join(text for text, applies in parts.items() if applies)

    @property
    def lines(self) -> list[str]:
        """What to put in a job's shell script. A setting that needs agents has more to it."""
        setting, lines = self.setting, []
        if SWITCH in self.needs:
            lines.append(f"# First set the switches' load balancing to {setting.switching}.")
        lines += [f"export {variable}" for variable in setting.variables]
        if setting.avoid:
            avoided = ", ".join(setting.avoid)
            lines.append(f"# ADDRESSES are the hops that 'flowgap paths' shows for {avoided}.")
        if PINNING in self.needs:
            avoid = "--avoid ADDRESSES " * bool(setting.avoid)
            lines.append(f"flowgap pin {avoid}-- COMMAND  # COMMAND is your program, on every host")
        return lines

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


def ranked_table(study: Study, entries: Sequence[Entry], goal: str) -> Table:
    """The rows that need an agent come last."""
    entries = sorted(entries, key=lambda entry: entry.setting.has_agent)
    ranked = replace(study, configurations=[entry.configuration for entry in entries])
    table = by_configuration(
        ranked, [goal, *(of_jobs(study) or _OF_FLOWS), *_HARMS, *of_groups(study)]
    )
    seeds = [entry.seeds for entry in entries]
    shares = [entry.share(goal) for entry in entries]
    added = {"Speed vs. one switch": list(map(_share_text, shares))} if any(shares) else {}
    legend = table.legend
    if added:
        legend += (
            " 'Speed vs. one switch' is 100% if a row is as fast as with all hosts on one switch."
        )
    if min(seeds) < max(seeds):
        added["Seeds"] = list(map(str, seeds))
        legend += (
            " A row with fewer seeds was dropped early, because it clearly lost to another row "
            "with the same needs."
        )
    if any(entry.setting.has_agent for entry in entries):
        legend += " The last rows need an agent in the cable between each NIC and its switch."
    varied = any(entry.setting.variables for entry in entries)
    labels = {
        "Switch balancer": [entry.setting.switching for entry in entries],
        **({"QPs per connection": [_qps(entry.setting) for entry in entries]} if varied else {}),
        "Policy": [_policy(entry) for entry in entries],
        "Needs": [", ".join(map(NEEDS.__getitem__, at.needs)) or "nothing" for at in entries],
    }
    first, *rest = [(at[0], at[1:]) for at in zip(table.columns, *table.rows, strict=True)][1:]
    columns = [*labels.items(), first, *added.items(), *rest]
    rows = [list(row) for row in zip(*(cells for _, cells in columns), strict=True)]
    return Table([title for title, _ in columns], rows, len(labels), legend)


def _qps(setting: Setting) -> str:
    return str(setting.qps or "as now") + ", split" * setting.split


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
