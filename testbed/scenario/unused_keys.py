"""Keys that a scenario would ignore, such as `topology.k` on a leaf-spine.

Such a key is refused as an option or a change from Python. In a file it draws a warning, because
a file that an earlier release ran must still open.

The keys of a policy, balancer, congestion control or scheduler that is not chosen are not among
them: one scenario serves to compare several.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from native.base.console import warn
from native.base.errors import BadInput
from testbed.workload.simai import is_simai_file
from testbed.workload.training_config import MODEL_KEYS

if TYPE_CHECKING:
    from testbed.scenario.scenario import Scenario

# No one kind reads all of these. So a table that has them all came from `Scenario.resolved`.
_OF_EVERY_KIND = {
    "topology": {"kind", "leaves", "k", "switches"},
    "workload": {"kind", "distribution", "load", "size", "flows"},
}


def is_resolved(table: Mapping[str, Any]) -> bool:
    return all(
        isinstance(table.get(name), Mapping) and keys <= table[name].keys()
        for name, keys in _OF_EVERY_KIND.items()
    )


def keys_in(value: Any, key: str = "") -> Iterator[str]:
    """The dotted keys of a table or of overrides, at every depth, without list indexes."""
    if key and value is not None:
        yield re.sub(r"\[[^\]]*\]|\.(\d+|\*)(?=\.|$)", "", key)
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from keys_in(inner, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for entry in value:
            yield from keys_in(entry, key)


def unused_among(keys: Iterable[str], scenario: "Scenario") -> dict[str, str]:
    """Each key that has no effect, with the reason."""
    topology, workload = scenario.topology, scenario.workload
    shape = "with topology.file" if topology.file else f"on a {topology.kind} topology"
    traffic = "with workload.file" if workload.file else f"if workload.kind is '{workload.kind}'"
    reasons = {f"topology.{key}": shape for key in topology.unused_keys}
    if "topology.gpus_per_server" in reasons and "hosts_per_server" not in topology.unused_keys:
        reasons["topology.gpus_per_server"] += ", whose key for that is hosts_per_server"
    reasons |= {f"workload.{key}": traffic for key in workload.unused_keys}
    if workload.cdf:
        reasons.setdefault("workload.distribution", "with workload.cdf")
    if not workload.file:
        reasons["workload.start_unit"] = "without workload.file"
    if not workload.file and not workload.cdf:
        reasons["workload.size_unit"] = "without workload.file or workload.cdf"
    reasons |= _unused_by_jobs(scenario)
    if not scenario.switch.watchdog_detection:
        reasons["switch.watchdog_restoration"] = "without switch.watchdog_detection"
    for name, trust in ("agent", scenario.agent.trust), ("switch", scenario.switch.trust):
        if trust in ("pcp", "none"):
            reasons[f"{name}.priority_map"] = f"if {name}.trust is '{trust}'"
    unused = {key: reasons[key] for key in keys if key in reasons}
    if "workload.duration" in unused and scenario.backlogged:  # asked last, as it reads the file
        del unused["workload.duration"]
    return unused


def _unused_by_jobs(scenario: "Scenario") -> dict[str, str]:
    workload = scenario.workload
    reasons: dict[str, str] = {}
    of_simai = workload.training and workload.file and is_simai_file(workload.file)
    if of_simai:
        replaced = ["start_unit", "size_unit", *(f"training.{key}" for key in MODEL_KEYS)]
        reasons |= {f"workload.{key}": "with a workload file of SimAI" for key in replaced}
    others = workload.file or workload.flows or workload.kind != "flows"
    if of_simai or ((workload.jobs or workload.training) and not others):
        reasons["workload.operation"] = "on jobs"
    if scenario.described_network.servers.gpus == 1:
        for key in "workload.jobs.pxn", "workload.training.pxn":
            reasons[key] = "unless servers have several GPUs"
    return reasons


def without_unused(table: dict[str, Any], scenario: "Scenario") -> dict[str, Any]:
    """A scenario's table without the keys that have no effect on it."""
    unused = unused_among(keys_in(table), scenario)
    return {
        name: {key: at for key, at in part.items() if f"{name}.{key}" not in unused}
        if isinstance(part, dict)
        else part
        for name, part in table.items()
    }


def refuse_unused(
    uses: Iterable[tuple[Mapping[str, Any], "Scenario"]], files: Mapping[str, str] | None = None
) -> None:
    """Takes changes, each with the scenario that it made. Every key must affect at least one.

    `files` maps each key that came from a file to the file's name. Such a key only draws a warning.
    """
    unused: dict[str, str] = {}
    used: set[str] = set()
    for changes, scenario in uses:
        keys = set(keys_in(changes)) - used
        own = unused_among(keys, scenario)
        unused |= own
        used |= keys - own.keys()
    for key in sorted(unused.keys() - used):
        if not files or key not in files:
            raise BadInput(f"{key} has no effect {unused[key]}; remove it")
        warn_of_unused(files[key], key, unused[key])


def warn_of_unused(file: str, key: str, reason: str) -> None:
    warn(f"{file}: {key} has no effect {reason}. It is ignored, so remove it from the file")
