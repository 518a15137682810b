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
    """When it happens."""
    link: Pair | None = None
    """The two ends of the link that changes. Parallel links change together."""
    down: StrictBool | None = None
    """Whether the link has failed. Every switch has new routes at once."""
    group: str | None = None
    """Or else, the group whose weight changes."""
    weight: Weight | None = None
    """Its new weight."""

    @model_validator(mode="after")
    def _changes_one_thing(self) -> Self:
        given = set(self.model_dump(exclude={"at"}, exclude_none=True))
        of_link = {"link"} < given <= {"link", "down", "rate", "delay", "loss"}
        if not of_link and given != {"group", "weight"}:
            raise BadInput(
                "give 'link' with 'down', 'rate', 'delay' or 'loss'; or else 'group' with 'weight'"
            )
        return self
