"""Opens files that name parameters which `drain` and `stripe` had in earlier releases."""

import re
from collections.abc import Mapping
from typing import Any

from native.base.console import warn

REMOVED = ["step", "growth", "patience", "mark_at", "absorb_until", "move_after", "move_backoff"]
REMOVED += ["target_rtt", "noise_margin"]

# A sweep has such keys under `set`, `vary`, `baseline` and each of its variants.
_KEY = re.compile(rf"(?:^|\.)(agent\.(?:drain|stripe)\.(?:{'|'.join(REMOVED)}))$")
_MAX_DEPTH = 5  # of variants.NAME.agent.drain.step


def without_removed(table: Mapping[str, Any], typed_file: str | None = None) -> dict[str, Any]:
    """A scenario, a sweep or a daemon's settings without them.

    `typed_file` names a file that the user keeps, who is then told what to remove from it.
    """
    found: dict[str, None] = {}

    def kept(part: Mapping[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
        rest = {}
        for name, value in part.items():
            place = (*path, name)
            if removed := _KEY.search(".".join(place)):
                found[removed[1]] = None
            elif isinstance(value, Mapping) and len(place) < _MAX_DEPTH:
                rest[name] = kept(value, place)
            else:
                rest[name] = value
        return rest

    rest = kept(table, ())
    if found and typed_file:
        keys = ", ".join(found)
        warn(f"{typed_file}: these keys no longer exist and are ignored, so remove them: {keys}")
    return rest
