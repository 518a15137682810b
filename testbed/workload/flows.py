"""The flows of a run, as one numpy table. Each is a pair of connected QPs."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from native.base.errors import BadInput

MAX_FLOWS = 10_000_000
BACKLOGGED = 0
NOTHING = -1

FLOW = np.dtype(
    [
        ("src", np.int32),  # the requester's index among the hosts
        ("dst", np.int32),
        ("start", np.int64),
        ("size", np.int64),  # of each message
        ("messages", np.int64),  # or BACKLOGGED, for as many as fit in the workload's duration
        ("operation", np.uint32),  # with `turns`, as `in_turn` gives them
        ("turns", np.int8),
        ("interval", np.int64),
        ("after", np.int32),  # message i waits until i have come on this flow; or NOTHING
        ("group", np.int32),
        ("weight", np.int32),
        ("latency_sensitive", np.bool_),
    ]
)
Flows = NDArray[np.void]

_DEFAULTS: dict[str, ArrayLike] = {"messages": 1, "turns": 1, "after": NOTHING, "weight": 1}


def make_flows(**columns: ArrayLike) -> Flows:
    """There are as many flows as `src` has entries. Any other column may be one value."""
    flows = np.zeros(np.size(columns["src"]), FLOW)
    for name, values in (_DEFAULTS | columns).items():
        flows[name] = values
    return flows


def check_count(count: float) -> None:
    """Call it before making the flows."""
    if count > MAX_FLOWS:
        raise BadInput(
            f"that is {count:,.0f} flows, over the limit of {MAX_FLOWS:,}; "
            "use fewer hosts, a shorter duration or a lower load"
        )
