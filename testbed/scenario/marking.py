"""The switches' ECN thresholds follow a change to or from DCTCP, which needs a step."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from native.base.errors import BadInput
from native.base.overrides import overridden
from native.base.settings import validate
from softswitch.config import SwitchConfig
from testbed.topology.config import TopologyConfig

_KEYS = {"ecn_min", "ecn_max", "ecn_rate"}
# The HPCC paper's threshold, and the links that it is for.
_THRESHOLD, _RATE, _DELAY = 300_000, "100Gbps", 1_000


def with_marking(scenario: Mapping[str, Any], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """A scenario's table, before these overrides are applied to it.

    Thresholds stay if they are not the ones that its congestion control implies.
    """
    before = {name: scenario.get(name, {}) for name in ("endpoint", "topology", "switch")}
    if not all(isinstance(table, dict) for table in before.values()):
        return scenario  # validation will say so
    if not _is_dctcp(before["endpoint"].get("cc")) and not _is_dctcp(overrides.get("endpoint.cc")):
        return scenario
    with suppress(BadInput):  # likewise
        switch = before["switch"]
        given = {key: at for key, at in switch.items() if key in _KEYS}
        if given and _thresholds(given) != _thresholds(_implied(before)):
            return scenario
        overruled = any(f"switch.{key}" in overrides for key in _KEYS)
        read = {key: at for key, at in overrides.items() if key.split(".")[0] in before}
        implied = {} if overruled else _implied(overridden(before, read))
        rest = {key: at for key, at in switch.items() if key not in _KEYS}
        return {**scenario, "switch": rest | implied}
    return scenario


def _is_dctcp(cc: object) -> bool:
    return str(cc).lower() == "dctcp"


def _thresholds(table: Mapping[str, Any]) -> dict[str, Any]:
    return validate(SwitchConfig, table, "").model_dump(include=_KEYS)


def _implied(tables: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(tables["endpoint"], dict) or not _is_dctcp(tables["endpoint"].get("cc")):
        return {}
    network = validate(TopologyConfig, tables["topology"], "").build()
    delay = max(_DELAY, *(cable.link.delay for cable in network.cables))
    threshold = f"{_THRESHOLD * delay // _DELAY}B"
    return {"ecn_min": threshold, "ecn_max": threshold, "ecn_rate": _RATE}
