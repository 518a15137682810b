"""Short names for a scenario's keys: the commands' options, and the same in sweeps and the API."""

from collections.abc import Mapping
from typing import Any

from native.base.errors import BadInput, suggestion

Overrides = dict[str, Any]

SHORTHANDS = {
    "balancer": ("switch.balancer",),
    "policy": ("agent.policy",),
    "cc": ("endpoint.cc",),
    "repath": ("agent.repath",),
    "resequence": ("agent.resequence",),
    "avoid": ("agent.avoid",),
    "timeout": ("agent.timeout", "switch.timeout"),
    "recovery": ("endpoint.recovery", "switch.recovery"),
    "scheduler": ("endpoint.scheduler",),
    "max_delay": ("agent.max_delay",),
    "qps": ("workload.jobs[*].qps",),
    "split_data": ("workload.jobs[*].split_data",),
    "host_order": ("workload.jobs[*].host_order",),
    "skew": ("workload.jobs[*].skew",),
    "seed": ("seed",),
    "topology": ("topology.file",),
    "flows": ("workload.file",),
}


def option_keys(name: str) -> tuple[str, ...]:
    """The scenario's keys that a shorthand sets. Any other name is taken to be a key itself."""
    return SHORTHANDS.get(name.replace("-", "_"), (name,))


def expanded(changes: Mapping[str, Any]) -> Overrides:
    """With the keys that it sets in the place of each shorthand."""
    from testbed.scenario.scenario import Scenario  # commands load this module on every start

    known = dict.fromkeys([*SHORTHANDS, *Scenario.model_fields])
    for name in changes:
        if name.isidentifier() and name not in known:
            raise BadInput(f"unknown key '{name}'; {suggestion(name, known)}")
    return {key: value for name, value in changes.items() for key in option_keys(name)}
