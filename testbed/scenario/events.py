"""The [[events]] of a scenario: what changes while it runs."""

from typing import Self

from pydantic import StrictBool, model_validator

from native.base.errors import BadInput
from native.base.settings import Duration
from testbed.topology.config import LinkChange, Pair
from testbed.workload.config import Weight


class Event(LinkChange):
    """Changes a link, both ways, or else a group's weight."""

    at: Duration
    """The time of the event, from the start of the run."""
    link: Pair | None = None
    """The two ends of the link that changes. Parallel links between them all change, unless an end
    names its port, as in `"leaf1:swp33"`."""
    down: StrictBool | None = None
    """Whether the link has failed. All switches get their new routes at once."""
    group: str | None = None
    """The group of flows whose weight changes. Give this key or `link`."""
    weight: Weight | None = None
    """The group's new weight."""

    @model_validator(mode="after")
    def _changes_one_thing(self) -> Self:
        given = set(self.model_dump(exclude={"at"}, exclude_none=True))
        of_link = {"link"} < given <= {"link", "down", "rate", "delay", "loss"}
        if not of_link and given != {"group", "weight"}:
            raise BadInput(
                "an event changes either a link or a group; give 'link' with 'down', 'rate', "
                "'delay' or 'loss', or else give 'group' with 'weight'"
            )
        return self
